"""Builds the statement that deletes old rows of many schedules at once."""

from onward.store.db.dialect import Dialect


def statements(table: str, condition: str) -> dict[Dialect, str]:
    """By dialect, a DELETE of the rows `r` of each schedule `s` that meet `condition`.

    Its parameters are those of the condition, and then the schedules' ids. On PostgreSQL it has no join, as a
    planner that believes the table small would read all of it for each row.
    """
    rows = f"{table} r WHERE r.schedule = s.id AND {condition}"
    return {
        Dialect.SQLITE: f"DELETE FROM {table} WHERE rowid IN "
        f"(SELECT r.rowid FROM onward_schedules s CROSS JOIN {rows} AND s.id IN (?ids))",
        Dialect.POSTGRES: f"DELETE FROM {table} WHERE ctid = ANY(ARRAY("
        f"SELECT unnest(ARRAY(SELECT r.ctid FROM {rows})) FROM onward_schedules s WHERE s.id IN (?ids)))",
    }
