"""A runner's end of the line to its supervisor."""

import itertools
import os
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import NoReturn

from onward.execution.attempt import Attempt, AttemptReturn
from onward.model.claims import AttemptResult, Record
from onward.worker import protocol
from onward.worker.platform import posix
from onward.worker.protocol import Message


class Channel:
    """The `Link` of a real runner."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._requests = itertools.count()
        self._awaited: dict[int, Callable[[bool], None]] = {}
        self._forked = False
        self.sending = threading.Lock()
        self.lease_end = 0.0
        self.replies = -1
        self._main_thread = threading.get_ident()
        os.register_at_fork(after_in_child=self._disown)

    def _disown(self) -> None:
        self._forked = True
        self._socket.close()

    def messages(self) -> Iterator[Message]:
        """Ends when the supervisor has gone."""
        frames = protocol.Frames()
        try:
            while data := self._socket.recv(1 << 18):
                yield from frames.feed(data)
        except ConnectionError:
            return

    def send(self, *message: object) -> None:
        data = protocol.frame(message)
        with self.sending:
            self._socket.sendall(data)

    def report(self, attempt: Attempt, result: AttemptReturn, leftovers: bool = False) -> None:
        if self._forked:  # a child that the task forked has returned from it too
            os._exit(0)
        if isinstance(result, str):
            self.send(protocol.DONE, attempt.serial, result, attempt.started, time.monotonic())
        elif result is None:
            self.send(protocol.STOPPED, attempt.serial, not leftovers)
        else:
            self.send(protocol.ENDED, attempt.serial, protocol.flatten(result))

    def answer(self, request: int, kept: bool) -> None:
        self._awaited.pop(request)(kept)

    def _request(self, serial: int, records: Sequence[Record], on_answer: Callable[[bool], None]) -> None:
        if self._forked:
            raise RuntimeError("a job's context works in its own process, not in one that it forked")
        self._awaited[request := next(self._requests)] = on_answer
        self.send(protocol.WRITE, serial, [tuple(record) for record in records], request)

    def store(self, serial: int, records: Sequence[Record]) -> Callable[[], bool]:
        if threading.get_ident() == self._main_thread and not self._forked:
            return self._store_directly(serial, records)
        answers: list[bool] = []
        answered = threading.Lock()
        answered.acquire()

        def on_answer(kept: bool) -> None:
            answers.append(kept)
            answered.release()

        self._request(serial, records, on_answer)
        return lambda: answered.acquire() and answers[0]

    def _store_directly(self, serial: int, records: Sequence[Record]) -> Callable[[], bool]:
        """Spares each step a hand-over from the listening thread."""
        request = -1 - next(self._requests)
        self.send(protocol.WRITE, serial, [tuple(record) for record in records], request)
        return lambda: self._direct_reply(request)

    def _direct_reply(self, request: int) -> bool:
        while reply := os.read(self.replies, protocol.DIRECT_REPLY.size):
            answered, kept = protocol.DIRECT_REPLY.unpack(reply)
            if answered == request:  # the task's own signal handler may have cut an earlier wait short
                return bool(kept)
        return False

    def astore(self, serial: int, records: Sequence[Record]) -> Callable[[], Awaitable[bool]]:
        import asyncio

        loop = asyncio.get_running_loop()
        answer: asyncio.Future[bool] = loop.create_future()

        def settle(kept: bool) -> None:
            if not answer.cancelled():
                answer.set_result(kept)

        def on_answer(kept: bool) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(settle, kept)

        self._request(serial, records, on_answer)
        return lambda: answer

    def post(self, serial: int, records: Sequence[Record]) -> None:
        if not self._forked:
            self.send(protocol.POST, serial, [tuple(record) for record in records])

    def leased(self) -> bool:
        return posix.lease_clock() < self.lease_end

    def give_up(self, serial: int, attempt_result: AttemptResult) -> NoReturn:
        self.send(protocol.STUCK, serial, protocol.flatten(attempt_result))
        while True:
            time.sleep(60)
