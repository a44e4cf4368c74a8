"""What is going on around the code that calls the public API."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

from onward.model.errors import ConfigurationError

if TYPE_CHECKING:
    from onward.execution.attempt import Attempt
    from onward.store.db.external.adapters import Adapter
    from onward.store.db.url import DatabaseUrl

attempt: "ContextVar[Attempt | None]" = ContextVar("onward_attempt", default=None)
inside_step: ContextVar[bool] = ContextVar("onward_inside_step", default=False)
# The user's own transaction, while the function of a `ctx.transaction(on=...)` runs in it.
joinable: "ContextVar[dict[DatabaseUrl, Adapter] | None]" = ContextVar("onward_joinable", default=None)

importing: str | None = None  # the module that a worker is importing right now


def refuse_while_importing(action: str) -> None:
    if importing is not None:
        raise ConfigurationError(
            f"{action} while a worker imports {importing} would happen again in each of its processes. "
            'Move that code under `if __name__ == "__main__":`.'
        )
