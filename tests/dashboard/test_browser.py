"""What someone on call does, in Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from onward.store.queries import search
from tests.dashboard.site import PAGES, launch
from tests.support import programs
from tests.support.marks import only_sqlite

PATIENCE = 60_000


@pytest.fixture(scope="module")
def browser():
    chromium = programs.require("chromium")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """It fails the test on a script's error, or on anything that the content security policy stops."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE)
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        yield page
    assert not faults


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_sign_in_retry_resolve_and_pause(project, shop, page):
    failed, doubted = shop.send.enqueue("ann"), shop.pay.enqueue(5)
    _, site, token = launch(project, "dashboard")
    project.drain()
    project.note("fixed")
    project.worker()

    page.goto(site.address)
    page.get_by_label("Token").fill(token)
    press(page, "Sign in")
    expect(page.get_by_text("Needs a person")).to_be_visible()
    page.wait_for_url(f"{site.address}/")

    page.keyboard.press("/")
    page.keyboard.type("no mailbox\n")
    page.get_by_role("link", name="jobs.send").click()
    expect(page.locator(".trace")).to_contain_text("ValueError: no mailbox 'ann' here")
    press(page, "Retry")
    expect(page.locator("h1")).to_contain_text("succeeded")
    assert failed.result(0) is None

    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="Resolve…").click()
    page.get_by_label("What it would have returned").fill('{"ref": ')
    press(page, "It happened")
    press(page, "Yes, it happened")
    expect(page.get_by_role("status")).to_contain_text("Result is not JSON")
    expect(page.get_by_label("What it would have returned")).to_have_value('{"ref": ')
    page.get_by_label("What it would have returned").fill('{"ref": 7}')
    press(page, "It happened")
    press(page, "Yes, it happened")
    expect(page.locator("h1")).to_contain_text("succeeded")
    assert doubted.result(0) == {"ref": 7} and project.notes("wired") == [5]

    page.get_by_role("link", name="Schedules").click()
    press(page, "Pause")
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert shop.app.schedules.get("yearly/report").paused


@only_sqlite
def test_a_page_updates_around_what_is_being_typed(project, shop, site, page):
    job = shop.export.enqueue("a")
    project.worker()
    page.goto(f"{site.address}/jobs/{job.id}")
    expect(page.get_by_text("1 of 4")).to_be_visible()
    page.get_by_text("Send a signal").click()
    page.get_by_label("Name").fill("half typed")
    project.open("half")
    expect(page.get_by_text("3 of 4")).to_be_visible()
    expect(page.get_by_label("Name")).to_be_focused()
    expect(page.get_by_label("Name")).to_have_value("half typed")

    page.get_by_role("link", name="Enqueue", exact=True).click()
    page.get_by_label("Task").select_option("jobs.add")
    page.get_by_label("a int").fill("two")
    page.get_by_label("b int").fill("3")
    press(page, "Enqueue")
    expect(page.get_by_role("alert")).to_contain_text("jobs.add: a: Input should be a valid integer")
    expect(page.get_by_label("a int")).to_be_focused()
    page.get_by_label("a int").fill("2")
    press(page, "Enqueue")
    expect(page.locator("[data-key=Result] pre")).to_have_text("5")


@only_sqlite
def test_keys_bulk_actions_and_a_phone(project, shop, site, page, monkeypatch):
    monkeypatch.setattr(search, "WINDOW", 10)
    monkeypatch.setattr(search, "PAGE_TIMEOUT", -1)
    monkeypatch.setattr("onward.dashboard.actions.FORM_BULK_TIMEOUT", -1)
    old = shop.price.enqueue("wide " * 200)
    shop.app.enqueue_many([shop.add.bind(number) for number in range(35)])

    page.goto(f"{site.address}/jobs?task=jobs.price")
    expect(page.get_by_role("link", name="jobs.price")).to_be_visible()
    page.keyboard.type("jxa")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    press(page, "Cancel 1 job")
    expect(page.get_by_role("status")).to_have_text("Cancelled 1 job.")
    assert old.info().state == "cancelled"

    page.goto(f"{site.address}/jobs?task=jobs.add")
    page.get_by_role("link", name="Delete all…").click()
    press(page, "Delete 35 jobs")
    expect(page.get_by_role("status")).to_have_text("Deleted 35 jobs.")
    assert [job.id for job in shop.app.jobs()] == [old.id]

    press(page, "Switch between light and dark")
    page.keyboard.type("gq")
    page.wait_for_url("**/queues")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.set_viewport_size({"width": 360, "height": 700})
    for path in [*PAGES[:3], f"/jobs/{old.id}"]:
        page.goto(site.address + path)
        overflow = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length"
        assert page.locator("html, .card").evaluate_all(overflow) == 0, path
