"""Notices a `spawn` name that is used again with another call, which would skip that call's work.

A spawn's record holds only fingerprints. The earlier arguments are read from the child when they are needed.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from onward.execution.attempt_state import AttemptState
from onward.execution.steps.direct_writes import retry_through_outage
from onward.model import redaction
from onward.model.call_identity import JobCall, arguments_fingerprint, calls_of, first_difference
from onward.model.errors import StepMisuse
from onward.model.failure import HIDDEN, SHORT_SECRET, redact
from onward.model.new_jobs import Submission
from onward.model.records import Record
from onward.model.task_spec import Redaction, load_options
from onward.model.values import fingerprint, readable_arguments
from onward.store.jobs.keys import stored_calls
from onward.text.format import format_count, format_value

MAX_SHOWN_ITEMS = 10  # how many of a call's arguments a message shows, and how many items of each
MAX_SHOWN_CHARS = 200  # how much it shows of one argument


class _SpawnDetail(NamedTuple):
    """What a spawn's record says about its call. It is stored by position."""

    tasks: list[list[str]]  # the name and aliases of each task, in order of first use
    text_hash: str  # a hash of the calls exactly as they were stored
    fingerprint: str  # the same for equal calls, however they are written
    signatures: str  # a hash of the parameters and defaults that the fingerprint was made with


def detail_of(new: Submission) -> str:
    """The `detail` to store in the record of the spawn that enqueues `new`."""
    calls = calls_of(new)
    return json.dumps(
        _SpawnDetail(_task_names(calls), _text_hash(calls), _fingerprint(calls), _signatures_hash(calls))
    )


def matches(record: Record, new: Submission) -> bool:
    """Whether the record alone shows that `new` is the recorded call. If not, ask `find_misuse`."""
    if record.detail is None:  # format 1 did not record the call
        return True
    recorded, calls = _SpawnDetail(*json.loads(record.detail)), calls_of(new)
    if recorded.text_hash == _text_hash(calls):
        return True
    return recorded.signatures == _signatures_hash(calls) and _has_same_fingerprint(recorded, calls)


def is_comparable(record: Record, new: Submission) -> bool:
    """Whether `matches` has the last word, because no signature has changed since the record was made."""
    return record.detail is None or (
        _SpawnDetail(*json.loads(record.detail)).signatures == _signatures_hash(calls_of(new))
    )


def find_misuse(attempt: AttemptState, record: Record, new: Submission) -> StepMisuse | None:
    """Compares `new` with the child itself, as a deploy may have changed a signature. None if the same."""
    recorded, later = _SpawnDetail(*json.loads(record.detail or "")), calls_of(new)
    child = json.loads(record.value or "")
    earlier = retry_through_outage(attempt, lambda tx: stored_calls.load(tx, child))
    if _text_hash(earlier) != recorded.text_hash:
        # It was deleted or replaced, or a `unique` job with other arguments stood in for it.
        if _has_same_fingerprint(recorded, later):
            return None
        earlier = []
    elif _has_same_tasks(recorded, later):
        # The record also knows the aliases of that time, in case this worker has the older code.
        renamed = dict(zip(_task_order(earlier), _task_order(later), strict=True))
        earlier = [call._replace(task=renamed[call.task]) for call in earlier]
    if (index := first_difference(earlier, later)) is None:
        return None
    printer = _CallPrinter(attempt, [*earlier, *later])
    before = printer.describe(earlier, index) if earlier else _without_arguments(recorded)
    now = printer.describe(later, index)
    if now == before:
        now += ", which differs in a part that is not shown"
    # The name too stays out of the log, as it may be made of an argument.
    calls_text = (
        f"  name:   {printer.redact(record.name)!r}\n  before: {before}, as job {child}\n  now:    {now}\n"
    )
    misuse = StepMisuse(
        f"a spawn's name was used again with another call, whose work would be skipped\n{calls_text}"
        'Name each spawn after its item, as in f"row-{item.id}", and not after its position. '
        "Get a list or an argument that can change between attempts from a ctx.step."
    )
    misuse.unlogged_text = calls_text
    return misuse


def _task_order(calls: Sequence[JobCall]) -> dict[str, int]:
    return {task: number for number, task in enumerate(dict.fromkeys(call.task for call in calls))}


def _task_names(calls: Sequence[JobCall]) -> list[list[str]]:
    return [call.names for call in {call.task: call for call in calls}.values()]


def _has_same_tasks(recorded: _SpawnDetail, calls: Sequence[JobCall]) -> bool:
    tasks = _task_names(calls)
    return len(tasks) == len(recorded.tasks) and all(
        set(before) & set(now) for before, now in zip(recorded.tasks, tasks, strict=True)
    )


def _has_same_fingerprint(recorded: _SpawnDetail, calls: Sequence[JobCall]) -> bool:
    return _has_same_tasks(recorded, calls) and recorded.fingerprint == _fingerprint(calls)


def _fingerprint(calls: Sequence[JobCall]) -> str:
    """A hash of the calls.

    Tasks count by their order of first use, so that renaming one does not change it.
    """
    order = _task_order(calls)
    return fingerprint([arguments_fingerprint(calls), [order[call.task] for call in calls]])


def _signatures_hash(calls: Sequence[JobCall]) -> str:
    return fingerprint(list({call.task: call.spec.parameters for call in calls if call.spec}.values()))


def _text_hash(calls: Sequence[JobCall]) -> str:
    from hashlib import blake2b

    digest = blake2b(digest_size=16)
    for call in calls:
        digest.update(f"{call.task}\n{list(call.inputs)}\n{call.args}\n".encode())
    return digest.hexdigest()


def _without_arguments(recorded: _SpawnDetail) -> str:
    tasks = ", ".join(f"{names[0]}(...)" for names in recorded.tasks[:MAX_SHOWN_ITEMS])
    return f"{tasks}, whose arguments are not stored"


class _CallPrinter:
    """Writes calls for a message, without any value that one of them or their parent redacts."""

    def __init__(self, attempt: AttemptState, calls: Sequence[JobCall]) -> None:
        self._tasks = attempt.app.tasks
        parent = JobCall(attempt.claim.task, attempt.claim.args, attempt.claim.options)
        values = self._redacted_values(parent, attempt.options.get("given", attempt.replay_data.inputs))
        for call in calls:
            values += self._redacted_values(call)
        self._secrets = redaction.text_forms(values)
        # These are too short to look for in text, but an argument that holds one must still be hidden.
        self._short_secrets = {leaf for leaf in redaction.scalar_texts(values) if len(leaf) < SHORT_SECRET}

    def redact(self, text: str) -> str:
        """`text` without the redacted values."""
        return redact([*self._secrets, *filter(None, self._short_secrets)], text)

    def describe(self, calls: Sequence[JobCall], index: int) -> str:
        """A lone call, or a workflow by its size and its call at `index`."""
        if len(calls) == 1:
            return self._call(calls[0])
        index = min(index, len(calls) - 1)
        size = format_count(len(calls), "job")
        return f"a workflow of {size}, where job {index + 1} is {self._call(calls[index])}"

    def _redaction(self, call: JobCall) -> Redaction:
        declared = self._tasks[call.task].spec.redact if call.task in self._tasks else []
        return [*declared, *load_options(call.options).get("redact", ())]

    def _redacted_values(self, call: JobCall, inputs: Sequence[str] = ()) -> list[Any]:
        hidden = self._redaction(call)
        return redaction.named_arguments(*readable_arguments(call.args, inputs), hidden) if hidden else []

    def _call(self, call: JobCall) -> str:
        args, kwargs = redaction.Redactor(call.args, self._redaction(call)).arguments()
        parts = [self._value(value) for value in args[:MAX_SHOWN_ITEMS]]
        parts += [
            f"{self.redact(name)}={self._value(kwargs[name])}" for name in list(kwargs)[:MAX_SHOWN_ITEMS]
        ]
        if len(parts) < len(args) + len(kwargs):
            parts.append("...")
        sources = ", ".join(str(index + 1) for index in call.inputs[:MAX_SHOWN_ITEMS])
        return f"{call.task}({', '.join(parts)})" + (f" with the output of job {sources}" if sources else "")

    def _holds_secret(self, value: Any) -> bool:
        if not (self._secrets or self._short_secrets):
            return False
        leaves = set(redaction.scalar_texts([value]))
        text = "\n".join(leaves)
        return bool(leaves & self._short_secrets) or any(secret in text for secret in self._secrets)

    def _value(self, value: Any) -> str:
        if (isinstance(value, str) and value == HIDDEN) or self._holds_secret(value):
            return HIDDEN
        # Redacted before it is shortened, or the start of a secret could be left.
        shown = redact(self._secrets, format_value(value, MAX_SHOWN_ITEMS))
        return shown if len(shown) <= MAX_SHOWN_CHARS else shown[:MAX_SHOWN_CHARS] + "..."
