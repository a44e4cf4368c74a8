"""Stored values and retry filters name classes by module path, so an exported class must not move."""

import inspect

import onward
from onward.model.names import class_name

HOMES = {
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
    "onward.task": ["Task"],
    "onward.triggers.base": ["Trigger"],
    "onward.triggers.calendars": ["Calendar"],
    "onward.workflow": ["Call"],
}


def test_every_exported_class_keeps_its_stored_name():
    classes = filter(inspect.isclass, (getattr(onward, name) for name in onward.__all__))
    expected = {f"{module}:{name}" for module, names in HOMES.items() for name in names}
    assert set(map(class_name, classes)) == expected
