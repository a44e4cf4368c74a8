"""A caught error of a well-known library reads the same on a rerun as on the first run."""

import asyncio
import contextlib

import asyncpg
import psycopg
import psycopg2
import pytest
import requests
import sqlalchemy

from onward import App, Context
from onward.model.values import decode_error, encode_error
from onward.testing import Sandbox
from tests.support import callers
from tests.support.marks import only_postgres
from tests.support.servers import sql

DUPLICATE = "INSERT INTO things VALUES (1), (1)"


def readings(fail, read):
    """What a task reads of its step's error on the first run, on a rerun, and after storing it once more."""
    app, seen = App("sqlite:///unused.db"), []

    @app.task(retry=None)
    def work(ctx: Context):
        try:
            ctx.step("work", fail)
        except Exception as error:
            seen.append((type(error).__name__, str(error), read(error)))
            again = decode_error(encode_error(error))
            seen.append((type(again).__name__, str(again), read(again)))
        ctx.sleep("rerun", 1)

    with Sandbox(app):
        work.enqueue().result()
    assert len(seen) == 4
    assert seen == [seen[0]] * 4
    return seen[0][2]


@only_postgres
def test_a_drivers_error_keeps_its_code_and_diagnostics(url):
    sql(url, "CREATE TABLE things (id int CONSTRAINT one_each PRIMARY KEY)")

    def through_sqlalchemy(driver):
        engine = sqlalchemy.create_engine(
            callers.engine_url(url, ("", driver)), poolclass=sqlalchemy.NullPool
        )
        with engine.connect() as connection:
            connection.exec_driver_sql(DUPLICATE)

    async def through_asyncpg():
        connection = await asyncpg.connect(url)
        try:
            await connection.execute(DUPLICATE)
        finally:
            await connection.close()

    def of_psycopg2(error):
        is_right = isinstance(error.orig, psycopg2.errors.UniqueViolation) and error.orig is error.__cause__
        return is_right and (error.orig.pgcode, error.orig.diag.constraint_name)

    def of_psycopg(error):
        is_right = type(error.__cause__) is psycopg.errors.UniqueViolation
        return is_right and (error.__cause__.diag.sqlstate, error.__cause__.diag.constraint_name)

    expected = ("23505", "one_each")
    assert readings(lambda: through_sqlalchemy("psycopg2"), of_psycopg2) == expected
    assert readings(lambda: through_sqlalchemy("psycopg"), of_psycopg) == expected
    assert (
        readings(lambda: asyncio.run(through_asyncpg()), lambda e: (e.sqlstate, e.constraint_name))
        == expected
    )
    with contextlib.ExitStack() as cleanup:
        django = callers.Django(url, cleanup)
        assert readings(lambda: django.execute(DUPLICATE), of_psycopg) == expected


def test_djangos_validation_error_keeps_its_messages_and_codes(sqlite_url):
    with contextlib.ExitStack() as cleanup:
        callers.Django(sqlite_url, cleanup)  # sets Django up
    from django.core.exceptions import ValidationError
    from django.db import models

    class Person(models.Model):
        name = models.CharField(max_length=3)
        email = models.EmailField()
        age = models.IntegerField()

        class Meta:
            app_label = "people"

        def clean(self):
            raise self.unique_error_message(Person, ["name"])  # its params hold the row and its class

    def of_fields(error):
        codes = {field: [each.code for each in errors] for field, errors in error.error_dict.items()}
        return error.message_dict, codes

    messages, codes = readings(Person(name="100% long", email="no", age="x").full_clean, of_fields)
    assert messages["name"] == ["Ensure this value has at most 3 characters (it has 9)."]
    assert codes == {"name": ["max_length"], "email": ["invalid"], "age": ["invalid"], "__all__": ["unique"]}

    def refuse(*arguments):
        raise ValidationError(*arguments)

    assert readings(lambda: refuse("no"), lambda e: (e.messages, e.error_list[0] is e)) == (["no"], True)
    assert readings(lambda: refuse(["a", "b"]), lambda e: e.messages) == ["a", "b"]


def test_a_response_keeps_its_status_and_neither_its_request_nor_its_body():
    response = requests.Response()
    response.status_code, response.reason, response._content = 402, "Payment Required", b"the body"
    response.request = requests.Request("GET", "http://shop", {"Authorization": "hunter2"}).prepare()
    read = lambda error: (error.response.status_code, bool(error.response))  # noqa: E731
    assert readings(response.raise_for_status, read) == (402, False)
    with pytest.raises(requests.HTTPError) as raised:
        response.raise_for_status()
    stored = encode_error(raised.value)
    assert "hunter2" not in stored
    with pytest.raises(AttributeError, match="Read it inside the step"):
        decode_error(stored).response.json()
