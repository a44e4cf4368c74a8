"""Fixtures that serve a dashboard, and tasks for it to show."""

from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect, sync_playwright

from onward import App
from onward.dashboard import create
from tests.dashboard.site import serving
from tests.support import programs

PATIENCE = 60_000


@pytest.fixture(scope="module")
def browser():
    chromium = programs.require("chromium")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def new_page(browser):
    """Opens a page as another person. A script's error, or whatever the policy stops, fails the test."""
    faults = []
    with ExitStack() as cleanup:

        def open_page():
            context = browser.new_context()
            context.set_default_timeout(PATIENCE)
            page = context.new_page()
            # Blank the page, and leave its context to end with the browser. On a busy machine, closing a
            # context just after a page has loaded sometimes never returns.
            cleanup.callback(lambda: page.is_closed() or page.goto("about:blank"))
            page.on("pageerror", faults.append)
            page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
            return page

        yield open_page
    assert not faults


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture(autouse=True)
def _patient_with_a_loaded_machine(monkeypatch):
    monkeypatch.setattr("onward.dashboard.counts.RUNNING_PATIENCE", 60)


@pytest.fixture
def serve():
    """Serves a dashboard of the database at a URL, without the tasks' code and by default open to all."""
    with ExitStack() as cleanup:

        def start(url, around=lambda asgi: asgi, **options):
            app = cleanup.enter_context(closing(App(url)))
            return cleanup.enter_context(
                serving(around(create(app, **{"authorize": lambda _: True, **options})))
            )

        yield start


@pytest.fixture
def site(project, serve):
    """A dashboard of the project's database."""
    return serve(project.url)


@pytest.fixture
def board(driver, url, serve):
    """A dashboard of the driver's database."""
    return serve(url)


@pytest.fixture
def shop(project):
    """Tasks that end in each way that the dashboard has to show. They stop failing once `fixed` is noted."""
    return project.write("""
        def attempt(text):
            if not notes("fixed"):
                raise ValueError(text)

        @app.task
        def add(a: int, b: int = 1):
            return a + b

        @app.task
        def price(amount: Decimal):
            return amount

        @app.task(retry=None, queue="mail")
        def send(to):
            attempt(f"no mailbox {to!r} here")

        @app.task
        def pay(ctx: Context, amount):
            def wire():
                note("wired", amount)
                attempt("the line dropped")
            return ctx.step("wire", wire, once=True)

        @app.task
        def approve(ctx: Context):
            return ctx.receive("answer")

        @app.task(limit=Limit(1, per="name"))
        def export(ctx: Context, name):
            ctx.progress(1, 4)
            wait_at("half")
            ctx.progress(3, 4)
            wait_at("end")

        app.schedule("yearly/report", add.bind(1), cron("0 0 1 7 *"))
    """)
