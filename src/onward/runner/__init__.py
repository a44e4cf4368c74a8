"""Executes attempts: in a process that a supervisor spawned, or in a test's sandbox."""
