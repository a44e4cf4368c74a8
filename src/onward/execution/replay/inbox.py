"""The messages that an attempt has read ahead from the job's mailboxes, and which of them its calls hold."""

import math
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterable

from onward.store.jobs.messaging.mailboxes import Message

MAX_TOPICS_READ_AHEAD = 8


class Inbox:
    """Hands each message to one call. A call holds its message until it has recorded it, or gives it back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = Counter[str]()  # of `ctx.message`, by topic
        self._read_ahead: defaultdict[str, deque[Message]] = defaultdict(deque)
        self._held: defaultdict[str, set[int]] = defaultdict(set)  # positions, by topic
        self._taken: set[str] = set()  # the ids of the messages that are held or recorded
        self.closing: set[str] = set()  # the topics whose messages all go to a `ctx.close`
        self.closes = Counter[str]()  # the calls of `ctx.close` that have returned, by topic
        self.won_signals: set[str] = set()  # each has won a `ctx.first`

    def next_call_name(self, topic: str) -> str:
        """Counts a call of `ctx.message`, and returns the name of its record."""
        with self._lock:
            self._calls[topic] += 1
            return f"{topic}#{self._calls[topic]}"

    def held_up_to(self, topics: Iterable[str]) -> dict[str, float]:
        """For those of these topics of which calls hold messages, the position of the last such message."""
        with self._lock:
            return {
                topic: math.inf if topic in self.closing else max(self._held[topic])
                for topic in topics
                if topic in self.closing or self._held.get(topic)
            }

    def last_held(self, topic: str) -> int:
        """The position of the last message of this topic that a call holds, or 0."""
        with self._lock:
            return max(self._held.get(topic, ()), default=0)

    def refill(self, topic: str, messages: Iterable[Message]) -> None:
        """Replaces what was read ahead. Only the latest topics are kept, which limits the memory."""
        with self._lock:
            self._read_ahead.pop(topic, None)
            while len(self._read_ahead) >= MAX_TOPICS_READ_AHEAD:
                del self._read_ahead[next(iter(self._read_ahead))]
            self._read_ahead[topic] = deque(messages)

    def take(self, topic: str, sent_by: float | None) -> Message | None:
        """Holds and returns the next message that was read ahead, unless it was sent after `sent_by`."""
        with self._lock:
            messages = self._read_ahead.get(topic)
            while messages and messages[0].id in self._taken:
                messages.popleft()
            if (
                not messages
                or topic in self.closing
                or (sent_by is not None and messages[0].sent_at > sent_by)
            ):
                return None
            message = messages.popleft()
            self._taken.add(message.id)
            self._held[topic].add(message.position)
            return message

    def note_closed(self, topic: str, messages: Iterable[Message]) -> None:
        """Notes that a `ctx.close` has returned these, which a call beside it may have read ahead."""
        with self._lock:
            self._taken.update(message.id for message in messages)
            self._read_ahead.pop(topic, None)
            self.closes[topic] += 1

    def release(self, topic: str, message: Message, is_recorded: bool) -> None:
        """Ends a call's hold on a message. One that was not recorded goes to the next call."""
        with self._lock:
            self._held[topic].discard(message.position)
            if not is_recorded:
                self._taken.discard(message.id)
                self._read_ahead.pop(topic, None)
