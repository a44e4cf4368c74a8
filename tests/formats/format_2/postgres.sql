CREATE TABLE public.onward_arrivals (
    id uuid NOT NULL,
    job_id uuid NOT NULL,
    topic text NOT NULL
);
CREATE TABLE public.onward_attempts (
    job_id uuid NOT NULL,
    number integer NOT NULL,
    outcome text NOT NULL,
    started_at double precision NOT NULL,
    ended_at double precision NOT NULL,
    worker text NOT NULL,
    error text
);
CREATE TABLE public.onward_breakers (
    gate text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL,
    failures integer NOT NULL,
    failed_jobs text NOT NULL,
    error text,
    opened_at double precision,
    wait double precision NOT NULL,
    probe_at double precision,
    allowed integer NOT NULL,
    changed_at double precision NOT NULL,
    key text
);
CREATE TABLE public.onward_copies (
    id text NOT NULL COLLATE pg_catalog."C",
    destination text NOT NULL,
    destination_id text NOT NULL,
    finished integer NOT NULL
);
CREATE TABLE public.onward_declarations (
    app text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL COLLATE pg_catalog."C",
    first_seen double precision NOT NULL,
    last_seen double precision NOT NULL,
    definition text NOT NULL
);
CREATE TABLE public.onward_deferred (
    id uuid NOT NULL,
    due_at double precision NOT NULL,
    kind text NOT NULL,
    subjects text NOT NULL,
    owner text COLLATE pg_catalog."C",
    alone integer DEFAULT 0 NOT NULL
);
CREATE TABLE public.onward_edges (
    child uuid NOT NULL,
    "position" integer NOT NULL,
    parent uuid NOT NULL,
    link text NOT NULL,
    done integer DEFAULT 0 NOT NULL
);
CREATE TABLE public.onward_events (
    id uuid NOT NULL,
    kind text NOT NULL,
    job_id uuid,
    task text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL,
    attempt integer NOT NULL,
    error text,
    worker text,
    tries integer DEFAULT 0 NOT NULL,
    shown_queue text
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='0', vacuum_index_cleanup='on', vacuum_truncate='false');
CREATE TABLE public.onward_gates (
    name text NOT NULL COLLATE pg_catalog."C",
    size integer NOT NULL,
    check_at double precision,
    turns text
);
CREATE TABLE public.onward_holds (
    job_id uuid NOT NULL,
    token integer NOT NULL,
    gate text NOT NULL COLLATE pg_catalog."C",
    owner text NOT NULL COLLATE pg_catalog."C",
    span double precision,
    until double precision
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='0', vacuum_index_cleanup='on', vacuum_truncate='false');
CREATE TABLE public.onward_jobs (
    id uuid NOT NULL,
    created_at double precision NOT NULL,
    due_at double precision NOT NULL,
    priority integer NOT NULL,
    token integer DEFAULT 0 NOT NULL,
    attempt integer DEFAULT 0 NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    crashes integer DEFAULT 0 NOT NULL,
    deaths integer DEFAULT 0 NOT NULL,
    alone integer DEFAULT 0 NOT NULL,
    linked integer DEFAULT 0 NOT NULL,
    touched integer DEFAULT 0 NOT NULL,
    pending integer DEFAULT 0 NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    wake_at double precision,
    expires_at double precision,
    started_at double precision,
    ended_at double precision,
    workflow uuid,
    parent uuid,
    blame uuid,
    gate text COLLATE pg_catalog."C",
    worker text COLLATE pg_catalog."C",
    outcome text,
    cancel_reason text,
    options text,
    error text,
    args text NOT NULL,
    result text,
    tenant text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='0', vacuum_index_cleanup='on', vacuum_truncate='false');
CREATE TABLE public.onward_joins (
    target uuid NOT NULL,
    joiner uuid NOT NULL,
    join_set uuid
);
CREATE TABLE public.onward_keys (
    name text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL,
    job_id uuid NOT NULL,
    fingerprint text NOT NULL
);
CREATE TABLE public.onward_labels (
    label text NOT NULL COLLATE pg_catalog."C",
    job_id uuid NOT NULL
);
CREATE TABLE public.onward_limit_overrides (
    gate text NOT NULL COLLATE pg_catalog."C",
    listed integer NOT NULL,
    key text,
    size integer NOT NULL,
    set_at double precision NOT NULL
);
CREATE TABLE public.onward_mailboxes (
    job_id uuid NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    closed_in bigint NOT NULL,
    last_sender bigint NOT NULL
);
CREATE TABLE public.onward_message_keys (
    job_id uuid NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    message_id uuid NOT NULL
);
CREATE TABLE public.onward_messages (
    id uuid NOT NULL,
    job_id uuid NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    "position" bigint NOT NULL,
    bytes_before bigint NOT NULL,
    size integer NOT NULL,
    sent_at double precision NOT NULL,
    value text NOT NULL
);
CREATE TABLE public.onward_minutes (
    minute integer NOT NULL,
    measure text NOT NULL COLLATE pg_catalog."C",
    amount double precision NOT NULL
);
CREATE TABLE public.onward_paused_queues (
    queue text NOT NULL COLLATE pg_catalog."C",
    since double precision NOT NULL
);
CREATE TABLE public.onward_receipts (
    job_id text NOT NULL,
    step text NOT NULL,
    owner text,
    result text
);
CREATE TABLE public.onward_records (
    job_id uuid NOT NULL,
    kind text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL,
    style text,
    ordinal integer NOT NULL,
    attempt integer NOT NULL,
    recorded_at double precision NOT NULL,
    until double precision,
    value text,
    detail text,
    within_step text
);
CREATE TABLE public.onward_runs (
    schedule uuid NOT NULL,
    number bigint NOT NULL,
    slot double precision NOT NULL,
    job_id uuid,
    going integer NOT NULL,
    skipped text,
    kind text DEFAULT 'manual'::text NOT NULL,
    gives_way integer DEFAULT 0 NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='0', vacuum_index_cleanup='on', vacuum_truncate='false');
CREATE TABLE public.onward_schedules (
    id uuid NOT NULL,
    app text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL,
    task text NOT NULL,
    missed text NOT NULL,
    overlap text NOT NULL,
    anchor double precision NOT NULL,
    paused integer NOT NULL,
    retired integer NOT NULL,
    firings bigint NOT NULL,
    next_at double precision,
    wake_at double precision,
    problem text,
    timetable text NOT NULL,
    call text NOT NULL,
    previous_result text,
    decided_until bigint DEFAULT 0 NOT NULL,
    catching_up integer DEFAULT 0 NOT NULL,
    previous_number bigint DEFAULT 0 NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='0', vacuum_index_cleanup='on', vacuum_truncate='false');
CREATE TABLE public.onward_schema (
    version integer NOT NULL,
    applied_at double precision NOT NULL
);
CREATE TABLE public.onward_slot_gaps (
    schedule uuid NOT NULL,
    first_slot bigint NOT NULL,
    last_slot bigint NOT NULL,
    job_id uuid
);
CREATE TABLE public.onward_stream_items (
    job_id uuid NOT NULL,
    "position" bigint NOT NULL,
    bytes_before bigint NOT NULL,
    attempt integer NOT NULL,
    step text NOT NULL,
    replaces bigint,
    superseded integer NOT NULL,
    emitted_at double precision NOT NULL,
    value text NOT NULL
);
CREATE TABLE public.onward_tasks (
    name text NOT NULL COLLATE pg_catalog."C",
    spec text NOT NULL,
    parameter_types text,
    additions text
);
CREATE TABLE public.onward_tenants (
    name text NOT NULL COLLATE pg_catalog."C",
    weight integer NOT NULL,
    paused integer NOT NULL
);
CREATE TABLE public.onward_totals (
    task text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    measure text NOT NULL COLLATE pg_catalog."C",
    amount double precision NOT NULL
);
CREATE TABLE public.onward_turns (
    owner uuid NOT NULL,
    lock text NOT NULL COLLATE pg_catalog."C",
    granted integer NOT NULL,
    since double precision NOT NULL
);
CREATE TABLE public.onward_undelivered (
    id uuid NOT NULL,
    kind text NOT NULL,
    job_id uuid,
    task text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL,
    shown_queue text,
    attempt integer NOT NULL,
    listener text NOT NULL COLLATE pg_catalog."C",
    tries integer NOT NULL,
    since double precision NOT NULL,
    retry_at double precision,
    isolated integer NOT NULL,
    worker text,
    listeners text NOT NULL,
    error text,
    last_error text
);
CREATE TABLE public.onward_work_order (
    job_id uuid NOT NULL,
    workflow uuid NOT NULL,
    ended_at bigint NOT NULL,
    failed_region text COLLATE pg_catalog."C"
);
CREATE TABLE public.onward_workers (
    id text NOT NULL COLLATE pg_catalog."C",
    beats bigint NOT NULL,
    seen_at double precision NOT NULL,
    started_at double precision NOT NULL,
    lease double precision NOT NULL,
    stopping integer NOT NULL,
    pid integer NOT NULL,
    host text NOT NULL,
    app text NOT NULL,
    queues text,
    tasks text NOT NULL,
    schedules text NOT NULL,
    problem text,
    mismatches text
);
CREATE TABLE public.onward_workflows (
    id uuid NOT NULL,
    phase text NOT NULL COLLATE pg_catalog."C",
    unfinished integer NOT NULL,
    undoable integer NOT NULL,
    skipped integer DEFAULT 0 NOT NULL,
    blame uuid,
    lock text,
    ended_at double precision
);
INSERT INTO public.onward_arrivals VALUES ('01a2cd18-e815-71c5-b95d-60880d73a4b4', '01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'words');
INSERT INTO public.onward_arrivals VALUES ('01a2cd18-e818-7019-ab00-11732a4ca495', '01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'words');
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e01d-7693-bf5f-34e7459f3cd2', 1, 'suspended', 1798737290.0560613, 1798737290.1216183, 'host-8059-15bffa02', NULL);
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e021-7279-89d8-2801e75517b0', 1, 'suspended', 1798737289.834744, 1798737290.1323123, 'host-8059-15bffa02', NULL);
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 1, 'failed', 1798737290.146993, 1798737290.1558483, 'host-8059-15bffa02', '["ConnectionError", "cut short", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 93, in chat\n    ctx.step(\"write\", write)\n  File \"/srv/shop/shop.py\", line 91, in write\n    raise ConnectionError(\"cut short\")\nConnectionError: cut short\n"]');
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e021-77ad-8500-66b7229ccb4a', 1, 'restarted', 1798737290.1650496, 1798737290.1653762, 'host-8059-15bffa02', NULL);
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e021-7c96-a1b9-217f0ec46f85', 1, 'suspended', 1798737290.1746168, 1798737290.1752274, 'host-8059-15bffa02', NULL);
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e022-765b-8f57-4a7294dafa43', 1, 'failed', 1798737290.2054138, 1798737290.2215633, 'host-8059-15bffa02', '["ConnectionError", "try again", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 147, in rename\n    raise ConnectionError(\"try again\")\nConnectionError: try again\n"]');
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e022-7ade-b91b-3e0dce9e06c6', 1, 'failed', 1798737290.2254624, 1798737290.2270067, 'host-8059-15bffa02', '["JobInDoubt", "job 01a2cd18-e022-7ade-b91b-3e0dce9e06c6 is in doubt: step ''wire'' may or may not have taken effect. Find out, then settle it with Job.resolve or `onward resolve`.", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 153, in <lambda>\n    return ctx.step(\"wire\", lambda: unless_broken(effect(\"wire\")), once=True)\n                                    ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 60, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n\nThe above exception was the direct cause of the following exception:\n\nonward.model.errors.JobInDoubt: job 01a2cd18-e022-7ade-b91b-3e0dce9e06c6 is in doubt: step ''wire'' may or may not have taken effect. Find out, then settle it with Job.resolve or `onward resolve`.\n"]');
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e024-7c61-95f4-55e676ea4639', 1, 'failed', 1798737290.23705, 1798737290.237171, 'host-8059-15bffa02', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 181, in deliver\n    return unless_broken(host)\n           ^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 60, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]');
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e025-70bc-ba2b-7c2ccb573f1b', 1, 'failed', 1798737290.2486172, 1798737290.2487092, 'host-8059-15bffa02', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 181, in deliver\n    return unless_broken(host)\n           ^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 60, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]');
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e025-7a69-9f87-2b73565d7e02', 1, 'suspended', 1798737290.2583892, 1798737290.2700431, 'host-8059-15bffa02', NULL);
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e01a-7d10-ae3b-48db4b39103b', 1, 'suspended', 1798737290.1312346, 1798737290.2963555, 'host-8059-15bffa02', NULL);
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 2, 'suspended', 1798737290.317935, 1798737290.3280907, 'host-8059-15bffa02', NULL);
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e021-77ad-8500-66b7229ccb4a', 2, 'suspended', 1798737290.328407, 1798737290.3324788, 'host-8059-15bffa02', NULL);
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e022-765b-8f57-4a7294dafa43', 2, 'failed', 1798737290.3350635, 1798737290.3364186, 'host-8059-15bffa02', '["JobInDoubt", "job 01a2cd18-e022-765b-8f57-4a7294dafa43 is in doubt about step ''new name'': it has not run, but this code no longer reaches the once step ''old name'' before it, so it may be that step renamed. If so, deploy it with aliases=[''old name'']. If it is new, put it under ctx.patched. Then settle it with Job.resolve or `onward resolve`.", "onward.model.errors.JobInDoubt: job 01a2cd18-e022-765b-8f57-4a7294dafa43 is in doubt about step ''new name'': it has not run, but this code no longer reaches the once step ''old name'' before it, so it may be that step renamed. If so, deploy it with aliases=[''old name'']. If it is new, put it under ctx.patched. Then settle it with Job.resolve or `onward resolve`.\n"]');
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e022-7193-8b40-24600862c178', 1, 'timed_out', 1798737290.176527, 1798737291.2197764, 'host-8059-15bffa02', '["TimeoutError", "a step ran past its timeout of 1 s", "Stopped at (most recent call last):\n  File \"/srv/shop/shop.py\", line 138, in time_out\n    ctx.step(\"hang\", hang, timeout=1)\n  File \"/srv/shop/shop.py\", line 135, in hang\n    time.sleep(3600)\nTimeoutError: a step ran past its timeout of 1 s\n"]');
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e866-714c-a9fa-4bdfded0a953', 1, 'failed', 1600000000, 1600000000, 'w', '["RuntimeError", "broken", ""]');
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e870-704f-ba6a-7a0d46dd051f', 1, 'failed', 1600000000, 1600000000, 'w', '["RuntimeError", "broken", ""]');
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b94', 1, 'failed', 1600000000, 1600000000, 'w', '["RuntimeError", "broken", ""]');
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e879-7104-9e17-56c7a92c12b3', 1, 'failed', 1600000000, 1600000000, 'w', '["RuntimeError", "broken", ""]');
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e879-7104-9e17-56c7a92c12b4', 1, 'failed', 1600000000, 1600000000, 'w', '["RuntimeError", "broken", ""]');
INSERT INTO public.onward_attempts VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 1, 'restarted', 1600000000, 1600000000, 'w', NULL);
INSERT INTO public.onward_breakers VALUES ('breaker:hooks:a066201e78b8777729c4cbb2636e893a', 'hooks', 'open', 0, '[]', NULL, 1798737289.236887, 0, NULL, 0, 1798737289.236887, '"shut"');
INSERT INTO public.onward_breakers VALUES ('breaker:hooks:fc8b735c1473e3cfd96b942d027d3ef0', 'hooks', 'open', 2, '["01a2cd18-e024-7c61-95f4-55e676ea4639", "01a2cd18-e025-70bc-ba2b-7c2ccb573f1b"]', 'ConnectionError: the service is [redacted]', 1798737290.250334, 3153600000, 4952337290.250334, 0, 1798737290.250334, NULL);
INSERT INTO public.onward_breakers VALUES ('breaker:hooks:84725407c2439c42135782b578ccafdf', 'hooks', 'recovering', 0, '[]', NULL, 1798737291.307666, 0, NULL, 2, 1798737291.307666, NULL);
INSERT INTO public.onward_copies VALUES ('copy-1', 'postgresql://shop@host/shop', '1600000000.0000', 1);
INSERT INTO public.onward_declarations VALUES ('shop', 'daily', '311c7730101245c6b931fb90358d4bba', 1798737289.657079, 1798737289.657079, '["daily", "{\"end\": \"2020-01-05T00:00:00+00:00\", \"skip\": [], \"start\": \"2020-01-01T00:00:00+00:00\", \"trigger\": {\"dialect\": \"unix\", \"expr\": \"0 0 * * *\", \"kind\": \"cron\", \"tz\": \"UTC\"}}", "{\"jobs\": [[[\"shop.report\", \"default\", 0, null, [], null, null, null, null, null, false, false], \"[]\"]]}", "shop.report", "once", "queue"]');
INSERT INTO public.onward_declarations VALUES ('shop', 'yearly', 'ffd1ad9e7ecd83f37778d6d2163e407f', 1798737289.657079, 1798737289.657079, '["yearly", "{\"end\": null, \"skip\": [], \"start\": null, \"trigger\": {\"dialect\": \"quartz\", \"expr\": \"0 0 12 1 1 ? 2099\", \"kind\": \"cron\", \"tz\": \"UTC\"}}", "{\"jobs\": [[[\"shop.echo\", \"default\", 0, null, [], null, null, null, null, null, false, false], \"[]\"]]}", "shop.echo", "once", "skip"]');
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e832-7176-88cb-35b4a0a94cae', 1798737291.310512, 'find_deadlocks', '[["job", "01a2cd18-e1ec-7091-922f-6ef827b76b7b"]]', NULL, 0);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e884-7146-b198-73792bb95a5c', 1600000000.0037928, 'follow_edges', '["01a2cd18-e83e-7872-b825-2046e844ba8f"]', '01a2cd18-e83e-7872-b825-2046e844ba96', 1);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e892-7820-b077-6dcde1c12a7c', 1600000000.0026903, 'prepare_undos', '["01a2cd18-e84b-7684-b554-3ea67f1e6b94", true, true, [1600000000000000, "01a2cd18-e84b-7684-b554-3ea67f1e6b92", 1, 3, "3"], 2, "01a2cd18-e892-71cf-80ca-1bcb87894323", "01a2cd18-e892-71cf-80ca-1bcb87894324", false]', '01a2cd18-e84b-7684-b554-3ea67f1e6b94', 1);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e898-724f-8a85-0ce8f2a6c2c6', 1600000000, 'start_handlers', '["01a2cd18-e879-7104-9e17-56c7a92c12b4"]', '01a2cd18-e879-7104-9e17-56c7a92c12b5', 0);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e89d-7ba2-8e12-12ac53c3bfe3', 1600000000, 'forget_run', '["01a2cd18-e879-7bdc-a519-2d517e55594c"]', '01a2cd18-e879-7bdc-a519-2d517e55594c', 0);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8a1-7550-bee1-7a8ad990e88f', 1600000000, 'remove_rows', '["01a2cd18-e87a-702c-a217-5dda0901d7f3"]', '01a2cd18-e87a-702c-a217-5dda0901d7f3', 1);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8a3-7056-890c-2ca09681c88b', 1600000000, 'delete', '["01a2cd18-e846-78c5-ab46-5ce47cafe709"]', '01a2cd18-e846-78c5-ab46-5ce47cafe709', 1);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8a6-760a-8a1a-653a5ac59aa4', 1600000000, 'retry', '[[], ["01a2cd18-e840-77f2-b73e-1337d5dcf9d3", "01a2cd18-e840-77f2-b73e-1337d5dcf9d4"], [], {}, {"01a2cd18-e840-77f2-b73e-1337d5dcf9d9": null}, "01a2cd18-e840-77f2-b73e-1337d5dcf9d9", "01a2cd18-e8a6-760a-8a1a-653a5ac59aa5"]', '01a2cd18-e840-77f2-b73e-1337d5dcf9d9', 1);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8a6-760a-8a1a-653a5ac59aa5', 1e+18, 'retry', '[[], ["01a2cd18-e840-77f2-b73e-1337d5dcf9d5", "01a2cd18-e840-77f2-b73e-1337d5dcf9d6"], [], {}, {}, "01a2cd18-e840-77f2-b73e-1337d5dcf9d9", "01a2cd18-e8a6-760a-8a1a-653a5ac59aa6"]', '01a2cd18-e840-77f2-b73e-1337d5dcf9d9', 1);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8a6-760a-8a1a-653a5ac59aa6', 1e+18, 'retry', '[[], ["01a2cd18-e840-77f2-b73e-1337d5dcf9d7", "01a2cd18-e840-77f2-b73e-1337d5dcf9d8"], [], {}, {}, "01a2cd18-e840-77f2-b73e-1337d5dcf9d9", "01a2cd18-e8a6-760a-8a1a-653a5ac59aa7"]', '01a2cd18-e840-77f2-b73e-1337d5dcf9d9', 1);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8a6-760a-8a1a-653a5ac59aa7', 1e+18, 'retry', '[[], ["01a2cd18-e840-77f2-b73e-1337d5dcf9d9"], [], {}, {}, "01a2cd18-e840-77f2-b73e-1337d5dcf9d9", null]', '01a2cd18-e840-77f2-b73e-1337d5dcf9d9', 1);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8a7-7690-b80e-54380337cc6e', 1600000000, 'stop_members', '["01a2cd18-e84a-7545-9a68-50a970f5a8a7", "it was cancelled on request", null, true, ["01a2cd18-e84a-7545-9a68-50a970f5a8a6"]]', '01a2cd18-e84a-7545-9a68-50a970f5a8a7', 1);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8a8-7096-a892-55ce646aae23', 1600000000, 'follow_edges', '["01a2cd18-e84a-7545-9a68-50a970f5a8a6"]', '01a2cd18-e84a-7545-9a68-50a970f5a8a7', 0);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8a9-7c02-a9f7-5ae1509bd70e', 1600000000, 'cancel_descendants', '[["01a2cd18-e025-7a69-9f87-2b73565d7e02", false, "shop.nest", "01a2cd18-e025-7a69-9f87-2b73565d7e02", null]]', 'families', 0);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8ab-7310-9918-68d7719691fd', 1600000000, 'conclude', '["01a2cd18-e025-7a69-9f87-2b73565d7e02"]', '01a2cd18-e025-7a69-9f87-2b73565d7e02', 0);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8b1-7d00-9306-68a7451c46d6', 1600000000, 'find_deadlocks', '[["job", "01a2cd18-e021-7279-89d8-2801e75517b0"]]', NULL, 0);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8b1-7e07-9269-369c9a9e093a', 1600000000, 'check_joined', '["01a2cd18-e26a-7e41-bc23-5cd41a236396", "01a2cd18-e37c-7744-a9f1-353206ef459a"]', NULL, 0);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8b1-7e69-bfc1-535e8fdb476f', 1600000000, 'wake_parked', '[["01a2cd18-e023-7f2e-bb2b-2c1b6747ffcc", "limit:desk"]]', NULL, 0);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8b1-7ebe-8f7e-6152c369df90', 1600000000, 'wake_at_gates', '["limit:desk"]', NULL, 0);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8b1-7f09-9af0-0db3cba3fab6', 1600000000, 'wake_next_runs', '["01a2cd18-e1c0-7088-a853-0c8373e3fab6"]', NULL, 0);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8b1-7f51-8393-7ad3cb8654b1', 1600000000, 'wake_at_keys', '["rate:exports:", "rate:exports;"]', NULL, 0);
INSERT INTO public.onward_deferred VALUES ('01a2cd18-e8b1-7fc1-a1fe-524ed676f748', 1600000000.1, 'cancel_held', '["01a2cd18-e41b-7d0f-8609-5590288d00f6", "01a2cd18-e025-7a69-9f87-2b73565d7e02", "its parent was cancelled"]', '01a2cd18-e41b-7d0f-8609-5590288d00f6', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e83e-7872-b825-2046e844ba94', 0, '01a2cd18-e83e-7872-b825-2046e844ba8f', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e83e-7872-b825-2046e844ba95', 0, '01a2cd18-e83e-7872-b825-2046e844ba90', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e83e-7872-b825-2046e844ba95', 1, '01a2cd18-e83e-7872-b825-2046e844ba91', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e83e-7872-b825-2046e844ba95', 2, '01a2cd18-e83e-7872-b825-2046e844ba92', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e83e-7872-b825-2046e844ba95', 3, '01a2cd18-e83e-7872-b825-2046e844ba93', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e83e-7872-b825-2046e844ba95', 4, '01a2cd18-e83e-7872-b825-2046e844ba94', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e83e-7872-b825-2046e844ba96', 0, '01a2cd18-e83e-7872-b825-2046e844ba95', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e840-77f2-b73e-1337d5dcf9d8', 0, '01a2cd18-e840-77f2-b73e-1337d5dcf9d3', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e840-77f2-b73e-1337d5dcf9d8', 1, '01a2cd18-e840-77f2-b73e-1337d5dcf9d4', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e840-77f2-b73e-1337d5dcf9d8', 2, '01a2cd18-e840-77f2-b73e-1337d5dcf9d5', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e840-77f2-b73e-1337d5dcf9d8', 3, '01a2cd18-e840-77f2-b73e-1337d5dcf9d6', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e840-77f2-b73e-1337d5dcf9d8', 4, '01a2cd18-e840-77f2-b73e-1337d5dcf9d7', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e840-77f2-b73e-1337d5dcf9d9', 0, '01a2cd18-e840-77f2-b73e-1337d5dcf9d8', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e846-78c5-ab46-5ce47cafe708', 2, '01a2cd18-e846-78c5-ab46-5ce47cafe705', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e846-78c5-ab46-5ce47cafe708', 3, '01a2cd18-e846-78c5-ab46-5ce47cafe706', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e846-78c5-ab46-5ce47cafe708', 4, '01a2cd18-e846-78c5-ab46-5ce47cafe707', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e846-78c5-ab46-5ce47cafe709', 0, '01a2cd18-e846-78c5-ab46-5ce47cafe708', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e84a-7545-9a68-50a970f5a8a6', 0, '01a2cd18-e84a-7545-9a68-50a970f5a8a1', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e84a-7545-9a68-50a970f5a8a6', 1, '01a2cd18-e84a-7545-9a68-50a970f5a8a2', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e84a-7545-9a68-50a970f5a8a6', 2, '01a2cd18-e84a-7545-9a68-50a970f5a8a3', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e84a-7545-9a68-50a970f5a8a6', 3, '01a2cd18-e84a-7545-9a68-50a970f5a8a4', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e84a-7545-9a68-50a970f5a8a6', 4, '01a2cd18-e84a-7545-9a68-50a970f5a8a5', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e84a-7545-9a68-50a970f5a8a7', 0, '01a2cd18-e84a-7545-9a68-50a970f5a8a6', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b90', -1, '01a2cd18-e84b-7684-b554-3ea67f1e6b8f', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b91', -1, '01a2cd18-e84b-7684-b554-3ea67f1e6b90', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b92', -1, '01a2cd18-e84b-7684-b554-3ea67f1e6b91', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b93', -1, '01a2cd18-e84b-7684-b554-3ea67f1e6b92', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b94', -1, '01a2cd18-e84b-7684-b554-3ea67f1e6b93', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e866-7cc1-bc4f-1dd290d81279', -1, '01a2cd18-e866-7cc1-bc4f-1dd290d81278', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e866-714c-a9fa-4bdfded0a953', -1, '01a2cd18-e866-714c-a9fa-4bdfded0a952', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e870-704f-ba6a-7a0d46dd051f', -1, '01a2cd18-e870-704f-ba6a-7a0d46dd051e', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e83e-7872-b825-2046e844ba90', 0, '01a2cd18-e83e-7872-b825-2046e844ba8f', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e83e-7872-b825-2046e844ba91', 0, '01a2cd18-e83e-7872-b825-2046e844ba8f', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e83e-7872-b825-2046e844ba92', 0, '01a2cd18-e83e-7872-b825-2046e844ba8f', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e83e-7872-b825-2046e844ba93', 0, '01a2cd18-e83e-7872-b825-2046e844ba8f', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e892-71cf-80ca-1bcb87894324', -1, '01a2cd18-e892-71cf-80ca-1bcb87894323', 'hold', 0);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e879-7104-9e17-56c7a92c12b5', 0, '01a2cd18-e879-7104-9e17-56c7a92c12b3', 'tolerate', 1);
INSERT INTO public.onward_edges VALUES ('01a2cd18-e879-7104-9e17-56c7a92c12b5', 1, '01a2cd18-e879-7104-9e17-56c7a92c12b4', 'tolerate', 1);
INSERT INTO public.onward_events VALUES ('01a2cd18-e822-7150-b0d7-32d9ae4327e7', 'cancelled', '01a2cd18-e820-732c-8eac-6df9e892924f', 'shop.carry', 'default', 0, NULL, NULL, 0, 'default');
INSERT INTO public.onward_events VALUES ('01a2cd18-e854-71ab-be03-16a9f27c521a', 'succeeded', '01a2cd18-e84b-7684-b554-3ea67f1e6b8f', 'shop.echo', 'undo', 1, NULL, NULL, 0, 'undo');
INSERT INTO public.onward_events VALUES ('01a2cd18-e859-7155-923a-0fa73ee4e103', 'succeeded', '01a2cd18-e84b-7684-b554-3ea67f1e6b90', 'shop.echo', 'undo', 1, NULL, NULL, 0, 'undo');
INSERT INTO public.onward_events VALUES ('01a2cd18-e85d-7b7e-896e-45b9e49b4950', 'succeeded', '01a2cd18-e84b-7684-b554-3ea67f1e6b91', 'shop.echo', 'undo', 1, NULL, NULL, 0, 'undo');
INSERT INTO public.onward_events VALUES ('01a2cd18-e861-7c5a-8747-05068b61a4c8', 'succeeded', '01a2cd18-e84b-7684-b554-3ea67f1e6b92', 'shop.echo', 'undo', 1, NULL, NULL, 0, 'undo');
INSERT INTO public.onward_events VALUES ('01a2cd18-e865-75cf-831a-5a93e3ef17af', 'succeeded', '01a2cd18-e84b-7684-b554-3ea67f1e6b93', 'shop.echo', 'undo', 1, NULL, NULL, 0, 'undo');
INSERT INTO public.onward_events VALUES ('01a2cd18-e86a-74f2-9911-2115cdaa18e0', 'succeeded', '01a2cd18-e866-714c-a9fa-4bdfded0a952', 'shop.echo', 'given', 1, NULL, NULL, 0, 'given');
INSERT INTO public.onward_events VALUES ('01a2cd18-e873-7d04-a463-20ae762d15e7', 'succeeded', '01a2cd18-e870-704f-ba6a-7a0d46dd051e', 'shop.echo', 'large', 1, NULL, NULL, 0, 'large');
INSERT INTO public.onward_events VALUES ('01a2cd18-e884-75e2-ae34-2a549acbe863', 'succeeded', '01a2cd18-e83e-7872-b825-2046e844ba8f', 'shop.echo', 'edges', 1, NULL, NULL, 0, 'edges');
INSERT INTO public.onward_gates VALUES ('limit:desk', 1, NULL, '["globex", []]');
INSERT INTO public.onward_gates VALUES ('rate:exports:a5349f0facdf6cd0d545a6dd1f325487', 1, 4952337289.685786, NULL);
INSERT INTO public.onward_gates VALUES ('breaker:hooks:a066201e78b8777729c4cbb2636e893a', 2147483647, NULL, NULL);
INSERT INTO public.onward_gates VALUES ('exclusive:01a2cd18-e1c0-7088-a853-0c8373e3fab6', 1, NULL, NULL);
INSERT INTO public.onward_holds VALUES ('01a2cd18-e024-73d8-b6fc-6853d851cbee', 1, 'rate:exports:a5349f0facdf6cd0d545a6dd1f325487', '01a2cd18-e024-73d8-b6fc-6853d851cbee:1', 3153600000, 4952337289.685786);
INSERT INTO public.onward_holds VALUES ('01a2cd18-e023-79df-b4ba-1fc7b9e8a172', 1, 'limit:desk', '01a2cd18-e023-79df-b4ba-1fc7b9e8a172:1', NULL, NULL);
INSERT INTO public.onward_holds VALUES ('01a2cd18-e1eb-7fb0-ba31-0881b418a1b0', 1, 'exclusive:01a2cd18-e1c0-7088-a853-0c8373e3fab6', '01a2cd18-e1eb-7fb0-ba31-0881b418a1b0', NULL, NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e019-72f3-b9b9-1f8a05321485', 1798737289.241351, 4952337289.241351, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'scheduled', 'shop.echo', 'default', 4952337289.241351, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{"labels":["delayed"],"context":{"request":"\"request 17\""}}', NULL, '["delayed"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e022-7fab-b547-2627f063d5c0', 1798737289.251054, 1798737289.251054, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'queued', 'shop.book', 'paused', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{"labels":["receipt"],"context":{"request":"\"request 17\""}}', NULL, '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e020-7b06-bbbf-57f4be2e2e89', 1798737289.248821, 1798737289.248821, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'waiting', 'shop.echo', 'default', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'turn:01a2cd18-e020-7b06-bbbf-57f4be2e2e89', NULL, NULL, NULL, '{"labels":["locked"],"lock":"l","context":{"request":"\"request 17\""}}', NULL, '["locked"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e019-7c04-a5fd-68f6c79f2c68', 1798737289.241887, 1798737289.241887, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'waiting', 'shop.echo', 'default', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'tenant:paused', NULL, NULL, NULL, '{"labels":["paused tenant"],"context":{"request":"\"request 17\""},"tenant":"paused"}', NULL, '["resumed"]', NULL, 'paused');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e024-73d8-b6fc-6853d851cbee', 1798737289.252312, 1798737289.252312, 1, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'succeeded', 'shop.export', 'default', NULL, NULL, 1798737289.680637, 1798737289.6807857, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', NULL, NULL, '{"labels":["within rate"],"context":{"request":"\"request 17\""}}', NULL, '["acme"]', '"acme"', '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e023-79df-b4ba-1fc7b9e8a172', 1798737289.251691, 1798737289.251691, 1, 1, 1, 0, 0, 0, 0, 1, 0, 0, 'running', 'shop.hang', 'default', NULL, NULL, 1798737289.684254, NULL, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', NULL, NULL, '{"labels":["running"],"context":{"request":"\"request 17\""},"tenant":"acme"}', NULL, '["acme"]', NULL, 'acme');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e017-704f-b7d1-65cbffe69aa7', 1798737289.239502, 1798737289.239502, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0, 'succeeded', 'shop.echo', 'default', NULL, NULL, 1798737289.9942458, 1798737289.9946537, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', NULL, NULL, '{"timeout":60.0,"labels":["values"],"context":{"request":"\"request 17\""}}', NULL, '[[{"$onward":"Counter","parts":[{"a":2,"b":1}]},{"$onward":"OrderedDict","parts":[{"b":1,"a":2}]},{"$onward":"deque","parts":[[1],2]},{"$onward":"bytearray","parts":[{"$onward":"bytes","value":"AA=="}]},{"$onward":"Fraction","parts":[1,3]},{"$onward":"complex","parts":[0.0,1.0]}]]', '[{"$onward":"Counter","parts":[{"a":2,"b":1}]},{"$onward":"OrderedDict","parts":[{"b":1,"a":2}]},{"$onward":"deque","parts":[[1],2]},{"$onward":"bytearray","parts":[{"$onward":"bytes","value":"AA=="}]},{"$onward":"Fraction","parts":[1,3]},{"$onward":"complex","parts":[0.0,1.0]}]', '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e01a-76f9-bac5-71b04176afb0', 1798737289.242543, 1798737289.242543, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0, 'succeeded', 'shop.carry', 'default', NULL, NULL, 1798737290.1208284, 1798737290.121041, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', NULL, NULL, '{"labels":["carried"],"context":{"request":"\"request 17\""},"headers":{"plan":"\"gold\""},"tenant":"acme"}', NULL, '[]', '{"$onward":"tuple","items":["gold","request 17","acme"]}', 'acme');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e01d-7693-bf5f-34e7459f3cd2', 1798737289.245519, 4952337290.070951, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'waiting', 'shop.race', 'default', 4952337290.070951, 4952337289.245519, 1798737290.0560613, NULL, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', 'suspended', NULL, '{"labels":["race"],"expires":true,"lock":"l","context":{"request":"\"request 17\""}}', NULL, '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e26a-7e41-bc23-5cd41a236396', 1798737290.095301, 1798737290.095301, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'queued', 'shop.echo', 'paused', NULL, NULL, NULL, NULL, NULL, '01a2cd18-e021-7279-89d8-2801e75517b0', NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '[0]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e37c-7744-a9f1-353206ef459a', 1798737290.11081, 1798737290.11081, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'queued', 'shop.echo', 'paused', NULL, NULL, NULL, NULL, NULL, '01a2cd18-e021-7279-89d8-2801e75517b0', NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '[1]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e021-7279-89d8-2801e75517b0', 1798737289.249241, 1798737290.137322, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0, 'waiting', 'shop.gather', 'default', NULL, NULL, 1798737289.834744, NULL, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', 'suspended', NULL, '{"labels":["gather"],"context":{"request":"\"request 17\""}}', NULL, '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e023-749e-9b05-7b0cda066faf', 1798737289.251367, 1798737289.251367, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 'waiting', 'grown', 'default', 1798740890.233666, NULL, NULL, NULL, NULL, NULL, NULL, 'code:5ee637b1dcee93df:b3999e685761cc12', NULL, NULL, NULL, '{"labels":["mismatch"],"context":{"request":"\"request 17\""}}', NULL, '{"args":[],"kwargs":{"size":3}}', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e024-7c61-95f4-55e676ea4639', 1798737289.252851, 1798737289.252851, 0, 1, 1, 1, 0, 0, 0, 0, 1, 0, 'failed', 'shop.deliver', 'default', NULL, NULL, 1798737290.23705, 1798737290.237171, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', 'failed', NULL, '{"labels":["tripped 1"],"context":{"request":"\"request 17\""}}', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 181, in deliver\n    return unless_broken(host)\n           ^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 60, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]', '["down"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e415-7a6c-b341-0024d67c586c', 1798737290.26217, 1798737290.26217, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'queued', 'shop.do', 'paused', NULL, NULL, NULL, NULL, NULL, '01a2cd18-e025-7a69-9f87-2b73565d7e02', NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '["never"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e417-758f-aec2-3af56c761ccf', 1798737290.263698, 1798737290.263698, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'queued', 'shop.do', 'paused', NULL, NULL, NULL, NULL, NULL, '01a2cd18-e025-7a69-9f87-2b73565d7e02', NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '["never"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e418-77ee-82a7-2d04a6adb464', 1798737290.264768, 1798737290.264768, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'queued', 'shop.do', 'paused', NULL, NULL, NULL, NULL, NULL, '01a2cd18-e025-7a69-9f87-2b73565d7e02', NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '["never"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e1ee-7239-b2af-6e603a379c5d', 1798737289.70994, 1798737289.70994, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'succeeded', 'shop.echo', 'default', NULL, NULL, 1798737290.3037972, 1798737290.3039522, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', NULL, NULL, '{"schedule":"yearly","schedule_id":"01a2cd18-e1c0-7513-8cc5-50fc59319a14","scheduled_for":1798737289.70994,"exclusive":"01a2cd18-e1c0-7513-8cc5-50fc59319a14"}', NULL, '[]', 'null', '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e021-77ad-8500-66b7229ccb4a', 1798737289.24956, 4952337290.332715, 0, 2, 2, 0, 0, 0, 0, 0, 1, 0, 'scheduled', 'shop.renew', 'default', 4952337290.332715, NULL, 1798737290.328407, NULL, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', 'suspended', NULL, '{"labels":["renewed"],"context":{"request":"\"request 17\""},"run":2}', NULL, '[2]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 1798737289.243312, 1798737290.328544, 0, 2, 2, 0, 0, 0, 0, 0, 1, 0, 'waiting', 'shop.chat', 'default', NULL, NULL, 1798737290.317935, NULL, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', 'suspended', NULL, '{"retry":{"kind":"fixed","first":0.0,"retries":1},"labels":["chat"],"context":{"request":"\"request 17\""}}', NULL, '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e022-765b-8f57-4a7294dafa43', 1798737289.250474, 1798737290.222594, 0, 2, 2, 1, 0, 0, 0, 0, 1, 0, 'in_doubt', 'shop.rename', 'default', NULL, NULL, 1798737290.3350635, NULL, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', 'failed', NULL, '{"retry":{"kind":"fixed","first":0.0,"retries":1},"labels":["renamed"],"context":{"request":"\"request 17\""}}', '["JobInDoubt", "job 01a2cd18-e022-765b-8f57-4a7294dafa43 is in doubt about step ''new name'': it has not run, but this code no longer reaches the once step ''old name'' before it, so it may be that step renamed. If so, deploy it with aliases=[''old name'']. If it is new, put it under ctx.patched. Then settle it with Job.resolve or `onward resolve`.", "onward.model.errors.JobInDoubt: job 01a2cd18-e022-765b-8f57-4a7294dafa43 is in doubt about step ''new name'': it has not run, but this code no longer reaches the once step ''old name'' before it, so it may be that step renamed. If so, deploy it with aliases=[''old name'']. If it is new, put it under ctx.patched. Then settle it with Job.resolve or `onward resolve`.\n"]', '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e022-7193-8b40-24600862c178', 1798737289.250174, 1798737289.250174, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0, 'queued', 'shop.time_out', 'slow', NULL, NULL, 1798737290.176527, NULL, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', 'timed_out', NULL, '{"labels":["step timeout"],"context":{"request":"\"request 17\""}}', '["TimeoutError", "a step ran past its timeout of 1 s", "Stopped at (most recent call last):\n  File \"/srv/shop/shop.py\", line 138, in time_out\n    ctx.step(\"hang\", hang, timeout=1)\n  File \"/srv/shop/shop.py\", line 135, in hang\n    time.sleep(3600)\nTimeoutError: a step ran past its timeout of 1 s\n"]', '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e023-7f2e-bb2b-2c1b6747ffcc', 1798737289.252024, 1798737289.252024, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 'waiting', 'shop.hang', 'default', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'limit:desk', NULL, NULL, NULL, '{"labels":["limited"],"context":{"request":"\"request 17\""},"tenant":"globex"}', NULL, '["globex"]', NULL, 'globex');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e021-7c96-a1b9-217f0ec46f85', 1798737289.249883, 4952337290.176527, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0, 'scheduled', 'shop.retry_step', 'default', 4952337290.176527, NULL, 1798737290.1746168, NULL, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', 'suspended', NULL, '{"labels":["step retry"],"context":{"request":"\"request 17\""}}', NULL, '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e024-781f-b742-26e140ffdcf0', 1798737289.252576, 1798737289.252576, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 'waiting', 'shop.export', 'default', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'rate:exports:a5349f0facdf6cd0d545a6dd1f325487', NULL, NULL, NULL, '{"labels":["beyond rate"],"context":{"request":"\"request 17\""}}', NULL, '["acme"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e025-75c2-8f4c-0c2ee4b0d79a', 1798737289.253428, 1798737289.253428, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 'waiting', 'shop.deliver', 'default', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'breaker:hooks:a066201e78b8777729c4cbb2636e893a', NULL, NULL, NULL, '{"labels":["shut"],"context":{"request":"\"request 17\""}}', NULL, '["shut"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e025-70bc-ba2b-7c2ccb573f1b', 1798737289.253116, 1798737289.253116, 0, 1, 1, 1, 0, 0, 0, 0, 1, 0, 'failed', 'shop.deliver', 'default', NULL, NULL, 1798737290.2486172, 1798737290.2487092, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', 'failed', NULL, '{"labels":["tripped 2"],"context":{"request":"\"request 17\""}}', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 181, in deliver\n    return unless_broken(host)\n           ^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 60, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]', '["down"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e1eb-7fb0-ba31-0881b418a1b0', 1798737289.703921, 1798737289.703921, 0, 1, 1, 0, 0, 0, 0, 1, 0, 0, 'running', 'shop.report', 'default', NULL, NULL, 1798737290.270366, NULL, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', NULL, NULL, '{"schedule":"daily","schedule_id":"01a2cd18-e1c0-7088-a853-0c8373e3fab6","scheduled_for":1577836800.0,"exclusive":"01a2cd18-e1c0-7088-a853-0c8373e3fab6"}', NULL, '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e1ec-7091-922f-6ef827b76b7b', 1798737289.703921, 1798737289.703921, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 'waiting', 'shop.report', 'default', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'exclusive:01a2cd18-e1c0-7088-a853-0c8373e3fab6', NULL, NULL, NULL, '{"schedule":"daily","schedule_id":"01a2cd18-e1c0-7088-a853-0c8373e3fab6","scheduled_for":1577923200.0,"exclusive":"01a2cd18-e1c0-7088-a853-0c8373e3fab6"}', NULL, '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e01a-7d10-ae3b-48db4b39103b', 1798737289.242925, 1798737290.339188, 0, 2, 2, 0, 0, 0, 0, 0, 1, 0, 'succeeded', 'shop.pay', 'default', NULL, NULL, 1798737290.3480701, 1798737290.349179, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', 'suspended', NULL, '{"labels":["redacted"],"redact":[["card",0],["pin",1]],"context":{"request":"\"request 17\""}}', NULL, '["4242 4242"]', 'true', '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e022-7ade-b91b-3e0dce9e06c6', 1798737289.250752, 1798737291.281776, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0, 'queued', 'shop.wire', 'default', NULL, NULL, 1798737290.2254624, NULL, NULL, NULL, NULL, NULL, 'host-8059-15bffa02', 'failed', NULL, '{"labels":["resolved"],"context":{"request":"\"request 17\""}}', NULL, '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e025-7a69-9f87-2b73565d7e02', 1798737289.253719, 1798737290.270366, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'cancelled', 'shop.nest', 'default', NULL, NULL, 1798737290.2583892, 1600000000, '01a2cd18-e025-7a69-9f87-2b73565d7e02', NULL, NULL, NULL, 'host-8059-15bffa02', 'suspended', 'it was cancelled on request', '{"labels":["nest"],"context":{"request":"\"request 17\""}}', NULL, '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e419-7a11-afc5-5a2a9ad3eea9', 1798737290.265916, 1798737290.265916, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'queued', 'shop.do', 'paused', NULL, NULL, NULL, NULL, NULL, '01a2cd18-e025-7a69-9f87-2b73565d7e02', NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '["never"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e41a-7dc8-be24-72ed7913b278', 1798737290.26715, 1798737290.26715, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'queued', 'shop.do', 'paused', NULL, NULL, NULL, NULL, NULL, '01a2cd18-e025-7a69-9f87-2b73565d7e02', NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '["never"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e41b-7d0f-8609-5590288d00f6', 1798737290.268064, 1798737290.268064, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'queued', 'shop.do', 'paused', NULL, NULL, NULL, NULL, NULL, '01a2cd18-e025-7a69-9f87-2b73565d7e02', NULL, NULL, NULL, NULL, NULL, '{"labels":["held child"],"context":{"request":"\"request 17\""}}', NULL, '["never"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e415-742f-b48f-2ac1cdaa6c39', 1798737290.291737, 1798737290.291737, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'succeeded', 'shop.echo', 'for 4242 4242', NULL, NULL, 1798737290.33701, 1798737290.337059, NULL, '01a2cd18-e01a-7d10-ae3b-48db4b39103b', NULL, NULL, 'host-8059-15bffa02', NULL, NULL, '{"labels":["secret"],"context":{"request":"\"request 17\""},"secrets":["4242 4242"],"shown_queue":"for [redacted]"}', NULL, '["4242 4242"]', '"4242 4242"', '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e81d-7cab-b6a3-37b2b58bdfb7', 1798737291.29494, 1798737291.29494, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'queued', 'shop.echo', 'default', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{"timeout":60.0,"labels":["values"],"copy_of":"01a2cd18-e017-704f-b7d1-65cbffe69aa7","context":{"request":"\"request 17\""}}', NULL, '[[{"$onward":"Counter","parts":[{"a":2,"b":1}]},{"$onward":"OrderedDict","parts":[{"b":1,"a":2}]},{"$onward":"deque","parts":[[1],2]},{"$onward":"bytearray","parts":[{"$onward":"bytes","value":"AA=="}]},{"$onward":"Fraction","parts":[1,3]},{"$onward":"complex","parts":[0.0,1.0]}]]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e820-732c-8eac-6df9e892924f', 1798737291.296338, 1798737291.296338, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'cancelled', 'shop.carry', 'default', NULL, NULL, NULL, 1798737291.296788, NULL, NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"labels":["cancelled"],"context":{"request":"\"request 17\""}}', NULL, '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e829-7e73-9b29-7626e6dcd3d3', 1798737291.306235, 1798737291.306235, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'queued', 'shop.do', 'default', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{"untyped":true}', NULL, '["untyped"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e82d-780a-b2e3-3d55826d6c01', 1798737291.308896, 1798737291.308896, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'cancelled', 'shop.report', 'default', NULL, NULL, NULL, 1798737291.310512, NULL, NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"schedule":"daily","schedule_id":"01a2cd18-e1c0-7088-a853-0c8373e3fab6","scheduled_for":1578009600.0,"exclusive":"01a2cd18-e1c0-7088-a853-0c8373e3fab6"}', NULL, '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e83e-7872-b825-2046e844ba94', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 'waiting', 'shop.echo', 'default', NULL, NULL, NULL, NULL, '01a2cd18-e83e-7872-b825-2046e844ba96', NULL, NULL, NULL, NULL, NULL, NULL, '{"inputs":true,"context":{"request":"\"request 17\""}}', NULL, '[{"$onward":"output","index":0}]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e83e-7872-b825-2046e844ba95', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 5, 'waiting', 'onward.group', 'default', NULL, NULL, NULL, NULL, '01a2cd18-e83e-7872-b825-2046e844ba96', NULL, NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e83e-7872-b825-2046e844ba96', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 'waiting', 'shop.echo', 'default', NULL, NULL, NULL, NULL, '01a2cd18-e83e-7872-b825-2046e844ba96', NULL, NULL, NULL, NULL, NULL, NULL, '{"labels":["edges"],"inputs":true,"context":{"request":"\"request 17\""}}', NULL, '[{"$onward":"output","index":0}]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e840-77f2-b73e-1337d5dcf9d3', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'cancelled', 'shop.echo', 'default', NULL, NULL, NULL, 1600000000, '01a2cd18-e840-77f2-b73e-1337d5dcf9d9', NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"context":{"request":"\"request 17\""}}', NULL, '[0]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e840-77f2-b73e-1337d5dcf9d4', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'cancelled', 'shop.echo', 'default', NULL, NULL, NULL, 1600000000, '01a2cd18-e840-77f2-b73e-1337d5dcf9d9', NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"context":{"request":"\"request 17\""}}', NULL, '[1]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e840-77f2-b73e-1337d5dcf9d5', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'cancelled', 'shop.echo', 'default', NULL, NULL, NULL, 1600000000, '01a2cd18-e840-77f2-b73e-1337d5dcf9d9', NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"context":{"request":"\"request 17\""}}', NULL, '[2]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e840-77f2-b73e-1337d5dcf9d6', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'cancelled', 'shop.echo', 'default', NULL, NULL, NULL, 1600000000, '01a2cd18-e840-77f2-b73e-1337d5dcf9d9', NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"context":{"request":"\"request 17\""}}', NULL, '[3]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e840-77f2-b73e-1337d5dcf9d7', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'cancelled', 'shop.echo', 'default', NULL, NULL, NULL, 1600000000, '01a2cd18-e840-77f2-b73e-1337d5dcf9d9', NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"context":{"request":"\"request 17\""}}', NULL, '[4]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e840-77f2-b73e-1337d5dcf9d8', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 5, 'cancelled', 'onward.group', 'default', NULL, NULL, NULL, 1600000000, '01a2cd18-e840-77f2-b73e-1337d5dcf9d9', NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"context":{"request":"\"request 17\""}}', NULL, '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e840-77f2-b73e-1337d5dcf9d9', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 'cancelled', 'shop.echo', 'default', NULL, NULL, NULL, 1600000000, '01a2cd18-e840-77f2-b73e-1337d5dcf9d9', NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"labels":["retried"],"inputs":true,"context":{"request":"\"request 17\""}}', NULL, '[{"$onward":"output","index":0}]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e846-78c5-ab46-5ce47cafe705', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'cancelled', 'shop.echo', 'default', NULL, NULL, NULL, 1600000000, '01a2cd18-e846-78c5-ab46-5ce47cafe709', NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"context":{"request":"\"request 17\""}}', NULL, '[null]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e846-78c5-ab46-5ce47cafe706', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'cancelled', 'shop.echo', 'default', NULL, NULL, NULL, 1600000000, '01a2cd18-e846-78c5-ab46-5ce47cafe709', NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"context":{"request":"\"request 17\""}}', NULL, '[null]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e846-78c5-ab46-5ce47cafe707', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'cancelled', 'shop.echo', 'default', NULL, NULL, NULL, 1600000000, '01a2cd18-e846-78c5-ab46-5ce47cafe709', NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"context":{"request":"\"request 17\""}}', NULL, '[null]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e846-78c5-ab46-5ce47cafe708', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 5, 'cancelled', 'onward.group', 'default', NULL, NULL, NULL, 1600000000, '01a2cd18-e846-78c5-ab46-5ce47cafe709', NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"context":{"request":"\"request 17\""}}', NULL, '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e83e-7872-b825-2046e844ba8f', 1600000000, 1600000000, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'succeeded', 'shop.echo', 'edges', NULL, NULL, 1600000000, 1600000000, '01a2cd18-e83e-7872-b825-2046e844ba96', NULL, NULL, NULL, 'w', NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '[1]', '1', '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e83e-7872-b825-2046e844ba90', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'queued', 'shop.echo', 'default', NULL, NULL, NULL, NULL, '01a2cd18-e83e-7872-b825-2046e844ba96', NULL, NULL, NULL, NULL, NULL, NULL, '{"inputs":true,"context":{"request":"\"request 17\""}}', NULL, '[{"$onward":"output","index":0}]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e83e-7872-b825-2046e844ba91', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'queued', 'shop.echo', 'default', NULL, NULL, NULL, NULL, '01a2cd18-e83e-7872-b825-2046e844ba96', NULL, NULL, NULL, NULL, NULL, NULL, '{"inputs":true,"context":{"request":"\"request 17\""}}', NULL, '[{"$onward":"output","index":0}]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e83e-7872-b825-2046e844ba92', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'queued', 'shop.echo', 'default', NULL, NULL, NULL, NULL, '01a2cd18-e83e-7872-b825-2046e844ba96', NULL, NULL, NULL, NULL, NULL, NULL, '{"inputs":true,"context":{"request":"\"request 17\""}}', NULL, '[{"$onward":"output","index":0}]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e83e-7872-b825-2046e844ba93', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'queued', 'shop.echo', 'default', NULL, NULL, NULL, NULL, '01a2cd18-e83e-7872-b825-2046e844ba96', NULL, NULL, NULL, NULL, NULL, NULL, '{"inputs":true,"context":{"request":"\"request 17\""}}', NULL, '[{"$onward":"output","index":0}]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e846-78c5-ab46-5ce47cafe709', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 'cancelled', 'shop.echo', 'default', NULL, NULL, NULL, 1600000000, '01a2cd18-e846-78c5-ab46-5ce47cafe709', NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"labels":["deleted"],"inputs":true,"context":{"request":"\"request 17\""}}', NULL, '[{"$onward":"output","index":0}]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e84a-7545-9a68-50a970f5a8a2', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'queued', 'shop.do', 'stop', NULL, NULL, NULL, NULL, '01a2cd18-e84a-7545-9a68-50a970f5a8a7', NULL, NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '["never"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e84a-7545-9a68-50a970f5a8a3', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'queued', 'shop.do', 'stop', NULL, NULL, NULL, NULL, '01a2cd18-e84a-7545-9a68-50a970f5a8a7', NULL, NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '["never"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e84a-7545-9a68-50a970f5a8a4', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'queued', 'shop.do', 'stop', NULL, NULL, NULL, NULL, '01a2cd18-e84a-7545-9a68-50a970f5a8a7', NULL, NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '["never"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e84a-7545-9a68-50a970f5a8a5', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'queued', 'shop.do', 'stop', NULL, NULL, NULL, NULL, '01a2cd18-e84a-7545-9a68-50a970f5a8a7', NULL, NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '["never"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b8f', 1600000000, 1600000000, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'succeeded', 'shop.echo', 'undo', NULL, NULL, 1600000000, 1600000000, '01a2cd18-e84b-7684-b554-3ea67f1e6b94', NULL, NULL, NULL, 'w', NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '[0]', 'null', '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b90', 1600000000, 1600000000, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'succeeded', 'shop.echo', 'undo', NULL, NULL, 1600000000, 1600000000, '01a2cd18-e84b-7684-b554-3ea67f1e6b94', NULL, NULL, NULL, 'w', NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '[1]', 'null', '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b91', 1600000000, 1600000000, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'succeeded', 'shop.echo', 'undo', NULL, NULL, 1600000000, 1600000000, '01a2cd18-e84b-7684-b554-3ea67f1e6b94', NULL, NULL, NULL, 'w', NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '[2]', 'null', '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b92', 1600000000, 1600000000, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'succeeded', 'shop.echo', 'undo', NULL, NULL, 1600000000, 1600000000, '01a2cd18-e84b-7684-b554-3ea67f1e6b94', NULL, NULL, NULL, 'w', NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '[3]', 'null', '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b93', 1600000000, 1600000000, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'succeeded', 'shop.echo', 'undo', NULL, NULL, 1600000000, 1600000000, '01a2cd18-e84b-7684-b554-3ea67f1e6b94', NULL, NULL, NULL, 'w', NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '[4]', 'null', '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e866-7cc1-bc4f-1dd290d81278', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'waiting', 'shop.echo', 'default', 1600000000, NULL, NULL, NULL, '01a2cd18-e866-7cc1-bc4f-1dd290d81279', NULL, NULL, NULL, NULL, NULL, NULL, '{"workflow_lock":"l","context":{"request":"\"request 17\""}}', NULL, '[null]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e866-7cc1-bc4f-1dd290d81279', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 'waiting', 'shop.echo', 'default', NULL, NULL, NULL, NULL, '01a2cd18-e866-7cc1-bc4f-1dd290d81279', NULL, NULL, NULL, NULL, NULL, NULL, '{"labels":["workflow lock"],"workflow_lock":"l","context":{"request":"\"request 17\""}}', NULL, '["in turn"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e866-714c-a9fa-4bdfded0a952', 1600000000, 1600000000, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'succeeded', 'shop.echo', 'given', NULL, NULL, 1600000000, 1600000000, '01a2cd18-e866-714c-a9fa-4bdfded0a953', NULL, NULL, NULL, 'w', NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '["given"]', '"given"', '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e866-714c-a9fa-4bdfded0a953', 1600000000, 1600000000, 0, 1, 1, 1, 0, 0, 0, 1, 1, 0, 'failed', 'shop.echo', 'given', NULL, NULL, 1600000000, 1600000000, '01a2cd18-e866-714c-a9fa-4bdfded0a953', NULL, NULL, NULL, 'w', 'failed', NULL, '{"labels":["given"],"context":{"request":"\"request 17\""}}', '["RuntimeError", "broken", ""]', '[null]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e86e-7485-a561-23bc1e1fb95d', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'queued', 'shop.do', 'paused', NULL, NULL, NULL, NULL, NULL, '01a2cd18-e866-714c-a9fa-4bdfded0a953', NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""},"failure":"{\"$onward\":\"dataclass\",\"class\":\"onward.model.failure:Failure\",\"fields\":{\"job_id\":\"01a2cd18-e866-714c-a9fa-4bdfded0a953\",\"task\":\"shop.echo\",\"error\":{\"$onward\":\"dataclass\",\"class\":\"onward.model.failure:ErrorInfo\",\"fields\":{\"type\":\"RuntimeError\",\"message\":\"broken\",\"traceback\":\"\"}}}}","given":["\"given\""]}', NULL, '[{"$onward":"output","index":0}]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e870-704f-ba6a-7a0d46dd051e', 1600000000, 1600000000, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'succeeded', 'shop.echo', 'large', NULL, NULL, 1600000000, 1600000000, '01a2cd18-e870-704f-ba6a-7a0d46dd051f', NULL, NULL, NULL, 'w', NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '[null]', 'null', '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e870-704f-ba6a-7a0d46dd051f', 1600000000, 1600000000, 0, 1, 1, 1, 0, 0, 0, 1, 1, 0, 'failed', 'shop.echo', 'large', NULL, NULL, 1600000000, 1600000000, '01a2cd18-e870-704f-ba6a-7a0d46dd051f', NULL, NULL, NULL, 'w', 'failed', NULL, '{"context":{"request":"\"request 17\""}}', '["RuntimeError", "broken", ""]', '[null]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e877-79b6-98e3-0fe5d663547d', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'queued', 'shop.do', 'default', NULL, NULL, NULL, NULL, NULL, '01a2cd18-e870-704f-ba6a-7a0d46dd051f', NULL, NULL, NULL, NULL, NULL, '{"labels":["too large"],"context":{"request":"\"request 17\""},"failure":"{\"$onward\":\"dataclass\",\"class\":\"onward.model.failure:Failure\",\"fields\":{\"job_id\":\"01a2cd18-e870-704f-ba6a-7a0d46dd051f\",\"task\":\"shop.echo\",\"error\":{\"$onward\":\"dataclass\",\"class\":\"onward.model.failure:ErrorInfo\",\"fields\":{\"type\":\"RuntimeError\",\"message\":\"broken\",\"traceback\":\"\"}}}}","given_too_large":true}', NULL, '[{"$onward":"output","index":0}]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b94', 1600000000, 1600000000, 0, 1, 1, 1, 0, 0, 0, 1, 1, 0, 'failed', 'shop.echo', 'undo', NULL, NULL, 1600000000, 1600000000, '01a2cd18-e84b-7684-b554-3ea67f1e6b94', NULL, NULL, NULL, 'w', 'failed', NULL, '{"labels":["rolled back"],"context":{"request":"\"request 17\""}}', '["RuntimeError", "broken", ""]', '[null]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e892-71cf-80ca-1bcb87894323', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 'waiting', 'shop.do', 'default', NULL, NULL, NULL, NULL, '01a2cd18-e84b-7684-b554-3ea67f1e6b94', NULL, NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""},"undoes":"01a2cd18-e84b-7684-b554-3ea67f1e6b93","undone_result":"null","no_workflow_lock":true}', NULL, '["undo 4"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e892-71cf-80ca-1bcb87894324', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 'waiting', 'shop.do', 'default', NULL, NULL, NULL, NULL, '01a2cd18-e84b-7684-b554-3ea67f1e6b94', NULL, NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""},"undoes":"01a2cd18-e84b-7684-b554-3ea67f1e6b92","undone_result":"null","no_workflow_lock":true}', NULL, '["undo 3"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e879-7104-9e17-56c7a92c12b3', 1600000000, 1600000000, 0, 1, 1, 1, 0, 0, 0, 1, 1, 0, 'failed', 'shop.echo', 'handlers', NULL, NULL, 1600000000, 1600000000, '01a2cd18-e879-7104-9e17-56c7a92c12b5', NULL, NULL, NULL, 'w', 'failed', NULL, '{"region":"0.0/","context":{"request":"\"request 17\""}}', '["RuntimeError", "broken", ""]', '[null]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e84a-7545-9a68-50a970f5a8a6', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 5, 'cancelled', 'onward.group', 'default', NULL, NULL, NULL, 1600000000, '01a2cd18-e84a-7545-9a68-50a970f5a8a7', NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"context":{"request":"\"request 17\""}}', NULL, '[]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 1600000000, 1600000000, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0, 'waiting', 'shop.long_run', 'long', NULL, NULL, 1600000000, NULL, NULL, NULL, NULL, 'restart', 'w', 'restarted', NULL, '{"labels":["restarted"],"context":{"request":"\"request 17\""},"run":2}', NULL, '[2]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e84a-7545-9a68-50a970f5a8a7', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 'cancelled', 'shop.echo', 'default', NULL, NULL, NULL, 1600000000, '01a2cd18-e84a-7545-9a68-50a970f5a8a7', NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"labels":["stopped"],"inputs":true,"context":{"request":"\"request 17\""}}', NULL, '[{"$onward":"output","index":0}]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e84a-7545-9a68-50a970f5a8a1', 1600000000, 1600000000, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 'waiting', 'shop.do', 'stop', 1600000001, NULL, NULL, NULL, '01a2cd18-e84a-7545-9a68-50a970f5a8a7', NULL, NULL, 'cascade', NULL, NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '["never"]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e879-7104-9e17-56c7a92c12b4', 1600000000, 1600000000, 0, 1, 1, 1, 0, 0, 0, 1, 1, 0, 'failed', 'shop.echo', 'handlers', NULL, NULL, 1600000000, 1600000000, '01a2cd18-e879-7104-9e17-56c7a92c12b5', NULL, NULL, NULL, 'w', 'failed', NULL, '{"region":"0.1/","context":{"request":"\"request 17\""}}', '["RuntimeError", "broken", ""]', '[null]', NULL, '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e879-7104-9e17-56c7a92c12b5', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'succeeded', 'onward.group', 'default', NULL, NULL, NULL, 1600000000, '01a2cd18-e879-7104-9e17-56c7a92c12b5', NULL, NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""}}', NULL, '[]', '[{"$onward":"dataclass","class":"onward.model.failure:Failure","fields":{"job_id":"01a2cd18-e879-7104-9e17-56c7a92c12b3","task":"shop.echo","error":{"$onward":"dataclass","class":"onward.model.failure:ErrorInfo","fields":{"type":"RuntimeError","message":"broken","traceback":""}}}},{"$onward":"dataclass","class":"onward.model.failure:Failure","fields":{"job_id":"01a2cd18-e879-7104-9e17-56c7a92c12b4","task":"shop.echo","error":{"$onward":"dataclass","class":"onward.model.failure:ErrorInfo","fields":{"type":"RuntimeError","message":"broken","traceback":""}}}}]', '');
INSERT INTO public.onward_jobs VALUES ('01a2cd18-e898-7323-8681-709c4ebdd629', 1600000000, 1600000000, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'queued', 'shop.do', 'default', NULL, NULL, NULL, NULL, NULL, '01a2cd18-e879-7104-9e17-56c7a92c12b3', NULL, NULL, NULL, NULL, NULL, '{"context":{"request":"\"request 17\""},"failure":"{\"$onward\":\"dataclass\",\"class\":\"onward.model.failure:Failure\",\"fields\":{\"job_id\":\"01a2cd18-e879-7104-9e17-56c7a92c12b3\",\"task\":\"shop.echo\",\"error\":{\"$onward\":\"dataclass\",\"class\":\"onward.model.failure:ErrorInfo\",\"fields\":{\"type\":\"RuntimeError\",\"message\":\"broken\",\"traceback\":\"\"}}}}"}', NULL, '["handler 0"]', NULL, '');
INSERT INTO public.onward_joins VALUES ('01a2cd18-e26a-7e41-bc23-5cd41a236396', '01a2cd18-e021-7279-89d8-2801e75517b0', '01a2cd18-e39a-7114-817a-43d60f5f77fd');
INSERT INTO public.onward_joins VALUES ('01a2cd18-e37c-7744-a9f1-353206ef459a', '01a2cd18-e021-7279-89d8-2801e75517b0', '01a2cd18-e39a-7114-817a-43d60f5f77fd');
INSERT INTO public.onward_keys VALUES ('keyshop.echok', 'key', '01a2cd18-e017-704f-b7d1-65cbffe69aa7', '42363340753f80feeb98109e6ff94f62');
INSERT INTO public.onward_keys VALUES ('replaceshop.echor', 'replace', '01a2cd18-e019-72f3-b9b9-1f8a05321485', '');
INSERT INTO public.onward_keys VALUES ('uniqueshop.echou', 'unique', '01a2cd18-e019-7c04-a5fd-68f6c79f2c68', '');
INSERT INTO public.onward_labels VALUES ('values', '01a2cd18-e017-704f-b7d1-65cbffe69aa7');
INSERT INTO public.onward_labels VALUES ('delayed', '01a2cd18-e019-72f3-b9b9-1f8a05321485');
INSERT INTO public.onward_labels VALUES ('paused tenant', '01a2cd18-e019-7c04-a5fd-68f6c79f2c68');
INSERT INTO public.onward_labels VALUES ('carried', '01a2cd18-e01a-76f9-bac5-71b04176afb0');
INSERT INTO public.onward_labels VALUES ('redacted', '01a2cd18-e01a-7d10-ae3b-48db4b39103b');
INSERT INTO public.onward_labels VALUES ('chat', '01a2cd18-e01b-72e6-bc19-453ed0b4a039');
INSERT INTO public.onward_labels VALUES ('race', '01a2cd18-e01d-7693-bf5f-34e7459f3cd2');
INSERT INTO public.onward_labels VALUES ('locked', '01a2cd18-e020-7b06-bbbf-57f4be2e2e89');
INSERT INTO public.onward_labels VALUES ('gather', '01a2cd18-e021-7279-89d8-2801e75517b0');
INSERT INTO public.onward_labels VALUES ('renewed', '01a2cd18-e021-77ad-8500-66b7229ccb4a');
INSERT INTO public.onward_labels VALUES ('step retry', '01a2cd18-e021-7c96-a1b9-217f0ec46f85');
INSERT INTO public.onward_labels VALUES ('step timeout', '01a2cd18-e022-7193-8b40-24600862c178');
INSERT INTO public.onward_labels VALUES ('renamed', '01a2cd18-e022-765b-8f57-4a7294dafa43');
INSERT INTO public.onward_labels VALUES ('resolved', '01a2cd18-e022-7ade-b91b-3e0dce9e06c6');
INSERT INTO public.onward_labels VALUES ('receipt', '01a2cd18-e022-7fab-b547-2627f063d5c0');
INSERT INTO public.onward_labels VALUES ('mismatch', '01a2cd18-e023-749e-9b05-7b0cda066faf');
INSERT INTO public.onward_labels VALUES ('running', '01a2cd18-e023-79df-b4ba-1fc7b9e8a172');
INSERT INTO public.onward_labels VALUES ('limited', '01a2cd18-e023-7f2e-bb2b-2c1b6747ffcc');
INSERT INTO public.onward_labels VALUES ('within rate', '01a2cd18-e024-73d8-b6fc-6853d851cbee');
INSERT INTO public.onward_labels VALUES ('beyond rate', '01a2cd18-e024-781f-b742-26e140ffdcf0');
INSERT INTO public.onward_labels VALUES ('tripped 1', '01a2cd18-e024-7c61-95f4-55e676ea4639');
INSERT INTO public.onward_labels VALUES ('tripped 2', '01a2cd18-e025-70bc-ba2b-7c2ccb573f1b');
INSERT INTO public.onward_labels VALUES ('shut', '01a2cd18-e025-75c2-8f4c-0c2ee4b0d79a');
INSERT INTO public.onward_labels VALUES ('nest', '01a2cd18-e025-7a69-9f87-2b73565d7e02');
INSERT INTO public.onward_labels VALUES ('held child', '01a2cd18-e41b-7d0f-8609-5590288d00f6');
INSERT INTO public.onward_labels VALUES ('secret', '01a2cd18-e415-742f-b48f-2ac1cdaa6c39');
INSERT INTO public.onward_labels VALUES ('values', '01a2cd18-e81d-7cab-b6a3-37b2b58bdfb7');
INSERT INTO public.onward_labels VALUES ('cancelled', '01a2cd18-e820-732c-8eac-6df9e892924f');
INSERT INTO public.onward_labels VALUES ('edges', '01a2cd18-e83e-7872-b825-2046e844ba96');
INSERT INTO public.onward_labels VALUES ('retried', '01a2cd18-e840-77f2-b73e-1337d5dcf9d9');
INSERT INTO public.onward_labels VALUES ('deleted', '01a2cd18-e846-78c5-ab46-5ce47cafe709');
INSERT INTO public.onward_labels VALUES ('stopped', '01a2cd18-e84a-7545-9a68-50a970f5a8a7');
INSERT INTO public.onward_labels VALUES ('rolled back', '01a2cd18-e84b-7684-b554-3ea67f1e6b94');
INSERT INTO public.onward_labels VALUES ('given', '01a2cd18-e866-714c-a9fa-4bdfded0a953');
INSERT INTO public.onward_labels VALUES ('workflow lock', '01a2cd18-e866-7cc1-bc4f-1dd290d81279');
INSERT INTO public.onward_labels VALUES ('too large', '01a2cd18-e877-79b6-98e3-0fe5d663547d');
INSERT INTO public.onward_labels VALUES ('restarted', '01a2cd18-e879-7bdc-a519-2d517e55594c');
INSERT INTO public.onward_limit_overrides VALUES ('rate:exports:a5349f0facdf6cd0d545a6dd1f325487', 1, '"acme"', 1, 1798737289.230591);
INSERT INTO public.onward_mailboxes VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'closed', 1, 0);
INSERT INTO public.onward_mailboxes VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'words', 0, 872);
INSERT INTO public.onward_message_keys VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'first', '01a2cd18-e01b-7898-92ba-02de33b3833e');
INSERT INTO public.onward_message_keys VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'second', '01a2cd18-e815-71c5-b95d-60880d73a4b4');
INSERT INTO public.onward_messages VALUES ('01a2cd18-e815-71c5-b95d-60880d73a4b4', '01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'words', 1798737291285213, 0, 9, 1798737291.285213, '"goodbye"');
INSERT INTO public.onward_messages VALUES ('01a2cd18-e818-7019-ab00-11732a4ca495', '01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'words', 1798737291285214, 10, 8, 1798737291.288112, '"unread"');
INSERT INTO public.onward_minutes VALUES (29978954, 'failed', 2);
INSERT INTO public.onward_minutes VALUES (29978954, 'outcome:restarted', 1);
INSERT INTO public.onward_minutes VALUES (29978954, 'retried', 2);
INSERT INTO public.onward_minutes VALUES (29978954, 'delay:sum', 13.086838483810425);
INSERT INTO public.onward_minutes VALUES (29978954, 'duration:sum', 0.5852638011201634);
INSERT INTO public.onward_minutes VALUES (29978954, 'outcome:failed', 6);
INSERT INTO public.onward_minutes VALUES (29978954, 'outcome:succeeded', 6);
INSERT INTO public.onward_minutes VALUES (29978954, 'outcome:suspended', 7);
INSERT INTO public.onward_paused_queues VALUES ('paused', 1798737289.191946);
INSERT INTO public.onward_paused_queues VALUES ('slow', 1798737290.213325);
INSERT INTO public.onward_receipts VALUES ('01a2cd18-e022-7fab-b547-2627f063d5c0', 'book', '1798737289.1471', '"booked"');
INSERT INTO public.onward_records VALUES ('01a2cd18-e01d-7693-bf5f-34e7459f3cd2', 'signal', 'early', 'done', NULL, 0, 0, 1798737289.247018, NULL, '1', '01a2cd18-e020-710c-918c-3331f5a96022', NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e023-79df-b4ba-1fc7b9e8a172', 'step', 'charge', 'done', 'plain', 1, 1, 1798737289.821683, NULL, '"charge acme"', NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e01d-7693-bf5f-34e7459f3cd2', 'start', '', 'done', NULL, 0, 1, 1798737289.836829, NULL, NULL, NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e01d-7693-bf5f-34e7459f3cd2', 'call', '6893719165f24e97a75efb1ea92715b2', 'done', NULL, 0, 1, 1798737290.057462, NULL, '{"scope":"","kind":"step","name":"primary","number":0,"outcome":"error","error":"{\"classes\":[\"builtins:ConnectionError\",\"builtins:OSError\",\"builtins:Exception\"],\"message\":\"the service is down\",\"number\":0,\"args\":[{\"value\":\"the service is down\"}],\"attributes\":{}}","start":1,"end":3,"concurrent":false,"expected":true,"acted_on":true,"seconds":0.0,"saved_after":false,"starts_last":false}', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e01d-7693-bf5f-34e7459f3cd2', 'step', 'primary', 'error', 'plain', 1, 1, 1798737290.057462, NULL, NULL, NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e01d-7693-bf5f-34e7459f3cd2', 'step', 'fallback', 'done', 'plain', 2, 1, 1798737290.069642, NULL, '"fallback"', NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e021-7279-89d8-2801e75517b0', 'step', '0', 'done', 'spawn', 1, 1, 1798737290.095301, NULL, '"01a2cd18-e26a-7e41-bc23-5cd41a236396"', '[[["shop.echo"]], "85cbe271e32db8afdb623f8c858615b2", "69acc0cf396817438e4874bddfcf8455", "f6df0d9f4bab049ab20c9e511a990ed0"]', '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e01d-7693-bf5f-34e7459f3cd2', 'receive', 'early', 'done', NULL, 3, 1, 1798737290.101065, NULL, '1', NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e021-7279-89d8-2801e75517b0', 'step', '1', 'done', 'spawn', 2, 1, 1798737290.11081, NULL, '"01a2cd18-e37c-7744-a9f1-353206ef459a"', '[[["shop.echo"]], "e744feea0aab010c654f6b735b607a1b", "7b5388fed48019d35fd5f7176f8f3f8f", "f6df0d9f4bab049ab20c9e511a990ed0"]', '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e01d-7693-bf5f-34e7459f3cd2', 'receive', 'late', 'waiting', NULL, 4, 1, 1798737290.109075, NULL, NULL, NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e01d-7693-bf5f-34e7459f3cd2', 'timer', 'd8cd9365d852cb1ec8c735205af8b1c6.1', 'waiting', NULL, 0, 1, 1798737290.116961, 4952337290.070951, NULL, NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e021-7279-89d8-2801e75517b0', 'call', 'aa3428fb22759e626aca9081e8f98717', 'done', NULL, 0, 1, 1798737290.12275, NULL, '{"scope":"","kind":"join","name":"01a2cd18-e26a-7e41-bc23-5cd41a236396","number":0,"outcome":null,"error":null,"start":3,"end":0,"concurrent":true,"expected":true,"acted_on":false,"seconds":0.28,"saved_after":false,"starts_last":false}', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e021-7279-89d8-2801e75517b0', 'call', '9477ee39511e06a4806c5eec32f183a0', 'done', NULL, 0, 1, 1798737290.12275, NULL, '{"scope":"","kind":"join","name":"01a2cd18-e37c-7744-a9f1-353206ef459a","number":0,"outcome":null,"error":null,"start":4,"end":0,"concurrent":true,"expected":true,"acted_on":false,"seconds":0.28,"saved_after":false,"starts_last":false}', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e021-7279-89d8-2801e75517b0', 'join', '01a2cd18-e26a-7e41-bc23-5cd41a236396', 'waiting', NULL, 3, 1, 1798737290.12275, NULL, NULL, NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e021-7279-89d8-2801e75517b0', 'join', '01a2cd18-e37c-7744-a9f1-353206ef459a', 'waiting', NULL, 4, 1, 1798737290.137322, NULL, NULL, NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'step', 'nested', 'done', 'plain', 2, 1, 1798737290.14798, NULL, '"nested"', NULL, 'write');
INSERT INTO public.onward_records VALUES ('01a2cd18-e021-77ad-8500-66b7229ccb4a', 'restart', '', 'done', NULL, 0, 1, 1798737290.165669, NULL, '[1]', '{"labels":["renewed"],"context":{"request":"\"request 17\""}}', NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e021-7c96-a1b9-217f0ec46f85', 'retry', 'ask', 'waiting', NULL, 1, 1, 1798737290.176527, 4952337290.176527, NULL, '[1, "ConnectionError: the service is down", 0]', '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e022-765b-8f57-4a7294dafa43', 'step', 'old name', 'done', 'once', 1, 1, 1798737290.220817, NULL, '"renamed"', NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e022-7ade-b91b-3e0dce9e06c6', 'failure', 'raised_in', 'done', NULL, 0, 1, 1798737290.228018, NULL, '[["step", "wire"]]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e023-749e-9b05-7b0cda066faf', 'mismatch', '', 'done', NULL, 0, 0, 1798737290.233666, 1798740890.233666, '{"causes": ["b3999e685761cc12"], "why": "grown(): got an unexpected keyword argument ''size''"}', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e025-7a69-9f87-2b73565d7e02', 'step_undo', 'work', 'done', NULL, 1, 1, 1798737290.259864, NULL, '["shop.do", "default", 0, "{\"context\":{\"request\":\"\\\"request 17\\\"\"}}", "[\"undo nest\"]", [], []]', NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e01a-7d10-ae3b-48db4b39103b', 'step', 'pin', 'done', 'plain', 1, 1, 1798737290.259864, NULL, '"pin 1234"', NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e025-7a69-9f87-2b73565d7e02', 'step', 'work', 'done', 'plain', 1, 1, 1798737290.261264, NULL, '"nest"', NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e025-7a69-9f87-2b73565d7e02', 'step', '0', 'done', 'spawn', 2, 1, 1798737290.26217, NULL, '"01a2cd18-e415-7a6c-b341-0024d67c586c"', '[[["shop.do"]], "a0cd2bb4c2c9947dbf0bbbb607a308a2", "053b11472c5057133bc29d85871fcd72", "bf98a309a115975f7184ad6f2bf17d0f"]', '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e025-7a69-9f87-2b73565d7e02', 'step', '1', 'done', 'spawn', 3, 1, 1798737290.263698, NULL, '"01a2cd18-e417-758f-aec2-3af56c761ccf"', '[[["shop.do"]], "a0cd2bb4c2c9947dbf0bbbb607a308a2", "053b11472c5057133bc29d85871fcd72", "bf98a309a115975f7184ad6f2bf17d0f"]', '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e025-7a69-9f87-2b73565d7e02', 'step', '2', 'done', 'spawn', 4, 1, 1798737290.264768, NULL, '"01a2cd18-e418-77ee-82a7-2d04a6adb464"', '[[["shop.do"]], "a0cd2bb4c2c9947dbf0bbbb607a308a2", "053b11472c5057133bc29d85871fcd72", "bf98a309a115975f7184ad6f2bf17d0f"]', '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e025-7a69-9f87-2b73565d7e02', 'step', '3', 'done', 'spawn', 5, 1, 1798737290.265916, NULL, '"01a2cd18-e419-7a11-afc5-5a2a9ad3eea9"', '[[["shop.do"]], "a0cd2bb4c2c9947dbf0bbbb607a308a2", "053b11472c5057133bc29d85871fcd72", "bf98a309a115975f7184ad6f2bf17d0f"]', '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e025-7a69-9f87-2b73565d7e02', 'step', '4', 'done', 'spawn', 6, 1, 1798737290.26715, NULL, '"01a2cd18-e41a-7dc8-be24-72ed7913b278"', '[[["shop.do"]], "a0cd2bb4c2c9947dbf0bbbb607a308a2", "053b11472c5057133bc29d85871fcd72", "bf98a309a115975f7184ad6f2bf17d0f"]', '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e025-7a69-9f87-2b73565d7e02', 'step', 'held', 'done', 'detached', 7, 1, 1798737290.268064, NULL, '"01a2cd18-e41b-7d0f-8609-5590288d00f6"', '[[["shop.do"]], "a0cd2bb4c2c9947dbf0bbbb607a308a2", "053b11472c5057133bc29d85871fcd72", "bf98a309a115975f7184ad6f2bf17d0f"]', '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e025-7a69-9f87-2b73565d7e02', 'receive', 'never', 'waiting', NULL, 8, 1, 1798737290.269317, NULL, NULL, NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e01a-7d10-ae3b-48db4b39103b', 'step', 'child', 'done', 'spawn', 2, 1, 1798737290.291737, NULL, '"01a2cd18-e415-742f-b48f-2ac1cdaa6c39"', '[[["shop.echo"]], "6befe53881c6a28a0f577753d6cdd20c", "929d98de65121af5c3f1a7a90778c17a", "f6df0d9f4bab049ab20c9e511a990ed0"]', '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'stream', 'end', 'done', NULL, 0, 2, 1798737290.318609, NULL, '[2, 16, 1, 0, 0]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'step', 'write', 'done', 'plain', 3, 2, 1798737290.318609, NULL, 'null', NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'metadata', 'seen', 'done', NULL, 3, 2, 1798737290.319934, NULL, 'true', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'progress', 'progress', 'done', NULL, 0, 2, 1798737290.323354, NULL, '[1, 2, "half"]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'log', '2.0', 'done', NULL, 0, 2, 1798737290.323354, 1798737290.3206773, '["WARNING", "shop", "waiting for words"]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'message', 'words#1', 'done', NULL, 4, 2, 1798737290.323354, NULL, '"hello"', '["message", "words", "01a2cd18-e01b-7898-92ba-02de33b3833e"]', '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'step', 'close closed#1', 'done', 'close', 5, 2, 1798737290.325335, NULL, '[]', '["closed", 0]', '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'first', 'next', 'waiting', NULL, 6, 2, 1798737290.326504, NULL, NULL, '[["stop"], ["words"], []]', '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'awaited', 'signal:stop', 'waiting', NULL, 0, 2, 1798737290.328544, NULL, NULL, NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 'awaited', 'message:words', 'waiting', NULL, 0, 2, 1798737290.328544, NULL, NULL, NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e021-77ad-8500-66b7229ccb4a', 'patch', 'fee', 'done', NULL, 0, 2, 1798737290.331179, NULL, 'true', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e021-77ad-8500-66b7229ccb4a', 'step', 'fee', 'done', 'once', 1, 2, 1798737290.331883, NULL, '"fee"', NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e021-77ad-8500-66b7229ccb4a', 'sleep', 'year', 'waiting', NULL, 2, 2, 1798737290.332715, 4952337290.332715, NULL, NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e022-765b-8f57-4a7294dafa43', 'unmatched', 'new name', 'done', NULL, 0, 2, 1798737290.335525, NULL, '"old name"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e01a-7d10-ae3b-48db4b39103b', 'join', '01a2cd18-e415-742f-b48f-2ac1cdaa6c39', 'done', NULL, 3, 2, 1798737290.349353, NULL, '"4242 4242"', NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e022-7ade-b91b-3e0dce9e06c6', 'step', 'wire', 'done', 'once', 1, 1, 1798737291.281776, NULL, '"wired"', NULL, '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e022-7ade-b91b-3e0dce9e06c6', 'resolution', '1 1', 'done', NULL, 0, 1, 1798737291.281776, NULL, '["wire", true]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e017-704f-b7d1-65cbffe69aa7', 'copy', '01a2cd18-e81d-7cab-b6a3-37b2b58bdfb7', 'done', NULL, 0, 0, 1798737291.29564, NULL, NULL, NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e022-765b-8f57-4a7294dafa43', 'step', 'new name', 'unproven', 'once', 2, 2, 1798737290.335525, NULL, NULL, 'it has not run, but this code no longer reaches the once step ''old name'' before it, so it may be that step renamed. If so, deploy it with aliases=[''old name'']. If it is new, put it under ctx.patched.', '');
INSERT INTO public.onward_records VALUES ('01a2cd18-e022-765b-8f57-4a7294dafa43', 'failure', 'raised_in', 'done', NULL, 0, 2, 1798737290.337116, NULL, '[["step", "new name"]]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e01a-7d10-ae3b-48db4b39103b', 'secret', 'c504b996', 'done', NULL, 0, 2, 1798737290.349353, NULL, '"pin 1234"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e022-7193-8b40-24600862c178', 'step_timeout', 'hang', 'done', NULL, 0, 1, 1798737291.220109, NULL, 'step ''hang'' ran past its timeout of 1 s', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e022-7193-8b40-24600862c178', 'failure', 'running_in', 'done', NULL, 0, 1, 1798737291.220109, NULL, '[["step", "hang"]]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b8f', 'call_undo', '0', 'done', NULL, 0, 0, 1600000000, NULL, '["shop.do", "default", 0, "{\"context\":{\"request\":\"\\\"request 17\\\"\"}}", "[\"undo 0\"]", [], []]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b90', 'call_undo', '1', 'done', NULL, 1, 0, 1600000000, NULL, '["shop.do", "default", 0, "{\"context\":{\"request\":\"\\\"request 17\\\"\"}}", "[\"undo 1\"]", [], []]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b91', 'call_undo', '2', 'done', NULL, 2, 0, 1600000000, NULL, '["shop.do", "default", 0, "{\"context\":{\"request\":\"\\\"request 17\\\"\"}}", "[\"undo 2\"]", [], []]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b92', 'call_undo', '3', 'done', NULL, 3, 0, 1600000000, NULL, '["shop.do", "default", 0, "{\"context\":{\"request\":\"\\\"request 17\\\"\"}}", "[\"undo 3\"]", [], []]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b93', 'call_undo', '4', 'done', NULL, 4, 0, 1600000000, NULL, '["shop.do", "default", 0, "{\"context\":{\"request\":\"\\\"request 17\\\"\"}}", "[\"undo 4\"]", [], []]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e866-714c-a9fa-4bdfded0a953', 'handled', '0', 'done', NULL, 0, 0, 1600000000, NULL, '["shop.do", "paused", 0, "{\"context\":{\"request\":\"\\\"request 17\\\"\"}}", "[{\"$onward\":\"output\",\"index\":0}]", ["01a2cd18-e866-714c-a9fa-4bdfded0a952"], []]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e870-704f-ba6a-7a0d46dd051f', 'handled', '0', 'done', NULL, 0, 0, 1600000000, NULL, '["shop.do", "default", 0, "{\"labels\":[\"too large\"],\"context\":{\"request\":\"\\\"request 17\\\"\"}}", "[{\"$onward\":\"output\",\"index\":0}]", ["01a2cd18-e870-704f-ba6a-7a0d46dd051e"], []]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7104-9e17-56c7a92c12b4', 'handler', '1', 'done', NULL, 1, 0, 1600000000, NULL, '["shop.do", "default", 0, "{\"context\":{\"request\":\"\\\"request 17\\\"\"}}", "[\"handler 1\"]", [], []]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '3', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '4', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '5', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '6', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '7', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '8', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '9', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '27', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '28', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '29', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '30', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '31', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '32', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '33', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '34', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '35', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '36', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '37', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '38', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '39', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '40', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '41', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '42', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '43', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'step', '44', 'done', NULL, 0, 1, 1798737291.389184, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '3', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '4', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '5', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '6', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '7', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '8', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '9', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7104-9e17-56c7a92c12b3', 'handled', '0', 'done', NULL, 0, 0, 1600000000, NULL, '["shop.do", "default", 0, "{\"context\":{\"request\":\"\\\"request 17\\\"\"}}", "[\"handler 0\"]", [], []]', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '27', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '28', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '29', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '30', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '31', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '32', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '33', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '34', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '35', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '36', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '37', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '38', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '39', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '40', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '41', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '42', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '43', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e87a-702c-a217-5dda0901d7f3', 'step', '44', 'done', NULL, 0, 1, 1798737291.390624, NULL, '"run 1"', NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cd18-e879-7bdc-a519-2d517e55594c', 'restart', '', 'done', NULL, 0, 0, 1600000000, NULL, '[1]', '{"labels":["restarted"],"context":{"request":"\"request 17\""}}', NULL);
INSERT INTO public.onward_runs VALUES ('01a2cd18-e1c0-7088-a853-0c8373e3fab6', 2, 1577923200, '01a2cd18-e1ec-7091-922f-6ef827b76b7b', 1, NULL, 'backfill', 1);
INSERT INTO public.onward_runs VALUES ('01a2cd18-e1c0-7088-a853-0c8373e3fab6', 1, 1577836800, '01a2cd18-e1eb-7fb0-ba31-0881b418a1b0', 1, NULL, 'backfill', 0);
INSERT INTO public.onward_runs VALUES ('01a2cd18-e1c0-7513-8cc5-50fc59319a14', 1, 1798737289.70994, '01a2cd18-e1ee-7239-b2af-6e603a379c5d', 0, NULL, 'manual', 0);
INSERT INTO public.onward_runs VALUES ('01a2cd18-e1c0-7088-a853-0c8373e3fab6', 3, 1578009600, '01a2cd18-e82d-780a-b2e3-3d55826d6c01', 0, NULL, 'backfill', 1);
INSERT INTO public.onward_schedules VALUES ('01a2cd18-e1c0-7513-8cc5-50fc59319a14', 'shop', 'yearly', 'ffd1ad9e7ecd83f37778d6d2163e407f', 'shop.echo', 'once', 'skip', 1798737289.662944, 0, 0, 1, 4070952000, 4070952000, NULL, '{"end": null, "skip": [], "start": null, "trigger": {"dialect": "quartz", "expr": "0 0 12 1 1 ? 2099", "kind": "cron", "tz": "UTC"}}', '{"jobs": [[["shop.echo", "default", 0, null, [], null, null, null, null, null, false, false], "[]"]]}', 'null', 1798737289662944, 0, 1);
INSERT INTO public.onward_schedules VALUES ('01a2cd18-e1c0-7088-a853-0c8373e3fab6', 'shop', 'daily', '311c7730101245c6b931fb90358d4bba', 'shop.report', 'once', 'queue', 1798737289.662944, 0, 0, 3, NULL, NULL, NULL, '{"end": "2020-01-05T00:00:00+00:00", "skip": [], "start": "2020-01-01T00:00:00+00:00", "trigger": {"dialect": "unix", "expr": "0 0 * * *", "kind": "cron", "tz": "UTC"}}', '{"jobs": [[["shop.report", "default", 0, null, [], null, null, null, null, null, false, false], "[]"]]}', NULL, 1798737289662944, 1, 0);
INSERT INTO public.onward_schema VALUES (1, 1798737289.147088);
INSERT INTO public.onward_schema VALUES (2, 1798737289.147088);
INSERT INTO public.onward_slot_gaps VALUES ('01a2cd18-e1c0-7513-8cc5-50fc59319a14', -99999999999999999, 1798737289662944, NULL);
INSERT INTO public.onward_slot_gaps VALUES ('01a2cd18-e1c0-7088-a853-0c8373e3fab6', -99999999999999999, 1577836799999999, NULL);
INSERT INTO public.onward_slot_gaps VALUES ('01a2cd18-e1c0-7088-a853-0c8373e3fab6', 1577923200000001, 1578009599999999, NULL);
INSERT INTO public.onward_slot_gaps VALUES ('01a2cd18-e1c0-7088-a853-0c8373e3fab6', 1578009600000001, 1798737289662944, NULL);
INSERT INTO public.onward_slot_gaps VALUES ('01a2cd18-e1c0-7088-a853-0c8373e3fab6', 1578009600000000, 1578009600000000, '01a2cd18-e82d-780a-b2e3-3d55826d6c01');
INSERT INTO public.onward_stream_items VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 2, 8, 2, 'write', 1, 0, 1798737290.318609, '"nested"');
INSERT INTO public.onward_stream_items VALUES ('01a2cd18-e01b-72e6-bc19-453ed0b4a039', 1, 0, 1, 'write', NULL, 1, 1798737290.15224, '"nested"');
INSERT INTO public.onward_tasks VALUES ('grown', '{"name": "grown", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.book', '{"name": "shop.book", "aliases": [], "is_async": false, "queue": "paused", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.carry', '{"name": "shop.carry", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": ["succeeded", "cancelled"], "spelled_out": [], "keep": 3153600000.0}', '[]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.chat', '{"name": "shop.chat", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.deliver', '{"name": "shop.deliver", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "delays", "waits": []}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [["host", 1, false]], "events": ["failed"], "spelled_out": [], "keep": 3153600000.0}', '[["host", "", null, {"type": "any"}]]', '{"breaker": ["hooks", ["builtins:ConnectionError"], 2, 3153600000.0, "host", 0, null]}');
INSERT INTO public.onward_tasks VALUES ('shop.do', '{"name": "shop.do", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [["name", 1, false]], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[["name", "str", null, {"type": "str"}]]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.echo', '{"name": "shop.echo", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [["value", 1, ["2ece37453e3576e03c819569b34f00f6", "2ece37453e3576e03c819569b34f00f6"]]], "events": ["succeeded"], "spelled_out": [], "keep": 3153600000.0}', '[["value", "object", "None", {"type": "any"}]]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.export', '{"name": "shop.export", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [["exports", 1, 3153600000.0, "customer", 0, null]], "redact": [], "parameters": [["customer", 1, false]], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[["customer", "", null, {"type": "any"}]]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.gather', '{"name": "shop.gather", "aliases": [], "is_async": true, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.hang', '{"name": "shop.hang", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [["desk", 1, null, null, null, null]], "redact": [], "parameters": [["customer", 1, false]], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[["customer", "", null, {"type": "any"}]]', '{"tenant": ["customer", 0, null]}');
INSERT INTO public.onward_tasks VALUES ('shop.long_run', '{"name": "shop.long_run", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [["run", 1, false]], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[["run", "", null, {"type": "any"}]]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.nest', '{"name": "shop.nest", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.pay', '{"name": "shop.pay", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [["card", 0], ["pin", 1]], "parameters": [["card", 1, false], ["pin", 1, ["67c64bf2c74d152261c812454ff8d199", "67c64bf2c74d152261c812454ff8d199"]]], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[["card", "", null, {"type": "any"}], ["pin", "", null, {"type": "any"}]]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.race', '{"name": "shop.race", "aliases": [], "is_async": true, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.rename', '{"name": "shop.rename", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.renew', '{"name": "shop.renew", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [["year", 1, false]], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[["year", "", null, {"type": "any"}]]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.report', '{"name": "shop.report", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.retry_step', '{"name": "shop.retry_step", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.time_out', '{"name": "shop.time_out", "aliases": [], "is_async": false, "queue": "slow", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[]', NULL);
INSERT INTO public.onward_tasks VALUES ('shop.wire', '{"name": "shop.wire", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}', '[]', NULL);
INSERT INTO public.onward_tenants VALUES ('paused', 1, 1);
INSERT INTO public.onward_tenants VALUES ('acme', 3, 0);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'delay:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'delay:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'delay:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'delay:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'delay:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'delay:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'delay:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'delay:sum', 0.42832493782043457);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'duration:le:0.005', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'duration:le:0.025', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'duration:le:0.1', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'duration:le:0.25', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'duration:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'duration:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'duration:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'duration:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'duration:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'duration:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'duration:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'duration:sum', 0.000148773193359375);
INSERT INTO public.onward_totals VALUES ('shop.export', 'default', 'outcome:succeeded', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'delay:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'delay:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'delay:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'delay:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'delay:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'delay:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'delay:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'delay:sum', 0.8782854080200195);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'duration:le:0.005', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'duration:le:0.025', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'duration:le:0.1', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'duration:le:0.25', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'duration:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'duration:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'duration:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'duration:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'duration:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'duration:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'duration:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'duration:sum', 0.00021266937255859375);
INSERT INTO public.onward_totals VALUES ('shop.carry', 'default', 'outcome:succeeded', 1);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'outcome:failed', 1);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'retried', 1);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'delay:le:1.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'delay:le:10.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'delay:le:120.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'delay:le:2.5', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'delay:le:30.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'delay:le:3600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'delay:le:600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'delay:sum', 1.9797003269195557);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'duration:le:0.005', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'duration:le:0.025', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'duration:le:0.1', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'duration:le:0.25', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'duration:le:1.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'duration:le:10.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'duration:le:120.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'duration:le:2.5', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'duration:le:30.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'duration:le:3600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'duration:le:600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'duration:sum', 0.0002129077911376953);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'failed', 2);
INSERT INTO public.onward_totals VALUES ('shop.deliver', 'default', 'outcome:failed', 2);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'delay:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'delay:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'delay:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'delay:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'delay:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'delay:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'delay:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'delay:sum', 0.5855028629302979);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'duration:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'duration:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'duration:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'duration:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'duration:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'duration:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'duration:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'duration:sum', 0.29756832122802734);
INSERT INTO public.onward_totals VALUES ('shop.gather', 'default', 'outcome:suspended', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'delay:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'delay:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'delay:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'delay:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'delay:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'delay:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'delay:sum', 1.0046701431274414);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'duration:le:0.025', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'duration:le:0.1', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'duration:le:0.25', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'duration:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'duration:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'duration:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'duration:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'duration:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'duration:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'duration:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'duration:sum', 0.011653900146484375);
INSERT INTO public.onward_totals VALUES ('shop.nest', 'default', 'outcome:suspended', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'delay:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'delay:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'delay:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'delay:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'delay:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'delay:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'delay:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'delay:sum', 0.8105423450469971);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'duration:le:0.1', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'duration:le:0.25', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'duration:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'duration:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'duration:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'duration:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'duration:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'duration:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'duration:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'duration:sum', 0.06555700302124023);
INSERT INTO public.onward_totals VALUES ('shop.race', 'default', 'outcome:suspended', 1);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'retried', 1);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'outcome:restarted', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'delay:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'delay:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'delay:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'delay:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'delay:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'delay:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'delay:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'delay:sum', 0.9247338771820068);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'duration:le:0.005', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'duration:le:0.025', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'duration:le:0.1', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'duration:le:0.25', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'duration:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'duration:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'delay:sum', 1.0674092769622803);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'duration:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'duration:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'duration:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'duration:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'duration:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'duration:sum', 0.0006105899810791016);
INSERT INTO public.onward_totals VALUES ('shop.retry_step', 'default', 'outcome:suspended', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'delay:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'delay:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'delay:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'delay:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'delay:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'delay:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'delay:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'delay:sum', 0.9747104644775391);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'duration:le:0.005', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'duration:le:0.025', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'duration:le:0.1', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'duration:le:0.25', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'duration:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'duration:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'duration:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'duration:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'duration:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'duration:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'duration:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'duration:sum', 0.0015442371368408203);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'outcome:failed', 1);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'delay:le:0.25', 1);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'delay:le:1.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'delay:le:10.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'delay:le:120.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'delay:le:2.5', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'delay:le:30.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'delay:le:3600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'delay:le:600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'delay:sum', 1.0636649131774902);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'duration:le:0.025', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'duration:le:0.1', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'duration:le:0.25', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'duration:le:1.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'duration:le:10.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'duration:le:120.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'duration:le:2.5', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'duration:le:30.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'duration:le:3600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'duration:le:600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'duration:sum', 0.01901102066040039);
INSERT INTO public.onward_totals VALUES ('shop.chat', 'default', 'outcome:suspended', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:le:1.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:le:10.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:le:120.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:le:2.5', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:le:30.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:le:3600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:le:600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:sum', 1.3486011028289795);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:0.005', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:0.025', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:0.1', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:0.25', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:1.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:10.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:120.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:2.5', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:30.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:3600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:sum', 0.0005629062652587891);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'outcome:succeeded', 2);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'delay:le:0.1', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'delay:le:0.25', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'delay:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'delay:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'delay:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'delay:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'delay:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'delay:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'delay:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'delay:sum', 0.0452728271484375);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'duration:le:0.005', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'duration:le:0.025', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'duration:le:0.1', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'duration:le:0.25', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'duration:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'duration:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'duration:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'duration:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'duration:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'duration:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'duration:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'duration:sum', 4.9114227294921875e-05);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'for [redacted]', 'outcome:succeeded', 1);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'delay:le:0.025', 1);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'delay:le:0.1', 1);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'delay:le:0.25', 1);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'delay:le:1.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'delay:le:10.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'delay:le:120.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'delay:le:2.5', 2);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'delay:le:30.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'delay:le:3600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'delay:le:600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'delay:sum', 0.8971924781799316);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'duration:le:0.005', 1);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'duration:le:0.025', 1);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'duration:le:0.1', 1);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'duration:le:0.25', 2);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'duration:le:1.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'duration:le:10.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'duration:le:120.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'duration:le:2.5', 2);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'duration:le:30.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'duration:le:3600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'duration:le:600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'duration:sum', 0.16622932007157942);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'outcome:succeeded', 1);
INSERT INTO public.onward_totals VALUES ('shop.pay', 'default', 'outcome:suspended', 1);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'delay:le:0.25', 1);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'delay:le:1.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'delay:le:10.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'delay:le:120.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'delay:le:2.5', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'delay:le:30.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'delay:le:3600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'delay:le:600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'duration:le:0.005', 1);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'duration:le:0.025', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'duration:le:0.1', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'duration:le:0.25', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'duration:le:1.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'duration:le:10.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'duration:le:120.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'duration:le:2.5', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'duration:le:30.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'duration:le:3600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'duration:le:600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'duration:sum', 0.01750469207763672);
INSERT INTO public.onward_totals VALUES ('shop.rename', 'default', 'outcome:failed', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'delay:le:0.25', 1);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'delay:le:1.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'delay:le:10.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'delay:le:120.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'delay:le:2.5', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'delay:le:30.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'delay:le:3600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'delay:le:600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'delay:sum', 1.0782275199890137);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'duration:le:0.005', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'duration:le:0.025', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'duration:le:0.1', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'duration:le:0.25', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'duration:le:1.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'duration:le:10.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'duration:le:120.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'duration:le:2.5', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'duration:le:30.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'duration:le:3600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'duration:le:600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'duration:sum', 0.004398345947265625);
INSERT INTO public.onward_totals VALUES ('shop.renew', 'default', 'outcome:suspended', 1);
INSERT INTO public.onward_turns VALUES ('01a2cd18-e01d-7693-bf5f-34e7459f3cd2', 'l', 1, 1798737289.245519);
INSERT INTO public.onward_turns VALUES ('01a2cd18-e020-7b06-bbbf-57f4be2e2e89', 'l', 0, 1798737289.248821);
INSERT INTO public.onward_undelivered VALUES ('01a2cd18-e407-7edd-8ece-5206b9223c74', 'failed', '01a2cd18-e024-7c61-95f4-55e676ea4639', 'shop.deliver', 'default', 'default', 1, 'shop:warn', 1, 1798737290.247697, 1798737292.247697, 0, NULL, '["shop:warn"]', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 181, in deliver\n    return unless_broken(host)\n           ^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 60, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 211, in warn\n    effect(unless_broken(f\"warned of {event.error.type}\"))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 60, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]');
INSERT INTO public.onward_undelivered VALUES ('01a2cd18-e410-7675-bff5-4e98a417d527', 'failed', '01a2cd18-e025-70bc-ba2b-7c2ccb573f1b', 'shop.deliver', 'default', 'default', 1, 'shop:warn', 1, 1798737290.255991, 1798737292.255991, 0, NULL, '["shop:warn"]', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 181, in deliver\n    return unless_broken(host)\n           ^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 60, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 211, in warn\n    effect(unless_broken(f\"warned of {event.error.type}\"))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 60, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]');
INSERT INTO public.onward_undelivered VALUES ('01a2cd18-e46a-770e-9285-43aaa40df72b', 'succeeded', '01a2cd18-e415-742f-b48f-2ac1cdaa6c39', 'shop.echo', 'for 4242 4242', 'for [redacted]', 1, 'shop:see', 1, 1798737290.346289, 1798737292.346289, 1, NULL, '["shop:see"]', NULL, '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 221, in see\n    effect(unless_broken(f\"saw {event.queue}\"))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 60, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]');
INSERT INTO public.onward_undelivered VALUES ('01a2cd18-e3db-798b-9daa-12fa2f34a3c4', 'succeeded', '01a2cd18-e01a-76f9-bac5-71b04176afb0', 'shop.carry', 'default', 'default', 1, 'shop:tell', 1, 1798737290.199052, 0, 0, 'host-8059-15bffa02', '["shop:tell"]', NULL, '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 206, in tell\n    effect(unless_broken(f\"told {event.headers[''plan'']}\"))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 60, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]');
INSERT INTO public.onward_work_order VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b8f', '01a2cd18-e84b-7684-b554-3ea67f1e6b94', 1600000000000000, NULL);
INSERT INTO public.onward_work_order VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b90', '01a2cd18-e84b-7684-b554-3ea67f1e6b94', 1600000000000000, NULL);
INSERT INTO public.onward_work_order VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b91', '01a2cd18-e84b-7684-b554-3ea67f1e6b94', 1600000000000000, NULL);
INSERT INTO public.onward_work_order VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b92', '01a2cd18-e84b-7684-b554-3ea67f1e6b94', 1600000000000000, NULL);
INSERT INTO public.onward_work_order VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b93', '01a2cd18-e84b-7684-b554-3ea67f1e6b94', 1600000000000000, NULL);
INSERT INTO public.onward_work_order VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b94', '01a2cd18-e84b-7684-b554-3ea67f1e6b94', 1600000000000000, '01a2cd18-e84b-7684-b554-3ea67f1e6b94');
INSERT INTO public.onward_workers VALUES ('host-8059-15bffa02', 8, 1798737291.087097, 1798737289.661066, 1, 0, 8059, 'host', 'shop', NULL, '["shop.echo", "shop.do", "shop.carry", "shop.pay", "shop.chat", "shop.race", "shop.gather", "shop.renew", "shop.retry_step", "shop.time_out", "shop.rename", "shop.wire", "shop.book", "grown", "shop.hang", "shop.export", "shop.deliver", "shop.nest", "shop.long_run", "shop.report"]', '["311c7730101245c6b931fb90358d4bba", "ffd1ad9e7ecd83f37778d6d2163e407f"]', 'the database did not answer', '["b3999e685761cc12"]');
INSERT INTO public.onward_workflows VALUES ('01a2cd18-e840-77f2-b73e-1337d5dcf9d9', 'closed', 0, 0, 0, '01a2cd18-e840-77f2-b73e-1337d5dcf9d9', NULL, 1600000000);
INSERT INTO public.onward_workflows VALUES ('01a2cd18-e846-78c5-ab46-5ce47cafe709', 'closed', 0, 0, 0, '01a2cd18-e846-78c5-ab46-5ce47cafe709', NULL, 1600000000);
INSERT INTO public.onward_workflows VALUES ('01a2cd18-e866-7cc1-bc4f-1dd290d81279', 'open', 2, 0, 0, NULL, 'l', NULL);
INSERT INTO public.onward_workflows VALUES ('01a2cd18-e866-714c-a9fa-4bdfded0a953', 'closed', 0, 0, 0, '01a2cd18-e866-714c-a9fa-4bdfded0a953', NULL, 1600000000);
INSERT INTO public.onward_workflows VALUES ('01a2cd18-e870-704f-ba6a-7a0d46dd051f', 'closed', 0, 0, 0, '01a2cd18-e870-704f-ba6a-7a0d46dd051f', NULL, 1600000000);
INSERT INTO public.onward_workflows VALUES ('01a2cd18-e83e-7872-b825-2046e844ba96', 'open', 7, 0, 0, NULL, NULL, NULL);
INSERT INTO public.onward_workflows VALUES ('01a2cd18-e84b-7684-b554-3ea67f1e6b94', 'unwinding', 1, 1, 0, '01a2cd18-e84b-7684-b554-3ea67f1e6b94', NULL, NULL);
INSERT INTO public.onward_workflows VALUES ('01a2cd18-e879-7104-9e17-56c7a92c12b5', 'closed', 0, 0, 0, NULL, NULL, 1600000000);
INSERT INTO public.onward_workflows VALUES ('01a2cd18-e84a-7545-9a68-50a970f5a8a7', 'open', 5, 0, 0, '01a2cd18-e84a-7545-9a68-50a970f5a8a7', NULL, NULL);
INSERT INTO public.onward_workflows VALUES ('01a2cd18-e025-7a69-9f87-2b73565d7e02', 'unwinding', 0, 1, 0, '01a2cd18-e025-7a69-9f87-2b73565d7e02', NULL, NULL);
ALTER TABLE ONLY public.onward_arrivals
    ADD CONSTRAINT onward_arrivals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.onward_attempts
    ADD CONSTRAINT onward_attempts_pkey PRIMARY KEY (job_id, number);
ALTER TABLE ONLY public.onward_breakers
    ADD CONSTRAINT onward_breakers_pkey PRIMARY KEY (gate);
ALTER TABLE ONLY public.onward_copies
    ADD CONSTRAINT onward_copies_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.onward_declarations
    ADD CONSTRAINT onward_declarations_pkey PRIMARY KEY (app, name, digest);
ALTER TABLE ONLY public.onward_deferred
    ADD CONSTRAINT onward_deferred_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.onward_edges
    ADD CONSTRAINT onward_edges_pkey PRIMARY KEY (child, "position");
ALTER TABLE ONLY public.onward_events
    ADD CONSTRAINT onward_events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.onward_gates
    ADD CONSTRAINT onward_gates_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.onward_holds
    ADD CONSTRAINT onward_holds_pkey PRIMARY KEY (job_id, token, gate);
ALTER TABLE ONLY public.onward_jobs
    ADD CONSTRAINT onward_jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.onward_joins
    ADD CONSTRAINT onward_joins_pkey PRIMARY KEY (target, joiner);
ALTER TABLE ONLY public.onward_keys
    ADD CONSTRAINT onward_keys_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.onward_labels
    ADD CONSTRAINT onward_labels_pkey PRIMARY KEY (label, job_id);
ALTER TABLE ONLY public.onward_limit_overrides
    ADD CONSTRAINT onward_limit_overrides_pkey PRIMARY KEY (gate);
ALTER TABLE ONLY public.onward_mailboxes
    ADD CONSTRAINT onward_mailboxes_pkey PRIMARY KEY (job_id, topic);
ALTER TABLE ONLY public.onward_message_keys
    ADD CONSTRAINT onward_message_keys_pkey PRIMARY KEY (job_id, name);
ALTER TABLE ONLY public.onward_messages
    ADD CONSTRAINT onward_messages_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.onward_minutes
    ADD CONSTRAINT onward_minutes_pkey PRIMARY KEY (minute, measure);
ALTER TABLE ONLY public.onward_paused_queues
    ADD CONSTRAINT onward_pauses_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY public.onward_receipts
    ADD CONSTRAINT onward_receipts_pkey PRIMARY KEY (job_id, step);
ALTER TABLE ONLY public.onward_records
    ADD CONSTRAINT onward_records_pkey PRIMARY KEY (job_id, kind, name);
ALTER TABLE ONLY public.onward_runs
    ADD CONSTRAINT onward_runs_pkey PRIMARY KEY (schedule, number);
ALTER TABLE ONLY public.onward_schedules
    ADD CONSTRAINT onward_schedules_name_app_key UNIQUE (name, app);
ALTER TABLE ONLY public.onward_schedules
    ADD CONSTRAINT onward_schedules_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.onward_schema
    ADD CONSTRAINT onward_schema_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.onward_slot_gaps
    ADD CONSTRAINT onward_slot_gaps_pkey PRIMARY KEY (schedule, first_slot);
ALTER TABLE ONLY public.onward_stream_items
    ADD CONSTRAINT onward_stream_items_pkey PRIMARY KEY (job_id, "position");
ALTER TABLE ONLY public.onward_tasks
    ADD CONSTRAINT onward_tasks_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.onward_tenants
    ADD CONSTRAINT onward_tenants_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.onward_totals
    ADD CONSTRAINT onward_totals_pkey PRIMARY KEY (task, queue, measure);
ALTER TABLE ONLY public.onward_turns
    ADD CONSTRAINT onward_turns_pkey PRIMARY KEY (owner, lock);
ALTER TABLE ONLY public.onward_undelivered
    ADD CONSTRAINT onward_undelivered_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.onward_work_order
    ADD CONSTRAINT onward_work_order_pkey PRIMARY KEY (job_id);
ALTER TABLE ONLY public.onward_workers
    ADD CONSTRAINT onward_workers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.onward_workflows
    ADD CONSTRAINT onward_workflows_pkey PRIMARY KEY (id);
CREATE INDEX onward_breakers_name ON public.onward_breakers USING btree (name, gate);
CREATE INDEX onward_deferred_due ON public.onward_deferred USING btree (due_at);
CREATE INDEX onward_deferred_owner ON public.onward_deferred USING btree (owner, kind) WHERE (owner IS NOT NULL);
CREATE INDEX onward_edges_parent ON public.onward_edges USING btree (parent, done);
CREATE INDEX onward_events_job ON public.onward_events USING btree (job_id);
CREATE INDEX onward_gates_check ON public.onward_gates USING btree (check_at) WHERE (check_at IS NOT NULL);
CREATE INDEX onward_holds_gate ON public.onward_holds USING btree (gate, until);
CREATE INDEX onward_jobs_claim ON public.onward_jobs USING btree (task, queue, priority DESC, tenant, due_at, id) WHERE (state = 'queued'::text);
CREATE INDEX onward_jobs_expiry ON public.onward_jobs USING btree (expires_at) WHERE ((expires_at IS NOT NULL) AND (attempt = 0) AND (ended_at IS NULL));
CREATE INDEX onward_jobs_failed ON public.onward_jobs USING btree (ended_at, id) WHERE (state = 'failed'::text);
CREATE INDEX onward_jobs_gate ON public.onward_jobs USING btree (gate, priority DESC, tenant, due_at, id) WHERE (gate IS NOT NULL);
CREATE INDEX onward_jobs_state ON public.onward_jobs USING btree (state, id) WHERE (state <> 'queued'::text);
CREATE INDEX onward_jobs_tenant ON public.onward_jobs USING btree (tenant, state, due_at) WHERE ((tenant <> ''::text) AND ((state = 'queued'::text) OR (state = 'running'::text) OR (gate IS NOT NULL)));
CREATE INDEX onward_jobs_tenant_queues ON public.onward_jobs USING btree (task, queue, due_at, id) WHERE ((tenant <> ''::text) AND (state = 'queued'::text));
CREATE INDEX onward_jobs_wake ON public.onward_jobs USING btree (wake_at, id) WHERE (wake_at IS NOT NULL);
CREATE INDEX onward_jobs_workflow ON public.onward_jobs USING btree (workflow, id) WHERE (workflow IS NOT NULL);
CREATE INDEX onward_joins_joiner ON public.onward_joins USING btree (joiner);
CREATE INDEX onward_joins_set ON public.onward_joins USING btree (join_set) WHERE (join_set IS NOT NULL);
CREATE INDEX onward_keys_job ON public.onward_keys USING btree (job_id);
CREATE INDEX onward_labels_job ON public.onward_labels USING btree (job_id);
CREATE INDEX onward_messages_order ON public.onward_messages USING btree (job_id, topic, "position");
CREATE INDEX onward_records_begun ON public.onward_records USING btree (job_id) WHERE (status = ANY (ARRAY['intent'::text, 'unproven'::text]));
CREATE INDEX onward_runs_going ON public.onward_runs USING btree (schedule) WHERE (going = 1);
CREATE INDEX onward_schedules_wake ON public.onward_schedules USING btree (app, wake_at) WHERE (wake_at IS NOT NULL);
CREATE INDEX onward_slot_gaps_job ON public.onward_slot_gaps USING btree (job_id) WHERE (job_id IS NOT NULL);
CREATE INDEX onward_turns_line ON public.onward_turns USING btree (lock, since, owner);
CREATE INDEX onward_undelivered_due ON public.onward_undelivered USING btree (task, isolated, retry_at) WHERE ((retry_at IS NOT NULL) AND (worker IS NULL));
CREATE INDEX onward_undelivered_held ON public.onward_undelivered USING btree (worker) WHERE (worker IS NOT NULL);
CREATE INDEX onward_undelivered_job ON public.onward_undelivered USING btree (job_id);
CREATE INDEX onward_undelivered_listener ON public.onward_undelivered USING btree (listener, id);
CREATE INDEX onward_work_order_ended ON public.onward_work_order USING btree (workflow, ended_at, job_id);
CREATE INDEX onward_work_order_failed ON public.onward_work_order USING btree (failed_region) WHERE (failed_region IS NOT NULL);
CREATE INDEX onward_workflows_blamed ON public.onward_workflows USING btree (id) WHERE (blame IS NOT NULL);
CREATE INDEX onward_workflows_phase ON public.onward_workflows USING btree (phase, ended_at);
