"""Results that could not be stored because another transaction holds a lock that they need.

That transaction's client may be frozen, and the server waits some seconds before it ends such a session.
Meanwhile these results are tried apart from the rest, so that the worker's other jobs go on.
"""

from dataclasses import dataclass

from onward.store.engine.cycle import Batch
from onward.worker.clock import NEVER, Clock

RETRY_PAUSE = 0.2  # after a try that was in vain, as each such try holds the worker up


@dataclass(slots=True)
class Piece:
    """A batch that is tried by itself."""

    batch: Batch
    job_ids: set[str]
    is_new: bool = True  # it has not been tried yet


class BlockedBatches:
    """Keeps the pieces in turn. One that is blocked again is halved, which in the end frees the innocent."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.pieces: list[Piece] = []
        self._retry_at = 0.0

    def set_aside(self, batch: Batch) -> None:
        """Takes all of a batch that met a busy lock, with the likely and the unlikely causes apart."""
        self._add(batch.take_jobs(batch.ids_with_consequences()))
        self._add(batch.take_jobs(batch.job_ids()))
        self._add(batch)

    def divert(self, batch: Batch) -> None:
        """Takes from a new batch what has to follow a piece, and what might be blocked like one."""
        for piece in self.pieces:
            piece.batch.extend(batch.take_jobs(piece.job_ids))
        if self.pieces:
            self._add(batch.take_jobs(batch.ids_with_consequences()))

    def due_at(self) -> float:
        """Returns when a piece is next to be tried."""
        if any(piece.is_new for piece in self.pieces):
            return 0.0
        return self._retry_at if self.pieces else NEVER

    def next_due(self) -> Piece | None:
        """Returns the piece to try now, if any. It stays until `remove` or `note_blocked`."""
        if self._clock.now() < self.due_at():
            return None
        return next((piece for piece in self.pieces if piece.is_new), self.pieces[0])

    def remove(self, piece: Piece) -> None:
        """Drops a piece that was stored. The lock may be free now, so the next is tried at once."""
        self.pieces = [other for other in self.pieces if other is not piece]
        if not piece.is_new:
            self._retry_at = 0.0

    def note_blocked(self, piece: Piece) -> None:
        """Puts a piece that was tried in vain at the back, in two halves."""
        self.remove(piece)
        half = piece.batch.take_jobs(set(sorted(piece.job_ids)[: len(piece.job_ids) // 2]))
        self._add(half, is_new=False)
        self._add(piece.batch, is_new=False)
        self._retry_at = self._clock.now() + RETRY_PAUSE

    def _add(self, batch: Batch, is_new: bool = True) -> None:
        if batch:
            self.pieces.append(Piece(batch, batch.job_ids(), is_new))
