"""Reads what a job runs with: its arguments, its inputs and its records. Every read is bounded in bytes."""
