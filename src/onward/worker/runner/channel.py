"""A runner's end of the socket to its supervisor."""

import itertools
import os
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from onward.execution.attempt import Attempt, AttemptReturn
from onward.model import clocks
from onward.model.claims import AttemptResult
from onward.model.records import Record
from onward.worker import protocol, wire
from onward.worker.platform import native
from onward.worker.protocol import Message, ToSupervisor
from onward.worker.runner.failure_streaks import FailureStreaks


class Channel:
    """Sends and receives a runner's messages. It is the `Host` of the attempts that run there."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._request_numbers = itertools.count()
        self._reply_handlers: dict[int, Callable[[bool], None]] = {}
        self._forked = False
        self.sending = threading.Lock()  # a job must not be interrupted while this is held
        self._lease_end = 0.0
        self._reply_pipe = -1
        self.failure_streaks = FailureStreaks()
        self._main_thread = threading.get_ident()
        os.register_at_fork(after_in_child=self._close_in_forked_child)

    def _close_in_forked_child(self) -> None:
        self._forked = True
        self._socket.close()

    def messages(self) -> Iterator[Message]:
        """Yields the supervisor's messages, until the supervisor is gone."""
        decoder = wire.MessageDecoder()
        try:
            while data := self._socket.recv(1 << 18):
                yield from decoder.feed(data)
        except ConnectionError:
            return

    def set_reply_pipe(self, descriptor: int) -> None:
        """Sets the pipe from which the main thread reads the replies to its writes."""
        self._reply_pipe = descriptor

    def extend_lease(self, lease_end: float) -> None:
        """Notes until when, by the lease clock, no other worker can take this one's jobs."""
        self._lease_end = lease_end

    def send(self, message: ToSupervisor) -> None:
        """Sends a message. Any thread may call it."""
        data = wire.encode(message)
        with self.sending:
            self._socket.sendall(data)

    def report(self, attempt: Attempt, result: AttemptReturn, leftovers: bool = False) -> None:
        """Reports how an attempt ended. `leftovers` says that a stopped job may have left code running."""
        if self._forked:  # a child that the task forked has returned from it too
            os._exit(0)
        if attempt.claim.replay_data is not None:
            self.failure_streaks.note(attempt.claim, attempt.task.spec, result)
        if isinstance(result, str):
            data = wire.encode_job_done(attempt.serial, result, attempt.started, time.monotonic())
            with self.sending:
                self._socket.sendall(data)
        elif result is None:
            self.send(protocol.JobStopped(attempt.serial, is_clean=not leftovers))
        else:
            self.send_ended(attempt.serial, result)

    def send_ended(self, serial: int, attempt_result: AttemptResult) -> None:
        """Reports an attempt that ended by itself, other than with a plain return."""
        self.send(protocol.JobEnded(serial, wire.flatten_result(attempt_result)))

    def send_stack(self, serial: int, stack: str, blocked_by_other: bool) -> None:
        """Reports where a job was when it was asked to stop, and whether another job was blocking it."""
        self.send(protocol.JobStack(serial, stack, blocked_by_other))

    def handle_reply(self, reply: protocol.WriteReply) -> None:
        """Wakes the job that waits for this reply."""
        self._reply_handlers.pop(reply.request)(reply.stored)

    def _request(self, serial: int, records: Sequence[Record], on_reply: Callable[[bool], None]) -> None:
        if self._forked:
            raise RuntimeError("a job's context works in its own process, not in one that it forked")
        self._reply_handlers[request := next(self._request_numbers)] = on_reply
        self.send(protocol.WriteRecords(serial, [tuple(record) for record in records], request))

    def store(self, serial: int, records: Sequence[Record]) -> Callable[[], bool]:
        """Sends records, and returns a function that waits for whether they were stored."""
        if threading.get_ident() == self._main_thread and not self._forked:
            return self._store_directly(serial, records)
        replies: list[bool] = []
        answered = native.Lock()
        answered.acquire()

        def on_reply(stored: bool) -> None:
            replies.append(stored)
            answered.release()

        self._request(serial, records, on_reply)
        return lambda: answered.acquire() and replies[0]

    def _store_directly(self, serial: int, records: Sequence[Record]) -> Callable[[], bool]:
        """Like `store`, with the reply on the main thread's own pipe, which saves a switch of threads."""
        request = -1 - next(self._request_numbers)
        self.send(protocol.WriteRecords(serial, [tuple(record) for record in records], request))
        return lambda: self._direct_reply(request)

    def _direct_reply(self, request: int) -> bool:
        while reply := os.read(self._reply_pipe, wire.DIRECT_REPLY.size):
            answered, stored = wire.DIRECT_REPLY.unpack(reply)
            if answered == request:  # the task's own signal handler may have interrupted an earlier wait
                return bool(stored)
        return False

    def astore(self, serial: int, records: Sequence[Record]) -> Callable[[], Awaitable[bool]]:
        """Like `store`, for a job on the event loop."""
        import asyncio

        loop = asyncio.get_running_loop()
        answer: asyncio.Future[bool] = loop.create_future()

        def resolve(stored: bool) -> None:
            if not answer.cancelled():
                answer.set_result(stored)

        def on_reply(stored: bool) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(resolve, stored)

        self._request(serial, records, on_reply)
        return lambda: answer

    def post(self, serial: int, records: Sequence[Record]) -> None:
        """Sends records that nothing waits for."""
        if not self._forked:
            self.send(protocol.PostRecords(serial, [tuple(record) for record in records]))

    @contextmanager
    def step_deadline(self, serial: int, step: str, timeout: float, stop_after: float) -> Iterator[bool]:
        """Has the supervisor stop the job if the block takes longer than `stop_after` seconds."""
        self.send(protocol.StepDeadline(serial, step, timeout, stop_after))
        try:
            yield True
        finally:
            self.send(protocol.StepDeadline(serial, step, timeout, None))

    def leased(self) -> bool:
        """Whether the worker's lease still holds."""
        return clocks.lease_clock() < self._lease_end

    def give_up(self, serial: int, attempt_result: AttemptResult) -> NoReturn:
        """Reports an attempt whose code will not stop, and waits to be killed."""
        self.send(protocol.JobStuck(serial, wire.flatten_result(attempt_result)))
        while True:
            time.sleep(60)
