"""`check_idempotent`, which crashes a job at every line and compares the outcomes."""
