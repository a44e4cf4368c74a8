"""Finds what came first among a wait's signals, topics and jobs, for `ctx.message` and `ctx.first`.

It takes nothing. The attempt records the winner as it hands it to the task, so a call that is cancelled
before then leaves its message in the mailbox.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onward.model.errors import OnwardError, SignalTimeout, StepMisuse
from onward.model.messages import Sources, Winner, sources_of
from onward.model.records import Fence, Record, RecordKind, RecordStatus
from onward.model.states import ROLLING_BACK
from onward.store.db.transaction import Transaction
from onward.store.jobs import records
from onward.store.jobs.messaging import mailboxes
from onward.store.jobs.messaging.mailboxes import Message
from onward.store.workflows import waits

_ENDS = """
SELECT id, ended_at, state, workflow, (SELECT phase FROM onward_workflows WHERE id = j.workflow)
FROM onward_jobs j WHERE id IN (?ids)
"""


class Question(NamedTuple):
    """A wait, and what the attempt knows about the mailboxes that the database does not."""

    wait: Record
    span: float | None  # its timeout
    held: Mapping[str, float]  # by topic: the messages up to this position are taken by other calls
    run: int  # of the job
    closed: frozenset[str]  # the topics that the task has closed so far in this run


class Selection(NamedTuple):
    """What a wait has come to. It goes on if there is neither a winner nor an error."""

    wait: Record
    winner: Winner | None = None
    at: float = math.inf  # when the winner came, or the time was up
    value: str | None = None  # of a signal or a job
    messages: Sequence[Message] = ()  # the winning message, and some that follow it
    error: OnwardError | None = None


class _Candidate(NamedTuple):
    """Something that has come."""

    at: float
    order: str  # among those of one moment: signals and messages by their ids, and then jobs
    winner: Winner


def select(tx: Transaction, fence: Fence, question: Question) -> Selection | None:
    """Returns what came first, or records that the wait goes on or timed out. None if the claim is lost."""
    if (wait := waits.resume(tx, fence, question.wait, question.span)) is None:
        return None
    if wait.status == RecordStatus.WAITING:
        selection = _earliest(tx, fence.job_id, wait, question)
        if selection.winner is not None or selection.error is not None:
            return selection
    if not waits.has_ended(wait, tx.now):
        records.put(tx, [(fence, [wait])])
        return Selection(wait)
    timed_out = wait._replace(status=RecordStatus.TIMED_OUT.value)
    records.put(tx, [(fence, [timed_out])])
    if wait.kind == RecordKind.MESSAGE:
        error = SignalTimeout(f"no message on {sources_of(question.wait).topics[0]!r} came in time")
    else:
        error = SignalTimeout(f"nothing that {wait.name!r} waits for came in time")
    return Selection(timed_out, at=wait.until or tx.now, error=error)


def _earliest(tx: Transaction, job_id: str, wait: Record, question: Question) -> Selection:
    """What came first, unless it came after the deadline."""
    sources = sources_of(wait)
    boxes = mailboxes.load(tx, job_id, sources.topics)
    found: list[_Candidate] = []
    if signal := waits.first_signal(tx, job_id, sources.signals):
        name, sent_at, signal_id = signal
        found.append(_Candidate(sent_at, signal_id, Winner("signal", name)))
    for topic, box in boxes.items():
        if topic in question.held:
            next_free = _page(tx, job_id, topic, question)[:1]
            found += [
                _Candidate(message.sent_at, message.id, Winner("message", topic)) for message in next_free
            ]
        elif box.oldest_sent_at is not None:
            found.append(_Candidate(box.oldest_sent_at, box.oldest_id, Winner("message", topic)))
    found += _ended_jobs(tx, job_id, sources.jobs)
    if not found and wait.until is None and _can_never_end(sources, boxes, question):
        fix = "Each signal can win once, and a closed topic gets no more messages."
        return Selection(wait, error=StepMisuse(f"nothing can end the wait {wait.name!r}. {fix}"))
    if not found:
        return Selection(wait)
    at, _, winner = min(found)
    if wait.until is not None and at > wait.until:
        return Selection(wait)
    if winner.kind == "signal":
        return Selection(wait, winner, at, waits.signal_value(tx, job_id, winner.name))
    if winner.kind == "message":
        return Selection(wait, winner, at, messages=_page(tx, job_id, winner.name, question))
    result = waits.join_result(tx, job_id, winner.name)
    if result == waits.WaitResult():
        return Selection(wait)
    return Selection(wait, winner, at, result.value, error=result.error)


def _page(tx: Transaction, job_id: str, topic: str, question: Question) -> list[Message]:
    held = question.held.get(topic, 0)
    return [] if held == math.inf else mailboxes.page(tx, job_id, topic, int(held))


def _ended_jobs(tx: Transaction, job_id: str, targets: Sequence[str]) -> list[_Candidate]:
    """The targets that have an outcome, each with its time. One that cannot be joined counts as earliest."""
    ends: dict[str, float | None] = dict.fromkeys(targets, 0.0)
    for target, ended_at, state, workflow, phase in tx.query(_ENDS, list(targets)) if targets else ():
        is_rolling_back = phase in ROLLING_BACK and (state != "succeeded" or target == workflow)
        if target != job_id:
            ends[target] = None if is_rolling_back else ended_at
    return [
        _Candidate(at, f"~{target}", Winner("job", target)) for target, at in ends.items() if at is not None
    ]


def _can_never_end(sources: Sources, boxes: Mapping[str, mailboxes.Mailbox], question: Question) -> bool:
    """Whether the wait has only closed topics left. A close that the rerun has not reached does not count."""
    return not (sources.signals or sources.jobs) and all(
        topic in question.closed or (topic in boxes and 0 < boxes[topic].closed_in < question.run)
        for topic in sources.topics
    )
