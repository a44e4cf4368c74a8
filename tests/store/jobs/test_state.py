"""Only `state` and `state_sql` write a job's state, and they obey the table of transitions."""

import ast
import re
from pathlib import Path

import pytest

import onward
from onward.model.claims import Claim
from onward.model.states import TRANSITIONS, State, TransitionKind
from onward.store.engine import propagate
from onward.store.jobs import state, state_sql
from onward.store.jobs.unit_of_work import ForbiddenChange, UnitOfWork

SOURCE = Path(onward.__file__).parent
SQL_THAT_WRITES_STATE = re.compile(r"INSERT INTO onward_jobs|\bSET\b((?!\bWHERE\b).)*\bstate\s*=", re.DOTALL)


def files_with(is_match, words):
    """The files in which a node matches. Only those that have a match of `words` are parsed."""
    return {
        path.relative_to(SOURCE).as_posix()
        for path in SOURCE.rglob("*.py")
        if re.search(words, text := path.read_text()) and any(map(is_match, ast.walk(ast.parse(text))))
    }


def text_of(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(map(text_of, node.values))
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def called_name(node):
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else None


def test_one_module_assigns_the_state_of_a_row():
    def assigns_state(node):
        is_assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        return is_assigned and node.attr == "state" and ast.unparse(node.value) != "self"

    assert files_with(assigns_state, r"\.state\b") == {"store/jobs/state.py"}


def test_one_package_writes_the_state_in_sql():
    def writes_state(node):
        if called_name(node) not in ("insert", "update", "write_columns"):
            return bool(SQL_THAT_WRITES_STATE.search(text_of(node)))
        texts = list(map(text_of, node.args))
        if called_name(node) == "insert":
            return "onward_jobs" in texts
        is_of_jobs = "onward_jobs" in texts or called_name(node) == "write_columns"
        return is_of_jobs and any("state" in text.split(", ") for text in texts)

    assert files_with(writes_state, r"onward_jobs|write_columns|\bSET\b") == {
        f"store/jobs/state_sql/{name}.py" for name in ("adding", "claiming", "succeeding")
    }


def test_only_the_context_manager_makes_a_unit_of_work():
    assert files_with(lambda node: called_name(node) == "UnitOfWork", "UnitOfWork") == {
        "store/engine/propagate.py"
    }


def test_the_table_has_every_kind_and_no_way_out_of_success():
    assert TRANSITIONS.keys() == set(TransitionKind)
    assert not any(State.SUCCEEDED in allowed.before for allowed in TRANSITIONS.values())


def succeed_in_sql(jobs, job_id):
    claim = Claim(job_id, 0, 1, "work", "default", 0, 0.0, "[]", None, 0, None, 0, 0)
    state_sql.succeed(jobs, [(claim, "1", 0.0, 0.0)], 0.0)


def park_in_sql(jobs, job_id):
    queued = state_sql.lock_first_queued(jobs.tx, "work", "default", 9)
    state_sql.park(jobs, dict.fromkeys(queued(), "limit:other"))


def replace_in_sql(jobs, job_id):
    row = state_sql.NewJobRow(job_id, "[]", "work", "default", 0, None, None, 0.0, 0.0, "scheduled")
    state_sql.replace(jobs.tx, [row])


ROW_TRANSITIONS = [
    (TransitionKind.QUEUE, state.queue, ()),
    (TransitionKind.SCHEDULE, state.schedule, ()),
    (TransitionKind.WAKE, state.wake, ()),
    (TransitionKind.PARK, state.park, ("limit:other",)),
    (TransitionKind.REQUEUE, state.requeue, ()),
    (TransitionKind.SUSPEND, state.suspend, (None, False)),
    (TransitionKind.SUSPEND, state.suspend, (1.0, True)),
    (TransitionKind.DOUBT, state.doubt, ()),
    (TransitionKind.RESOLVE, state.resolve, ()),
    (TransitionKind.SUCCEED, state.succeed, ("1",)),
    (TransitionKind.FAIL, state.fail, ()),
    (TransitionKind.CANCEL, state.cancel, ("why",)),
    (TransitionKind.CANCEL, state.confirm_cancel, ()),
    (TransitionKind.RETRY, state.retry, ()),
]


@pytest.mark.parametrize(("kind", "transition", "args"), ROW_TRANSITIONS)
def test_a_row_makes_the_transitions_of_the_table_and_refuses_all_others(driver, kind, transition, args):
    job_id, allowed = driver.work.enqueue().id, TRANSITIONS[kind]

    def try_each_state(tx):
        for before in State:
            tx.execute("UPDATE onward_jobs SET state = ?", before.value)
            jobs = UnitOfWork(tx)
            job = jobs.get(job_id)
            if before in allowed.before:
                transition(jobs, job, *args)
                assert job.state in allowed.after and jobs.has_changes
            else:
                with pytest.raises(ForbiddenChange):
                    transition(jobs, job, *args)
                assert job.state is before and not jobs.has_changes

    driver.database.write(try_each_state)


SQL_TRANSITIONS = [
    (TransitionKind.QUEUE, lambda jobs, job_id: state_sql.queue(jobs, [job_id])),
    (TransitionKind.CLAIM, lambda jobs, _: state_sql.claim(jobs, "w", {("work", "default"): 9})),
    (TransitionKind.CLAIM, lambda jobs, _: state_sql.claim_parked(jobs, "w", "g", 9)),
    (TransitionKind.PARK, park_in_sql),
    (TransitionKind.SUCCEED, succeed_in_sql),
    (TransitionKind.REPLACE, replace_in_sql),
]


@pytest.mark.parametrize(("kind", "statement"), SQL_TRANSITIONS)
def test_a_statement_makes_only_transitions_of_the_table(driver, kind, statement):
    job_id, changes = driver.work.enqueue().id, {}

    def try_each_state(tx):
        for before in State:
            tx.execute("UPDATE onward_jobs SET state = ?, token = 0, gate = 'g'", before.value)
            old_row = tx.query("SELECT * FROM onward_jobs")
            statement(UnitOfWork(tx), job_id)
            if tx.query("SELECT * FROM onward_jobs") != old_row:
                changes[before] = tx.value("SELECT state FROM onward_jobs")

    driver.database.write(try_each_state)
    allowed = TRANSITIONS[kind]
    assert changes and changes.keys() <= set(allowed.before) and set(changes.values()) <= set(allowed.after)


def test_a_job_cannot_be_inserted_as_running(driver):
    row = state_sql.NewJobRow("id", "[]", "work", "default", 0, None, None, 0.0, 0.0, "running")
    with pytest.raises(ForbiddenChange):
        driver.database.write(lambda tx: state_sql.insert(tx, [row]))


def test_leaving_a_unit_of_work_propagates_its_changes(driver):
    first_id = driver.work.using(lock="a").enqueue().id
    driver.cycle()
    second_id = driver.work.using(lock="a").enqueue().id
    driver.cycle()

    def cancel_first(tx):
        with propagate.unit_of_work(tx) as jobs:
            state.cancel(jobs, jobs.get(first_id), "why")

    assert dict(driver.sql("SELECT id, state FROM onward_jobs")) == {first_id: "queued", second_id: "waiting"}
    driver.database.write(cancel_first)
    assert dict(driver.sql("SELECT id, state FROM onward_jobs")) == {
        first_id: "cancelled",
        second_id: "queued",
    }


def test_a_direct_statement_makes_loaded_rows_stale(driver):
    job_id = driver.work.enqueue().id

    def claim_behind_the_row(tx):
        with propagate.unit_of_work(tx) as jobs:
            stale = jobs.get(job_id)
            state_sql.claim(jobs, "w", {("work", "default"): 1})
            assert jobs.get(job_id).state is State.RUNNING
            with pytest.raises(ForbiddenChange, match="stale"):
                state.cancel(jobs, stale, "why")

    driver.database.write(claim_behind_the_row)


def test_a_row_that_has_succeeded_cannot_be_changed(driver):
    job = driver.work.enqueue()
    driver.succeed(*driver.claim(), result="7")

    def change(tx):
        with propagate.unit_of_work(tx) as jobs, pytest.raises(ForbiddenChange, match="has succeeded"):
            state.request_cancel(jobs, jobs.get(job.id), "why")

    driver.database.write(change)
    assert job.result() == 7
