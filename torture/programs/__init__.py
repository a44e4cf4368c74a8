"""Generates task programs, runs them under faults, and checks Onward's promises. See docs/programs.md."""
