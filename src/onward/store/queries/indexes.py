"""SQL fragments that make both databases use the right index of `onward_jobs`.

Two partial indexes divide the table: one holds the queued jobs in the order in which they are claimed, and
the other holds all the rest by (state, id).
"""

from uuid import UUID

from onward.model.states import State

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
