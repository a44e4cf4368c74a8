"""The app that the workers run. Each task takes its case first, and returns the number of its attempt.

A step's name begins with its kind, by which the checker knows what was promised.
"""

from torture.faults import slow_disk
from torture.workload import light, mixed, operated, programs
from torture.workload.base import app

__all__ = ["app", "light", "mixed", "operated", "programs"]

slow_disk.install()
