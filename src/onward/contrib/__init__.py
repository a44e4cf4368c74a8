"""Onward with other libraries. Each module imports its own, and nothing loads it unasked."""
