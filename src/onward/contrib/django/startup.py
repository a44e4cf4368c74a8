"""A worker imports this to set Django up, which finds the tasks."""

import django
from django.apps import apps

from onward.model.errors import ConfigurationError

if not apps.ready:
    django.setup()
if not apps.is_installed("onward.contrib.django"):
    raise ConfigurationError('add "onward.contrib.django" to INSTALLED_APPS')
