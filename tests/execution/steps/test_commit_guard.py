"""Whatever the function of `ctx.transaction` does to its transaction, nothing commits without the record."""

import sys
from contextlib import closing

import pytest

from tests.support.callers import engine_url
from tests.support.django_sites import django_database
from tests.support.marks import only_sqlite
from tests.support.project import Project

# A script is a list of statements. The error of one that starts with "try " is caught.
PROGRAM = """
import contextlib, django, django.conf, sqlalchemy
from sqlalchemy.ext.asyncio import create_async_engine

if "pytest" not in sys.modules:  # The settings are for the workers alone.
    django.conf.settings.configure(DATABASES={{"default": {database!r}}}, DEBUG=True)
    django.setup()

def explicit(engine):
    "SQLAlchemy's recipe for taking over BEGIN from sqlite3."
    blocking = getattr(engine, "sync_engine", engine)
    sqlalchemy.event.listen(blocking, "connect", lambda raw, _: setattr(raw, "isolation_level", None))
    sqlalchemy.event.listen(blocking, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine

TARGETS = {{"lent": None, "alias": "default", {engines}}}

def in_pipeline(connection, *statements):
    with connection.pipeline():
        for statement in statements:
            connection.execute(statement)

def perform(connection, script):
    if hasattr(connection, "exec_driver_sql"):
        execute, driver = connection.exec_driver_sql, connection.connection.dbapi_connection
    else:
        execute = lambda statement: connection.cursor().execute(statement)
        driver = getattr(connection, "connection", connection)
    for line in script:
        with contextlib.suppress(*[Exception] if line.startswith("try ") else []):
            statement = line.removeprefix("try ")
            if statement.startswith(("driver.", "connection.", "in_pipeline(")):
                eval(statement)
            else:
                execute(statement)

@app.task(retry=None)
async def run(ctx: Context, target, script):
    async def awaited(connection):
        await connection.run_sync(perform, script)

    fn = awaited if target.startswith("async") else lambda connection: perform(connection, script)
    try:
        await ctx.atransaction("step", fn, on=TARGETS[target])
    finally:
        if target == "sync" and TARGETS[target].name == "postgresql":
            with TARGETS[target].connect() as pooled:
                note("read only", pooled.exec_driver_sql("SHOW transaction_read_only").scalar())
"""

BOOK = "INSERT INTO books VALUES ('lost')"
BOOK_WITH = "WITH new AS (SELECT 'lost') INSERT INTO books SELECT * FROM new"  # sqlite3 sends no BEGIN for it
ON_BOTH = [
    [BOOK, "COMMIT"],
    [BOOK, "driver.commit()"],
    [BOOK, "connection.commit()"],
    [BOOK, "ROLLBACK", BOOK],
    [BOOK, "ROLLBACK", "try BEGIN", f"try {BOOK}", "try COMMIT"],
    [BOOK, "try driver.rollback()", f"try {BOOK}", "driver.commit()"],
    [BOOK, "try connection.rollback()", f"try {BOOK}", "COMMIT"],
]
CONFLICT = "INSERT OR ROLLBACK INTO seen VALUES (1)"
ON_SQLITE = [
    [BOOK, f"try {CONFLICT}"],
    [BOOK, f"try {CONFLICT}", BOOK],
    [BOOK_WITH, f"try {CONFLICT}", BOOK_WITH],
    [BOOK, "try INSERT INTO seen VALUES (-1)", f"try {BOOK}", f"try {BOOK_WITH}"],
    [f"try {CONFLICT}", "try SAVEPOINT mine", f"try {BOOK}", "try RELEASE mine"],
    [f"try {CONFLICT}", "DROP TABLE books"],
]
SOUND = [
    "SAVEPOINT mine",
    BOOK,
    "try INSERT INTO seen VALUES (1)",
    "ROLLBACK TO SAVEPOINT mine",
    "INSERT INTO books VALUES ('kept')",
]


def check(project, engines, scripts, special):
    """Runs each script on each target, and then a sound one on the same connections."""
    project.sql("CREATE TABLE books (entry TEXT)")
    named = ", ".join(f"{name!r}: {engine}" for name, engine in engines.items())
    jobs = project.write(PROGRAM.format(database=django_database(project.url), engines=named))
    cases = [(target, script) for target in jobs.TARGETS for script in scripts] + special
    misuses = jobs.app.enqueue_many(jobs.run.bind(*case) for case in cases)
    sound = jobs.app.enqueue_many(jobs.run.bind(target, SOUND) for target in jobs.TARGETS)
    project.drain("--processes", "1", "--async-jobs", "1")
    infos = [job.info() for job in misuses]
    assert [info.args for info in infos if info.state != "failed"] == []
    assert [job.result(0) for job in sound] == [None] * len(sound)
    assert project.sql("SELECT entry FROM books") == [("kept",)] * len(sound)
    assert project.sql("SELECT * FROM onward_receipts") == []
    return {(info.args[0], *info.args[1]): info.error.type for info in infos}


@only_sqlite
def test_on_sqlite(project):
    project.sql("CREATE TABLE seen (id INTEGER UNIQUE)")
    project.sql("INSERT INTO seen VALUES (1)")
    project.sql(
        "CREATE TRIGGER positive BEFORE INSERT ON seen WHEN new.id < 0 "
        "BEGIN SELECT RAISE(ROLLBACK, 'negative'); END"
    )
    engines = {}
    for kind, make, driver in [
        ("sync", "sqlalchemy.create_engine", "pysqlite"),
        ("async", "create_async_engine", "aiosqlite"),
    ]:
        start = f"{make}({engine_url(project.url, [driver])!r}"
        engines |= {kind: f"{start})", f"{kind} explicit": f"explicit({start}))"}
        if sys.version_info >= (3, 12):
            engines[f"{kind} always open"] = f"{start}, connect_args=dict(autocommit=False))"
    script = [BOOK, f'driver.executescript("{BOOK}")']
    special = [(target, script) for target in ("lent", "alias", "sync", "sync explicit")]

    errors = check(project, engines, [*ON_BOTH, *ON_SQLITE, [BOOK, CONFLICT]], special)

    for target in ["lent", "alias", *engines]:
        assert errors[target, BOOK, CONFLICT] == "IntegrityError"
        assert {errors[target, *script] for script in ON_SQLITE} == {"StepMisuse"}
    assert {errors[target, *script] for target, script in special} == {"StepMisuse"}


@pytest.mark.parametrize("is_pooled", [False, True])
def test_on_postgres(request, tmp_path, monkeypatch, direct_postgres_url, is_pooled):
    url = request.getfixturevalue("pgbouncer").url if is_pooled else direct_postgres_url
    with closing(Project(tmp_path, url, monkeypatch)) as project:
        check_postgres(project, is_pooled)


def check_postgres(project, is_pooled):
    project.sql("CREATE TABLE seen (id INTEGER UNIQUE)")
    project.sql("INSERT INTO seen VALUES (1)")
    # A pooler may not know the statements that a client has prepared.
    psycopg = f"{engine_url(project.url)!r}, connect_args=dict(prepare_threshold=None)"
    uncached = "statement_cache_size=0, prepared_statement_cache_size=0, prepared_statement_name_func=str"
    asyncpg = f"{engine_url(project.url, [None, 'asyncpg'])!r}, connect_args=dict({uncached})"
    engines = {
        "sync": f"sqlalchemy.create_engine({psycopg})",
        "psycopg2": f"sqlalchemy.create_engine({engine_url(project.url, [None, 'psycopg2'])!r})",
        "async psycopg": f"create_async_engine({psycopg})",
        "asyncpg": f"create_async_engine({asyncpg})",
    }
    raw = 'driver.cursor().execute("{}")'.format
    past_the_library = [
        [BOOK, "driver.rollback()", raw(BOOK), "driver.commit()"],
        [BOOK, raw("ROLLBACK"), raw(BOOK)],
        [BOOK, raw(f"ROLLBACK; {BOOK}")],
    ]
    special = [(target, script) for target in ("sync", "psycopg2", "alias") for script in past_the_library]
    special += [(target, [BOOK, "connection.close()", BOOK]) for target in ("alias", *engines)]
    special += [("lent", [BOOK, f'in_pipeline(connection, "ROLLBACK", "{BOOK}")'])]
    raw = 'driver.run_async(lambda raw: raw.execute("{}"))'.format
    special += [("asyncpg", [BOOK, raw("ROLLBACK"), raw(BOOK)]), ("asyncpg", [BOOK, raw(f"ABORT; {BOOK}")])]
    going_on = [
        [BOOK, f"ROLLBACK; {BOOK}"],
        [BOOK, f"try ROLLBACK; BEGIN READ WRITE; {BOOK}; COMMIT"],
        [BOOK, "ROLLBACK AND CHAIN", BOOK, "COMMIT"],
        ["try SELECT 1 / 0", f"COMMIT; {BOOK}"],
    ]
    explained = [[BOOK, "COMMIT"], [BOOK, "ROLLBACK", BOOK], *going_on]
    others = [[BOOK, "try COMMIT", BOOK], *(script for script in ON_BOTH if script not in explained)]

    errors = check(project, engines, [*explained, *([] if is_pooled else others)], special)

    assert set(project.notes("read only")) == {"off"}
    cases = [(target, *script) for target in ["lent", "alias", *engines] for script in explained]
    assert {case: errors[case] for case in cases if errors[case] != "StepMisuse"} == {}
