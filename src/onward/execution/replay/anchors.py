"""Names the place in a task at which it emits, so that a rerun can tell which items the stream has."""

import json
from contextvars import ContextVar
from typing import NamedTuple


class Anchor(NamedTuple):
    """Where a branch of the task is, in terms that are the same in every attempt that takes its path."""

    kind: str = ""  # these three describe the last step or wait whose outcome it got
    name: str = ""
    outcome: str | None = None
    tasks: tuple[int, ...] = ()  # if it has been started since: which asyncio task it is, at each level
    save: int | None = None  # a checksum of the key and value of its first save since

    def record_name(self) -> str:
        """The name of the record that counts the items emitted here. It is part of the stored format."""
        import hashlib

        identity = json.dumps([self.kind, self.name, self.outcome, self.tasks, self.save])
        return "segment:" + hashlib.sha256(identity.encode()).hexdigest()[:32]


anchor: ContextVar[Anchor] = ContextVar("onward_anchor", default=Anchor())  # noqa: B039
