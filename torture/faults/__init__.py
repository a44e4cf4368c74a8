"""Injects faults, and records when each happened and which processes it hit."""
