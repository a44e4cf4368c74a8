"""Hashes, positions and names that end up in the database, and so must be the same in every later release.

If one of these tests fails, jobs that are under way would repeat effects or lose their place after an
upgrade. Undo the change, or write a migration.
"""

import ast
import inspect
import json
from dataclasses import fields, make_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

import onward
from onward import Context, Progress, Retry
from onward.execution.replay.anchors import Anchor
from onward.execution.replay.calls import CallOutcome, RecordedCall, StoredCall
from onward.execution.step_keys import StepKeys
from onward.execution.steps import spawn_check
from onward.execution.steps.spawn_check import _SpawnDetail
from onward.model.messages import Sources, StreamEnd, Winner
from onward.model.new_jobs import Edge, FollowUp, JobTemplate, Key, NewJob
from onward.model.parameter_types import ParameterType
from onward.model.records import RecordKind, RecordStatus
from onward.model.schedule_rules import ScheduleDefinition
from onward.model.task_spec import BreakerSpec, LimitSpec, TaskSpec, TenantSpec
from onward.model.turns import Turn
from onward.model.values import decode, encode, fingerprint
from onward.model.values.checksums import checksum
from onward.store.concurrency import gates
from onward.store.db.lock_order import LockKind
from onward.store.db.postgres import locking
from onward.store.engine.batches.retry import RetryBatch
from onward.store.jobs import code_gates
from onward.store.jobs.deferred import DeferredKind
from onward.store.workflows.cancellation import Branch, HeldChild, Stop
from onward.store.workflows.rollback import Preparation
from onward.store.workflows.wait_cycles import WaitNode
from onward.testing import Sandbox

JOB = "01900000-0000-7000-8000-000000000001"
ARGS = '{"args":["example.org",{"b":1,"a":[2.5,null]}],"kwargs":{}}'
TEMPLATE = JobTemplate("pay", "default", 0)
SPEC = TaskSpec(
    "pay", [], False, "default", 0, {}, None, True, [], [], [("host", 1, False), ("body", 1, False)], []
)
VALUE = {
    "text": ["é", 1, 2.5, None, True, (1, 2), b"\x00"],
    "sets": {"a", "b", "c", frozenset("xyz")},
    "others": {1: Decimal("1.50"), 2: UUID(JOB), 3: datetime(2030, 1, 2, tzinfo=UTC)},
}

# A field may be renamed, or added at the end with a default. None may move or go.
STORED_BY_POSITION = {
    _SpawnDetail: "tasks text_hash fingerprint signatures",
    Sources: "signals topics jobs",
    Winner: "kind name message_id",
    StreamEnd: "position size run position_before_run size_before_run",
    Key: "kind value tasks positional",
    JobTemplate: (
        "task queue priority options labels delay at expires_in expires_at key needs_lock has_dependents"
    ),
    Edge: "child position parent link",
    FollowUp: "task queue priority options args inputs covers",
    ParameterType: "name annotation default shape",
    ScheduleDefinition: "name timetable call task missed overlap",
    LimitSpec: "name size window per position default",
    BreakerSpec: "name on failures probe_after per position default",
    TenantSpec: "parameter position default",
    Turn: "tenant used",
    RetryBatch: "spawned own edges job_blames workflow_blames workflow",
    Stop: "workflow reason cause overrides cursor",
    HeldChild: "id parent reason",
    Branch: "id is_workflow cause_task cause_id cursor",
    WaitNode: "kind id",
    Preparation: "workflow everything is_ordered cursor count first last has_lock",
}
# A value may be added. None may change or go.
STORED_WORDS = {
    CallOutcome: "result error cancelled fired",
    RecordKind: (
        "step sleep receive join message first awaited retry step_timeout patch unmatched restart "
        "copy stream stream_item signal metadata progress log step_undo call_undo handler handled "
        "timer call failure start resolution mismatch"
    ),
    RecordStatus: "done error waiting timed_out cancelled intent unproven erased",
    DeferredKind: "find_deadlocks wake_parked wake_at_gates wake_next_runs wake_at_keys",
}


def test_hashes_keep_their_values():
    assert Anchor().record_name() == "segment:abf3cc10b0b6e455b5bbbae5560a8df8"
    assert (
        Anchor(RecordKind.STEP, "zählen", CallOutcome.RESULT, (1, 2), 7).record_name()
        == "segment:2b1884a0aabf01798a6197261115b700"
    )
    assert checksum(encode(VALUE), "cursor") == 2163990020
    assert RecordedCall("", RecordKind.STEP, "zählen", 1).id == "ffcf3625f2e1e273670c44f304c7104f"
    assert StepKeys(JOB, 1).idempotency_key("zählen") == "13a2cbb7-9d76-505a-a2a4-fa74f60c4198"
    assert StepKeys(JOB, 2).idempotency_key("zählen") == "e47827e5-e9d4-5856-8a94-bda9ad0c7dd8"
    assert StepKeys(JOB, 2).receipt_name("pay") == "pay\n2"
    assert fingerprint(json.loads(encode(VALUE))) == "9a56b18d89eb8d8ffdbb39d858a52fc1"
    assert json.loads(spawn_check.detail_of(NewJob(JOB, TEMPLATE, ARGS, SPEC)))[1:] == [
        "070d2405850303f132860d8597fd6084",
        "aa41862c4aebc9e19d52c28b924f0d73",
        "468a3595a00d39da68f5bbf94388eef3",
    ]
    assert (
        gates.name_for("limit:api", LimitSpec("api", 1, None, "host", 0, None), ARGS, ())
        == "limit:api:f1f2724727825d0a7f939c6aec35fb06"
    )
    assert code_gates.gate_for("pay", "default", ["b", "a"]) == "code:eccd69ca6004d823:a:b"
    assert (
        ScheduleDefinition("täglich", "{}", "{}", "pay", "once", "skip").digest
        == "eb07b3bc7cfad22f167d185d7e8715ea"
    )
    assert locking._number(LockKind.GATE, "limit:api") == "-1920812083"


@pytest.mark.parametrize("cls", STORED_BY_POSITION, ids=lambda cls: cls.__name__)
def test_stored_fields_keep_their_positions(cls):
    pinned = STORED_BY_POSITION[cls].split()
    parameters = list(inspect.signature(cls).parameters.values())
    assert [each.name for each in parameters[: len(pinned)]] == pinned
    assert all(each.default is not each.empty for each in parameters[len(pinned) :])


def test_each_class_that_says_it_is_stored_by_position_is_pinned():
    sources = (path.read_text() for path in Path(onward.__path__[0]).rglob("*.py"))
    nodes = (node for source in sources if "position" in source for node in ast.parse(source).body)
    docs = ((node.name, ast.get_docstring(node) or "") for node in nodes if isinstance(node, ast.ClassDef))
    stored = {name for name, doc in docs if "stored by position" in " ".join(doc.lower().split())}
    assert stored - {cls.__name__ for cls in STORED_BY_POSITION} == set()


def test_stored_words_and_numbers_stay():
    for enum, words in STORED_WORDS.items():
        assert set(words.split()) <= set(enum)
    keys = "scope kind name number outcome error start end "
    keys += "concurrent expected acted_on seconds saved_after starts_last"
    assert set(keys.split()) <= {field.name for field in fields(StoredCall)}
    # Workers of two releases must take the same advisory locks.
    assert (LockKind.DEFINITIONS, LockKind.LOCK, LockKind.GATE) == (1, 5, 6)


def point_in(module):
    cls = make_dataclass("Point", ["x"])
    cls.__module__ = module
    return cls


def test_a_checksum_ignores_order_and_modules_and_nothing_else():
    def of(value):
        return checksum(encode(value))

    assert of({"a": 1, "b": {1: 2, 3: 4}}) == of({"b": {3: 4, 1: 2}, "a": 1})
    assert of(point_in("shop.old")(1)) == of(point_in("shop.new")(1))
    different = [point_in("shop")(1), point_in("shop")(2), [1, 2], [2, 1], (1, 2), {1, 2}, {1, 3}, {1: 2}]
    assert len(set(map(of, [*different, {"class": "a:b"}, {"class": "c:b"}, {"$onward": "set"}]))) == 11


def test_a_rerun_finds_its_place_in_the_stream_although_it_saves_a_set_in_another_order():
    app, orders = onward.App("sqlite:///unused.db"), [[0, 8], [8, 0]]  # These collide in a small set.

    @app.task(retry=Retry.fixed(1, retries=1))
    def report(ctx: Context):
        ctx.save("seen", set(orders.pop()))
        ctx.emit("after the save")
        ctx.step("next", lambda: None)
        if orders:
            raise ConnectionError

    assert encode({0, 8}) != encode(set(orders[1]))
    with Sandbox(app):
        job = report.enqueue()
        job.result()
        assert [item.value for item in job.stream()] == ["after the save"]


def test_progress_is_stored_as_the_pair_that_it_was_in_format_1():
    pair = '{"$onward":"namedtuple","class":"onward.model.info:Progress","fields":{"done":1,"total":2}}'
    assert encode(Progress(1, 2)) == pair and decode(pair, None).message is None
    restored = decode(encode(Progress(1, 2, "half")), None)
    assert (restored, restored.message) == ((1, 2), "half")
