"""Onward's commands for `manage.py`."""
