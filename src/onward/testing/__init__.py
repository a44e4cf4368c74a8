"""Testing jobs with the real engine, in the test's own process."""

from onward.testing.sandbox import Sandbox

__all__ = ["Sandbox"]
