"""What goes into and out of a running job: `message`, `close`, `first` and `emit`."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from onward.execution.replay.call_log import enclosing_call
from onward.execution.replay.calls import RecordedCall
from onward.execution.replay.state import enclosing_steps
from onward.execution.steps import direct_writes
from onward.execution.steps.base import Aliases
from onward.execution.steps.waits import Waits
from onward.job import Job
from onward.model import names
from onward.model.durations import Duration, seconds
from onward.model.errors import StepMisuse
from onward.model.messages import CLOSE_STYLE, Arrival, Sources, Winner, checked_topic, winner_of
from onward.model.records import Record, RecordKind, RecordStatus
from onward.model.values import encode
from onward.store.jobs.messaging.mailboxes import Message
from onward.store.workflows import selection
from onward.store.workflows.selection import Question, Selection

MAX_SOURCES = 10_000  # the signals, topics and jobs of one `ctx.first`
MAX_UNAWAITED_BYTES = 4 * 1024 * 1024  # after emitting this much, an attempt waits for the database


class Messages(Waits):
    """Implements the methods of `Context` that have the same names."""

    _held: tuple[str, Message] | None = None  # the message that this call has taken, with its topic

    async def message(self, topic: str, timeout: Duration | None) -> Any:
        """Suspends the job until the topic has a message, and returns that."""
        topic, span = checked_topic(topic), None if timeout is None else seconds(timeout, "timeout")
        self._refuse_inside_step("ctx.message")
        name = self._replay.inbox.next_call_name(topic)
        return await self._select(RecordKind.MESSAGE.value, name, Sources(topics=[topic]), span)

    async def first(
        self,
        name: str,
        signals: Iterable[str],
        topics: Iterable[str],
        jobs: Iterable[Job[Any]],
        timeout: Duration | None,
        aliases: Aliases = (),
    ) -> Arrival:
        """Suspends the job until one of these has come, and returns the earliest."""
        span, won = None if timeout is None else seconds(timeout, "timeout"), self._replay.inbox.won_signals
        self._refuse_inside_step("ctx.first")
        sources = Sources(
            _listed("signals", signals, lambda signal: names.checked(signal, "a signal's name")),
            _listed("messages", topics, checked_topic),
            _listed("jobs", jobs, lambda job: self._joinable_id("ctx.first", job)),
        )
        if not 0 < sum(map(len, sources)) <= MAX_SOURCES:
            raise StepMisuse(f"ctx.first takes from 1 to {MAX_SOURCES:,} signals, messages and jobs in all")
        sources = sources._replace(signals=[signal for signal in sources.signals if signal not in won])
        kind = RecordKind.FIRST.value
        name = self._recorded_name(kind, name, aliases)
        value = await self._select(kind, name, sources, span)
        winner = winner_of(self._replay.records[kind, name])
        if winner.kind == "signal":
            won.add(winner.name)
        return Arrival(winner.kind, winner.name, value)

    async def _select(self, kind: str, name: str, sources: Sources, span: float | None) -> Any:
        """Makes the call of a wait that may take a message, and gives that back unless the task gets it."""

        async def run(call: RecordedCall, known: Record | None) -> Record:
            if known is not None and known.status == RecordStatus.DONE:
                return known
            wait = call.step._replace(status=RecordStatus.WAITING.value, detail=json.dumps(sources))
            # What was read ahead is next in its topic, but only the database can compare several sources.
            if (
                kind == RecordKind.MESSAGE
                and known is None
                and (done := self._take(call, sources.topics[0], None))
            ):
                return done
            return await self._ask_until_answered(call, wait, sources, span)

        try:
            return await self._call(kind, name, None, run)
        finally:
            if self._held is not None:
                record = self._replay.records.get((kind, name))
                is_recorded = record is not None and record.status == RecordStatus.DONE
                self._replay.inbox.release(*self._held, is_recorded)

    async def _ask_until_answered(
        self, call: RecordedCall, wait: Record, sources: Sources, span: float | None
    ) -> Record:
        inbox, may_linger = self._replay.inbox, True
        while True:
            answer = await self._ask(call, wait, sources, span)
            call.answered_at = answer.at
            if answer.error is not None:
                call.may_have_effect = False
                raise answer.error
            if answer.winner is None:
                if not (may_linger and await self._linger(call, wait, span)):
                    await self._suspend_unless_news(call)
                may_linger = False
            elif answer.winner.kind != "message":
                done = call.step._replace(value=answer.value, detail=json.dumps(answer.winner))
                return self._record_on_delivery(call, done)
            else:
                inbox.refill(answer.winner.name, answer.messages)
                # There is none if a call beside this one has taken them meanwhile.
                if taken := self._take(call, answer.winner.name, answer.wait.until):
                    return taken

    async def _ask(self, call: RecordedCall, wait: Record, sources: Sources, span: float | None) -> Selection:
        attempt, inbox = self._attempt, self._replay.inbox

        def ask(_: object) -> Selection:
            answer = direct_writes.retry_through_outage(
                attempt, lambda tx: selection.select(tx, attempt.claim.fence, question)
            )
            if answer.winner is None:
                self._replay.remember([answer.wait])  # even if the task cancels it
            return answer

        with self._asking(call):
            # A message that is not held before this write is unread, or gone from its mailbox after it.
            held = inbox.held_up_to(sources.topics)
            await self._prepare_direct_write(call, [])
            question = Question(wait, span, held, attempt.options.get("run", 1), frozenset(inbox.closes))
            return await self._mode.offload(ask)

    def _take(self, call: RecordedCall, topic: str, sent_by: float | None) -> Record | None:
        """Takes the topic's next message from those that were read ahead, and returns the call's record."""
        if (message := self._replay.inbox.take(topic, sent_by)) is None:
            return None
        self._held, call.answered_at = (topic, message), message.sent_at
        detail = json.dumps(Winner("message", topic, message.id))
        return self._record_on_delivery(call, call.step._replace(value=message.value, detail=detail))

    async def close(self, topic: str) -> list[Any]:
        """Refuses later messages on a topic, and returns those that are unread."""
        topic, inbox = checked_topic(topic), self._replay.inbox
        if enclosing_steps.get():
            raise StepMisuse("a step could lose what ctx.close returns. Call it between steps.")

        name, rest = f"close {topic}#{inbox.closes[topic] + 1}", list[Message]()

        # As with a message, the record that empties the mailbox is stored only if the task gets the result.
        async def run(call: RecordedCall, _: Record | None) -> Record:
            inbox.closing.add(topic)
            with self._running(call.step):
                while inbox.last_held(topic) and not (self._mode.blocks_event_loop or self._is_over()):
                    await self._mode.pause()
                after = inbox.last_held(topic)
                await self._prepare_direct_write(call, [])
                rest[:] = await self._mode.offload(
                    lambda _: direct_writes.close_topic(self._attempt, topic, after)
                )
            value = f"[{','.join(message.value for message in rest)}]"
            done = call.step._replace(value=value, detail=json.dumps([topic, after]))
            return self._record_on_delivery(call, done)

        try:
            unread: list[Any] = await self._call(RecordKind.STEP.value, name, CLOSE_STYLE, run)
            inbox.note_closed(topic, rest)
            return unread
        finally:
            inbox.closing.discard(topic)

    async def emit(self, value: Any) -> None:
        """Sends an item for the job's stream, unless an earlier attempt did."""
        attempt, replay, steps = self._attempt, self._replay, enclosing_steps.get()
        if self._is_over():  # as in a `finally` block that a suspension runs
            return

        def stored() -> str:
            return attempt.redactor.stored(
                encode(value, "the emitted value", hints=attempt.app.tasks.annotations)
            )

        with replay.log.lock:
            stream = replay.stream
            if not steps and stream.is_repeat(stored, replay.history.has_read_checkpoint):
                return
            records = stream.add(stored(), steps[-1][1] if steps else "", enclosing_call.get())
            replay.log.require_write()
            attempt.host.post(attempt.serial, records)
        # A transaction may hold the lock that the write needs.
        if stream.unawaited_bytes > MAX_UNAWAITED_BYTES and not attempt.app.database.is_inside_transaction():
            stream.unawaited_bytes = 0
            await self._store([])


def _listed(option: str, items: Iterable[Any], check: Callable[[Any], str]) -> list[str]:
    """The checked names or ids that an option of `ctx.first` gives. A lone one counts as a list of one."""
    if isinstance(items, str | Job):
        items = [items]
    if not isinstance(items, Iterable):
        raise TypeError(f"{option}= takes a list, not {type(items).__name__}")
    return list(dict.fromkeys(map(check, items)))
