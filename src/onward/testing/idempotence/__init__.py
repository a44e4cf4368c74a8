"""`check_idempotent`, which simulates a crash at every line of a job and compares the results."""
