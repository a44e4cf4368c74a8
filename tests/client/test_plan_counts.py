"""What a plan counts is what the engine then changes, and counting reads a bounded number of rows."""

import random
from collections import Counter

import pytest

from onward import App, Context, chain, group
from onward.client.operations import plans
from onward.client.operations.plan_batches import Outcome, Plan
from onward.model.states import State
from onward.store.queries import reach
from onward.store.queries.search import JobFilter
from onward.testing import Sandbox
from tests.support.counting import readings

SEEDS = (0, 1, 17, 30)


def random_call(tasks, chance, depth=0, may_spawn=True):
    """A job, or chains and groups of them. Some jobs fail, wait, have undos, or spawn more."""
    work, spawner = tasks
    if depth >= 2 or (depth and chance.random() < 0.5):
        if may_spawn and chance.random() < 0.25:
            return spawner.bind(chance.randrange(10**6))
        call = work.bind(chance.choice(["ok", "ok", "fail", "wait"]))
        return call.undo(work.bind("ok")) if chance.random() < 0.08 else call
    parts = [random_call(tasks, chance, depth + 1, may_spawn) for _ in range(chance.randint(2, 3))]
    return chain(*parts) if chance.random() < 0.5 else group(*parts, allow_failures=chance.random() < 0.3)


def declare(app):
    @app.task(name="work", retry=None)
    def work(ctx: Context, ending):
        if ending == "fail":
            raise ValueError("no")
        return ctx.receive("never") if ending == "wait" else None

    @app.task(name="spawner", retry=None)
    def spawner(ctx: Context, seed):
        chance = random.Random(seed)
        for number in range(2):
            ctx.spawn(str(number), random_call(tasks, chance, chance.randint(1, 2), seed % 3 == 0))
        work.fn(ctx, chance.choice(["ok", "fail", "wait", "wait"]))

    tasks = work, spawner
    return tasks


def stored_states(app):
    return dict(app.database.read(lambda tx: tx.query("SELECT id, state FROM onward_jobs")))


def changes(before, after):
    """How many jobs were retried, cancelled and deleted."""
    found = Counter()
    for job_id, was in before.items():
        if (now := after.get(job_id)) is None:
            found["delete"] += 1
        elif was in ("failed", "cancelled") and now != was:
            found["retry"] += 1
        elif now == "cancelled" != was:
            found["cancel"] += 1
    return found


@pytest.mark.parametrize("seed", SEEDS)
def test_the_count_is_exact_on_random_workflows(url, seed):
    chance, app = random.Random(seed), App()
    tasks = declare(app)
    with Sandbox(app, url=url) as box:
        for _ in range(2):
            random_call(tasks, chance).enqueue()
        for _ in range(12):
            box.run()
            before = stored_states(app)
            action = chance.choice(["retry", "retry", "retry", "cancel", "cancel", "delete"])
            fitting = [
                each
                for each in sorted(before)
                if (before[each] in ("failed", "cancelled")) == (action != "cancel")
            ]
            ids = chance.sample(fitting, min(len(fitting), chance.randint(1, 2)))
            preview, outcome = plans.preview_ids(app, action, ids), Outcome()
            for result in plans.carry_out(app, preview.plan):
                result.add_to(outcome, action)
            if action == "delete" and outcome.refused:  # whether its workflow can settle shows only then
                continue
            counted = preview.with_them + Counter({action: preview.states.total()})
            assert counted == changes(before, stored_states(app)), (action, ids)
            assert outcome.done + outcome.with_them == counted[action]


def failed_group(driver, size):
    flow = chain(group(*map(driver.work.bind, range(size))), driver.work.bind("last")).enqueue()
    claims = driver.claim(size)
    for claim in claims:
        driver.fail(claim)
    return flow, [claim.id for claim in claims]


def test_a_job_that_another_failure_holds_back_is_not_counted(driver):
    _, (first, second) = failed_group(driver, 2)
    assert plans.preview_ids(driver.app, "retry", [first]).with_them == {}
    assert plans.preview_ids(driver.app, "retry", [first, second]).with_them == {"retry": 2}


def test_a_workflow_that_two_plans_share_is_retried_whole_and_marked(driver, monkeypatch):
    monkeypatch.setattr(plans, "MAX_JOBS", 2)
    failed_group(driver, 3)
    previews, outcome = plans.preview_all(driver.app, "retry", JobFilter()), Outcome()
    assert [preview.is_upper_bound for preview in previews] == [True, True]
    for preview in previews:
        for result in plans.carry_out(driver.app, preview.plan):
            result.add_to(outcome, "retry")
    assert (outcome.done, outcome.with_them, outcome.refused) == (3, 2, 0)

    monkeypatch.setattr(plans, "MAX_JOBS", 5000)
    monkeypatch.setattr(plans, "MAX_MEMBERS", 2)
    for _ in range(3):
        chain(driver.work.using(priority=1).bind(1), driver.work.bind(2)).enqueue()
        driver.fail(*driver.claim())
    previews = plans.preview_all(driver.app, "retry", JobFilter((State.FAILED,)))
    assert [(preview.with_them["retry"], preview.is_upper_bound) for preview in previews] == [
        (1, False),
        (2, False),
    ]


@pytest.mark.parametrize("action", ["retry", "cancel", "delete"])
def test_a_large_workflow_is_counted_without_reading_it(driver, monkeypatch, action):
    monkeypatch.setattr(reach, "MAX_LISTED", 5)
    monkeypatch.setattr("onward.store.workflows.cascades.BATCH_SIZE", 20)
    flow = group(*map(driver.work.bind, range(100))).enqueue()
    if action != "cancel":
        flow.cancel()
    with readings() as read:
        preview = plans.preview_ids(driver.app, action, [flow.id])
    assert preview.with_them == {action: 100} and sum(each.rows for each in read) < 15
    outcome = Outcome()
    for result in plans.carry_out(driver.app, Plan.load(preview.plan.dump(), action)):
        result.add_to(outcome, action)
    assert (outcome.done, outcome.with_them) == (1, 100)


def test_a_large_workflow_in_which_more_would_go_is_left_alone(driver, monkeypatch):
    monkeypatch.setattr(reach, "MAX_LISTED", 1)
    flow = group(*map(driver.work.bind, range(4))).enqueue()
    *early, late = driver.claim(4)
    for claim in early:
        driver.fail(claim)
    plan = plans.preview_ids(driver.app, "retry", [flow.id]).plan
    driver.fail(late)
    (result,) = plans.carry_out(driver.app, plan)
    assert plan.others is None and not result.done and "1 more would go with it" in result.refusals[0]
