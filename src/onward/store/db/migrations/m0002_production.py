"""The migration to format 2.

It takes no column away, so workers of format 1 can still store the outcomes of the jobs that they hold.
"""

import re

_TYPES = {
    "sqlite": {"id": "TEXT", "name": "TEXT", "time": "REAL", "big": "INTEGER", "table": "STRICT"},
    "postgres": {
        "id": "uuid",
        "name": 'text COLLATE "C"',
        "time": "double precision",
        "big": "bigint",
        "table": "",
    },
}

_NOW = {
    "sqlite": "(julianday('now') - 2440587.5) * 86400",
    "postgres": "CAST(extract(epoch FROM statement_timestamp()) AS double precision)",
}

_STEP_RECORDS = """
-- For a spawn, the task and a fingerprint of the call, so that a rerun with another call is noticed.
ALTER TABLE onward_records ADD COLUMN detail TEXT;
"""

_SCHEDULES = """
-- A slot is a time at which a schedule is due. A run of format 1 may repeat a slot, so it counts as
-- 'manual': cancelling it then does not mark that slot as missing.
ALTER TABLE onward_runs ADD COLUMN kind TEXT NOT NULL DEFAULT 'manual';
-- 1 for a backfilled run, which lets the schedule's live runs go first.
ALTER TABLE onward_runs ADD COLUMN gives_way INTEGER NOT NULL DEFAULT 0;
-- In microseconds. Each slot up to here has had a run, or is in onward_slot_gaps.
ALTER TABLE onward_schedules ADD COLUMN decided_until {big} NOT NULL DEFAULT 0;
-- 1 while a backfill may have delayed the schedule's live runs.
ALTER TABLE onward_schedules ADD COLUMN catching_up INTEGER NOT NULL DEFAULT 0;
-- The number of the run that gave previous_result.
ALTER TABLE onward_schedules ADD COLUMN previous_number {big} NOT NULL DEFAULT 0;

-- The stretches of a schedule's past that have not run, in microseconds, both ends included.
CREATE TABLE onward_slot_gaps (
    schedule {id} NOT NULL,
    first_slot {big} NOT NULL,
    last_slot {big} NOT NULL,
    job_id {id},
    PRIMARY KEY (schedule, first_slot)
) {table};
CREATE INDEX onward_slot_gaps_job ON onward_slot_gaps (job_id) WHERE job_id IS NOT NULL;

UPDATE onward_schedules AS s SET
    previous_number = coalesce((
        SELECT max(number) FROM onward_runs r WHERE schedule = s.id AND skipped IS NULL AND going = 0
        AND NOT EXISTS (SELECT 1 FROM onward_jobs WHERE id = r.job_id AND state <> 'succeeded')
    ), 0),
    decided_until = CAST(round(1000000 * CASE WHEN next_at < {now} THEN next_at ELSE {now} END) AS {big}) - 1;

-- A slot of format 1 is missing only where the history proves it. A complete history proves it before the
-- first run, and between the runs since the timetable last changed. A trimmed one proves only skipped slots.
WITH whole AS (
    SELECT id, CAST(round(anchor * 1000000) AS {big}) AS anchor, decided_until FROM onward_schedules s
    WHERE firings = (SELECT count(*) FROM onward_runs WHERE schedule = s.id)
), slots AS (
    SELECT schedule, CAST(round(slot * 1000000) AS {big}) AS slot,
        min(CASE WHEN skipped IS NULL THEN 0 ELSE 1 END) AS skipped
    FROM onward_runs GROUP BY 1, 2
), edges AS (
    SELECT id, slot FROM whole JOIN slots ON schedule = id
    WHERE skipped = 0 AND slot > anchor AND slot <= decided_until
    UNION SELECT id, anchor FROM whole
    UNION SELECT id, decided_until + 1 FROM whole
), gaps AS (
    SELECT id, slot + 1 AS first_slot, lead(slot) OVER (PARTITION BY id ORDER BY slot) - 1 AS last_slot
    FROM edges
    UNION ALL SELECT id, -100000000000000000, coalesce(
        (SELECT min(slot) - 1 FROM slots WHERE schedule = id AND skipped = 0 AND slot <= anchor), anchor
    ) FROM whole
    UNION ALL SELECT schedule, slot, slot FROM slots
    WHERE skipped = 1 AND schedule NOT IN (SELECT id FROM whole)
)
INSERT INTO onward_slot_gaps (schedule, first_slot, last_slot)
SELECT id, first_slot, last_slot FROM gaps WHERE first_slot <= last_slot;
"""

_COPIES = """
-- The latest `onward copy`. A row seals a SQLite file, and in PostgreSQL proves that the copy committed.
CREATE TABLE onward_copies (
    id {name} NOT NULL PRIMARY KEY,
    destination TEXT NOT NULL,
    destination_id TEXT NOT NULL,
    finished INTEGER NOT NULL
) {table};
"""

_LOCKS = """
-- Wake the jobs that wait for a lock and that other jobs may be waiting for. A worker then queues them for
-- the lock again, which finds the deadlocks that format 1 left.
UPDATE onward_jobs SET wake_at = due_at WHERE gate IS NOT NULL AND substr(gate, 1, 5) = 'turn:'
    AND (workflow IS NOT NULL OR id IN (SELECT target FROM onward_joins));
"""

_UNDELIVERED_EVENTS = """
-- An event that one listener has not handled. `listeners` names all that it was meant for, as JSON.
-- `retry_at` is NULL once it is given up. `isolated` is 1 if the last call may have crashed its process.
CREATE TABLE onward_undelivered (
    id {id} NOT NULL PRIMARY KEY,
    kind TEXT NOT NULL,
    job_id {id},
    task {name} NOT NULL,
    queue TEXT NOT NULL,
    shown_queue TEXT,
    attempt INTEGER NOT NULL,
    listener {name} NOT NULL,
    tries INTEGER NOT NULL,
    since {time} NOT NULL,
    retry_at {time},
    isolated INTEGER NOT NULL,
    worker TEXT,
    listeners TEXT NOT NULL,
    error TEXT,
    last_error TEXT
) {table};
CREATE INDEX onward_undelivered_due ON onward_undelivered (task, isolated, retry_at)
    WHERE retry_at IS NOT NULL AND worker IS NULL;
CREATE INDEX onward_undelivered_held ON onward_undelivered (worker) WHERE worker IS NOT NULL;
CREATE INDEX onward_undelivered_listener ON onward_undelivered (listener, id);
-- Pruning keeps the jobs whose events wait, since listeners read their arguments.
CREATE INDEX onward_undelivered_job ON onward_undelivered (job_id);
CREATE INDEX onward_events_job ON onward_events (job_id);
-- The queue's name without any redacted value.
ALTER TABLE onward_events ADD COLUMN shown_queue TEXT;
"""

_DASHBOARD = """
-- Each of these indexes holds only rows that need a person, so a job that succeeds stays out of them.
CREATE INDEX onward_jobs_failed ON onward_jobs (ended_at, id) WHERE state = 'failed';
CREATE INDEX onward_workflows_blamed ON onward_workflows (id) WHERE blame IS NOT NULL;
CREATE INDEX onward_records_begun ON onward_records (job_id) WHERE status IN ('intent', 'unproven');
-- The types and defaults of the task's parameters, as JSON, for forms and commands that lack its code.
ALTER TABLE onward_tasks ADD COLUMN parameter_types TEXT;
"""

_HOSTS = """
-- For ctx.transaction(on=...) in this same database. A job may have created it already.
CREATE TABLE IF NOT EXISTS onward_receipts (
    job_id TEXT NOT NULL, step TEXT NOT NULL, owner TEXT, result TEXT, PRIMARY KEY (job_id, step)
);
-- Why the worker cannot make progress, or NULL if it can.
ALTER TABLE onward_workers ADD COLUMN problem TEXT;
"""

_DEFERRED_WORK = """
-- Work that one transaction has left to a later one. `subjects` is a JSON list.
CREATE TABLE onward_deferred (
    id {id} NOT NULL PRIMARY KEY,
    due_at {time} NOT NULL,
    kind TEXT NOT NULL,
    subjects TEXT NOT NULL
) {table};
CREATE INDEX onward_deferred_due ON onward_deferred (due_at);
"""

_CASCADES = """
-- For a piece of a cascade: its workflow or job, and 1 if it fills a batch by itself.
ALTER TABLE onward_deferred ADD COLUMN owner {name};
ALTER TABLE onward_deferred ADD COLUMN alone INTEGER NOT NULL DEFAULT 0;
CREATE INDEX onward_deferred_owner ON onward_deferred (owner, kind) WHERE owner IS NOT NULL;

-- With these, each batch of a large workflow begins where the last one ended.
DROP INDEX onward_jobs_workflow;
CREATE INDEX onward_jobs_workflow ON onward_jobs (workflow, id) WHERE workflow IS NOT NULL;
DROP INDEX onward_edges_parent;
CREATE INDEX onward_edges_parent ON onward_edges (parent, done);

-- For a rollback: when each member counts as having ended, in microseconds. For one that did not succeed,
-- `failed_region` is its workflow's id and its region.
CREATE TABLE onward_work_order (
    job_id {id} NOT NULL PRIMARY KEY,
    workflow {id} NOT NULL,
    ended_at {big} NOT NULL,
    failed_region {name}
) {table};
CREATE INDEX onward_work_order_ended ON onward_work_order (workflow, ended_at, job_id);
CREATE INDEX onward_work_order_failed ON onward_work_order (failed_region) WHERE failed_region IS NOT NULL;
"""

_JOIN_SETS = """
-- Joins that share this id wake their joiner only once all their targets have succeeded, or one has not.
ALTER TABLE onward_joins ADD COLUMN join_set {id};
CREATE INDEX onward_joins_set ON onward_joins (join_set) WHERE join_set IS NOT NULL;
"""

_LONG_LIVED_JOBS = """
-- The step in whose function a step or stream item was made. Empty outside any step, and NULL if unknown.
ALTER TABLE onward_records ADD COLUMN within_step TEXT;

-- One topic of one job. Senders lock this row. `closed_in` is the run of the job that closed it, or 0.
CREATE TABLE onward_mailboxes (
    job_id {id} NOT NULL,
    topic {name} NOT NULL,
    closed_in {big} NOT NULL,
    last_sender {big} NOT NULL,  -- on PostgreSQL, the id of its transaction
    PRIMARY KEY (job_id, topic)
) {table};

-- Unread messages. `bytes_before` adds up the sizes of the topic's earlier ones, by which reads are limited.
CREATE TABLE onward_messages (
    id {id} NOT NULL PRIMARY KEY,
    job_id {id} NOT NULL,
    topic {name} NOT NULL,
    position {big} NOT NULL,
    bytes_before {big} NOT NULL,
    size INTEGER NOT NULL,
    sent_at {time} NOT NULL,
    value TEXT NOT NULL
) {table};
CREATE INDEX onward_messages_order ON onward_messages (job_id, topic, position);

CREATE TABLE onward_message_keys (
    job_id {id} NOT NULL,
    name {name} NOT NULL,
    message_id {id} NOT NULL,
    PRIMARY KEY (job_id, name)
) {table};

-- Messages whose job a worker has yet to wake.
CREATE TABLE onward_arrivals (
    id {id} NOT NULL PRIMARY KEY,
    job_id {id} NOT NULL,
    topic TEXT NOT NULL
) {table};

-- What jobs have emitted. Positions count from 1 without gaps.
CREATE TABLE onward_stream_items (
    job_id {id} NOT NULL,
    position {big} NOT NULL,
    bytes_before {big} NOT NULL,
    attempt INTEGER NOT NULL,
    step TEXT NOT NULL,
    replaces {big},
    superseded INTEGER NOT NULL,
    emitted_at {time} NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (job_id, position)
) {table};
"""

_TENANTS_AND_BREAKERS = """
-- Empty for a job that has no tenant.
ALTER TABLE onward_jobs ADD COLUMN tenant {name} NOT NULL DEFAULT '';
-- Each line of waiting jobs is ordered by tenant within a priority, so that a claim can hop between tenants.
DROP INDEX onward_jobs_claim;
CREATE INDEX onward_jobs_claim ON onward_jobs (task, queue, priority DESC, tenant, due_at, id)
    WHERE state = 'queued';
DROP INDEX onward_jobs_gate;
CREATE INDEX onward_jobs_gate ON onward_jobs (gate, priority DESC, tenant, due_at, id) WHERE gate IS NOT NULL;
-- These two hold only jobs that have a tenant. The first tells a claim whether there are turns to take.
CREATE INDEX onward_jobs_tenant_queues ON onward_jobs (task, queue, due_at, id)
    WHERE tenant <> '' AND state = 'queued';
CREATE INDEX onward_jobs_tenant ON onward_jobs (tenant, state, due_at)
    WHERE tenant <> '' AND (state = 'queued' OR state = 'running' OR gate IS NOT NULL);
-- Whose turn it is among the jobs that wait here, as JSON. NULL until one has a tenant.
ALTER TABLE onward_gates ADD COLUMN turns TEXT;
-- The parts of a task's spec that a worker of format 1 cannot read, as JSON.
ALTER TABLE onward_tasks ADD COLUMN additions TEXT;

-- Only the tenants that are paused or have a weight other than 1.
CREATE TABLE onward_tenants (
    name {name} NOT NULL PRIMARY KEY,
    weight INTEGER NOT NULL,
    paused INTEGER NOT NULL
) {table};

-- A number that an operator gave to a limit or rate. A key can have a row for each type that it may have, of
-- which one is `listed`. `key` is its stored value, or that of the text [redacted].
CREATE TABLE onward_limit_overrides (
    gate {name} NOT NULL PRIMARY KEY,
    listed INTEGER NOT NULL,
    key TEXT,
    size INTEGER NOT NULL,
    set_at {time} NOT NULL
) {table};

-- The breakers, and the keys of breakers, that are not closed or have seen a failure. `key` is as above, and
-- only there for one that was opened by hand.
CREATE TABLE onward_breakers (
    gate {name} NOT NULL PRIMARY KEY,
    name {name} NOT NULL,
    state TEXT NOT NULL,
    failures INTEGER NOT NULL,
    failed_jobs TEXT NOT NULL,
    error TEXT,
    opened_at {time},
    wait {time} NOT NULL,
    probe_at {time},
    allowed INTEGER NOT NULL,
    changed_at {time} NOT NULL,
    key TEXT
) {table};
CREATE INDEX onward_breakers_name ON onward_breakers (name, gate);
"""

_PAUSES = """
-- Workers of format 1 read this table before each claim, and shut down in good order when they find a table
-- missing. So from this commit on they start no job, whose arguments or records they might misread.
ALTER TABLE onward_pauses RENAME TO onward_paused_queues;
"""

_CODE_MISMATCHES = """
-- The reasons for which a worker has refused jobs that do not fit its code, as a JSON list.
ALTER TABLE onward_workers ADD COLUMN mismatches TEXT
"""

_CHANGES = (
    _STEP_RECORDS
    + _SCHEDULES
    + _COPIES
    + _LOCKS
    + _UNDELIVERED_EVENTS
    + _DASHBOARD
    + _HOSTS
    + _DEFERRED_WORK
    + _CASCADES
    + _JOIN_SETS
    + _LONG_LIVED_JOBS
    + _TENANTS_AND_BREAKERS
    + _PAUSES
    + _CODE_MISMATCHES
)


def statements(dialect: str) -> list[str]:
    """The SQL that turns format 1 into format 2."""
    changes = re.sub(r"--.*", "", _CHANGES).format(**_TYPES[dialect], now=_NOW[dialect])
    return [" ".join(statement.split()) for statement in changes.split(";")]
