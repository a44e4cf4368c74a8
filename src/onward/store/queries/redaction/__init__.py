"""Finds what must be hidden wherever a stored job, its queue or its tenant is shown."""
