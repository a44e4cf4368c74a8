"""Random histories through the real store, beside a plain model of what the manual promises."""

from collections import Counter
from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from onward import InvalidState
from onward.model.records import Record
from onward.model.states import Cause

FINISHED = ("succeeded", "failed", "cancelled")
OUTCOMES = {
    "returned": "succeeded",
    "raised": "failed",
    "doubt": "failed",
    "timed_out": "timed_out",
    "crashed": "crashed",
    "cancelled": "cancelled",
    **dict.fromkeys(["shutdown", "neighbour", "suspect", "worker_died"], "interrupted"),
}
KEEP = 100
queues, workers, picks = st.sampled_from("ab"), st.sampled_from("vw"), st.integers(0, 50)
causes = st.sampled_from([*(cause for cause in OUTCOMES if cause != "worker_died"), "unstarted"])
new_jobs = {
    "queue": queues,
    "priority": st.integers(0, 1),
    "delay": st.sampled_from([0, 0, 0, 5]),
    "expires": st.sampled_from([None, None, 3, 8]),
    "recover": st.sampled_from([True, True, False]),
}


@dataclass
class Expected:
    handle: object
    queue: str
    priority: int
    due: float
    expires: float | None
    recover: bool
    state: str = "queued"
    claim: object = None
    worker: str | None = None
    ended: float | None = None
    failures: int = 0
    crashes: int = 0
    deaths: int = 0
    cancel_requested: bool = False
    progressed: bool = False
    doubted: bool = False
    outcomes: list = field(default_factory=list)
    saved: dict = field(default_factory=dict)

    def finish(self, state, now):
        self.state, self.ended = state, now

    def run_at(self, due, now):
        self.state, self.due, self.ended = "scheduled" if due > now else "queued", due, None

    def end(self, cause, retry_delay, now):
        outcome = OUTCOMES.get(cause)
        self.outcomes += [outcome] if outcome else []
        self.deaths = 0 if self.progressed else self.deaths + (cause == "worker_died")
        self.failures += cause in ("raised", "timed_out")
        self.crashes += cause == "crashed"
        cut_off = outcome in ("timed_out", "crashed", "interrupted")
        spent = cause in ("raised", "timed_out") and retry_delay is None
        too_often = {"crashed": self.crashes >= 3, "worker_died": self.deaths >= 10}.get(cause)
        hopeless = spent or too_often or (cut_off and not self.recover)
        in_doubt = cause == "doubt" or (hopeless and cut_off and self.doubted)
        if cause == "returned":
            self.finish("succeeded", now)
        elif hopeless and not in_doubt:
            self.finish("failed", now)
        elif self.cancel_requested or cause == "cancelled":
            self.finish("cancelled", now)
        elif in_doubt:
            self.state = "in_doubt"
        elif cause in ("raised", "timed_out"):
            self.run_at(now + retry_delay, now)
        else:
            self.run_at(now + 1 if cause == "crashed" and self.crashes == 2 else self.due, now)


class Histories(RuleBasedStateMachine):
    def __init__(self, driver, seen):
        super().__init__()
        self.driver, self.seen = driver, seen
        self.jobs, self.lost_claims, self.paused = {}, [], set()
        for table in ("jobs", "attempts", "records", "paused_queues"):
            driver.sql(f"DELETE FROM onward_{table}")

    @property
    def now(self):
        return self.driver.now

    def having(self, *states):
        return [job for job in self.jobs.values() if not states or job.state in states]

    def pick(self, number, *states):
        return (jobs := self.having(*states))[number % len(jobs)]

    def fire_timers(self):
        for job in self.having("queued", "scheduled"):
            if not job.outcomes and job.expires is not None and job.expires <= self.now:
                job.finish("cancelled", self.now)
            else:
                job.run_at(job.due, self.now)

    @initialize(first=st.lists(st.fixed_dictionaries(new_jobs), min_size=2, max_size=4))
    def start(self, first):
        for options in first:
            self.enqueue(**options)
        self.claim("w", 3)

    @rule(**new_jobs)
    def enqueue(self, queue, priority, delay, expires, recover):
        task = self.driver.app.tasks["work" if recover else "fragile"]
        handle = task.using(queue=queue, priority=priority, delay=delay, expires=expires).enqueue()
        job = self.jobs[handle.id] = Expected(
            handle, queue, priority, 0, expires and self.now + expires, recover
        )
        job.run_at(self.now + delay, self.now)

    @rule(seconds=st.sampled_from([1, 4, 11, KEEP + 1]))
    def wait_and_prune(self, seconds):
        self.driver.now += seconds
        self.driver.cycle()
        self.fire_timers()
        self.driver.prune()
        for job in self.having("succeeded", "cancelled"):
            if job.ended < self.now - KEEP:
                del self.jobs[job.handle.id]

    @rule(worker=workers, capacity=st.integers(1, 3))
    def claim(self, worker, capacity):
        claims = self.driver.claim(capacity, worker=worker)
        self.fire_timers()
        waiting = [job for job in self.having("queued") if job.queue not in self.paused]
        best = sorted(waiting, key=lambda job: (-job.priority, job.due, job.handle.id))[:capacity]
        assert [claim.id for claim in claims] == [job.handle.id for job in best]
        for job, claim in zip(best, claims, strict=True):
            assert (claim.attempt, claim.failures) == (len(job.outcomes) + 1, job.failures)
            job.state, job.claim, job.worker, job.progressed = "running", claim, worker, False

    def report(self, claim, cause, delay):
        if cause == "returned":
            self.driver.succeed(claim)
        else:
            self.driver.end(claim, Cause(cause), delay=delay)

    @precondition(lambda self: self.having("running"))
    @rule(number=picks, cause=causes, delay=st.sampled_from([None, 0, 4]), again=st.booleans())
    def end(self, number, cause, delay, again):
        job = self.pick(number, "running")
        if (cause == "doubt" and not job.doubted) or (cause == "unstarted" and job.progressed):
            cause = "crashed"
        self.report(job.claim, cause, delay)
        job.end(cause, delay, self.now)
        self.fire_timers()
        self.lost_claims.append(job.claim)
        if again:
            self.claim("w", 2)

    @precondition(lambda self: self.having("running"))
    @rule(number=picks)
    def succeed(self, number):
        self.end(number, "returned", None, again=True)

    @rule(how=st.sampled_from(["crash", "crash", "kill"]))
    def keep_being_cut_off(self, how):
        for _ in range(3 if how == "crash" else 10):
            self.driver.now += 10
            self.claim("w", 1)
            if how == "kill":
                self.kill("w")
            elif self.having("running"):
                self.end(0, "crashed", None, again=False)
            self.the_store_agrees()

    @precondition(lambda self: self.lost_claims)
    @rule(number=picks, cause=causes)
    def report_from_a_lost_claim(self, number, cause):
        claim = self.lost_claims[number % len(self.lost_claims)]
        self.driver.record(claim, Record("metadata", "stale", value="1"))
        self.report(claim, cause, None)
        self.fire_timers()

    @precondition(lambda self: self.having("running"))
    @rule(number=picks, once=st.booleans())
    def record(self, number, once):
        job = self.pick(number, "running")
        if once:
            self.driver.record(job.claim, Record("step", "pay", "intent", style="once"))
            job.doubted = True
        else:
            key = str(len(job.saved))
            self.driver.record(job.claim, Record("metadata", key, value="1"))
            job.saved[key], job.progressed = 1, True
        self.fire_timers()

    @precondition(lambda self: self.having("running"))
    @rule(worker=workers)
    def kill(self, worker):
        self.driver.kill(worker)
        for job in (job for job in self.having("running") if job.worker == worker):
            never_started = job.expires is not None and not job.outcomes  # no runner confirms a start here
            job.end("unstarted" if never_started else "worker_died", None, self.now)
            self.lost_claims.append(job.claim)
            if job.state == "queued" and job.deaths > 1:  # a back-off with jitter
                ((due,),) = self.driver.sql("SELECT due_at FROM onward_jobs WHERE id = ?", job.handle.id)
                assert self.now < due <= self.now + 10
                job.run_at(due, self.now)

    @precondition(lambda self: self.jobs)
    @rule(number=picks, action=st.sampled_from(["cancel", "retry", "retry", "delete"]))
    def act(self, number, action):
        job = self.pick(number)
        fits = {
            "cancel": job.state not in FINISHED,
            "retry": job.state in ("failed", "cancelled", "scheduled"),
            "delete": job.state != "running",
        }
        if not fits[action]:
            with pytest.raises(InvalidState, match=job.state):
                getattr(job.handle, action)()
            return
        getattr(job.handle, action)()
        if action == "delete":
            del self.jobs[job.handle.id]
        elif action == "retry":
            if job.state != "scheduled":
                job.failures, job.crashes, job.deaths, job.cancel_requested, job.expires = (
                    0,
                    0,
                    0,
                    False,
                    None,
                )
            job.run_at(self.now, self.now)
        elif job.state == "running":
            job.cancel_requested = True
        else:
            job.finish("cancelled", self.now)

    @precondition(lambda self: self.having("in_doubt"))
    @rule(number=picks, happened=st.booleans())
    def resolve(self, number, happened):
        job = self.pick(number, "in_doubt")
        job.handle.resolve("pay", happened)
        job.doubted = False
        job.run_at(self.now, self.now)

    @rule(queue=queues)
    def pause_or_resume(self, queue):
        assert (self.driver.app.resume if queue in self.paused else self.driver.app.pause)(queue)
        self.paused ^= {queue}

    @invariant()
    def the_store_agrees(self):
        stored = {info.id: info for info in self.driver.app.jobs(limit=None)}
        assert stored.keys() == self.jobs.keys()
        for job_id, job in self.jobs.items():
            info = stored[job_id]
            assert (info.state, info.metadata) == (job.state, job.saved)
            running = [None] if job.state == "running" else []
            assert [(a.number, a.outcome) for a in info.attempts] == list(
                enumerate(job.outcomes + running, 1)
            )
            assert (info.ended_at and info.ended_at.timestamp()) == job.ended
            if job.state in ("queued", "scheduled"):
                assert info.due_at.timestamp() == pytest.approx(job.due, abs=1e-5)
            self.seen.update([job.state, *job.outcomes, f"{job.crashes} crashes", f"{job.deaths} deaths"])
        assert +Counter(self.driver.app.counts()) == Counter(job.state for job in self.jobs.values())


def live_through_every_ending(history):
    """So that no state or limit depends on the luck of the draw."""
    plain = {"queue": "a", "priority": 0, "delay": 0, "expires": None, "recover": True}
    for how in ("crash", "kill"):
        history.enqueue(**plain)
        history.keep_being_cut_off(how)
    for cause in ("returned", "raised", "timed_out", "cancelled", "doubt"):
        history.enqueue(**plain)
        history.claim("w", 1)
        history.record(0, once=True)
        history.the_store_agrees()
        history.end(0, cause, None, again=False)
        history.the_store_agrees()


def test_any_history_ends_as_the_model_says(driver):
    driver.app.keep, seen = KEEP, set()
    driver.app.task(name="fragile", recover=False)(lambda: None)
    live_through_every_ending(Histories(driver, seen))
    run_state_machine_as_test(
        lambda: Histories(driver, seen),
        settings=settings(
            max_examples=30,
            stateful_step_count=30,
            derandomize=True,
            phases=[Phase.generate],  # shrinking a history takes minutes
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert seen >= {
        "scheduled",
        "queued",
        "running",
        *FINISHED,
        *OUTCOMES.values(),
        "in_doubt",
        "3 crashes",
        "10 deaths",
    }
