"""PostgreSQL roles with few rights."""

import secrets

from tests.support.servers import sql

TABLE_RIGHTS = "SELECT, INSERT, UPDATE, DELETE"


class Role:
    """A new role that may log in. Its `url` leads to the same database as the administrator's `admin_url`."""

    def __init__(self, admin_url, *, own_schema=False):
        self.name, self._admin_url = f"role_{secrets.token_hex(4)}", admin_url
        self.url = f"postgresql://{self.name}:hunter2@{admin_url.rpartition('@')[2]}"
        sql(admin_url, f"CREATE ROLE {self.name} LOGIN PASSWORD 'hunter2'")
        if own_schema:
            sql(admin_url, f"CREATE SCHEMA AUTHORIZATION {self.name}")

    def grant(self, rights=f"{TABLE_RIGHTS} ON ALL TABLES IN SCHEMA public"):
        """Grants it rights, by default those that the manual lists."""
        sql(self._admin_url, f"GRANT {rights} TO {self.name}")


def schemas_with(url, pattern):
    """The schemas that have a table whose name matches a regular expression."""
    query = "SELECT DISTINCT schemaname FROM pg_tables WHERE tablename ~ ? ORDER BY 1"
    return [schema for (schema,) in sql(url, query, (pattern,))]
