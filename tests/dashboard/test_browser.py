"""What someone on call does, in Chromium."""

import re
import threading
import time

from playwright.sync_api import expect
from starlette.responses import RedirectResponse

from onward import every
from onward.model.records import Record
from onward.model.states import Cause
from onward.store.queries import search
from tests.dashboard.site import launch
from tests.support.marks import only_sqlite


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_sign_in_retry_resolve_and_pause(project, shop, page):
    failed, doubted = shop.send.enqueue("ann"), shop.pay.enqueue(5)
    _, site, token = launch(project, "dashboard")
    project.drain()
    project.note("fixed")
    project.worker()

    page.goto(f"{site.address}/?span=3h")
    page.get_by_label("Token").fill(token)
    press(page, "Sign in")
    expect(page.get_by_text("Needs a person")).to_be_visible()
    page.wait_for_url(f"{site.address}/?span=3h")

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
    page.wait_for_url("**/jobs?task=jobs.price")  # it goes back to the list by itself

    page.goto(f"{site.address}/jobs?task=jobs.add")
    page.get_by_role("link", name="Delete all…").click()
    press(page, "Delete 35 jobs")
    expect(page.get_by_role("status")).to_have_text("Deleted 35 jobs.")
    assert [job.id for job in shop.app.jobs()] == [old.id]

    press(page, "Switch between light and dark")
    page.keyboard.type("gq")
    page.wait_for_url("**/queues")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_two_people_act_on_the_same_job(driver, board, new_page):
    def run_until(cause, record, **fields):
        (claim,) = driver.claim()
        driver.record(claim, record)
        driver.end(claim, cause, error=None, **fields)

    def wait_for_signal(name):
        run_until(Cause.SUSPENDED, Record("receive", name, "waiting"), waits=[("receive", name)])

    ann, bob = new_page(), new_page()
    job, wire = driver.work.enqueue(), Record("step", "wire", "intent", style="once")
    run_until(Cause.DOUBT, wire)
    for page in (ann, bob):
        page.goto(f"{board.address}/jobs/{job.id}")
        press(page, "It did not happen")
    press(ann, "Yes, it did not happen")
    expect(ann.get_by_role("status")).to_contain_text("The step will run again")
    run_until(Cause.DOUBT, wire)
    press(bob, "Yes, it did not happen")
    expect(bob.get_by_role("status")).to_contain_text("has changed since you saw it")
    assert job.info().state == "in_doubt"

    job.resolve("wire", True)
    wait_for_signal("discount")
    for page, value in ((ann, "10"), (bob, "15")):
        page.reload()
        page.get_by_label("Value").fill(value)
    ann.keyboard.press("Enter")
    expect(ann.get_by_role("status")).to_contain_text("Sent the signal 'discount'")
    wait_for_signal("refund_amount")
    expect(bob.get_by_role("button", name="Send “refund_amount”")).to_be_visible()
    bob.keyboard.press("Enter")
    expect(bob.get_by_role("status")).to_contain_text("has changed since you saw it")
    expect(bob.get_by_role("button", name="Send “discount”")).to_have_count(0)
    assert job.info().signals == {"discount": 10}


def test_of_two_people_who_confirm_at_the_same_moment_one_is_refused(driver, url, serve, new_page):
    def together(request):
        return request.method == "GET" or both_sent.wait(60) is not None

    both_sent, job = threading.Barrier(2), driver.work.enqueue()
    site, pages = serve(url, authorize=together), [new_page(), new_page()]
    driver.fail(*driver.claim())
    for page in pages:
        page.goto(f"{site.address}/jobs/{job.id}")
        press(page, "Run again")
    for page in pages:
        press(page, "Yes, run again")
    for page in pages:
        expect(page.get_by_role("status")).to_contain_text(re.compile("Enqueued a copy|has been run again"))
        page.wait_for_load_state()  # one goes on to the copy's page
    assert len(job.info().copies) == 1 and driver.app.counts()["queued"] == 1


def test_a_double_click_a_kept_form_and_an_expired_sign_in(driver, url, serve, page):
    signed_in = [True]
    site = serve(url, authorize=lambda _: bool(signed_in) or RedirectResponse("/login"))
    driver.store_tasks()
    driver.app.schedules.put("daily", driver.work.bind(), every(86400))
    page.clock.install()
    for minutes, path in ((10, "/queues"), (20, "/schedules")):
        page.goto(site.address + path)
        # The clock stands still, so that the second click comes soon however slow the machine is.
        page.clock.pause_at(time.time() + 60 * minutes)
        press(page, "Pause")
        resume = page.get_by_role("button", name="Resume")
        expect(resume).to_be_focused()
        page.clock.run_for(300)
        resume.click(force=True)
        page.clock.resume()
        expect(resume).to_be_enabled()
    assert driver.app.queues()[0].paused and driver.app.schedules.get("daily").paused

    page.goto(f"{site.address}/enqueue?task=work")
    for label in ("value", "Delay", "Queue", "Idempotency key", "Lock"):
        page.get_by_label(label).first.fill("5")
    press(page, "Enqueue")
    page.wait_for_url("**/jobs/*")
    page.go_back()
    for label in ("Delay", "Idempotency key", "Lock"):
        expect(page.get_by_label(label)).to_have_value("5")

    page.goto(f"{site.address}/queues")
    signed_in.clear()
    press(page, "Resume")
    expect(page.get_by_role("status")).to_contain_text("You are signed out, so this was not done")
    expect(page.locator("#live")).to_have_text("Signed out")
