"""What an attempt needs of whoever runs it."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from typing import NoReturn, Protocol

from onward.model.claims import AttemptResult, Claim
from onward.model.records import Record


class Host(Protocol):
    """Stores an attempt's records and knows whether its claim holds.

    A runner's channel to its supervisor is one, and so is an attempt in the Sandbox. Each call names the
    attempt by `serial`, the number under which its job was handed over.
    """

    def store(self, serial: int, records: Sequence[Record]) -> Callable[[], bool]:
        """Sends the records. What it returns waits until they are on disk: False if the claim is lost.

        All of an attempt's writes, posted ones too, are stored in the order in which they were sent.
        """

    def astore(self, serial: int, records: Sequence[Record]) -> Callable[[], Awaitable[bool]]:
        """As `store`, for a caller on an event loop. Cancelling the wait does not cancel the write."""

    def post(self, serial: int, records: Sequence[Record]) -> None:
        """Has the records stored soon, and no later than the attempt's result. Nobody waits for them."""

    def step_deadline(
        self, serial: int, step: str, timeout: float, stop_after: float
    ) -> AbstractContextManager[bool]:
        """Stops the attempt if a step's block takes over `stop_after` seconds. False if timeouts are off.

        The job then runs again, with a record which says that the step ran past its `timeout`.
        """

    def leased(self) -> bool:
        """Whether it is certain that no other worker has taken this one's jobs."""

    def give_up(self, serial: int, attempt_result: AttemptResult) -> NoReturn:
        """Ends an attempt whose code will not stop."""


class HostedAttempt(Protocol):
    """What the parts of an attempt need of it to write records through its host."""

    claim: Claim
    serial: int
    host: Host

    @property
    def secrets(self) -> list[str]:
        """The text forms of its redacted arguments."""
