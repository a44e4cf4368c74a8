"""What really happened to one program, in an append-only file that Onward knows nothing of.

The ledger also plays the outside world: an effect happens at the moment its line is written.
"""

import json
import os
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from torture.ledger import append, own_supervisor


class Entry(NamedTuple):
    """One line of a ledger.

    | `kind` | Says that |
    |---|---|
    | `start`, `return`, `raise` | An attempt began, reached the end of its code, or raised |
    | `run` | A step's function began. `value` is the key of that call in `path` |
    | `effect` | A step, spawn or save changed the world |
    | `write` | A transaction's function wrote. It is an effect only if that was committed |
    | `result`, `error`, `cancelled` | The task got this outcome from a step or wait |
    | `undo` | A step's undo ran |
    | `signal`, `cancel`, `resolve` | The operator did this. `value` holds Onward's answer |
    | `sending` | The operator is about to send a signal |
    | `sent` | Onward has accepted a message from the operator |
    | `emit`, `spawned`, `passed` | The task emitted an item, made a batched spawn, or passed a patch |
    | `fault` | A fault was injected |
    | `unexpected` | The task met something that its program cannot explain |

    `job` is the job's name in the program. `path` holds the outcomes that the code had seen by then. The
    ledger itself adds when the line was written, and by which process.
    """

    kind: str
    name: str = ""
    value: Any = None
    job: str = ""
    attempt: int = 0
    path: dict[str, Any] | None = None
    time: float = 0.0
    pid: int = 0
    supervisor: int = 0

    def __str__(self) -> str:
        who = f"{self.job}, attempt {self.attempt}" if self.job else "operator"
        value = "" if self.value is None else f" {self.value}"
        path = f"  after {self.path}" if self.path else ""
        return f"{who}: {self.kind} {self.name}{value}{path}"


class Ledger:
    """One program's file. Any number of processes may append to it."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._entries: list[Entry] = []
        self._bytes_read = 0
        self._lock = threading.Lock()

    def add(self, entry: Entry) -> None:
        """Appends a line, which a crash cannot tear."""
        stamped = entry._replace(time=time.time(), pid=os.getpid(), supervisor=own_supervisor())
        append(str(self._file), f"{json.dumps(stamped)}\n")

    def entries(self) -> list[Entry]:
        """All entries so far, oldest first."""
        with self._lock, self._file.open("rb") as stream:
            stream.seek(self._bytes_read)
            for line in stream:
                if not line.endswith(b"\n"):  # it is being written, and its rest would pass for a line
                    break
                self._entries.append(Entry(*json.loads(line)))
                self._bytes_read += len(line)
            return list(self._entries)

    def find(self, kind: str, name: str) -> list[Entry]:
        """The entries of one kind about one name."""
        return [entry for entry in self.entries() if (entry.kind, entry.name) == (kind, name)]

    def receipt(self, step: str) -> str | None:
        """What the outside world answers when asked whether a step took effect."""
        return next((entry.value for entry in self.find("effect", step)), None)
