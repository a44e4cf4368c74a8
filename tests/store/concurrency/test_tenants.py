"""Tenants take turns by their weights, and can be paused."""

import asyncio
import random
from collections import Counter
from uuid import UUID

import pytest

from onward import Breaker, Context, InvalidState, Limit, Rate, chain, group
from onward.model.capacity import Capacity
from onward.store.engine import cycle
from onward.store.engine.claiming.claim import ClaimConfig
from onward.store.jobs import code_gates
from onward.testing import check_idempotent
from tests.support.driving import StoreDriver, leftovers, names


@pytest.fixture
def ran():
    return []


@pytest.fixture
def work(app, ran):
    return app.task(name="work", tenant="who")(lambda who, n=0: ran.append(who or "-"))


@pytest.fixture
def driver(url):
    driver = StoreDriver(url)
    yield driver
    driver.close()


def claimer(driver, worker="w"):
    """Returns a function that claims as one worker does, which keeps its turns from cycle to cycle."""
    config = ClaimConfig(worker, driver.app.identity, driver.app.tasks.specs())

    def claim(slots):
        request = cycle.CycleRequest(Capacity(idle_runners=slots), timers=True)
        return driver.database.write(lambda tx: cycle.run(tx, config, cycle.Batch(), request, tx.now)).claims

    return claim


def test_tenants_take_turns_by_weight_and_jobs_without_one_share_a_turn(app, box, work, ran):
    app.tenants.set("a", weight=3)
    app.enqueue_many(work.bind(who) for who in [*"a" * 7, *"bbb", None, None])
    box.run()
    assert "".join(ran) == "-aaab-aaabab"


def test_an_idle_tenant_saves_up_nothing(app, box, ran):
    @app.task(tenant="who")
    def work(who):
        ran.append(who)
        if len(ran) == 5:
            app.enqueue_many(work.bind("b") for _ in range(3))

    app.enqueue_many(work.bind("a") for _ in range(9))
    box.run()
    assert "".join(ran) == "aaaaabababaa"


@pytest.mark.parametrize("seed", range(3))
def test_the_order_is_that_of_a_round_robin_however_the_claims_are_cut(driver, seed):
    chance = random.Random(seed)
    tasks = [driver.app.task(name=f"task-{n}")(lambda n: None) for n in range(1 + 2 * seed)]
    tenants = ["", "é", 'x"\\', *(f"t{n}" for n in range(chance.choice([2, 40])))]
    weights = {tenant: chance.choice([1, 1, 2, 5]) if tenant else 1 for tenant in tenants}
    for tenant in tenants[1:]:
        driver.app.tenants.set(tenant, weights[tenant])
    jobs = [(chance.choice([-1, 0, 0, 7]), chance.choice(tenants + tenants[-1:] * 9)) for _ in range(300)]
    driver.app.enqueue_many(
        chance.choice(tasks).using(priority=priority, tenant=tenant or None).bind(n)
        for n, (priority, tenant) in enumerate(jobs)
    )
    expected = []
    for priority in (7, 0, -1):
        lines = {t: [n for n, job in enumerate(jobs) if job == (priority, t)] for t in sorted(tenants)}
        while any(lines.values()):
            for tenant, line in lines.items():
                expected += line[: weights[tenant]]
                del line[: weights[tenant]]
    claim, started = claimer(driver), []
    while len(started) < len(jobs):
        slots = chance.choice([1, 2, 7, 60])
        claims = claim(slots)
        assert len(claims) == min(slots, len(jobs) - len(started))  # no slot idles
        started += names(claims)
    assert started == expected


def test_weights_hold_across_workers(driver):
    driver.app.tenants.set("a", 3)
    driver.app.enqueue_many(driver.work.using(tenant=who).bind(who) for who in "a" * 100 + "b" * 100)
    workers = [claimer(driver, f"w{n}") for n in range(4)]
    started = [name for _ in range(8) for claim in workers for name in names(claim(3))]
    assert Counter(started) == {"a": 72, "b": 24}


def test_async_jobs_do_not_cost_a_tenant_its_turn_at_the_sync_slots(app, box, work, ran):
    @app.task(tenant="who")
    async def awork(who):
        pass

    app.enqueue_many([*(work.bind(who) for who in "aaazzz"), *(awork.bind("m") for _ in range(9))])
    box.run()
    assert "".join(ran) == "azazaz"


@pytest.mark.parametrize("options", [{"limit": Limit(1)}, {"rate": Rate(1, 10)}], ids=["limit", "rate"])
def test_turns_hold_in_the_line_for_a_shared_limit_or_rate(driver, options):
    task = driver.app.task(name="shared", tenant="who", **options)(lambda who: None)
    driver.app.tenants.set("a", 2)
    driver.app.enqueue_many(map(task.bind, "a" * 20))
    claim = claimer(driver)
    claims, started = claim(4), ""
    driver.app.enqueue_many(map(task.bind, "bbcc"))
    assert claim(4) == []
    for _ in range(9):
        driver.succeed(*claims)
        driver.skip(10.5 * ("rate" in options))
        started += "".join(names(claims := claim(4)))
    assert started == "aabcaabca"


def test_a_paused_tenant_holds_only_its_own_jobs_and_they_say_so(app, box, work, ran):
    assert [app.tenants.pause("a"), app.tenants.pause(" a ")] == [True, False]
    first, *_ = app.enqueue_many(work.bind(who, n) for n in range(1100) for who in "ab"[: 1 + (n < 2)])
    assert first.info().waiting_for == "its tenant 'a' to be resumed"
    box.run()
    assert ran == ["b", "b"] and first.info().state == "waiting"
    assert first.info().waiting_for == "its tenant 'a' to be resumed"
    (a,) = app.tenants.list()
    assert (a.name, a.paused, a.held, a.queued, a.oldest_due_at) == ("a", True, 1100, 0, first.info().due_at)
    assert [app.tenants.resume("a"), app.tenants.resume("a")] == [True, False]
    assert app.tenants.get("a").queued == 1100


def test_a_paused_tenant_takes_no_slot_in_the_line_for_a_limit(driver):
    task = driver.app.task(name="shared", tenant="who", limit=Limit(1))(lambda who: None)
    driver.app.enqueue_many(map(task.bind, "aaaabb"))
    running = driver.claim(6)
    driver.app.tenants.pause("a")
    driver.succeed(*running)
    assert driver.finish_all() == ["b", "b"]
    driver.app.tenants.resume("a")
    assert driver.finish_all() == ["a"] * 3 and not leftovers(driver.app)
    assert driver.app.tenants.list() == [] and driver.sql("SELECT 1 FROM onward_tenants") == []


def test_what_follows_from_a_job_has_its_tenant(app, box):
    seen = {}

    @app.task
    def note(ctx: Context, what):
        seen[what] = ctx.tenant
        if what == "failing":
            raise ValueError

    @app.task(tenant="who")
    def parent(ctx: Context, who):
        ctx.spawn("child", note.bind("child"))
        ctx.spawn("other", note.using(tenant="other").bind("other"))

    @app.before_enqueue
    def choose(draft):
        if draft.args == ("hooked",):
            draft.tenant = draft.tenant.upper()

    failing = note.using(retry=None).bind("failing").on_failure(note.bind("handler"))
    chain(parent.bind(7).undo(note.bind("undo")), group(note.bind("member")), failing).enqueue()
    note.using(tenant="x").enqueue("hooked")
    alone = note.enqueue("alone")
    box.run()
    assert seen == {
        **dict.fromkeys(["child", "member", "failing", "handler", "undo"], "7"),
        "other": "other",
        "hooked": "X",
        "alone": None,
    }
    assert alone.info().tenant is None
    stored = app.database.read(lambda tx: tx.query("SELECT id, tenant FROM onward_jobs"))
    assert all((app.job(job_id).info().tenant or "") == tenant for job_id, tenant in stored)


def test_the_tenant_comes_from_using_or_else_the_argument(driver, url):
    task = driver.app.task(name="task", tenant="who")(lambda n, who="usual": None)
    driver.store_tasks()
    elsewhere = StoreDriver(url)
    task.using(replace="r").enqueue(0, "replaced")
    jobs = [
        task.enqueue(0),
        task.enqueue(0, who=UUID(int=1)),
        task.using(tenant="chosen").enqueue(0, "argument"),
        task.using(replace="r").enqueue(0, "new"),
        elsewhere.app.enqueue_json("task", [0, 42]),
    ]
    expected = ["usual", str(UUID(int=1)), "chosen", "new", "42"]
    assert [job.info().tenant for job in jobs] == expected
    assert [tenant.name for tenant in asyncio.run(driver.app.tenants.alist())] == sorted(expected)
    elsewhere.close()


def test_the_list_goes_on_past_a_page(driver):
    driver.app.enqueue_many(driver.work.using(tenant=f"{n:04}").bind() for n in range(0, 2200, 2))
    driver.app.tenants.set("0001", 2)
    found = driver.app.tenants.list()
    assert [int(tenant.name) for tenant in found] == [0, 1, *range(2, 2200, 2)]


def test_bad_names_and_weights_are_refused_with_their_reasons(app, work):
    for weight in (0, -1, 1001, 1.5, float("nan"), True, "3", None):
        with pytest.raises(ValueError, match="whole number from 1 to 1,000"):
            app.tenants.set("a", weight)
    for name, why in [(" ", "empty"), ("a\nb", "control"), ("x" * 501, "500 bytes"), (1.5, "not float")]:
        for use in (app.tenants.pause, work.bind, lambda name: work.using(tenant=name)):
            with pytest.raises((TypeError, ValueError), match=why):
                use(name)
    with pytest.raises(ValueError, match=r"no argument 'acme'.*using\(tenant"):
        app.task(name="other", tenant="acme")(lambda who: None)
    with pytest.raises(ValueError, match="redacted"):
        app.task(name="other", tenant="who", redact=["who"])(lambda who: None)
    with pytest.raises(TypeError, match="output is not known"):
        work.bind(work.bind("a").output)


def test_a_weight_that_was_changed_meanwhile_is_not_overwritten(app, box):
    app.tenants.set("a", 2, if_version="1")
    with pytest.raises(InvalidState, match="it is 2, not 1"):
        app.tenants.set("a", 5, if_version="1")
    with pytest.raises(TypeError, match=r"if_version must be .* text, not int"):
        app.tenants.set("a", 5, if_version=2)


@pytest.mark.parametrize("header", ["small", '"' * 8000], ids=["small options", "large options"])
def test_a_pause_holds_a_job_that_waited_for_other_code(driver, header):
    job = driver.work.using(tenant="a", headers={"h": header}).enqueue("held")
    gate = code_gates.gate_for("work", "default", ["cause"])
    driver.sql("UPDATE onward_jobs SET state = 'waiting', gate = ? RETURNING 1", gate)
    driver.app.tenants.pause("a")
    assert driver.claim(2) == [] and job.info().waiting_for == "its tenant 'a' to be resumed"
    driver.app.tenants.resume("a")
    assert driver.finish_all() == ["held"]


def test_check_idempotent_runs_jobs_with_tenants_and_a_breaker(app):
    done = []

    @app.task(tenant="who", breaker=Breaker("service"))
    def child(ctx: Context, who):
        ctx.step("mark", lambda: done.append(who), check=lambda: True if who in done else None)

    @app.task
    def parent(ctx: Context):
        for who in "bac":
            ctx.spawn(who, child.bind(who))

    check_idempotent(parent.bind(), observe=lambda: sorted(done), reset=done.clear)
    assert sorted(done) == ["a", "b", "c"]
