"""Gives these tests a sandbox on each database."""

from tests.support.sandboxes import app, box  # noqa: F401
