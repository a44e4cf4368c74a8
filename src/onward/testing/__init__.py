"""Testing jobs with the real engine, in the test's own process."""

from onward.testing.idempotence.check import acheck_idempotent, check_idempotent
from onward.testing.idempotence.results import NotIdempotent, Place, Report
from onward.testing.sandbox import Sandbox

__all__ = ["NotIdempotent", "Place", "Report", "Sandbox", "acheck_idempotent", "check_idempotent"]
