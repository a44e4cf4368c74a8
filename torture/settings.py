"""The figures and names that the workload, the faults and the checker share."""

from typing import NamedTuple

LEASE = 1.0
SLOW = 2.5 * LEASE  # a call that outlasts a lease, and so can still be in flight when its job is taken over

LIMIT = 2
RATE, RATE_WINDOW = 10, 2.0
TENANTS = ("a", "b", "c")
OUTAGE, OUTAGE_EVERY = 1.5, 6.0  # of the service behind the breaker, by the clock
HOLD_CHANCE = 0.15  # that the operator holds a case's tenant, limit or breaker just before its enqueue
DOOMED_RETRIES = 2
MARATHON_LAPS = 6
MESSAGES_SENT, MESSAGES_READ, MESSAGES_A_RUN = 8, 6, 3
NAP = 0.3
RENAMED = " (renamed)"  # what the second version of the tasks adds to a step's name

# Cases a second of the kinds whose calls take time, so that faults can hit them halfway.
MIX = {
    "payment": 1.2,
    "saga": 0.5,
    "limited": 0.6,
    "mutex": 0.5,
    "rated": 0.6,
    "locked": 0.4,
    "marathon": 0.5,
    "parent": 0.4,
    "listener": 0.4,
    "mailbox": 0.2,
    "repeated": 0.1,
    "stalling": 0.02,
    "booking": 0.4,
    "tenanted": 0.5,
    "guarded": 0.5,
    "subscription": 0.3,
    "flaky": 0.3,
    "fragile": 0.3,
    "doomed": 0.2,
    "hanging": 0.02,
}
# These come several at a time, or they would seldom fill their limit, lock or rate.
BURSTS = {"limited": 5, "mutex": 4, "rated": RATE + 4, "locked": 4, "tenanted": 5, "guarded": 4}

# Cases a second of the kinds that take a millisecond or two. They make up the bulk of a run.
LIGHT_MIX = {
    "stepped": 32,
    "deduplicated": 24,
    "pipeline": 8,  # of three jobs each
    "napper": 6,
    "ordered": 4,
    "throttled": 12,
    "shielded": 20,
}
PROGRAMS_A_SECOND = 1.2
PLAIN_JOBS_PER_OTHER = 0.85

# The tasks that count as plain in a run's figures. The others use steps, waits, workflows, keys, locks,
# limits, messages, tenants or breakers.
PLAIN_TASKS = ("plain", "async_plain", "tick", "flaky", "fragile", "doomed", "hanging")
PROGRAM_QUEUE = "programs"

FAULTS_A_SECOND = 5.0
FULL_SECONDS, FULL_JOBS, FULL_FAULTS = 1000, 250_000, 5000
SHORT_SECONDS = 8


class RunPlan(NamedTuple):
    """What one run is to do. It reaches the run's process as JSON."""

    database: str
    folder: str
    seed: int
    seconds: float  # the least that it must reach, as are the next two
    jobs: int
    faults: int
    networked: bool
    pace: float  # multiplies the rates of `MIX` and of programs, so that a short run has some of each
    favoured: str  # a kind of fault, or "programs", to have much more of
