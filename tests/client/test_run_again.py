"""`job.run_again`."""

import pytest

from onward import Abort, Context, InvalidState, JobFailed, chain, group
from tests.support.sandboxes import app, box, log  # noqa: F401


def test_a_copy_runs_from_its_first_arguments_with_all_its_options(app, box, log):  # noqa: F811
    @app.task
    def pay(ctx: Context, amount):
        ctx.step("charge", lambda: log.append((amount, ctx.idempotency_key("charge"))), once=True)
        if amount == 5:
            ctx.restart(6)
        return ctx.headers["h"]

    job = pay.using(key="k", lock="l", queue="q", priority=3, labels=["a"], headers={"h": 1}).enqueue(5)
    with pytest.raises(InvalidState, match="it is waiting"):
        job.run_again()
    job.result()
    copy = job.run_again()
    assert copy.result() == 1
    assert ([amount for amount, _ in log], len(set(log))) == ([5, 6, 5, 6], 4)
    info = copy.info()
    assert (info.queue, info.priority, info.labels, info.copy_of) == ("q", 3, ("a",), job.id)
    assert job.info().copies == (copy.id,)


def test_a_workflow_is_copied_whole_with_its_undos_and_handlers(app, box, log):  # noqa: F811
    @app.task
    def note(*what):
        log.append(what)
        return len(what)

    @app.task
    def fail(_):
        raise Abort

    first = note.bind("a", "b")
    both = group(first.undo(note.bind("undo")), note.bind("c"))
    job = chain(both, fail.bind(both.output).on_failure(note.bind("handler"))).enqueue()
    box.run()
    once = sorted(log)
    members = job.workflow().members
    with pytest.raises(InvalidState, match="is an undo"):
        app.job(members[-1].id).run_again()
    log.clear()
    copy = app.job(members[0].id).run_again()
    with pytest.raises(JobFailed) as failure:
        copy.result()
    box.run()
    assert failure.value.rolled_back
    assert sorted(log) == once == [("a", "b"), ("c",), ("handler",), ("undo",)]
    assert (copy.info().copy_of, job.info().copies) == (job.id, (copy.id,))
    app.job(members[1].id).delete()
    with pytest.raises(InvalidState, match="has been deleted"):
        job.run_again()
