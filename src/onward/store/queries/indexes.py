"""SQL fragments that make both databases use the right index of `onward_jobs`.

Two partial indexes divide the table: one holds the queued jobs in the order in which they are claimed, and
the other holds all the rest by (state, id).
"""

from uuid import UUID

from onward.model.states import State
from onward.store.db.dialect import Dialect

# Bounds below and above every id.
FIRST_ID, LAST_ID = str(UUID(int=0)), str(UUID(int=2**128 - 1))


def state_is(state: State) -> str:
    """Returns the condition that a job is in `state`.

    It repeats the partial index's own condition as a literal. Neither database would use the index otherwise.
    """
    return "state = 'queued'" if state is State.QUEUED else f"state = '{state.value}' AND state <> 'queued'"


def newest_in(state: State) -> str:
    """Returns a condition and an ORDER BY for the jobs in `state`, newest first. Not for `queued`.

    Its one parameter is the id to start below. It uses a range instead of `=`, so that the planner must use
    the (state, id) index even with stale statistics. PostgreSQL might otherwise walk the primary key, and
    read every newer job on its way.
    """
    below = f"(state, id) < ('{state}', ?) AND state >= '{state}'"
    return f"state <> 'queued' AND {below} ORDER BY state DESC, id DESC"


def among(dialect: Dialect, column: str, subquery: str) -> str:
    """Returns the condition that `column` is one of the ids that a correlated subquery gives.

    With a LIMIT in the subquery, a join on it reads a few rows for each outer row, in one statement.
    """
    return {"sqlite": "{} IN ({})", "postgres": "{} = ANY(ARRAY({}))"}[dialect].format(column, subquery)


def size_of(dialect: Dialect, column: str) -> str:
    """Returns an expression for the size in bytes of a text column, which is 0 for NULL."""
    size = {"sqlite": "length(CAST({} AS BLOB))", "postgres": "octet_length({})"}[dialect]
    return f"coalesce({size.format(column)}, 0)"


def id_in_options(dialect: Dialect, option: str) -> str:
    """Returns an expression for the id that a job's options hold under a key, without reading the rest."""
    key = f'"{option}":"'  # within a JSON string the quotes are escaped, so no user's text looks like this
    position = {"sqlite": "instr", "postgres": "strpos"}[dialect] + f"(options, '{key}')"
    return f"CASE WHEN {position} > 0 THEN substr(options, {position} + {len(key)}, 36) END"
