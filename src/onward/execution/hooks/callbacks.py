"""Asks a custom retry policy, which is the user's code, about a timeout that the supervisor has seen."""

from typing import TYPE_CHECKING

from onward.model.errors import JobTimeout

if TYPE_CHECKING:
    from onward.app import App


def retry_delay_after_timeout(app: "App", task: str, failures: int, message: str) -> float | None:
    """The seconds after which the task's retry policy retries this timeout, or None for no retry."""
    return app.tasks[task].retry.after(failures, JobTimeout(message)).delay
