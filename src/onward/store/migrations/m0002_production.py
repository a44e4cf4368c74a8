"""Format 2. It only adds, so workers of format 1 can still store the outcomes of the jobs that they hold."""

import re

_TYPES = {
    "sqlite": {"id": "TEXT", "name": "TEXT", "time": "REAL", "table": "STRICT"},
    "postgres": {"id": "uuid", "name": 'text COLLATE "C"', "time": "double precision", "table": ""},
}

_CHANGES = """
-- For a spawn, the task and a fingerprint of the call, so that a rerun with another call is noticed.
ALTER TABLE onward_records ADD COLUMN detail TEXT
"""


def statements(dialect: str) -> list[str]:
    """The SQL that turns format 1 into format 2."""
    changes = re.sub(r"--.*", "", _CHANGES).format(**_TYPES[dialect])
    return [" ".join(statement.split()) for statement in changes.split(";")]
