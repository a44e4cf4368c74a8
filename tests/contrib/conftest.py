"""Leaves out the tests that this Python cannot import."""

import sys

# django.tasks came with Django 6, which needs Python 3.12. From an older one: `make test-django-tasks`.
collect_ignore = ["test_django_tasks.py"] if sys.version_info < (3, 12) else []
