"""Writes the histories of jobs to a file, one JSON object a line, and reads them back."""

import json
import os
from collections.abc import Iterable, Iterator

from onward.model import redaction
from onward.model.records import Record, RecordKind
from onward.model.redaction import Redactor
from onward.model.task_spec import Redaction, dump_options, load_options
from onward.model.values import encode_arguments
from onward.store.queries.histories import History

FORMAT = 1

FilePath = str | os.PathLike[str]


def write(path: FilePath, histories: Iterable[History]) -> int:
    """Writes the histories to a file that only its owner can read, and returns how many there are."""
    count = 0
    with open(path, "w", encoding="ascii", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        for history in histories:
            records = [record._asdict() for record in history.records]
            file.write(json.dumps({"format": FORMAT, **history._asdict(), "records": records}) + "\n")
            count += 1
    return count


def read(path: FilePath) -> Iterator[History]:
    """Yields the histories in a file that `write` made."""
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                fields = json.loads(line)
                if fields.pop("format") != FORMAT:
                    raise ValueError
                yield History(**fields | {"records": [Record(**record) for record in fields["records"]]})
            except (ValueError, TypeError, KeyError, AttributeError):
                raise ValueError(
                    f"line {number} of {os.fspath(path)} is not a job's history. "
                    "Make the file with `onward replay --export`."
                ) from None


def redactor_for(history: History, named_by_task: Redaction) -> Redactor:
    """The redactor of a job, given what its task redacts today."""
    options, args = load_options(history.options), history.args or "[]"
    hidden = [*named_by_task, *options.get("redact", ())]
    own = redaction.secrets_in(args, hidden, options.get("given", history.inputs))
    return Redactor(args, hidden, redaction.merge_secrets([own, options.get("secrets", ())]))


def redacted(history: History, named_by_task: Redaction) -> History:
    """The history with a marker in place of each redacted argument, wherever that appears."""
    redactor, options = redactor_for(history, named_by_task), load_options(history.options).copy()
    if history.args is None or not (redactor.secrets or named_by_task or options.get("redact")):
        return history

    def stored(value: str | None) -> str | None:
        return value and redactor.stored(value)

    def hide(record: Record) -> Record:
        is_spawn = record.style in ("spawn", "detached")  # its detail is a fingerprint of the real arguments
        return record._replace(
            name=redactor.text(record.name),
            value=redactor.text(record.value or "")
            if record.kind == RecordKind.STEP_TIMEOUT
            else stored(record.value),
            detail=None if is_spawn or record.detail is None else redactor.text(record.detail),
            within_step=record.within_step and redactor.text(record.within_step),
        )

    inputs = list(map(redactor.stored, options.pop("given", history.inputs)))
    options.pop("secrets", None)
    args, kwargs = Redactor(
        history.args, [*named_by_task, *options.get("redact", ())], redactor.secrets, inputs=inputs
    ).arguments(with_inputs=True)
    return history._replace(
        args=encode_arguments(args, kwargs),
        options=stored(dump_options(options)),
        inputs=(),
        previous_result=stored(history.previous_result),
        records=list(map(hide, history.records)),
    )
