"""Records that attempts have written and the database does not have yet."""

from collections.abc import Iterable, Iterator, Sequence

from onward.model.records import Fence, Record

Write = tuple[Fence, Sequence[Record]]


class WriteBuffer:
    """A buffer that keeps each attempt's writes in order. A worker and the Sandbox both use it.

    An attempt waits for some writes (`add`) and not for others (`post`). A posted write may stay here for a
    while, but is never stored after a later one: an old erasure would remove a newer record of the same name.
    """

    def __init__(self) -> None:
        self.awaited: list[Write] = []
        self._posted: dict[Fence, dict[tuple[str, str], Record]] = {}

    @property
    def has_posted(self) -> bool:
        """Whether it holds writes for which no attempt waits."""
        return bool(self._posted)

    def add(self, fence: Fence, records: Iterable[Record]) -> None:
        """Queues a write that the attempt waits for, behind all that it has posted."""
        self.awaited.append((fence, [*self._posted.pop(fence, {}).values(), *records]))

    def post(self, fence: Fence, records: Iterable[Record]) -> list[Record]:
        """Queues a write that can wait. It replaces and returns earlier posted records of the same names."""
        posted, replaced = self._posted.setdefault(fence, {}), []
        for record in records:
            if (key := (record.kind, record.name)) in posted:
                replaced.append(posted[key])
            posted[key] = record
        return replaced

    def records(self) -> Iterator[Record]:
        """Yields every record that it holds."""
        for _, records in self.awaited:
            yield from records
        for posted in self._posted.values():
            yield from posted.values()

    def take_awaited(self) -> list[Write]:
        """Removes and returns the writes that attempts wait for."""
        taken, self.awaited = self.awaited, []
        return taken

    def take_all(self) -> list[Write]:
        """Removes and returns every write, in the order in which to store them."""
        posted, self._posted = self._posted, {}
        return self.take_awaited() + [(fence, list(records.values())) for fence, records in posted.items()]

    def put_back(self, writes: Sequence[Write]) -> None:
        """Puts writes that could not be stored back at the front."""
        self.awaited[:0] = writes
