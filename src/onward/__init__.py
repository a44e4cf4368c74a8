"""Background jobs and workflows that survive failure and are safe to run twice.

Make an `App`, declare tasks with `@app.task`, enqueue jobs with `task.enqueue(...)`, and run them with
`onward worker module:app`.
"""

from importlib import import_module

# Each exported name is imported on first use, so that `import onward` is fast and a worker's supervisor never
# loads the public API. Type checkers cannot follow that, so they read the imports in the first branch, while
# Python reads the table in the second. tests/client/test_exports.py checks that the two agree.
TYPE_CHECKING = False  # type checkers read it as true, and importing `typing` would double the import's time
if TYPE_CHECKING:
    from onward.app import App as App
    from onward.context import Context as Context
    from onward.drafts import Draft as Draft
    from onward.job import Job as Job
    from onward.listeners import Event as Event
    from onward.model.breakers import Breaker as Breaker
    from onward.model.breakers import BreakerInfo as BreakerInfo
    from onward.model.deliveries import UndeliveredEvent as UndeliveredEvent
    from onward.model.errors import Abort as Abort
    from onward.model.errors import ConfigurationError as ConfigurationError
    from onward.model.errors import DatabaseUnavailable as DatabaseUnavailable
    from onward.model.errors import InvalidState as InvalidState
    from onward.model.errors import JobCancelled as JobCancelled
    from onward.model.errors import JobFailed as JobFailed
    from onward.model.errors import JobInDoubt as JobInDoubt
    from onward.model.errors import JobNotFound as JobNotFound
    from onward.model.errors import JobTimeout as JobTimeout
    from onward.model.errors import KeyConflict as KeyConflict
    from onward.model.errors import MailboxFull as MailboxFull
    from onward.model.errors import OnwardError as OnwardError
    from onward.model.errors import RetryAfter as RetryAfter
    from onward.model.errors import ScheduleNotFound as ScheduleNotFound
    from onward.model.errors import SchemaMismatch as SchemaMismatch
    from onward.model.errors import SignalTimeout as SignalTimeout
    from onward.model.errors import StepMisuse as StepMisuse
    from onward.model.errors import StreamFull as StreamFull
    from onward.model.errors import UnknownTask as UnknownTask
    from onward.model.errors import UnreadableValue as UnreadableValue
    from onward.model.errors import UnstorableValue as UnstorableValue
    from onward.model.errors import Veto as Veto
    from onward.model.failure import ErrorInfo as ErrorInfo
    from onward.model.failure import Failure as Failure
    from onward.model.info import AttemptInfo as AttemptInfo
    from onward.model.info import JobInfo as JobInfo
    from onward.model.info import JobStatus as JobStatus
    from onward.model.info import Progress as Progress
    from onward.model.info import QueueInfo as QueueInfo
    from onward.model.info import RunInfo as RunInfo
    from onward.model.info import ScheduleInfo as ScheduleInfo
    from onward.model.info import StepInfo as StepInfo
    from onward.model.info import WorkerInfo as WorkerInfo
    from onward.model.info import WorkflowInfo as WorkflowInfo
    from onward.model.limits import Limit as Limit
    from onward.model.limits import LimitOverride as LimitOverride
    from onward.model.limits import Rate as Rate
    from onward.model.messages import Arrival as Arrival
    from onward.model.messages import MessageInfo as MessageInfo
    from onward.model.messages import StreamItem as StreamItem
    from onward.model.retry import Retry as Retry
    from onward.model.states import Outcome as Outcome
    from onward.model.states import State as State
    from onward.model.tenants import TenantInfo as TenantInfo
    from onward.shared_tasks import shared_task as shared_task
    from onward.task import Task as Task
    from onward.triggers import Calendar as Calendar
    from onward.triggers import Trigger as Trigger
    from onward.triggers import cron as cron
    from onward.triggers import every as every
    from onward.triggers import rrule as rrule
    from onward.workflow import Call as Call
    from onward.workflow import chain as chain
    from onward.workflow import group as group
else:
    _EXPORTS = {
        "onward.app": ["App"],
        "onward.context": ["Context"],
        "onward.drafts": ["Draft"],
        "onward.job": ["Job"],
        "onward.listeners": ["Event"],
        "onward.model.breakers": ["Breaker", "BreakerInfo"],
        "onward.model.deliveries": ["UndeliveredEvent"],
        "onward.model.errors": [
            "Abort",
            "ConfigurationError",
            "DatabaseUnavailable",
            "InvalidState",
            "JobCancelled",
            "JobFailed",
            "JobInDoubt",
            "JobNotFound",
            "JobTimeout",
            "KeyConflict",
            "MailboxFull",
            "OnwardError",
            "RetryAfter",
            "ScheduleNotFound",
            "SchemaMismatch",
            "SignalTimeout",
            "StepMisuse",
            "StreamFull",
            "UnknownTask",
            "UnreadableValue",
            "UnstorableValue",
            "Veto",
        ],
        "onward.model.failure": ["ErrorInfo", "Failure"],
        "onward.model.info": [
            "AttemptInfo",
            "JobInfo",
            "JobStatus",
            "Progress",
            "QueueInfo",
            "RunInfo",
            "ScheduleInfo",
            "StepInfo",
            "WorkerInfo",
            "WorkflowInfo",
        ],
        "onward.model.limits": ["Limit", "LimitOverride", "Rate"],
        "onward.model.messages": ["Arrival", "MessageInfo", "StreamItem"],
        "onward.model.retry": ["Retry"],
        "onward.model.states": ["Outcome", "State"],
        "onward.model.tenants": ["TenantInfo"],
        "onward.shared_tasks": ["shared_task"],
        "onward.task": ["Task"],
        "onward.triggers": ["Calendar", "Trigger", "cron", "every", "rrule"],
        "onward.workflow": ["Call", "chain", "group"],
    }
    _MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'onward' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(_MODULE_OF[name]), name)
        return value

    def __dir__() -> list[str]:
        return __all__
