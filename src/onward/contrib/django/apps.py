"""The Django app, which imports the project's tasks and migrates Onward's tables along with Django's."""

from importlib import import_module
from typing import Any

from django.apps import AppConfig, apps
from django.db import connections
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules

from onward.contrib.django import app, configuration, under_test
from onward.drafts import checked_variables
from onward.store.db import migrations


class OnwardConfig(AppConfig):
    """The configuration that Django loads for "onward.contrib.django" in INSTALLED_APPS."""

    name = "onward.contrib.django"
    label = "onward"

    def ready(self) -> None:
        """Imports each app's `tasks` module and those in ONWARD["INCLUDE"], and hooks into `migrate`."""
        # Only now, as the variables' modules may import models.
        app.propagate = checked_variables(configuration.propagated_variables())
        autodiscover_modules("tasks")
        for module in app.project_modules:
            import_module(module)
        # Django sends the signal once for each app that has models. Onward's has none, so use another's.
        if first := next((config for config in apps.get_app_configs() if config.models_module), None):
            post_migrate.connect(_migrate, sender=first)


def _migrate(using: str, **_: Any) -> None:
    """Creates or upgrades Onward's tables after Django has migrated the database alias `using`."""
    from onward.store.db.open import open_database

    connection: Any = connections[using]
    if using != configuration.alias() or configuration.url() is None or connection.in_atomic_block:
        return
    if "URL" in configuration.options():  # the jobs are not in the migrated database or its test copy
        return
    database = open_database(app.location)
    database.read(migrations.stored_version)  # the first use creates or upgrades the tables
    database.close()
    under_test.watch_test_database(connection, app.close)
