"""Reading a job's options."""

import sqlite3
from contextlib import closing

from onward.model.task_spec import dump_options, may_have_option_sql


def test_the_condition_for_an_option_finds_its_jobs_and_survives_corrupt_ones():
    stored = [dump_options({"lock": "a", "undoes": "b"}), dump_options({"lock": "a"}), None, "{corrupt"]
    sql = f"SELECT 1 FROM (SELECT ? AS options) WHERE {may_have_option_sql('options', 'undoes')}"
    with closing(sqlite3.connect(":memory:")) as connection:
        found = [text for text in stored if connection.execute(sql, [text]).fetchall()]
    assert found == stored[:1]
