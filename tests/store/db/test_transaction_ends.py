"""Which strings of SQL end their transaction and go on."""

import pytest

from onward.store.db.transaction_ends import End, find_end


@pytest.mark.parametrize(
    "sql",
    [
        "ROLLBACK; INSERT INTO t VALUES (1)",
        "select 1;;\n  Abort work;begin read write",
        "/* a /* b */ ; */ rollback -- why\n transaction; select 1",
        "SELECT 'it''s', E'\\'', $a$ $$ $a$, a$b$, '\\'; COMMIT; SELECT $1",
        "END; SELECT 1",
        "PREPARE TRANSACTION 'x'; SELECT 1",
        "ROLLBACK AND CHAIN",
        "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END; END; SELECT 1",
    ],
)
def test_these_go_on(sql):
    assert find_end(sql) is End.GOING_ON


@pytest.mark.parametrize(
    "sql",
    [
        'ROLLBACK TO "a"; ROLLBACK WORK TO SAVEPOINT b; SELECT 1',
        "SELECT '; ROLLBACK; x', E'\\'; ROLLBACK; x', \"; ABORT; x\"; SELECT CASE WHEN a THEN 1 END; x",
        "DO $$ BEGIN PERFORM 1; END; $$; SELECT 1",
        "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END; SELECT 1",
        "PREPARE p AS SELECT 1; EXECUTE p /* ; ROLLBACK; x */",
    ],
)
def test_these_do_not_end_it(sql):
    assert find_end(sql) is None


@pytest.mark.parametrize(
    "sql", ["SELECT 1; ROLLBACK; -- that is all", "/**/ROLLBACK AND NO CHAIN", "\n  commit"]
)
def test_these_end_it_last(sql):
    assert find_end(sql) is End.LAST


def test_the_servers_reading_of_backslashes_is_followed():
    sql = "SELECT '\\''; ROLLBACK; SELECT ''"
    assert find_end(sql, backslash_escapes=True) is End.GOING_ON and find_end(sql) is None
