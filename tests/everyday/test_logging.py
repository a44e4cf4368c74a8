"""Each failed attempt is one record in the app's own logging, and every line appears once."""

import json
import logging
import quopri
import textwrap
import time

import pytest

from onward import Abort, Context, Retry
from tests.support.marks import only_sqlite

RECORDING = """
    class Recorder(logging.Handler):
        def emit(self, record):
            if record.name == "onward.jobs":
                note("record", [record.task, record.levelname, record.job_id, self.format(record)])
    logging.getLogger().addHandler(Recorder())
"""


def failures(caplog):
    return [record for record in caplog.records if record.name == "onward.jobs"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_retry_is_a_warning_and_the_last_failure_an_error(app, box, caplog, is_async):
    def find_price(order):
        raise KeyError(order)

    async def afind_price(order):
        find_price(order)

    task = app.task(afind_price if is_async else find_price, name="total", retry=Retry.fixed(5, retries=1))
    job = task.enqueue("order-17")
    box.run()
    first, last = failures(caplog)
    assert [(r.levelname, r.task, r.job_id, r.attempt, r.retry_in) for r in (first, last)] == [
        ("WARNING", "total", job.id, 1, 5),
        ("ERROR", "total", job.id, 2, None),
    ]
    assert last.getMessage() == f"total {job.id}, attempt 2: KeyError: '[redacted]'; the job has failed"
    assert isinstance(last.exc_info[1], KeyError) and last.exc_info[2].tb_frame.f_globals is globals()
    assert "in find_price" in caplog.text and "order-17" not in caplog.text
    assert not job.info().logs


def test_only_failures_are_logged(app, box, caplog):
    @app.task
    def pay(ctx: Context):
        ctx.sleep("later", 60)
        ctx.step("charge", lambda: 1 / 0, once=True)

    @app.task
    def decline():
        raise Abort("no")

    pay.enqueue(), decline.enqueue(), decline.using(delay=5).enqueue().cancel()
    box.run()
    assert [(record.levelname, record.getMessage().rpartition("; ")[2]) for record in failures(caplog)] == [
        ("ERROR", "the job has failed"),
        ("ERROR", "the job is in doubt"),
    ]


def test_a_sandbox_logs_a_timeout(app, box, caplog):
    app.task(lambda: time.sleep(60), name="t", retry=None, timeout=0.05).enqueue()
    box.run()
    assert [(r.levelname, r.exc_info[0].__name__) for r in failures(caplog)] == [("ERROR", "JobTimeout")]


def test_a_faulty_handler_changes_no_outcome(app, box):
    logger = logging.getLogger("onward.jobs")
    logger.addFilter(faulty := lambda record: record.missing)
    try:
        job = app.task(lambda: 1 / 0, name="t", retry=None).enqueue()
        box.run()
    finally:
        logger.removeFilter(faulty)
    assert job.info().error.type == "ZeroDivisionError"


def test_timeouts_crashes_and_lost_workers_reach_the_apps_logging(project):
    jobs = project.write(
        RECORDING
        + """
    @app.task(retry=Retry.fixed(0, retries=1), timeout=0.1)
    def hang(): time.sleep(60)

    @app.task
    def crash():
        if first_time("crash"): ctypes.string_at(0)

    @app.task(recover=False)
    def vanish(): wait_at("gate")

    @app.task(retry=None)
    async def fail(): raise ValueError("no")
    """
    )
    vanished = jobs.vanish.enqueue()
    worker = project.worker()
    project.wait_for("gate")
    worker.kill()
    ids = {task.name: task.enqueue().id for task in (jobs.hang, jobs.crash, jobs.fail)}
    worker = project.drain("--processes", "1", "--preload")
    records = sorted(project.notes("record"))
    assert [record[:3] for record in records] == [
        ["jobs.crash", "WARNING", ids["jobs.crash"]],
        ["jobs.fail", "ERROR", ids["jobs.fail"]],
        ["jobs.hang", "ERROR", ids["jobs.hang"]],
        ["jobs.hang", "WARNING", ids["jobs.hang"]],
        ["jobs.vanish", "ERROR", vanished.id],
    ]
    for record, text in zip(
        records, ["in crash", "in fail", "in hang", "in hang", "WorkerLost"], strict=True
    ):
        assert text in record[3]
    assert "SIGSEGV" in records[0][3] and "traceback" not in worker.output


@only_sqlite
def test_without_the_apps_handlers_each_line_is_in_the_workers_log_once(project):
    jobs = project.write("""
        import logging.config
        logging.config.dictConfig({
            "version": 1,
            "handlers": {"console": {"class": "logging.StreamHandler"}},
            "loggers": {"shop": {"handlers": ["console"], "level": "INFO"},
                        "audit": {"handlers": ["console"], "propagate": False}},
        })

        @app.task(retry=None)
        def work():
            for name in ("shop.orders", "audit", "library"):
                logging.getLogger(name).info("from %s", name)
            logging.info("from root")
            return {}["price"]

        @app.task(retry=None, timeout=0.1)
        def hang(): time.sleep(60)

        @app.task
        def configure():
            logging.basicConfig(filename="late.log")
            logging.warning("from later")
    """)
    job, _, _ = jobs.work.enqueue(), jobs.hang.enqueue(), jobs.configure.enqueue()
    output = project.drain("--processes", "1", "--json-logs").output
    names = ["shop.orders", "audit", "library", "root"]
    assert [output.count(f"from {name}") for name in [*names, "later"]] == [1, 1, 1, 1, 0]
    assert [line.message for line in job.info().logs] == [f"from {name}" for name in names]
    assert "from later" in (project.folder / "late.log").read_text()
    lines = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    traces = [line for line in lines if line["event"] == "traceback"]
    assert [(line["task"], line["level"]) for line in traces] == [
        ("jobs.work", "error"),
        ("jobs.hang", "error"),
    ]
    assert "in work" in traces[0]["message"] and "in hang" in traces[1]["message"]


@only_sqlite
def test_structlog_gets_failures_with_their_bindings_and_no_redacted_value(project):
    jobs = project.write(
        """
        import structlog
        from structlog.stdlib import ExtraAdder, ProcessorFormatter
        merge = structlog.contextvars.merge_contextvars
        if "onward.worker.runner" in sys.orig_argv:
            structlog.configure([merge, ProcessorFormatter.wrap_for_formatter],
                                logger_factory=structlog.stdlib.LoggerFactory())
            handler = logging.FileHandler("app.log")
            handler.setFormatter(ProcessorFormatter(foreign_pre_chain=[merge, ExtraAdder()], processors=[
                ProcessorFormatter.remove_processors_meta,
                structlog.processors.format_exc_info,
                structlog.processors.JSONRenderer(),
            ]))
            logging.basicConfig(handlers=[handler], level="INFO")

        @app.task(retry=None, redact=["card"])
        def charge(card):
            structlog.contextvars.bind_contextvars(user="ada")
            logging.info("plain %s", card, extra={"details": {"card": card}})
            try:
                raise ValueError(f"declined {card}")
            except ValueError:
                structlog.get_logger().exception("structured", card=card, amount=5)
                raise
        """
    )
    job = jobs.charge.enqueue("4242-4242")
    output = project.drain().output
    text = (project.folder / "app.log").read_text()
    plain, structured, failure = map(json.loads, text.splitlines())
    assert "4242-4242" not in text + output + repr(job.info().logs)
    assert (plain["event"], plain["details"]) == ("plain [redacted]", {"card": "[redacted]"})
    assert (structured["amount"], structured["card"]) == (5, "[redacted]")
    assert "declined [redacted]" in structured["exception"]
    assert (failure["user"], failure["job_id"]) == ("ada", job.id) and "in charge" in failure["exception"]


@only_sqlite
def test_django_mails_its_admins_about_a_job_that_fails_for_good(project):
    settings = """
        SECRET_KEY, ADMINS = "x", [("Ada", "ada@example.com")]
        INSTALLED_APPS = ["onward.contrib.django"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}}
        EMAIL_BACKEND, EMAIL_FILE_PATH = "django.core.mail.backends.filebased.EmailBackend", "mail"
        ONWARD = {"INCLUDE": ["jobs"]}
    """
    (project.folder / "settings.py").write_text(textwrap.dedent(settings))
    source = """
        from onward.contrib.django import app
        @app.task(retry=Retry.fixed(0, retries=1))
        def total(): return {}["price"]
    """
    project.write(source, app=None, load=False)
    env = {"DJANGO_SETTINGS_MODULE": "settings", "ONWARD_URL": None}
    project.cli("enqueue", "--app", "onward.contrib.django:app", "jobs.total", env=env, check=True)
    worker = project.drain(app="onward.contrib.django:app", env=env)
    mail = "".join(
        quopri.decodestring(path.read_bytes()).decode() for path in (project.folder / "mail").iterdir()
    )
    assert mail.count("Subject: [Django] ERROR: jobs.total") == mail.count("Subject:") == 1
    assert "in total" in mail and "in total" in worker.output
