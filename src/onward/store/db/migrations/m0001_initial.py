"""Format 1. Times are seconds since the epoch; values are JSON text, never `jsonb`, which alters them."""

import re

_TYPES = {
    "sqlite": {
        "id": "TEXT",
        "name": "TEXT",
        "time": "REAL",
        "big": "INTEGER",
        "table": "STRICT",
        "narrow": "STRICT, WITHOUT ROWID",
        "churned": "STRICT",
    },
    "postgres": {
        "id": "uuid",
        "name": 'text COLLATE "C"',
        "time": "double precision",
        "big": "bigint",
        "table": "",
        "narrow": "",
        # Truncating would lock the table, and dead rows slow claims long before they are a fifth of it.
        "churned": "WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 5000,"
        " autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = on, vacuum_truncate = false)",
    },
}

_SCHEMA = """
CREATE TABLE onward_schema (version INTEGER PRIMARY KEY, applied_at {time} NOT NULL) {table};

-- The row also holds the latest attempt, so a job that succeeds at once needs no other row.
CREATE TABLE onward_jobs (
    id {id} NOT NULL PRIMARY KEY,
    created_at {time} NOT NULL,
    due_at {time} NOT NULL,
    priority INTEGER NOT NULL,
    token INTEGER NOT NULL DEFAULT 0,    -- raised by every claim, to fence off earlier ones
    attempt INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    crashes INTEGER NOT NULL DEFAULT 0,
    deaths INTEGER NOT NULL DEFAULT 0,
    alone INTEGER NOT NULL DEFAULT 0,
    linked INTEGER NOT NULL DEFAULT 0,   -- its ending concerns something beyond this row
    touched INTEGER NOT NULL DEFAULT 0,  -- an attempt may have had an effect
    pending INTEGER NOT NULL DEFAULT 0,  -- edges into it that are not done
    state {name} NOT NULL,
    task {name} NOT NULL,
    queue {name} NOT NULL,
    wake_at {time},
    expires_at {time},
    started_at {time},
    ended_at {time},
    workflow {id},
    parent {id},                         -- the job that enqueued it
    blame {id},                          -- the job whose end cancelled it
    gate {name},                         -- the limit, rate or turn that it waits for
    worker {name},
    outcome TEXT,                        -- of the latest attempt that did not succeed
    cancel_reason TEXT,
    options TEXT,
    error TEXT,
    args TEXT NOT NULL,
    result TEXT
) {churned};
-- Only claimable jobs, by task first, so that those of unknown tasks cost a claim nothing.
CREATE INDEX onward_jobs_claim ON onward_jobs (task, queue, priority DESC, due_at, id) WHERE state = 'queued';
CREATE INDEX onward_jobs_state ON onward_jobs (state, id) WHERE state <> 'queued';
CREATE INDEX onward_jobs_wake ON onward_jobs (wake_at, id) WHERE wake_at IS NOT NULL;
CREATE INDEX onward_jobs_expiry ON onward_jobs (expires_at) WHERE expires_at IS NOT NULL AND attempt = 0
    AND ended_at IS NULL;
CREATE INDEX onward_jobs_workflow ON onward_jobs (workflow) WHERE workflow IS NOT NULL;
CREATE INDEX onward_jobs_gate ON onward_jobs (gate, priority DESC, due_at, id) WHERE gate IS NOT NULL;

CREATE TABLE onward_attempts (
    job_id {id} NOT NULL,
    number INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    started_at {time} NOT NULL,
    ended_at {time} NOT NULL,
    worker TEXT NOT NULL,
    error TEXT,
    PRIMARY KEY (job_id, number)
) {table};

-- Steps, waits, signals, metadata, progress, log lines, undos and failure handlers.
CREATE TABLE onward_records (
    job_id {id} NOT NULL,
    kind {name} NOT NULL,
    name {name} NOT NULL,
    status TEXT NOT NULL,
    style TEXT,
    ordinal INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    recorded_at {time} NOT NULL,
    until {time},
    value TEXT,
    PRIMARY KEY (job_id, kind, name)
) {table};

CREATE TABLE onward_labels (
    label {name} NOT NULL,
    job_id {id} NOT NULL,
    PRIMARY KEY (label, job_id)
) {narrow};
CREATE INDEX onward_labels_job ON onward_labels (job_id);

CREATE TABLE onward_keys (
    name {name} NOT NULL PRIMARY KEY,
    kind TEXT NOT NULL,
    job_id {id} NOT NULL,
    fingerprint TEXT NOT NULL
) {narrow};
CREATE INDEX onward_keys_job ON onward_keys (job_id);

CREATE TABLE onward_workflows (
    id {id} NOT NULL PRIMARY KEY,
    phase {name} NOT NULL,
    unfinished INTEGER NOT NULL,
    undoable INTEGER NOT NULL,
    skipped INTEGER NOT NULL DEFAULT 0,  -- undos that were deleted instead of run
    blame {id},                          -- the first vital member to fail or be cancelled
    lock TEXT,
    ended_at {time}
) {table};
CREATE INDEX onward_workflows_phase ON onward_workflows (phase, ended_at);

CREATE TABLE onward_edges (
    child {id} NOT NULL,
    position INTEGER NOT NULL,
    parent {id} NOT NULL,
    link TEXT NOT NULL,
    done INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (child, position)
) {narrow};
CREATE INDEX onward_edges_parent ON onward_edges (parent);

CREATE TABLE onward_joins (target {id} NOT NULL, joiner {id} NOT NULL, PRIMARY KEY (target, joiner)) {narrow};
CREATE INDEX onward_joins_joiner ON onward_joins (joiner);

-- A place under a limit, held while its job runs, or under a rate, held until `until`.
CREATE TABLE onward_holds (
    job_id {id} NOT NULL,
    token INTEGER NOT NULL,
    gate {name} NOT NULL,
    owner {name} NOT NULL,
    span {time},
    until {time},
    PRIMARY KEY (job_id, token, gate)
) {churned};
CREATE INDEX onward_holds_gate ON onward_holds (gate, until);

-- A limit or rate for which jobs are waiting.
CREATE TABLE onward_gates (name {name} NOT NULL PRIMARY KEY, size INTEGER NOT NULL, check_at {time}) {table};
CREATE INDEX onward_gates_check ON onward_gates (check_at) WHERE check_at IS NOT NULL;

CREATE TABLE onward_turns (
    owner {id} NOT NULL,
    lock {name} NOT NULL,
    granted INTEGER NOT NULL,
    since {time} NOT NULL,
    PRIMARY KEY (owner, lock)
) {narrow};
CREATE INDEX onward_turns_line ON onward_turns (lock, since, owner);

-- Events that listeners have yet to hear.
CREATE TABLE onward_events (
    id {id} NOT NULL PRIMARY KEY,
    kind TEXT NOT NULL,
    job_id {id},
    task {name} NOT NULL,
    queue TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    error TEXT,
    worker TEXT,
    tries INTEGER NOT NULL DEFAULT 0
) {churned};

CREATE TABLE onward_tasks (name {name} NOT NULL PRIMARY KEY, spec TEXT NOT NULL) {table};

CREATE TABLE onward_pauses (queue {name} NOT NULL PRIMARY KEY, since {time} NOT NULL) {table};

CREATE TABLE onward_workers (
    id {name} NOT NULL PRIMARY KEY,
    beats {big} NOT NULL,
    seen_at {time} NOT NULL,
    started_at {time} NOT NULL,
    lease {time} NOT NULL,
    stopping INTEGER NOT NULL,
    pid INTEGER NOT NULL,
    host TEXT NOT NULL,
    app TEXT NOT NULL,
    queues TEXT,
    tasks TEXT NOT NULL,
    schedules TEXT NOT NULL              -- the digests of the definitions that it declares
) {table};

CREATE TABLE onward_schedules (
    id {id} NOT NULL PRIMARY KEY,
    app {name} NOT NULL,                 -- empty for one that was stored at run time
    name {name} NOT NULL,
    digest TEXT NOT NULL,
    task TEXT NOT NULL,
    missed TEXT NOT NULL,
    overlap TEXT NOT NULL,
    anchor {time} NOT NULL,
    paused INTEGER NOT NULL,
    retired INTEGER NOT NULL,
    firings {big} NOT NULL,
    next_at {time},
    wake_at {time},
    problem TEXT,
    timetable TEXT NOT NULL,
    call TEXT NOT NULL,
    previous_result TEXT,
    UNIQUE (name, app)
) {churned};
CREATE INDEX onward_schedules_wake ON onward_schedules (app, wake_at) WHERE wake_at IS NOT NULL;

-- Each definition of a schedule that a worker has declared. The newest of a live worker's is in force.
CREATE TABLE onward_declarations (
    app {name} NOT NULL,
    name {name} NOT NULL,
    digest {name} NOT NULL,
    first_seen {time} NOT NULL,
    last_seen {time} NOT NULL,
    definition TEXT NOT NULL,
    PRIMARY KEY (app, name, digest)
) {table};

CREATE TABLE onward_runs (
    schedule {id} NOT NULL,
    number {big} NOT NULL,
    slot {time} NOT NULL,
    job_id {id},
    going INTEGER NOT NULL,              -- its job may be unfinished
    skipped TEXT,
    PRIMARY KEY (schedule, number)
) {churned};
CREATE INDEX onward_runs_going ON onward_runs (schedule) WHERE going = 1;

CREATE TABLE onward_totals (
    task {name} NOT NULL,
    queue {name} NOT NULL,
    measure {name} NOT NULL,
    amount {time} NOT NULL,
    PRIMARY KEY (task, queue, measure)
) {narrow};

CREATE TABLE onward_minutes (
    minute INTEGER NOT NULL,
    measure {name} NOT NULL,
    amount {time} NOT NULL,
    PRIMARY KEY (minute, measure)
) {narrow}
"""


def statements(dialect: str) -> list[str]:
    schema = re.sub(r"--.*", "", _SCHEMA).format(**_TYPES[dialect])
    return [" ".join(statement.split()) for statement in schema.split(";")]
