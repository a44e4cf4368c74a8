"""A client of either release, which enqueues cases of every kind until the file `stop` exists."""

import itertools
import os
import time

from onward import SchemaMismatch
from torture.upgrade.workload import HELD_KINDS, IS_NEW, KEYED, KINDS, NEW_KINDS, RELEASE, Kind, ledger

PAUSE = 0.02  # between two cases
ASYNC_KINDS = ("parallel", "cascade")  # A runner takes no sync jobs while it has async ones.


def enqueue(case: str, kind: Kind, queue: str, number: int) -> None:
    began = time.monotonic()
    job = kind.enqueue(case, queue, number)
    ledger.note(case, "enqueued", RELEASE, time.monotonic() - began, job.id)
    if kind is KINDS["signalled"] and number % 2:  # The others get their signals once the upgrade is over.
        job.signal("go", "work")
        ledger.note(case, "signalled")
    time.sleep(PAUSE)


def main() -> None:
    must_enqueue_held = not IS_NEW
    for number in itertools.count():
        if os.path.exists("stop"):
            return
        for name, kind in (KINDS | NEW_KINDS).items():
            enqueue(f"{name}-{RELEASE}-{number}", kind, "default", number)
        # The new client starts later and takes longer strides, so each client is the first with some keys.
        enqueue(f"keyed-both-{number * (1 + 2 * IS_NEW)}", KEYED, "default", number)
        if must_enqueue_held and os.path.exists("hold"):
            must_enqueue_held = False
            for name, kind in HELD_KINDS.items():
                enqueue(f"{name}-held-1", kind, "held-async" if name in ASYNC_KINDS else "held", 1)


if __name__ == "__main__":
    try:
        main()
    except SchemaMismatch as refusal:
        # 0.1.0 refuses the new format on any connection that it opens once the upgrade is over.
        if IS_NEW:
            raise
        print(refusal)
