"""Compares what the ledger saw during an upgrade with what each case must do."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from typing import Any

from onward import App, JobCancelled, JobFailed
from torture.ledger import Entry
from torture.upgrade.workload import HELD_KINDS, KEYED, LIMIT, LOCKS, NEW_KINDS, RATE, ROLLED_BACK

ALL_KINDS = HELD_KINDS | NEW_KINDS | {"keyed": KEYED}
CAPACITIES = {"limit": LIMIT} | {f"lock-{number}": 1 for number in range(LOCKS)}


def problems(app: App, entries: dict[str, list[Entry]]) -> Iterator[str]:
    """Yields a sentence for each thing that was lost, repeated or wrong."""
    booked = Counter(app.database.read(lambda tx: tx.column("SELECT name FROM books")))
    heard = {entry.name for entry in entries["events"]}
    for case, its_entries in sorted(entries.items()):
        if case.partition("-")[0] in ALL_KINDS:
            yield from (f"{case}: {each}" for each in _of_case(app, case, its_entries, booked[case], heard))
    for resource, capacity in CAPACITIES.items():
        most = max(accumulate(1 if entry.kind == "enter" else -1 for entry in entries[resource]))
        if most > capacity:
            yield f"{most} jobs were inside {resource} at once"
    starts = sorted(entry.time for entry in entries["rate"] if entry.kind == "enter")
    if any(later - first < 1 for first, later in zip(starts, starts[RATE:], strict=False)):
        yield f"more than {RATE} jobs of the rate started within a second"
    yield from _of_schedule(app, entries["schedule"])


def _of_case(app: App, case: str, entries: list[Entry], booked: int, heard: set[str]) -> Iterator[str]:
    name, client, _ = case.split("-")
    kind, effects = ALL_KINDS[name], [entry for entry in entries if entry.kind == "effect"]
    job_ids = {str(entry.job) for entry in entries if entry.kind == "enqueued"}
    if len(job_ids) != 1:
        yield f"its client was given {len(job_ids)} jobs"
        return
    (job_id,) = job_ids
    if (happened := sorted(entry.name for entry in effects)) != sorted(kind.effects.split()):
        yield f"its effects were {happened[:10]}, and not {kind.effects}"
    if (result := _result(app, job_id)) != kind.result:
        yield f"its result was {result!r}"
    if booked != kind.is_booked:
        yield f"its transaction was committed {booked} times"
    if name == "watched" and job_id not in heard:
        yield "its listener was never called"
    if client == "new" and any(entry.value == "old" for entry in effects):
        yield "an old worker ran it, although it was enqueued after the migration"


def _result(app: App, job_id: str) -> Any:
    try:
        return app.job(job_id).result(0)
    except (JobFailed, JobCancelled) as error:
        return ROLLED_BACK if error.rolled_back else str(error)
    except TimeoutError:
        return "unfinished"


def _of_schedule(app: App, entries: list[Entry]) -> Iterator[str]:
    slots = sorted(entry.value for entry in entries)
    if {entry.name for entry in entries} != {"old", "new"}:
        yield "the schedule did not run under both releases"
    if any(round(later - earlier) != 1 for earlier, later in pairwise(slots)):
        yield "a slot of the schedule was skipped or ran twice"
    first, last = (datetime.fromtimestamp(slot, UTC) for slot in (slots[0], slots[-1]))
    if repeated := app.schedules.backfill("tick", first, last):
        yield f"a backfill ran {len(repeated)} slots of the schedule again"
