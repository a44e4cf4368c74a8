"""Breaks a scratch copy of Onward on purpose, to show that the checker can fail."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

import onward


class Breakage(NamedTuple):
    """A fault to put into the source by a regular expression, and the rules that must catch it."""

    what: str
    file: str  # under `onward/`; the pattern must match there exactly once
    pattern: str
    replacement: str
    caught_by: tuple[str, ...]  # one of these rules must be violated
    favoured: str = ""  # what the run has more of, so that a short one meets the fault
    seconds: float = 10
    databases: tuple[str, ...] = ("sqlite", "postgres")


BREAKAGES = {
    "fencing": Breakage(
        "a job keeps its first claim's token, so a worker that was considered dead can still write",
        "store/jobs/state_sql/claiming.py",
        r"token = token \+ 1",
        "token = CASE WHEN task = 'rated' THEN token + 1 ELSE 1 END",  # a rate's rows need theirs to differ
        ("only a job's latest attempt counts", "a recorded step stands", "no transaction repeats"),
        "freeze worker",
        seconds=30,
    ),
    "recovery": Breakage(
        "nobody takes back the jobs of a dead worker",
        "store/engine/rescue.py",
        r"(?s)(def rescue\(\s*tx\b.*?:\n)",
        r"\1    return []\n",
        ("no acknowledged job is lost",),
        "kill worker",
    ),
    "sleep": Breakage(
        "a sleep takes no time",
        "execution/steps/waits.py",
        r"partial\(self\._sleep, ",
        r"\g<0>0 * ",
        ("no sleep ends early",),
    ),
    "lock-order": Breakage(
        "a lock goes to the newest job in its line",
        "store/concurrency/locks.py",
        r"(lock = l\.value ORDER BY since)",
        r"\1 DESC",
        ("a lock is granted in order",),
    ),
    "connection": Breakage(
        "an enqueue or a message ignores the caller's transaction, and commits by itself",
        "client/callers_transaction.py",
        r"connection if connection is not None else ",
        "",
        ("a caller's transaction decides",),
        "open transaction",
        databases=("postgres",),  # on SQLite it would only wait for the caller's write lock
    ),
    "replace": Breakage(
        "a replaced job keeps its earlier arguments",
        "store/jobs/keys/replacing.py",
        r"state_sql\.replace\(tx, rows\)",
        "pass",
        ("a caller's transaction decides",),
        "open transaction",
    ),
    "patched": Breakage(
        "patched is True even in a job that has gone past it",
        "execution/steps/code_changes.py",
        r"is_new_code = not ",
        "is_new_code = True or ",
        ("a patch follows the job's history",),
    ),
    "aliases": Breakage(
        "a renamed step does not find its record",
        "execution/replay/history.py",
        r"\(name, \*reversed\(aliases\)\)",
        "(name,)",
        ("a recorded step stands",),
    ),
    "mismatch": Breakage(
        "a job fails on a worker whose code it does not fit",
        "store/engine/code_mismatches.py",
        r"if not causes:",
        "if True:",
        ("new arguments wait for new code",),
    ),
    "cancel": Breakage(
        "a cancel says that a job has stopped while it still runs",
        "store/engine/admin.py",
        r"outcomes\.done\[job\.id\] = job\.state",
        "outcomes.done[job.id] = State.CANCELLED",
        ("a cancelled job waits for its retry",),
        "cancel",
    ),
    "retry": Breakage(
        "a retry by hand does nothing",
        "store/engine/manual_retry.py",
        r"retry\.apply\(jobs, _as_one_batch\(now\)\)",
        "pass",
        ("a retried job runs again",),
    ),
    "backfill": Breakage(
        "a backfill leaves out its first slot",
        "store/schedules/backfill.py",
        r"(dict\.fromkeys\(_slots_in\(row, gaps, first, last\))",
        r"\1[1:]",
        ("a backfill leaves no gap",),
    ),
    "undos": Breakage(
        "a step's undo is forgotten",
        "execution/steps/kinds.py",
        r"if undo is None or \(",
        "if True or (",
        ("generated programs keep their rules",),
        "programs",
    ),
}


def broken_source(name: str) -> str:
    """Returns the text of the breakage's file, with the fault in it."""
    breakage = BREAKAGES[name]
    source = (Path(onward.__file__).parent / breakage.file).read_text()
    broken, count = re.subn(breakage.pattern, breakage.replacement, source)
    if count != 1:
        raise SystemExit(f"Breaking {name} changed {count} places, not one. Update {__file__}.")
    return broken


def broken_copy(name: str, folder: Path) -> None:
    """Copies Onward to `folder`/onward with the named fault, for the front of `PYTHONPATH`."""
    shutil.copytree(Path(onward.__file__).parent, folder / "onward", ignore=shutil.ignore_patterns("*.pyc"))
    (folder / "onward" / BREAKAGES[name].file).write_text(broken_source(name))
