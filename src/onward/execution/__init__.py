"""Runs one attempt at a job. A worker's runner and the Sandbox both use it."""
