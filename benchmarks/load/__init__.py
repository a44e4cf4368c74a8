"""Benchmarks of Onward alone, with many jobs, limits or schedules stored."""
