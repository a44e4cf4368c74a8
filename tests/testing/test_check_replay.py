"""`check_replay`, and the histories that it reads."""

import asyncio
import stat

import pytest

from onward import Context
from onward.store.queries import histories
from onward.testing import ReplayMismatch, Sandbox, check_replay, export_histories
from tests.support import servers


def test_it_tells_safe_changes_from_others_and_runs_and_stores_nothing(app, box, log, tmp_path, monkeypatch):
    change = None

    @app.task
    def other():
        pass

    @app.task(redact=["card"])
    def subscribe(ctx: Context, card):
        if change == "added" or (change == "patched" and ctx.patched("fee")):
            ctx.step("fee", lambda: log.append("fee"))
        if change == "raises":
            raise KeyError(card)
        if change != "removed":
            ctx.step(f"greet {card}", lambda: ctx.step("inner", lambda: log.append("greet")))
        other.enqueue()
        ctx.spawn("child", other.bind())
        ctx.save("seen", True)
        for month in range(3):
            name = f"bill-{month}" if change in ("renamed", "aliased") else f"charge-{month}"
            aliases = [f"charge-{month}"] if change == "aliased" else []
            ctx.step(name, lambda: log.append("charge") or card, once=True, aliases=aliases)
            try:
                ctx.sleep(f"month-{month}", 10)
            finally:
                log.append(f"between {month}")

    @app.task
    async def side_by_side(ctx: Context):
        async def branch():
            await ctx.astep("pack", lambda: log.append("pack"))
            await ctx.amessage("ship")

        await asyncio.gather(ctx.areceive("paid"), branch())

    job = subscribe.enqueue("4111-1111")
    side_by_side.enqueue()
    box.advance(15)
    monkeypatch.setattr(histories, "PAGE_BYTES", 1)
    file = tmp_path / "histories.jsonl"
    assert export_histories(app, file) == 2
    assert "4111" not in file.read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    tables = ("jobs", "records", "attempts")
    before = [servers.sql(box.url, f"SELECT * FROM onward_{name}") for name in tables]
    log.clear()
    for source in (None, file):
        for change in (None, "patched", "aliased"):  # noqa: B007
            assert check_replay(app, source) == 2
        found = {}
        for change in ("added", "removed", "renamed", "raises"):
            with pytest.raises(ReplayMismatch) as mismatch:
                check_replay(app, source)
            (found[change],) = mismatch.value.divergences
            assert found[change].job_id == job.id
            assert "4111" not in str(mismatch.value)
        assert found["added"].would_run == ["step 'fee'"]
        assert found["removed"].not_reached == ["step 'greet [redacted]'", "step 'inner'"]
        assert found["renamed"].would_run == ["once step 'bill-0'"]
        assert found["renamed"].not_reached[0] == "once step 'charge-0'"
        assert found["raises"].error.startswith("KeyError")
    assert set(log) <= {"between 0", "between 1"}
    assert [servers.sql(box.url, f"SELECT * FROM onward_{name}") for name in tables] == before


def test_no_code_runs_beyond_the_last_record(app, log, tmp_path):
    @app.task
    def job(ctx: Context):
        ctx.step("first", int)
        log.append("beyond")
        raise OSError

    with Sandbox(app) as box:
        job.enqueue()
        box.advance(0)
        assert check_replay(app) == 1
    assert log == ["beyond"]
    (tmp_path / "other.txt").write_text("[]\n")
    with pytest.raises(ValueError, match=r"line 1 of .* is not a job's history"):
        check_replay(app, tmp_path / "other.txt")
