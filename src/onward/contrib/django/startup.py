"""Sets Django up when it is imported, which loads the project's tasks. Workers import it on start."""

import importlib
import sys

import django
from django.apps import apps

from onward.contrib.django.mail_admins import mail_failures
from onward.model.errors import ConfigurationError

if not apps.ready:
    django.setup()
if not apps.is_installed("onward.contrib.django"):
    raise ConfigurationError('add "onward.contrib.django" to INSTALLED_APPS')
if "django.tasks" in sys.modules:  # a task that was declared for any backend may be enqueued on Onward's
    importlib.import_module("onward.contrib.django.backend").declare_all()
mail_failures()
