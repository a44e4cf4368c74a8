"""The figures that the workload, the faults and the checker share."""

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

# Cases a second, beside the plain jobs.
MIX = {
    "payment": 6,
    "saga": 3,
    "limited": 4,
    "mutex": 3,
    "rated": 2.5,
    "locked": 2,
    "marathon": 3,
    "parent": 2,
    "listener": 2,
    "mailbox": 1,
    "repeated": 0.5,
    "stalling": 0.1,
    "booking": 2,
    "tenanted": 3,
    "guarded": 3,
    "flaky": 2,
    "fragile": 2,
    "doomed": 1,
    "hanging": 0.1,
}
PLAIN_JOBS_A_SECOND = 440
FAULTS_A_SECOND = 4.4
FULL_SECONDS, FULL_JOBS, FULL_FAULTS = 230, 100_000, 1000
SHORT_SECONDS = 8
