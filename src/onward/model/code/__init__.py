"""Reads the user's code without running it: what a decorator passes on, and what a module imports."""
