"""The app that the workers run. Its tasks write what they do to the ledger."""

import os
import time
from pathlib import Path
from typing import Any

from onward import App, Context, every
from torture.ledger import Ledger

CALL_SECONDS = 0.1  # long enough that a failover finds some calls under way

app = App(name="failover")
ledger = Ledger(Path(os.environ["FAILOVER_LEDGER"]))


def _note(ctx: Context, case: str, kind: str, name: str = "", value: Any = None) -> None:
    ledger.note(case, kind, name, value, ctx.job_id, ctx.attempt)


@app.task(name="plain")
def plain(ctx: Context, case: str) -> None:
    _note(ctx, case, "start")
    _note(ctx, case, "end")


@app.task(name="payment")
def payment(ctx: Context, case: str) -> None:
    def charge() -> None:
        _note(ctx, case, "effect", "charge")
        time.sleep(CALL_SECONDS)

    def post(connection: Any) -> None:
        connection.execute("INSERT INTO postings VALUES (%s)", [case])
        connection.execute("SELECT pg_sleep(%s)", [CALL_SECONDS])

    _note(ctx, case, "start")
    ctx.step("charge", charge, once=True)
    ctx.transaction("post", post)
    _note(ctx, case, "posted")
    _note(ctx, case, "end")


@app.task(name="stage")
def stage(ctx: Context, case: str, number: int) -> None:
    _note(ctx, case, "start", value=number)
    _note(ctx, case, "end", value=number)


@app.task(name="locked")
def locked(ctx: Context, case: str, lock: str) -> None:
    _note(ctx, case, "start")
    _note(ctx, lock, "enter")
    time.sleep(CALL_SECONDS)
    _note(ctx, lock, "leave")
    _note(ctx, case, "end")


@app.task(name="tick")
def tick(ctx: Context) -> None:
    _note(ctx, "schedule", "slot", value=ctx.scheduled_for.timestamp())


app.schedule("each second", tick.bind(), every(1), missed="all", overlap="allow")
