"""Testing jobs with the real engine, in the test's own process."""

from onward.testing.idempotence.check import acheck_idempotent, check_idempotent
from onward.testing.idempotence.results import NotIdempotent, Place, Report
from onward.testing.replay.check import Divergence, ReplayMismatch, check_replay, export_histories
from onward.testing.sandbox import Sandbox

__all__ = [
    "Divergence",
    "NotIdempotent",
    "Place",
    "ReplayMismatch",
    "Report",
    "Sandbox",
    "acheck_idempotent",
    "check_idempotent",
    "check_replay",
    "export_histories",
]
