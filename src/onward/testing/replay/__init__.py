"""Runs the recorded histories of jobs against the current code, without running any step."""
