"""An attempt's writes are stored in the order in which it made them, in real workers too."""

from contextlib import closing

import pytest

from onward import JobFailed, JobInDoubt
from onward.model.records import Fence, Record
from onward.model.write_buffer import WriteBuffer
from tests.support.servers import blocking_writes


def test_a_posted_write_goes_ahead_of_its_attempts_next_write_only():
    one, other, buffer = Fence("one", 1, 1), Fence("other", 1, 1), WriteBuffer()
    erased, intent, progress = (
        Record("step", "a", "erased"),
        Record("step", "a", "intent"),
        Record("progress", "p"),
    )
    buffer.post(one, [erased])
    buffer.post(other, [progress])
    buffer.add(one, [intent])
    buffer.post(one, [progress])
    refused = buffer.take_awaited()
    buffer.add(other, [intent])
    buffer.put_back(refused)
    assert buffer.take_all() == [(one, [erased, intent]), (other, [progress, intent]), (one, [progress])]


@pytest.fixture
def jobs(project):
    return project.write("""
        async def tried_twice(ctx, make):
            await await_at("begun")
            try:
                async with asyncio.timeout(0.05 if ctx.attempt == 1 else 60):
                    return await make()
            except TimeoutError:
                note("timed out")
            return await make()

        @app.task
        def refund():
            note("effects", "refund")

        def pay():
            note("effects", "pay")

        @app.task
        async def pay_once(ctx: Context):
            await tried_twice(ctx, lambda: ctx.astep("pay", lambda: os._exit(pay() or 1), once=True))

        @app.task
        async def pay_with_undo(ctx: Context):
            await tried_twice(ctx, lambda: ctx.astep("pay", pay, undo=refund.bind()))
            raise Abort("out of stock")

        @app.task
        async def review(ctx: Context):
            yes, no = (asyncio.create_task(ctx.areceive(name)) for name in ("yes", "no"))
            await asyncio.wait([yes, no], return_when=asyncio.FIRST_COMPLETED)
            winner = "yes" if yes.done() else "no"
            await ctx.astep(winner, lambda: note("effects", winner), once=True)
            await asyncio.gather(yes, no)
            if first_time("crash"):
                os._exit(1)
            return winner
    """)


@pytest.mark.parametrize(
    ("task", "error", "effects"),
    [("pay_once", JobInDoubt, ["pay"]), ("pay_with_undo", JobFailed, ["pay", "refund"])],
)
def test_a_step_tried_again_while_the_database_is_busy_keeps_its_records(project, jobs, task, error, effects):
    job = getattr(jobs, task).enqueue()
    project.worker()
    project.wait_for("begun")
    with closing(blocking_writes(project.url)):
        project.open("begun")
        project.wait_for("timed out")
    with pytest.raises(error):
        job.result(60)
    assert project.notes("effects") == effects


def test_a_race_has_the_same_winner_after_a_crash(project, jobs):
    job = jobs.review.enqueue()
    job.signal("no")
    project.worker()
    project.wait_for("effects")
    job.signal("yes")
    assert (job.result(60), project.notes("effects")) == ("no", ["no"])
