"""Records a job's waits for a time, a signal, a message or a job, and suspends the job until one is over.

A wait is checked twice: when the task reaches it, and again in the transaction that suspends the job.
Whatever comes in between is seen by the second check, and whatever comes later finds the job suspended.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from onward.model.claims import AttemptResult
from onward.model.errors import (
    JobCancelled,
    JobFailed,
    JobInDoubt,
    JobNotFound,
    OnwardError,
    SignalTimeout,
    StepMisuse,
)
from onward.model.ids import new_ids
from onward.model.messages import sources_of
from onward.model.records import Fence, Record, RecordKind, RecordStatus
from onward.store.db.transaction import Transaction
from onward.store.jobs import records, results, state
from onward.store.jobs.messaging import mailboxes
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import cancellation, joins

_FIRST_SIGNAL = """
SELECT name, recorded_at, coalesce(detail, '') FROM onward_records WHERE job_id = ?
AND kind = 'signal' AND name IN (?names) ORDER BY 2, 3 LIMIT 1
"""
_SENT_SIGNALS = "SELECT name FROM onward_records WHERE job_id = ? AND kind = 'signal' AND name IN (?names)"
_UNFINISHED = "SELECT id FROM onward_jobs WHERE id IN (?ids) AND ended_at IS NULL"

_TIMED_KINDS = (RecordKind.SLEEP, RecordKind.TIMER, RecordKind.RETRY)


class WaitResult(NamedTuple):
    """What a wait has come to: a stored value, an error for the task, or neither while it goes on."""

    value: str | None = None
    error: OnwardError | None = None
    at: float = 0.0  # when the wait ended, if that was asked for


def reach(tx: Transaction, fence: Fence, wait: Record, span: float | None, timed: bool) -> WaitResult | None:
    """Records a wait that a task has reached, and returns its result so far, or None if the claim is lost.

    The wait lasts `span` from when it was first reached. With `timed`, the result says when the wait ended,
    so that the earliest of several can win a race.
    """
    if (resumed := resume(tx, fence, wait, span)) is None:
        return None
    wait = resumed
    if wait.kind == RecordKind.JOIN and wait.status != RecordStatus.DONE:
        result = join_result(tx, fence.job_id, wait.name)
    else:
        result = _result_so_far(tx, fence.job_id, wait)
    if result.value is not None and wait.kind != RecordKind.RETRY:  # a step's later tries use that record too
        wait = wait._replace(status=RecordStatus.DONE.value, value=result.value)
    elif isinstance(result.error, SignalTimeout):
        wait = wait._replace(status=RecordStatus.TIMED_OUT.value)
    records.put(tx, [(fence, [wait])])
    return result._replace(at=_end_of(tx, fence.job_id, wait)) if timed and result != WaitResult() else result


def resume(tx: Transaction, fence: Fence, wait: Record, span: float | None) -> Record | None:
    """Locks the job, and returns the wait with the status and deadline that it has so far.

    It returns None if the claim is lost.
    """
    if (fence.job_id, fence.token) not in records.lock_current_claims(tx, [fence]):
        return None
    known = records.get(tx, fence.job_id, wait.kind, wait.name)
    if known is not None and known.status == RecordStatus.DONE:
        return known
    if known is not None and known.status != RecordStatus.ERROR:
        wait = known._replace(detail=wait.detail)
        if known.status == RecordStatus.CANCELLED:
            wait = wait._replace(status=RecordStatus.WAITING.value)
    if wait.until is None and span is not None and wait.status == RecordStatus.WAITING:
        wait = wait._replace(until=tx.now + span)
    return wait


def first_signal(tx: Transaction, job_id: str, names: Sequence[str]) -> tuple[str, float, str] | None:
    """The name, time and id of the earliest of these signals that the job has been sent."""
    return next(iter(tx.query(_FIRST_SIGNAL, job_id, list(names))), None) if names else None


def _end_of(tx: Transaction, job_id: str, wait: Record) -> float:
    """When the signal came, the joined job finished, or the time was up."""
    moment = wait.until
    if wait.kind == RecordKind.JOIN:
        moment = tx.value("SELECT ended_at FROM onward_jobs WHERE id = ?", wait.name)
    elif wait.kind == RecordKind.RECEIVE and wait.status == RecordStatus.DONE:
        _, moment, _ = first_signal(tx, job_id, sources_of(wait).signals) or ("", None, "")
    return float(moment or tx.now)


def has_ended(wait: Record, now: float) -> bool:
    """Whether a wait that got no value is over: its time is up, or the task has cancelled it."""
    return wait.status != RecordStatus.WAITING or (wait.until is not None and wait.until <= now)


def restart_timed_out(tx: Transaction, job_ids: list[str]) -> None:
    """Forgets the timed-out waits and the steps' spent retries of jobs that are retried by hand.

    A signal or message whose timeout the task did not catch is then waited for afresh.
    """
    sql = (
        "DELETE FROM onward_records WHERE job_id IN (?ids) "
        "AND kind IN ('receive', 'message', 'first', 'retry') AND (status = 'timed_out' OR kind = 'retry')"
    )
    tx.execute(sql, job_ids)


def _result_so_far(tx: Transaction, job_id: str, wait: Record) -> WaitResult:
    """The result of a wait that is done, or of one for a time or a signal."""
    if wait.status == RecordStatus.DONE:
        return WaitResult(wait.value)
    expired = has_ended(wait, tx.now)
    if wait.kind in _TIMED_KINDS:
        return WaitResult("null" if expired else None)
    if found := first_signal(tx, job_id, sources_of(wait).signals):
        return WaitResult(signal_value(tx, job_id, found[0]))
    return WaitResult(error=SignalTimeout(f"no signal {wait.name!r} came in time") if expired else None)


def signal_value(tx: Transaction, job_id: str, name: str) -> str | None:
    """The stored value of a signal that the job has been sent."""
    signal = records.get(tx, job_id, RecordKind.SIGNAL.value, name)
    return signal and signal.value


def join_result(tx: Transaction, job_id: str, target: str) -> WaitResult:
    """What the running job `job_id` has of its wait for `target` so far."""
    if target == job_id:
        return WaitResult(error=StepMisuse("a job cannot join itself"))
    result = _outcome_of(tx, target)
    if result.error and cancellation.is_being_cancelled(tx, job_id):
        return WaitResult()  # the child was cancelled with it: suspending ends this job as cancelled too
    return result


def _outcome_of(tx: Transaction, target: str) -> WaitResult:
    try:
        return WaitResult(results.result_of(tx, target))
    except JobInDoubt:
        return WaitResult()
    except (JobFailed, JobCancelled, JobNotFound) as error:
        return WaitResult(error=error)


def with_news(tx: Transaction, job_id: str, waits: Sequence[Record]) -> list[Record]:
    """Those of a running job's waits that are worth asking about again. It only reads, and reads no value."""
    sources = list(map(sources_of, waits))
    signals = list({name for each in sources for name in each.signals})
    targets = list({target for each in sources for target in each.jobs})
    sent_rows = tx.query_later(_SENT_SIGNALS, job_id, signals) if signals else list
    unfinished_rows = tx.query_later(_UNFINISHED, targets) if targets else list
    boxes = mailboxes.ask_for(tx, job_id, list({topic for each in sources for topic in each.topics}))()
    unread = {topic for topic, box in boxes.items() if box.oldest_sent_at is not None}
    sent, unfinished = {name for (name,) in sent_rows()}, {target for (target,) in unfinished_rows()}
    return [
        wait
        for wait, each in zip(waits, sources, strict=True)
        if has_ended(wait, tx.now)
        or not (sent.isdisjoint(each.signals) and unread.isdisjoint(each.topics))
        or not unfinished.issuperset(each.jobs)
    ]


def _was_sent_any(
    tx: Transaction, job_id: str, signals: Sequence[str], topics: Sequence[str]
) -> Callable[[], bool]:
    """Starts reading whether one of these signals or a message has come. Call the result for the answer."""
    signal = tx.query_later(_FIRST_SIGNAL, job_id, list(signals)) if signals else list
    boxes = mailboxes.ask_for(tx, job_id, topics)
    return lambda: bool(signal()) or any(box.oldest_sent_at is not None for box in boxes().values())


class _Suspension(NamedTuple):
    """A job whose waits all go on, as far as their records say, and what can end them."""

    job: JobRow
    waits: list[Record]
    signals: list[str]
    topics: list[str]
    targets: dict[str, str | None]  # each with its set of joins, if it is in one


def suspend(jobs: UnitOfWork, suspended: Sequence[tuple[JobRow, AttemptResult]]) -> None:
    """Sets running jobs aside for the waits that their attempts ended in. If one is over, its job runs again.

    It takes a few round trips, however many jobs there are.
    """
    tx, suspensions, over = jobs.tx, [], []
    for job, result, answer in [(job, each, ask_for(tx, job.id, each.waits)) for job, each in suspended]:
        waits = answer()
        if not waits or any(has_ended(wait, tx.now) for wait in waits):
            over.append(job)
            continue
        sources = list(map(sources_of, waits))
        signals = [name for each in sources for name in each.signals]
        topics = [topic for each in sources for topic in each.topics]
        suspensions.append(_Suspension(job, waits, signals, topics, _targets(waits, result.join_sets)))
    sent = [_was_sent_any(tx, each.job.id, each.signals, each.topics) for each in suspensions]
    ended = joins.watch(jobs, [target for each in suspensions for target in each.targets])
    going_on = []
    for each, was_sent in zip(suspensions, sent, strict=True):
        if was_sent() or any(target in ended and not join_set for target, join_set in each.targets.items()):
            over.append(each.job)
        else:
            going_on.append(each)
    for job in over:
        job.due_at = tx.now
        state.requeue(jobs, job)
    _set_aside(jobs, going_on)
    joins.wake_joiners(jobs, list({target for each in going_on for target in each.targets} & ended))


def _targets(waits: list[Record], join_sets: Sequence[Sequence[str]]) -> dict[str, str | None]:
    """The jobs whose ends these waits are for, each with a new id for its set if it is in one."""
    set_ids = new_ids(len(join_sets))
    set_of = {target: set_id for set_id, some in zip(set_ids, join_sets, strict=True) for target in some}
    targets = {wait.name: set_of.get(wait.name) for wait in waits if wait.kind == RecordKind.JOIN}
    others = (wait for wait in waits if wait.kind != RecordKind.JOIN)
    return targets | {target: None for wait in others for target in sources_of(wait).jobs}


def _set_aside(jobs: UnitOfWork, suspensions: list[_Suspension]) -> None:
    if joiners := {each.job.id: each.targets for each in suspensions if each.targets}:
        rows = [
            joins.Join(target, joiner, join_set)
            for joiner, targets in joiners.items()
            for target, join_set in targets.items()
        ]
        joins.store(jobs.tx, joiners, rows)
    writes = []
    for job, waits, signals, topics, _ in suspensions:
        # A signal wakes a job that waits in a `receive` anyway.
        has_receive = any(wait.kind == RecordKind.RECEIVE for wait in waits)
        notes = [] if has_receive else [_awaited(RecordKind.SIGNAL, name) for name in signals]
        notes += [_awaited(RecordKind.MESSAGE, topic) for topic in topics]
        writes.append((Fence(job.id, job.token, job.attempt), notes))
        until = min((wait.until for wait in waits if wait.until is not None), default=None)
        state.suspend(jobs, job, until, only_sleeps=all(wait.kind in _TIMED_KINDS for wait in waits))
    records.put(jobs.tx, writes)


def ask_for(tx: Transaction, job_id: str, awaited: Sequence[tuple[str, str]]) -> Callable[[], list[Record]]:
    """Starts reading the records of these waits, without their values. Call the result for them."""
    names = defaultdict(list)
    for kind, name in awaited:
        names[kind].append(name)
    sql = (
        "SELECT name, status, until, detail FROM onward_records "
        "WHERE job_id = ? AND kind = ? AND name IN (?names)"
    )
    answers = {kind: tx.query_later(sql, job_id, kind, some) for kind, some in names.items()}
    return lambda: [
        Record(kind, name, status, until=until, detail=detail)
        for kind, rows in answers.items()
        for name, status, until, detail in rows()
    ]


def _awaited(kind: RecordKind, name: str) -> Record:
    return Record(RecordKind.AWAITED.value, f"{kind}:{name}", RecordStatus.WAITING.value)


def may_await_signal(tx: Transaction, job: JobRow, name: str) -> bool:
    """Whether a suspended job is to look at this signal.

    Any `receive` may have been renamed since the job was suspended, and only the code knows its new name.
    """
    sql = (
        "SELECT 1 FROM onward_records WHERE job_id = ? AND kind = 'receive' AND status = 'waiting' "
        "AND attempt = ? LIMIT 1"
    )
    return bool(tx.query(sql, job.id, job.attempt) or awaiting(tx, RecordKind.SIGNAL, [(job, name)]))


def awaiting(tx: Transaction, kind: RecordKind, asked: Sequence[tuple[JobRow, str]]) -> list[JobRow]:
    """Those of these suspended jobs that wait for the signal or topic that is named beside them."""
    if not asked:
        return []
    sql = (
        "SELECT job_id, attempt, name FROM onward_records "
        "WHERE job_id IN (?ids) AND kind = 'awaited' AND name IN (?names)"
    )
    wanted = {(job.id, job.attempt, _awaited(kind, name).name): job for job, name in asked}
    rows = tx.query(sql, list({job.id for job, _ in asked}), list({name for _, _, name in wanted}))
    return [wanted[row] for row in rows if row in wanted]
