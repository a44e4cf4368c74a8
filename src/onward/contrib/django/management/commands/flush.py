"""Django's `flush`, which also removes Onward's jobs. A `TransactionTestCase` runs it after each test."""

from typing import Any

from django.core.management.commands import flush
from django.db import connections

# These describe the tables and the workers' code, and are no data of the project's.
_KEPT = ("onward_schema", "onward_workers", "onward_tasks", "onward_declarations")
_CONDITIONS = {"onward_schedules": " WHERE app = ''"}  # the others are declared in code


class Command(flush.Command):
    """Empties Onward's tables in the same transaction as the project's, and so only once confirmed."""

    def handle(self, **options: Any) -> None:
        """Runs Django's command, with Onward's statements added to those that it executes."""
        connection: Any = connections[options["database"]]
        execute = connection.ops.execute_sql_flush
        connection.ops.execute_sql_flush = lambda statements: execute([*statements, *_deletes(connection)])
        try:
            super().handle(**options)
        finally:
            del connection.ops.execute_sql_flush


def _deletes(connection: Any) -> list[str]:
    """Returns the statements that empty those of Onward's tables that this database has."""
    of_models = set(connection.introspection.django_table_names())
    return [
        f"DELETE FROM {connection.ops.quote_name(table)}{_CONDITIONS.get(table, '')}"
        for table in connection.introspection.table_names()
        if table.startswith("onward_") and table not in _KEPT and table not in of_models
    ]
