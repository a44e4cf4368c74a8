"""Background jobs and workflows that survive failure and are safe to run twice."""

from importlib import import_module

TYPE_CHECKING = False  # type checkers read it as true, and importing `typing` would double the import's time
if TYPE_CHECKING:
    from onward.app import App
    from onward.context import Context
    from onward.job import Job
    from onward.listeners import Event
    from onward.model.deliveries import UndeliveredEvent
    from onward.model.errors import (
        Abort,
        ConfigurationError,
        DatabaseUnavailable,
        InvalidState,
        JobCancelled,
        JobFailed,
        JobInDoubt,
        JobNotFound,
        JobTimeout,
        KeyConflict,
        OnwardError,
        RetryAfter,
        ScheduleNotFound,
        SchemaMismatch,
        SignalTimeout,
        StepMisuse,
        UnknownTask,
        UnreadableValue,
        UnstorableValue,
        Veto,
    )
    from onward.model.failure import ErrorInfo, Failure
    from onward.model.info import (
        AttemptInfo,
        JobInfo,
        Progress,
        QueueInfo,
        RunInfo,
        ScheduleInfo,
        StepInfo,
        WorkerInfo,
        WorkflowInfo,
    )
    from onward.model.limits import Limit, Rate
    from onward.model.retry import Retry
    from onward.model.states import Outcome, State
    from onward.task import Task
    from onward.triggers import Calendar, Trigger, cron, every, rrule
    from onward.workflow import Call, chain, group

__all__ = [
    "Abort",
    "App",
    "AttemptInfo",
    "Calendar",
    "Call",
    "ConfigurationError",
    "Context",
    "DatabaseUnavailable",
    "ErrorInfo",
    "Event",
    "Failure",
    "InvalidState",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobInDoubt",
    "JobInfo",
    "JobNotFound",
    "JobTimeout",
    "KeyConflict",
    "Limit",
    "OnwardError",
    "Outcome",
    "Progress",
    "QueueInfo",
    "Rate",
    "Retry",
    "RetryAfter",
    "RunInfo",
    "ScheduleInfo",
    "ScheduleNotFound",
    "SchemaMismatch",
    "SignalTimeout",
    "State",
    "StepInfo",
    "StepMisuse",
    "Task",
    "Trigger",
    "UndeliveredEvent",
    "UnknownTask",
    "UnreadableValue",
    "UnstorableValue",
    "Veto",
    "WorkerInfo",
    "WorkflowInfo",
    "chain",
    "cron",
    "every",
    "group",
    "rrule",
]

# Names load on first use, so that a supervisor never loads the public API.
_HOMES = {
    "app": "App",
    "context": "Context",
    "job": "Job",
    "listeners": "Event",
    "model.deliveries": "UndeliveredEvent",
    "model.failure": "ErrorInfo Failure",
    "model.info": (
        "AttemptInfo JobInfo Progress QueueInfo RunInfo ScheduleInfo StepInfo WorkerInfo WorkflowInfo"
    ),
    "model.limits": "Limit Rate",
    "model.retry": "Retry",
    "model.states": "Outcome State",
    "task": "Task",
    "triggers": "Calendar Trigger cron every rrule",
    "workflow": "Call chain group",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'onward' has no attribute {name!r}")
        home = next((home for home, names in _HOMES.items() if name in names.split()), "model.errors")
        globals()[name] = value = getattr(import_module(f"onward.{home}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
