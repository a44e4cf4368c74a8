import subprocess
import sys
from importlib.metadata import version

import pytest

from onward.cli import onward as commands
from onward.cli.errors import reporting_errors
from tests.support.marks import only_postgres, only_sqlite
from tests.support.project import ONWARD

SECRET_URL = "postgresql://ann:hunter2@db/shop"


def test_the_version(onward):
    assert onward("--version").out == f"onward {version('onward')}\n"


def test_every_command_has_help(onward):
    overview = onward("--help").out
    for name in commands.list_commands(None):
        assert f"\n  {name} " in overview
        assert onward(name, "-h").out.startswith(f"Usage: onward {name}")


@pytest.mark.slow
def test_the_worker_command_loads_neither_rich_nor_the_public_api():
    script = (
        "import sys; from onward.cli import main; sys.argv[1:] = ['worker', '--help']\n"
        "try: main()\n"
        "finally: print({'rich', 'pydantic', 'onward.app', 'onward.task'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("set()\n")


@only_sqlite
def test_the_database_is_named_before_or_after_the_command(project, onward, tmp_path):
    own = f"sqlite:///{tmp_path / 'own.db'}"
    job = project.write("@app.task\ndef work(): ...", app=f"App({own!r})").work.enqueue()
    for args in (["--url", own, "jobs"], ["jobs", "--url", own], ["--app", "jobs", "jobs"]):
        assert job.id in onward(*args).out
    assert job.id not in onward("jobs").out
    assert job.id not in onward("jobs", "--app", "jobs:app", "--url", project.url).out


def test_looking_in_the_wrong_folder_starts_no_database(onward, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert onward("jobs").refused("--url, --app or $ONWARD_URL")
    assert not list(tmp_path.iterdir())
    assert (onward("migrate").code, onward("jobs").code) == (0, 0)


@only_sqlite
@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["jbos"], "Did you mean 'jobs'?"),
        (["jobs", "--stat", "failed"], "--state"),
        (["jobs", "--state", "faild"], "Did you mean 'failed'?"),
        (["jobs", "--since", "yesterday"], "a duration such as 2h"),
        (["jobs", "--since", "9" * 30], "1,000 years"),
        (["jobs", "--url", "mysql://db/shop"], "the scheme 'mysql'"),
        (["jobs", "--app", "nowhere:app"], "no module 'nowhere'"),
        (["show", "42"], "an id is a whole UUID"),
        (["show", "\x1b[2J\n"], "\\x1b[2J"),
        (["show", "00000000-0000-0000-0000-000000000000"], "no job has the id"),
        (["delete"], "give ids, or filters"),
        (["delete", "--task", ""], "must not be empty"),
        (["delete", "--state", ""], "is not a state"),
        (["delete", "--label", "a", "--label", "b"], "only once"),
        (["cancel", "42", "--all"], "not both"),
        (["demo", "--port", "1"], "--dashboard"),
    ],
)
def test_bad_input_gets_one_clear_line(project, onward, args, words):
    assert onward(*args).refused(words)


@only_sqlite
@pytest.mark.parametrize(
    "args",
    [
        [SECRET_URL],
        ["jobs", SECRET_URL],
        ["jobs", f"--ulr={SECRET_URL}"],
        ["jobs", "--limit", SECRET_URL],
        ["jobs", "--state", SECRET_URL],
        ["jobs", "--app", SECRET_URL],
        ["jobs", "--url", "postgresql://ann:hunter2@x@db/shop"],
        ["jobs", "postgresql://ann:a hunter2@db/shop"],
        ["jobs", "postgresql://ann:a@hunter2@db/shop"],
        ["jobs", "postgresql://db/shop?password=hunter2"],
        ["jobs", "ann:hunter2@db/shop"],
        ["show", f"postgresql://ann:{'hunter2' * 20}@db/shop"],
        ["enqueue", SECRET_URL],
        ["worker", "jobs:app", SECRET_URL],
    ],
)
def test_a_url_in_the_wrong_place_keeps_its_password(project, onward, args):
    ran = onward(*args)
    assert ran.refused("") and "hunter2" not in ran.out + ran.err


@only_postgres
def test_a_refused_connection_shows_no_password(project, onward, postgres_server):
    ran = onward("jobs", "--url", f"{project.url}_missing")
    assert ran.refused("_missing") and postgres_server.password not in ran.err


@only_sqlite
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_ends_it_quietly(project, flags):
    jobs = project.write("@app.task\ndef work(): ...")
    jobs.app.enqueue_many(jobs.work.bind() for _ in range(3000))
    command = [*ONWARD, "jobs", "--all", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as listing:
        assert listing.stdout.readline()
        listing.stdout.close()
        assert listing.stderr.read() == b""


def test_migrate_makes_the_tables_that_an_app_may_not(project, onward):
    project.write("", app="App(migrate=False)")
    assert onward("jobs", "--app", "jobs").refused("Run `onward migrate`")
    assert onward("migrate", "--app", "jobs", "--json").json["before"] == 0
    again = onward("migrate")
    assert (again.code, "up to date" in again.out) == (0, True)
    assert onward("jobs", "--app", "jobs").code == 0


def test_a_fault_in_the_code_keeps_its_traceback():
    with pytest.raises(TypeError, match="not iterable"), reporting_errors():
        list(None)
