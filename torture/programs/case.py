"""One run of one program: the files that the tasks and the operator share."""

import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from onward import App, DatabaseUnavailable, InvalidState, Job
from torture.programs.ledger import Entry, Ledger

if TYPE_CHECKING:
    from torture.programs.program import Program

MAIN = "main"  # the name of the job that is enqueued; a child has the name of its spawn


class Case:
    """A program with its ledger. Each of its jobs has `id` as its first argument and as a label."""

    def __init__(self, app: App, folder: Path, case_id: str) -> None:
        self.app, self.folder, self.id = app, folder, case_id
        self.program: Program = pickle.loads((folder / f"{case_id}.program").read_bytes())
        self.ledger = Ledger(folder / f"{case_id}.ledger")
        self.main: Job | None = None  # known only to the process that enqueued it

    @classmethod
    def create(cls, app: App, folder: Path, case_id: str, program: "Program") -> "Case":
        """Writes the files of a new case."""
        (folder / f"{case_id}.program").write_bytes(pickle.dumps(program))
        (folder / f"{case_id}.ledger").touch()
        return cls(app, folder, case_id)

    def job(self, name: str) -> Job | None:
        """The job of this name, or None if its id is not known yet."""
        if name == MAIN and self.main is not None:
            return self.main
        starts = self.ledger.find("start", name)
        return self.app.job(starts[0].value["id"]) if starts else None

    def signal(self, name: str) -> None:
        """Sends a signal or message, with a value of its own, to the job that receives this name."""
        with suppress(DatabaseUnavailable):  # it may or may not have been sent, and the ledger has no answer
            self._signal(name)

    def _signal(self, name: str) -> None:
        owner = self.program.owners.get(name)
        if owner is None or (job := self.job(owner)) is None:
            return
        # A job and the operator may both be sending the nth.
        value = f"{name}#{os.getpid()}.{len(self.ledger.find('sending', name)) + 1}"
        self.ledger.add(Entry("sending", name, value))
        if name.startswith(("topic", "first")):
            self._send(job, name, value)
            return
        try:
            accepted = job.signal(name, value)
        except InvalidState:  # the job has finished
            accepted = False
        self.ledger.add(Entry("signal", name, {"value": value, "accepted": accepted}))

    def _send(self, job: Job, name: str, value: str) -> None:
        """Sends a message. A `ctx.first` gets its signal instead, if the number in `value` is even."""
        with suppress(InvalidState):  # the job has finished, or has closed the topic
            if name.startswith("first") and int(value[-1]) % 2 == 0:
                job.signal(name, value)
            elif job.send(name, value):
                self.ledger.add(Entry("sent", name, value))

    def cancel(self) -> None:
        """Cancels the main job, and notes which jobs that leaves untouched."""
        with suppress(DatabaseUnavailable):  # it may or may not have been cancelled
            self._cancel()

    def _cancel(self) -> None:
        try:
            state = self.job(MAIN).cancel()
        except InvalidState:  # the job has finished
            return
        untouched = [
            info.args[1]
            for info in self.app.jobs(label=self.id)
            if not info.state.finished and info.cancel_reason is None and info.undoes is None
        ]
        self.ledger.add(Entry("cancel", MAIN, {"state": str(state), "untouched": untouched}))
