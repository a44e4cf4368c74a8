"""Onward in a Django project. Add "onward.contrib.django" to INSTALLED_APPS, and declare tasks on `app`."""

from onward.contrib.django.project import ProjectApp

__all__ = ["app"]

app = ProjectApp()
