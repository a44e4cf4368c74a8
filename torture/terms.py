"""The figures that the workload, the faults and the checker share."""

LEASE = 1.0
SLOW = 2.5 * LEASE  # a call that outlasts a lease, and so can still be in flight when its job is taken over

LIMIT = 2
RATE, RATE_WINDOW = 10, 2.0
DOOMED_RETRIES = 2
MARATHON_LAPS = 6

JOBS_A_SECOND = 440
FAULTS_A_SECOND = 4.4
FULL_SECONDS, FULL_JOBS, FULL_FAULTS = 230, 100_000, 1000
SHORT_SECONDS = 9
