"""The tasks of generated programs, on the same app as the others."""

from contextlib import AbstractContextManager

from torture import call_markers, settings
from torture.programs import generator  # noqa: F401 (it imports every node, so that forked runners need not)
from torture.programs.interpreter import Flow, Tasks
from torture.workload.base import app
from torture.world import FOLDER, AttemptRecorder


class WatchedTasks(Tasks):
    """Tells the run's ledger when a program's code is running, and lets faults be aimed at its steps."""

    def running(self, flow: Flow) -> AbstractContextManager[object]:
        call_markers.mark()
        return AttemptRecorder(flow.ctx, flow.case.id)


tasks = WatchedTasks(app, FOLDER / "programs", queue=settings.PROGRAM_QUEUE)
