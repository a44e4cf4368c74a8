"""Context variables that tell the public API where it is called from: a job, a step or a worker's import."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

from onward.model.errors import ConfigurationError

if TYPE_CHECKING:
    from onward.client.running_attempt import RunningAttempt
    from onward.store.db.external.adapters import Adapter
    from onward.store.db.url import DatabaseUrl

# The attempt whose task is running, and whether the code is in the function of one of its steps.
attempt: "ContextVar[RunningAttempt | None]" = ContextVar("onward_attempt", default=None)
inside_step: ContextVar[bool] = ContextVar("onward_inside_step", default=False)
# The user's own transaction, while the function of a `ctx.transaction(on=...)` runs in it.
joinable: "ContextVar[dict[DatabaseUrl, Adapter] | None]" = ContextVar("onward_joinable", default=None)

importing: str | None = None  # the module that a worker is importing right now


def refuse_while_importing(action: str) -> None:
    """Raises `ConfigurationError` if a worker is importing the app, as each runner would repeat `action`."""
    if importing is not None:
        raise ConfigurationError(
            f"{action} while a worker imports {importing} would happen again in each of its processes. "
            'Move that code under `if __name__ == "__main__":`.'
        )
