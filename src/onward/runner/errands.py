"""The user's code that runs for no job: listeners of stored events, and custom retry policies."""

from typing import TYPE_CHECKING

from onward.listeners import Event
from onward.model.errors import JobTimeout
from onward.model.failure import load_error
from onward.model.work import Notice

if TYPE_CHECKING:
    from onward.app import App


def deliver(app: "App", notice: Notice) -> None:
    task = app.tasks[notice.task].name if notice.task in app.tasks else notice.task
    app.listeners.tell(
        Event(notice.kind, notice.job_id or "", task, notice.queue, notice.attempt, load_error(notice.error))
    )


def judge_timeout(app: "App", task: str, failures: int, message: str) -> float | None:
    return app.tasks[task].retry.after(failures, JobTimeout(message)).delay
