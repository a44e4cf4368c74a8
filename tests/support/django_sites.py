"""A small Django project in a `Project`'s folder. It runs in other processes, as settings are global."""

import sys
import textwrap
from urllib.parse import unquote, urlsplit

MANAGE = """
import os, sys
from django.core.management import execute_from_command_line
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")
if __name__ == "__main__":
    execute_from_command_line(sys.argv)
"""
MODELS = """
from django.db import models

class Order(models.Model):
    name = models.TextField()
"""
IMPORTS = """
from django.db import connection, transaction
from onward.contrib.django import app
from shop.models import Order
"""


def django_database(url):
    """Returns the entry of Django's `DATABASES` for a URL."""
    if url.startswith("sqlite"):
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url.removeprefix("sqlite:///")}
    parts = urlsplit(url)
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": parts.path[1:],
        "USER": parts.username,
        "PASSWORD": unquote(parts.password),
        "HOST": parts.hostname,
        "PORT": parts.port,
    }


class DjangoSite:
    """A Django project with one app, `shop`, whose tasks.py holds the source `tasks`."""

    def __init__(self, project, tasks, database=None, **settings):
        self.project = project
        settings |= {
            "SECRET_KEY": "for a test",
            "DEFAULT_AUTO_FIELD": "django.db.models.AutoField",
            "INSTALLED_APPS": ["onward.contrib.django", "shop"],
            "DATABASES": {"default": django_database(project.url) | (database or {})},
        }
        (project.folder / "shop").mkdir()
        files = {"manage": MANAGE, "shop/models": MODELS, "shop/__init__": ""}
        files["settings"] = "".join(f"{name} = {value!r}\n" for name, value in settings.items())
        for name, source in files.items():
            (project.folder / f"{name}.py").write_text(source)
        project.write(IMPORTS + textwrap.dedent(tasks), "shop/tasks", app=None, load=False)

    def start(self, *words):
        """Starts `manage.py` with these arguments, and returns its `Process`."""
        # The project's database must win over this.
        return self.project.start(sys.executable, "manage.py", *words, env={"ONWARD_URL": "sqlite:///not.db"})

    def manage(self, *words, status=0):
        """Runs `manage.py` to its end, asserts its exit status, and returns its output."""
        process = self.start(*words)
        assert process.wait(120) == status, process.output
        return process.output

    def run(self, source):
        """Runs a script, which makes its own assertions, on a migrated database."""
        start = "from django.core.management import call_command\nfrom shop.tasks import *\n"
        start += "call_command('migrate', run_syncdb=True)\n"
        self.project.write(start + textwrap.dedent(source), "script", app=None, load=False)
        return self.manage("shell", "--command", "import script")
