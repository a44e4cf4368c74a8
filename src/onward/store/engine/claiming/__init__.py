"""Chooses and claims the jobs that a worker is to run, and checks that each may start."""
