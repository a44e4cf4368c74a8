import re

import pytest

from onward.cli import tree
from onward.model.info import MemberInfo, WorkflowInfo
from onward.model.states import Phase, State
from tests.support.marks import only_sqlite
from tests.support.waiting import wait_until

ADD = """
    @app.task(retry=None)
    def add(n):
        if n == 777:
            raise OSError("unlucky")
"""


def in_order(text, *parts):
    return re.search(".*".join(map(re.escape, parts)), text, re.DOTALL)


def test_a_failed_job_tells_its_whole_story(project, onward):
    jobs = project.write("""
        @app.task(retry=Retry.fixed(0.2, retries=1), redact=["card"])
        def pay(ctx: Context, order, card):
            ctx.step("charge", lambda: {"id": "ch_1"})
            ctx.save("tries", ctx.attempt)
            ctx.progress(1, 4)
            logging.getLogger("shop").warning("[red]slow\\x1b[2J")
            raise OSError(f"{card} was declined\\r\\x1b]0;title")
    """)
    job = jobs.pay.enqueue(42, "4242-secret")
    assert in_order(onward("show", job.id).out, "queued", "no live worker can run", "onward worker")
    project.worker()
    wait_until(lambda: job.info().state == "failed")
    story = onward("show", job.id).out
    assert in_order(
        story,
        *("jobs.pay  failed", job.id, "1 of 4", "order = 42", "card = '[redacted]'"),
        *("1   failed", "Traceback", "raise OSError", "waited", "2   failed", "as in attempt 1"),
        *("charge", "{'id': 'ch_1'}", "tries = 2", "[red]slow\\x1b[2J", f"onward retry {job.id}"),
    ), story
    assert story.replace("\n", "").isprintable()
    full = onward("show", job.id, "--full").out
    assert full.count("Traceback") == 2
    assert "4242-secret" not in story + full + onward("show", job.id, "--json").out


def test_a_job_is_resolved_and_signalled_as_show_advises(project, onward):
    jobs = project.write("""
        def wire():
            note("wired")
            raise TimeoutError

        @app.task
        def pay(ctx: Context):
            return ctx.step("wire it", wire, once=True), ctx.receive("approval")
    """)
    job = jobs.pay.enqueue()
    assert onward("resolve", job.id, "--happened").refused("is queued")
    project.drain()
    assert f"onward resolve {job.id} 'wire it' --happened" in onward("show", job.id).out
    assert onward("resolve", job.id).refused("--happened or --not-happened")
    assert onward("resolve", job.id, "wire", "--happened").refused("'wire it'")
    assert "will run again" in onward("resolve", job.id, "wire it", "--not-happened").out
    project.drain()
    assert onward("resolve", job.id, "--happened", "--result", '{"ref": 7}').code == 0
    project.drain()
    assert in_order(onward("show", job.id).out, "the signal 'approval'", f"onward signal {job.id} approval")
    assert "It is waiting for 'approval'" in onward("signal", job.id, "aproval").out
    assert onward("signal", job.id, "approval", "-1").code == 0
    assert onward("signal", job.id, "approval", "2").refused("the first one wins")
    project.drain()
    assert (job.result(0), len(project.notes("wired"))) == (({"ref": 7}, -1), 2)
    assert "Result\n  ({'ref': 7}, -1)" in onward("show", job.id).out


def test_a_workflow_is_a_tree_with_its_undos(project, onward):
    jobs = project.write(f"""{ADD}
    flow = chain(
        add.bind(1).undo(add.bind(777)),
        group(chain(add.bind(2).undo(add.bind(-2)), add.bind(3)), add.bind(4)),
        add.bind(777),
    )
    """)
    job = jobs.flow.enqueue()
    project.drain()
    story = onward("show", job.id).out
    drawn = [re.sub(r" +(\w+) +[0-9a-f-]{36}$", r" \1", line) for line in story.splitlines() if "─" in line]
    assert drawn == [
        "  ├─ jobs.add(1) succeeded",
        "  ├─ 2 side by side",
        "  │  ├─ in order",
        "  │  │  ├─ jobs.add(2) succeeded",
        "  │  │  └─ jobs.add(3) succeeded",
        "  │  └─ jobs.add(4) succeeded",
        "▸ └─ jobs.add(777) failed",
        "  ├─ jobs.add(-2) succeeded",
        "  └─ jobs.add(777) failed",
    ]
    assert in_order(story, "5 of 5 finished, its rollback is stuck", f"retry {job.workflow().members[-1].id}")
    assert onward("show", job.id, "--json").json["workflow"]["phase"] == "stuck"


@only_sqlite
def test_a_large_workflow_folds_around_what_failed(project, onward):
    jobs = project.write(f"{ADD}\n    flow = group(*map(add.bind, range(10_000)))")
    job = jobs.flow.enqueue()
    project.drain()
    story = onward("show", job.id).out
    assert in_order(story, "10,000 side by side", "… 775 succeeded", "jobs.add(777)", "… 9,221 succeeded")
    assert len(story.splitlines()) < 40
    assert max(len(line) for line in story.splitlines() if "─" in line) <= 80
    assert onward("show", job.id, "--full").out.count("─ jobs.add(") == 10_000


@pytest.mark.slow
def test_any_shape_is_drawn_briefly_and_accounts_for_every_job():
    size = 10_000
    shapes = {
        "chain": lambda n: [n - 1],
        "chain that shares one input": lambda n: [0, n - 1],
        "chain whose outputs are all gathered": lambda n: range(n) if n == size - 1 else [n - 1],
        "binary fan-out": lambda n: [(n - 1) // 2],
        "ever deeper": lambda n: [n - 2 + n % 2],
        "ladder": lambda n: [n // 2 * 2 - 2, n // 2 * 2 - 1],
        "parents that were deleted": lambda n: [-5],
    }
    for name, parents in shapes.items():
        members = [
            MemberInfo(str(n), "t", State.WAITING, tuple(map(str, parents(n))), None) for n in range(size)
        ]
        for whole in (False, True):
            rows, _ = tree.draw(WorkflowInfo("0", Phase.OPEN, None, members), "5000", whole)
            folds = [what.split()[1] for _, what in rows if isinstance(what, str) and what[0] == "…"]
            shown = sum(isinstance(what, MemberInfo) for _, what in rows)
            assert shown + sum(int(count.replace(",", "")) for count in folds) == size, name
            assert whole or len(rows) < 60, name
