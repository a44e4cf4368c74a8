"""`check_idempotent`, which cuts a job off at every line and compares the outcomes."""
