"""The test harness. Its fixtures are in tests/conftest.py; start with `project.Project`."""
