"""The agent of `examples/agent`, in Chromium."""

import json
import shutil
import socket
import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.dashboard.conftest import browser, new_page, page  # noqa: F401
from tests.support.servers import free_port
from tests.support.waiting import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples/agent"


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_the_agent_streams_asks_listens_and_repeats_no_tool_call_after_kills(project, page):  # noqa: F811
    shutil.copytree(
        EXAMPLE, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.db*", "*.jsonl")
    )
    port, file = free_port(), project.folder / "tool_calls.jsonl"
    file.touch()
    project.start(sys.executable, "-m", "uvicorn", "web:site", "--port", str(port))
    worker = project.worker(app="agent:app")
    wait_until(lambda: is_listening(port), 60)
    chat = page.get_by_role("log")

    def say(text):
        page.get_by_label("Message").fill(text)
        page.keyboard.press("Enter")

    def calls():
        return [(call["tool"], call["order"]) for call in map(json.loads, file.read_text().splitlines())]

    page.goto(f"http://127.0.0.1:{port}")
    say("Please refund order <b>41</b>")
    expect(chat).to_contain_text("One moment")
    worker.kill()
    worker = project.worker(app="agent:app")
    expect(chat).to_contain_text("May I refund order 41?")
    say("Sorry, it is 42")
    expect(chat).to_contain_text("May I refund order 42?")
    assert calls() == [("look_up", 41), ("look_up", 42)]

    page.reload()
    page.get_by_role("button", name="Approve").click()
    wait_until(lambda: len(calls()) == 3)
    worker.kill()
    project.worker(app="agent:app")
    expect(chat).to_contain_text("is on its way.")
    say("bye")
    expect(page.get_by_role("status")).to_have_text("The conversation has ended.")
    assert calls() == [("look_up", 41), ("look_up", 42), ("refund", 42)]
    assert [text.strip() for text in chat.locator("p").all_inner_texts()] == [
        "Please refund order <b>41</b>",
        "One moment, I am looking up order 41 for you.",
        "look_up(41): a lamp, for 49 euros",
        "Order 41 can be refunded.",
        "May I refund order 41?",
        "Not approved",
        "Sorry, it is 42",
        "One moment, I am looking up order 42 for you.",
        "look_up(42): a lamp, for 49 euros",
        "Order 42 can be refunded.",
        "May I refund order 42?",
        "Approved",
        "refund(42): 49 euros paid back",
        "The money for order 42 is on its way.",
        "bye",
    ]
