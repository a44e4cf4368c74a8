"""Every role comes to the same tables, or learns what it lacks. None makes a second set."""

import pytest

from onward import App, ConfigurationError
from onward.doctor import Status, examine
from onward.store.db import migrations
from tests.support.roles import TABLE_RIGHTS, Role, schemas_with
from tests.support.servers import sql

PATH = "?options=-csearch_path%3DJobs,public"


def problems(url):
    return [finding for finding in examine(App(url), has_code=False) if finding.check == "database"]


@pytest.mark.parametrize("migrated", [True, False])
def test_a_role_without_usage_on_the_schema_is_told_so(direct_postgres_url, migrated):
    url, web = direct_postgres_url, Role(direct_postgres_url)
    sql(url, "CREATE SCHEMA jobs")
    if migrated:
        App(url + PATH).counts()
    web.grant(f"{TABLE_RIGHTS} ON ALL TABLES IN SCHEMA jobs"), web.grant("CREATE ON SCHEMA public")
    fix = f'GRANT USAGE ON SCHEMA "jobs" TO "{web.name}"'
    for migrate in (True, False):
        with pytest.raises(ConfigurationError, match=fix):
            App(web.url + PATH, migrate=migrate).counts()
    [problem] = problems(web.url + PATH)
    assert problem.status is Status.PROBLEM and fix in problem.message
    assert schemas_with(url, "^onward_") == ["jobs"] * migrated
    if migrated:
        sql(url, fix)
        assert App(web.url + PATH).jobs() == [] == problems(web.url + PATH)


def test_the_doctor_names_a_missing_right_on_a_table(direct_postgres_url):
    url, web = direct_postgres_url, Role(direct_postgres_url)
    App(url).counts()
    web.grant()
    sql(url, f"REVOKE DELETE ON onward_records FROM {web.name}")
    assert [problem.examples for problem in problems(web.url)] == [("onward_records (DELETE)",)]


def test_tables_in_one_roles_own_schema_are_not_made_again_for_another(direct_postgres_url):
    first, second = (Role(direct_postgres_url, own_schema=True) for _ in range(2))
    App(first.url).counts()
    for url in (second.url, direct_postgres_url):
        with pytest.raises(ConfigurationError, match=f"{first.name}.*search_path%3DNAME"):
            App(url).counts()
    assert schemas_with(direct_postgres_url, "^onward_") == [first.name]
    assert App(f"{second.url}?options=-csearch_path%3D{second.name}").jobs() == []


def test_a_migration_puts_new_tables_beside_the_old(direct_postgres_url, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(migrations, "MIGRATIONS", migrations.MIGRATIONS[:1])
        App(direct_postgres_url).database.read(lambda tx: None)
    sql(direct_postgres_url, "CREATE SCHEMA AUTHORIZATION CURRENT_USER")
    App(direct_postgres_url).counts()
    assert schemas_with(direct_postgres_url, "^onward_") == ["public"]
