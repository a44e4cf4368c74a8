"""Loads the database of a released format, and reads all that a database holds."""

import sqlite3
from contextlib import closing
from pathlib import Path

FOLDER = Path(__file__).parent

_SQLITE_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'onward%'"
_POSTGRES_TABLES = "SELECT tablename FROM pg_tables WHERE tablename LIKE 'onward%'"


def _connect(url):
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///")))
    import psycopg

    return psycopg.connect(url)


def load(number, url):
    """Fills an empty database with the fixture of a format."""
    with _connect(url) as connection:
        if url.startswith("sqlite"):
            connection.executescript((FOLDER / f"format_{number}/sqlite.sql").read_text())
        else:
            connection.execute((FOLDER / f"format_{number}/postgres.sql").read_text())


def contents(url):
    """Returns the rows of each of Onward's tables, as dicts, in the order of their values."""
    tables = {}
    with _connect(url) as connection:
        names = connection.execute(_SQLITE_TABLES if url.startswith("sqlite") else _POSTGRES_TABLES)
        for (name,) in names.fetchall():
            cursor = connection.execute(f"SELECT * FROM {name}")
            columns = [column[0] for column in cursor.description]
            tables[name] = [dict(zip(columns, row, strict=True)) for row in sorted(cursor, key=repr)]
    return tables


def job_by_label(app, label):
    """Returns the oldest job that has a label."""
    return app.job(app.jobs(label=label)[-1].id)


def open_shop(number, project):
    """Loads a format's fixture into a project, and returns the module of the program that wrote it."""
    load(number, project.url)
    return project.write((FOLDER / f"format_{number}/shop.py").read_text(), "shop", app=None)
