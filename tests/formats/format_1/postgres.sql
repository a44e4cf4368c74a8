CREATE TABLE public.onward_attempts (
    job_id uuid NOT NULL,
    number integer NOT NULL,
    outcome text NOT NULL,
    started_at double precision NOT NULL,
    ended_at double precision NOT NULL,
    worker text NOT NULL,
    error text
);
CREATE TABLE public.onward_declarations (
    app text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL COLLATE pg_catalog."C",
    first_seen double precision NOT NULL,
    last_seen double precision NOT NULL,
    definition text NOT NULL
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
    tries integer DEFAULT 0 NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='0', vacuum_index_cleanup='on', vacuum_truncate='false');
CREATE TABLE public.onward_gates (
    name text NOT NULL COLLATE pg_catalog."C",
    size integer NOT NULL,
    check_at double precision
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
    result text
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='0', vacuum_index_cleanup='on', vacuum_truncate='false');
CREATE TABLE public.onward_joins (
    target uuid NOT NULL,
    joiner uuid NOT NULL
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
CREATE TABLE public.onward_minutes (
    minute integer NOT NULL,
    measure text NOT NULL COLLATE pg_catalog."C",
    amount double precision NOT NULL
);
CREATE TABLE public.onward_pauses (
    queue text NOT NULL COLLATE pg_catalog."C",
    since double precision NOT NULL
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
    value text
);
CREATE TABLE public.onward_runs (
    schedule uuid NOT NULL,
    number bigint NOT NULL,
    slot double precision NOT NULL,
    job_id uuid,
    going integer NOT NULL,
    skipped text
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
    previous_result text
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='0', vacuum_index_cleanup='on', vacuum_truncate='false');
CREATE TABLE public.onward_schema (
    version integer NOT NULL,
    applied_at double precision NOT NULL
);
CREATE TABLE public.onward_tasks (
    name text NOT NULL COLLATE pg_catalog."C",
    spec text NOT NULL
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
    schedules text NOT NULL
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
INSERT INTO public.onward_attempts VALUES ('01a2cab9-f750-79a3-87ea-2991c72f741d', 1, 'failed', 1798697515.5413258, 1798697515.8567538, 'host-2404-3b4660af', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 86, in order\n    return unless_broken((receipt, ctx.metadata[\"seen\"]))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 71, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]');
INSERT INTO public.onward_attempts VALUES ('01a2cab9-f751-718f-8bf4-49fce3acb415', 1, 'failed', 1798697515.884246, 1798697515.8944619, 'host-2404-3b4660af', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 86, in order\n    return unless_broken((receipt, ctx.metadata[\"seen\"]))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 71, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]');
INSERT INTO public.onward_attempts VALUES ('01a2cab9-f75f-729f-807c-1e1b0cd364de', 1, 'failed', 1798697515.9080234, 1798697515.9112353, 'host-2404-3b4660af', '["JobInDoubt", "job 01a2cab9-f75f-729f-807c-1e1b0cd364de is in doubt: step ''wire'' may or may not have taken effect. Find out, then settle it with Job.resolve or `onward resolve`.", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 98, in <lambda>\n    return ctx.step(\"wire\", lambda: unless_broken(effect(\"wire\")), once=True)\n                                    ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 71, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n\nThe above exception was the direct cause of the following exception:\n\nonward.model.errors.JobInDoubt: job 01a2cab9-f75f-729f-807c-1e1b0cd364de is in doubt: step ''wire'' may or may not have taken effect. Find out, then settle it with Job.resolve or `onward resolve`.\n"]');
INSERT INTO public.onward_attempts VALUES ('01a2cab9-f762-7c10-89b3-3469ee4ecc7a', 1, 'suspended', 1798697515.9210389, 1798697516.0126214, 'host-2404-3b4660af', NULL);
INSERT INTO public.onward_attempts VALUES ('01a2cab9-f766-7296-afc3-6a83b06c0015', 1, 'failed', 1798697516.0830233, 1798697516.1081464, 'host-2404-3b4660af', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 86, in order\n    return unless_broken((receipt, ctx.metadata[\"seen\"]))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 71, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]');
INSERT INTO public.onward_attempts VALUES ('01a2cab9-fc63-7bd6-be93-25841b6ad695', 1, 'failed', 1798697516.1774044, 1798697516.1775084, 'host-2404-3b4660af', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 123, in take_back\n    return effect(f\"undo {unless_broken(ctx.undone_result)}\")\n                          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 71, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]');
INSERT INTO public.onward_attempts VALUES ('01a2cab9-f75f-7cc0-9857-727eb4afeb69', 1, 'suspended', 1798697515.9123833, 1798697516.1899111, 'host-2404-3b4660af', NULL);
INSERT INTO public.onward_attempts VALUES ('01a2cab9-f760-731c-9877-1e4b035d529b', 1, 'suspended', 1798697515.912555, 1798697516.184107, 'host-2404-3b4660af', NULL);
INSERT INTO public.onward_declarations VALUES ('shop', 'yearly', '4c9e84a07d84f41e99923f4acd81e7a6', 1798697515.227403, 1798697515.227403, '["yearly", "{\"end\": null, \"skip\": [], \"start\": null, \"trigger\": {\"dialect\": \"quartz\", \"expr\": \"0 0 12 1 1 ? 2099\", \"kind\": \"cron\", \"tz\": \"Europe/Berlin\"}}", "{\"jobs\": [[[\"shop.report\", \"default\", 0, null, [], null, null, null, null, null, false, false], \"[]\"]]}", "shop.report", "once", "skip"]');
INSERT INTO public.onward_edges VALUES ('01a2cab9-f763-75cf-b550-08cbe20209d9', 1, '01a2cab9-f763-75cf-b550-08cbe20209d8', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cab9-f763-75cf-b550-08cbe20209da', 0, '01a2cab9-f763-75cf-b550-08cbe20209d9', 'need', 0);
INSERT INTO public.onward_edges VALUES ('01a2cab9-f763-75cf-b550-08cbe20209d9', 0, '01a2cab9-f763-75cf-b550-08cbe20209d7', 'need', 1);
INSERT INTO public.onward_edges VALUES ('01a2cab9-f766-7296-afc3-6a83b06c0015', -1, '01a2cab9-f766-7296-afc3-6a83b06c0014', 'need', 1);
INSERT INTO public.onward_events VALUES ('01a2cab9-fd02-7a4a-95a2-4ec3433efb25', 'cancelled', '01a2cab9-fcff-7892-ab7b-6ea7ac6444fd', 'shop.echo', 'default', 0, NULL, NULL, 0);
INSERT INTO public.onward_gates VALUES ('limit:shop.hang', 1, NULL);
INSERT INTO public.onward_holds VALUES ('01a2cab9-f751-7e6a-b502-055d7262b39d', 1, 'limit:shop.hang', '01a2cab9-f751-7e6a-b502-055d7262b39d:1', NULL, NULL);
INSERT INTO public.onward_holds VALUES ('01a2cab9-f751-7e6a-b502-055d7262b39d', 1, 'rate:shop.hang', '01a2cab9-f751-7e6a-b502-055d7262b39d:1', 1, 1798697516.517601);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f74e-7b0e-85ee-4bfacb6351bb', 1798697514.830839, 1798697514.830839, 5, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'queued', 'shop.echo', 'paused', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{"labels":["queued"],"redact":[["card",1]]}', NULL, '[{"$onward":"dict","items":[[{"$onward":"tuple","items":[1,2]},[{"$onward":"dataclass","class":"shop:Line","fields":{"size":{"$onward":"enum","class":"shop:Size","name":"LARGE"},"price":{"$onward":"Decimal","value":"9.90"}}},{"$onward":"set","items":[{"$onward":"bytes","value":"AP8="}]},{"$onward":"UUID","value":"00000000-0000-0000-0000-000000000007"},"\u0000\udc80"]],["when",{"$onward":"tuple","items":[{"$onward":"datetime","value":"2026-01-02T03:04:05+00:00"},{"$onward":"timedelta","days":0,"seconds":3600,"microseconds":0},{"$onward":"float","value":"inf"}]}]]}]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f74f-7aa1-b723-6d29aac141a5', 1798697514.831779, 4952297514.8317795, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'scheduled', 'shop.echo', 'default', 4952297514.8317795, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{"labels":["delayed"],"redact":[["card",1]]}', NULL, '["delayed"]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f763-75cf-b550-08cbe20209d8', 1798697514.851624, 1798697514.851624, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'queued', 'shop.echo', 'paused', NULL, NULL, NULL, NULL, '01a2cab9-f763-75cf-b550-08cbe20209da', NULL, NULL, NULL, NULL, NULL, NULL, '{"redact":[["card",1]]}', NULL, '[2]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f763-75cf-b550-08cbe20209da', 1798697514.851624, 1798697514.851624, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 'waiting', 'shop.echo', 'default', NULL, NULL, NULL, NULL, '01a2cab9-f763-75cf-b550-08cbe20209da', NULL, NULL, NULL, NULL, NULL, NULL, '{"labels":["workflow"],"redact":[["card",1]],"inputs":true}', NULL, '[{"$onward":"output","index":0}]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f751-7821-8310-4fe5f2ab4425', 1798697514.833577, 1798697514.833577, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'waiting', 'shop.echo', 'default', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'turn:01a2cab9-f751-7821-8310-4fe5f2ab4425', NULL, NULL, NULL, '{"labels":["locked"],"lock":"l","redact":[["card",1]]}', NULL, '["locked"]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f751-7e6a-b502-055d7262b39d', 1798697514.833965, 1798697514.833965, 1, 1, 1, 0, 0, 0, 0, 1, 0, 0, 'running', 'shop.hang', 'default', NULL, NULL, 1798697515.267601, NULL, NULL, NULL, NULL, NULL, 'host-2404-3b4660af', NULL, NULL, '{"labels":["running"]}', NULL, '["running"]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f750-79a3-87ea-2991c72f741d', 1798697514.8327, 1798697514.8327, 0, 1, 1, 1, 0, 0, 0, 0, 1, 0, 'failed', 'shop.order', 'default', NULL, NULL, 1798697515.5413258, 1798697515.8567538, NULL, NULL, NULL, NULL, 'host-2404-3b4660af', 'failed', NULL, '{"labels":["failed"]}', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 86, in order\n    return unless_broken((receipt, ctx.metadata[\"seen\"]))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 71, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]', '["failed"]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f751-718f-8bf4-49fce3acb415', 1798697514.83317, 4952297515.894462, 0, 1, 1, 1, 0, 0, 0, 1, 1, 0, 'scheduled', 'shop.order', 'default', 4952297515.894462, NULL, 1798697515.884246, NULL, NULL, NULL, NULL, NULL, 'host-2404-3b4660af', 'failed', NULL, '{"retry":{"kind":"fixed","first":3153600000.0,"retries":1,"on":["builtins:OSError"]},"labels":["retrying"],"lock":"l"}', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 86, in order\n    return unless_broken((receipt, ctx.metadata[\"seen\"]))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 71, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]', '["retrying"]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f752-7402-a17d-00e3c1a237b7', 1798697514.834312, 1798697514.834312, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 'waiting', 'shop.hang', 'default', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'limit:shop.hang', NULL, NULL, NULL, '{"labels":["limited"]}', NULL, '["limited"]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f75f-729f-807c-1e1b0cd364de', 1798697514.847326, 1798697514.847326, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0, 'in_doubt', 'shop.wire', 'default', NULL, NULL, 1798697515.9080234, NULL, NULL, NULL, NULL, NULL, 'host-2404-3b4660af', 'failed', NULL, '{"labels":["doubt"]}', '["JobInDoubt", "job 01a2cab9-f75f-729f-807c-1e1b0cd364de is in doubt: step ''wire'' may or may not have taken effect. Find out, then settle it with Job.resolve or `onward resolve`.", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 98, in <lambda>\n    return ctx.step(\"wire\", lambda: unless_broken(effect(\"wire\")), once=True)\n                                    ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 71, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n\nThe above exception was the direct cause of the following exception:\n\nonward.model.errors.JobInDoubt: job 01a2cab9-f75f-729f-807c-1e1b0cd364de is in doubt: step ''wire'' may or may not have taken effect. Find out, then settle it with Job.resolve or `onward resolve`.\n"]', '[]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f762-7c10-89b3-3469ee4ecc7a', 1798697514.850868, 1798697516.019824, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0, 'waiting', 'shop.parent', 'default', NULL, NULL, 1798697515.9210389, NULL, NULL, NULL, NULL, NULL, 'host-2404-3b4660af', 'suspended', NULL, '{"labels":["joining"]}', NULL, '[]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f763-75cf-b550-08cbe20209d7', 1798697514.851624, 1798697514.851624, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'succeeded', 'shop.echo', 'default', NULL, NULL, 1798697516.0198393, 1798697516.0199032, '01a2cab9-f763-75cf-b550-08cbe20209da', NULL, NULL, NULL, 'host-2404-3b4660af', NULL, NULL, '{"redact":[["card",1]]}', NULL, '[1]', '1');
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f766-7296-afc3-6a83b06c0014', 1798697514.854377, 1798697514.854377, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'succeeded', 'shop.echo', 'default', NULL, NULL, 1798697516.0199192, 1798697516.0199363, '01a2cab9-f766-7296-afc3-6a83b06c0015', NULL, NULL, NULL, 'host-2404-3b4660af', NULL, NULL, '{"redact":[["card",1]],"workflow_lock":"m"}', NULL, '["work"]', '"work"');
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f763-75cf-b550-08cbe20209d9', 1798697514.851624, 1798697514.851624, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 'waiting', 'onward.group', 'default', NULL, NULL, NULL, NULL, '01a2cab9-f763-75cf-b550-08cbe20209da', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '[]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f766-7296-afc3-6a83b06c0015', 1798697514.854377, 1798697514.854377, 0, 1, 1, 1, 0, 0, 0, 1, 1, 0, 'failed', 'shop.order', 'default', NULL, NULL, 1798697516.0830233, 1798697516.1081464, '01a2cab9-f766-7296-afc3-6a83b06c0015', NULL, NULL, NULL, 'host-2404-3b4660af', 'failed', NULL, '{"labels":["stuck"],"workflow_lock":"m"}', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 86, in order\n    return unless_broken((receipt, ctx.metadata[\"seen\"]))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 71, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]', '["stuck"]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f773-7152-a0ae-5974e1e503ad', 1798697514.866843, 1798697514.866843, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 'succeeded', 'shop.report', 'default', NULL, NULL, 1798697516.1534975, 1798697516.1536067, NULL, NULL, NULL, NULL, 'host-2404-3b4660af', NULL, NULL, '{"schedule":"stored","schedule_id":"01a2cab9-f768-782a-b731-23899be2b892","scheduled_for":1798697514.866843,"exclusive":"01a2cab9-f768-782a-b731-23899be2b892"}', NULL, '[]', '1');
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f75f-7cc0-9857-727eb4afeb69', 1798697514.847873, 4952297516.190532, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0, 'scheduled', 'shop.fall_back', 'default', 4952297516.190532, NULL, 1798697515.9123833, NULL, NULL, NULL, NULL, NULL, 'host-2404-3b4660af', 'suspended', NULL, '{"labels":["sleeping"]}', NULL, '[]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f760-731c-9877-1e4b035d529b', 1798697514.848255, 1798697516.190532, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0, 'waiting', 'shop.approve', 'default', NULL, NULL, 1798697515.912555, NULL, NULL, NULL, NULL, NULL, 'host-2404-3b4660af', 'suspended', NULL, '{"labels":["receiving"]}', NULL, '[]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-fcff-7892-ab7b-6ea7ac6444fd', 1798697516.287895, 1798697516.287895, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'cancelled', 'shop.echo', 'default', NULL, NULL, NULL, 1798697516.288854, NULL, NULL, NULL, NULL, NULL, NULL, 'it was cancelled on request', '{"labels":["cancelled"],"redact":[["card",1]]}', NULL, '["cancelled"]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-f746-7609-b293-638b4b5e56ba', 1798697514.8226, 1798697514.8226, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 'succeeded', 'shop.echo', 'default', NULL, NULL, 1798697515.540996, 1798697515.5415542, NULL, NULL, NULL, NULL, 'host-2404-3b4660af', NULL, NULL, '{"labels":["succeeded"],"redact":[["card",1]]}', NULL, '{"args":[{"$onward":"dict","items":[[{"$onward":"tuple","items":[1,2]},[{"$onward":"dataclass","class":"shop:Line","fields":{"size":{"$onward":"enum","class":"shop:Size","name":"LARGE"},"price":{"$onward":"Decimal","value":"9.90"}}},{"$onward":"set","items":[{"$onward":"bytes","value":"AP8="}]},{"$onward":"UUID","value":"00000000-0000-0000-0000-000000000007"},"\u0000\udc80"]],["when",{"$onward":"tuple","items":[{"$onward":"datetime","value":"2026-01-02T03:04:05+00:00"},{"$onward":"timedelta","days":0,"seconds":3600,"microseconds":0},{"$onward":"float","value":"inf"}]}]]}],"kwargs":{"card":"4242 4242"}}', '{"$onward":"dict","items":[[{"$onward":"tuple","items":[1,2]},[{"$onward":"dataclass","class":"shop:Line","fields":{"size":{"$onward":"enum","class":"shop:Size","name":"LARGE"},"price":{"$onward":"Decimal","value":"9.90"}}},{"$onward":"set","items":[{"$onward":"bytes","value":"AP8="}]},{"$onward":"UUID","value":"00000000-0000-0000-0000-000000000007"},"\u0000\udc80"]],["when",{"$onward":"tuple","items":[{"$onward":"datetime","value":"2026-01-02T03:04:05+00:00"},{"$onward":"timedelta","days":0,"seconds":3600,"microseconds":0},{"$onward":"float","value":"inf"}]}]]}');
INSERT INTO public.onward_jobs VALUES ('01a2cab9-fb98-70d4-945c-336b980a38ef', 1798697515.975564, 1798697515.975564, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 'queued', 'shop.echo', 'paused', NULL, NULL, NULL, NULL, NULL, '01a2cab9-f762-7c10-89b3-3469ee4ecc7a', NULL, NULL, NULL, NULL, NULL, '{"redact":[["card",1]]}', NULL, '["child"]', NULL);
INSERT INTO public.onward_jobs VALUES ('01a2cab9-fc5f-7247-8ad5-7aaa0b9c7d94', 1798697516.109032, 1798697516.109032, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 'succeeded', 'shop.alert', 'default', NULL, NULL, 1798697516.1743379, 1798697516.174767, NULL, '01a2cab9-f766-7296-afc3-6a83b06c0015', NULL, NULL, 'host-2404-3b4660af', NULL, NULL, '{"failure":"{\"$onward\":\"dataclass\",\"class\":\"onward.model.failure:Failure\",\"fields\":{\"job_id\":\"01a2cab9-f766-7296-afc3-6a83b06c0015\",\"task\":\"shop.order\",\"error\":{\"$onward\":\"dataclass\",\"class\":\"onward.model.failure:ErrorInfo\",\"fields\":{\"type\":\"ConnectionError\",\"message\":\"the service is down\",\"traceback\":\"Traceback (most recent call last):\\n  File \\\"/srv/shop/shop.py\\\", line 86, in order\\n    return unless_broken((receipt, ctx.metadata[\\\"seen\\\"]))\\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\\n  File \\\"/srv/shop/shop.py\\\", line 71, in unless_broken\\n    raise ConnectionError(\\\"the service is down\\\")\\nConnectionError: the service is down\\n\"}}}}"}', NULL, '[]', 'null');
INSERT INTO public.onward_jobs VALUES ('01a2cab9-fc63-7bd6-be93-25841b6ad695', 1798697516.109032, 1798697516.109032, 0, 1, 1, 1, 0, 0, 0, 1, 1, 0, 'failed', 'shop.take_back', 'default', NULL, NULL, 1798697516.1774044, 1798697516.1775084, '01a2cab9-f766-7296-afc3-6a83b06c0015', NULL, NULL, NULL, 'host-2404-3b4660af', 'failed', NULL, '{"labels":["undo"],"undoes":"01a2cab9-f766-7296-afc3-6a83b06c0014","undone_result":"\"work\""}', '["ConnectionError", "the service is down", "Traceback (most recent call last):\n  File \"/srv/shop/shop.py\", line 123, in take_back\n    return effect(f\"undo {unless_broken(ctx.undone_result)}\")\n                          ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/shop/shop.py\", line 71, in unless_broken\n    raise ConnectionError(\"the service is down\")\nConnectionError: the service is down\n"]', '[]', NULL);
INSERT INTO public.onward_joins VALUES ('01a2cab9-fb98-70d4-945c-336b980a38ef', '01a2cab9-f762-7c10-89b3-3469ee4ecc7a');
INSERT INTO public.onward_keys VALUES ('keyshop.echok', 'key', '01a2cab9-f746-7609-b293-638b4b5e56ba', 'c128a230fbaed0bf079198b250b23483');
INSERT INTO public.onward_keys VALUES ('uniqueshop.echou', 'unique', '01a2cab9-f74e-7b0e-85ee-4bfacb6351bb', '');
INSERT INTO public.onward_keys VALUES ('replaceshop.echor', 'replace', '01a2cab9-f74f-7aa1-b723-6d29aac141a5', '');
INSERT INTO public.onward_keys VALUES ('keyshop.echow', 'key', '01a2cab9-f763-75cf-b550-08cbe20209da', 'c4894e01bb9de608cbddd1a4f484b030');
INSERT INTO public.onward_labels VALUES ('succeeded', '01a2cab9-f746-7609-b293-638b4b5e56ba');
INSERT INTO public.onward_labels VALUES ('queued', '01a2cab9-f74e-7b0e-85ee-4bfacb6351bb');
INSERT INTO public.onward_labels VALUES ('delayed', '01a2cab9-f74f-7aa1-b723-6d29aac141a5');
INSERT INTO public.onward_labels VALUES ('failed', '01a2cab9-f750-79a3-87ea-2991c72f741d');
INSERT INTO public.onward_labels VALUES ('retrying', '01a2cab9-f751-718f-8bf4-49fce3acb415');
INSERT INTO public.onward_labels VALUES ('locked', '01a2cab9-f751-7821-8310-4fe5f2ab4425');
INSERT INTO public.onward_labels VALUES ('running', '01a2cab9-f751-7e6a-b502-055d7262b39d');
INSERT INTO public.onward_labels VALUES ('limited', '01a2cab9-f752-7402-a17d-00e3c1a237b7');
INSERT INTO public.onward_labels VALUES ('doubt', '01a2cab9-f75f-729f-807c-1e1b0cd364de');
INSERT INTO public.onward_labels VALUES ('sleeping', '01a2cab9-f75f-7cc0-9857-727eb4afeb69');
INSERT INTO public.onward_labels VALUES ('receiving', '01a2cab9-f760-731c-9877-1e4b035d529b');
INSERT INTO public.onward_labels VALUES ('joining', '01a2cab9-f762-7c10-89b3-3469ee4ecc7a');
INSERT INTO public.onward_labels VALUES ('workflow', '01a2cab9-f763-75cf-b550-08cbe20209da');
INSERT INTO public.onward_labels VALUES ('stuck', '01a2cab9-f766-7296-afc3-6a83b06c0015');
INSERT INTO public.onward_labels VALUES ('undo', '01a2cab9-fc63-7bd6-be93-25841b6ad695');
INSERT INTO public.onward_labels VALUES ('cancelled', '01a2cab9-fcff-7892-ab7b-6ea7ac6444fd');
INSERT INTO public.onward_minutes VALUES (29978291, 'outcome:succeeded', 1);
INSERT INTO public.onward_minutes VALUES (29978291, 'delay:sum', 4.608967065811157);
INSERT INTO public.onward_minutes VALUES (29978291, 'duration:sum', 0.4209959496420197);
INSERT INTO public.onward_minutes VALUES (29978291, 'failed', 1);
INSERT INTO public.onward_minutes VALUES (29978291, 'outcome:failed', 3);
INSERT INTO public.onward_minutes VALUES (29978291, 'outcome:suspended', 1);
INSERT INTO public.onward_minutes VALUES (29978291, 'retried', 1);
INSERT INTO public.onward_pauses VALUES ('paused', 1798697514.821164);
INSERT INTO public.onward_records VALUES ('01a2cab9-f760-731c-9877-1e4b035d529b', 'signal', 'early', 'done', NULL, 0, 0, 1798697514.848627, NULL, '{"$onward":"tuple","items":[1]}');
INSERT INTO public.onward_records VALUES ('01a2cab9-f766-7296-afc3-6a83b06c0014', 'call_undo', '0', 'done', NULL, 0, 0, 1798697514.854377, NULL, '["shop.take_back", "default", 0, "{\"labels\":[\"undo\"]}", "[]", [], []]');
INSERT INTO public.onward_records VALUES ('01a2cab9-f751-7e6a-b502-055d7262b39d', 'step', 'charge', 'done', 'plain', 1, 1, 1798697515.488623, NULL, '"charge running"');
INSERT INTO public.onward_records VALUES ('01a2cab9-f750-79a3-87ea-2991c72f741d', 'step', 'charge', 'done', 'plain', 1, 1, 1798697515.853408, NULL, '"charge failed"');
INSERT INTO public.onward_records VALUES ('01a2cab9-f750-79a3-87ea-2991c72f741d', 'metadata', 'seen', 'done', NULL, 0, 1, 1798697515.859699, NULL, '{"$onward":"tuple","items":[1]}');
INSERT INTO public.onward_records VALUES ('01a2cab9-f750-79a3-87ea-2991c72f741d', 'progress', 'progress', 'done', NULL, 0, 1, 1798697515.863023, NULL, '[1, 2]');
INSERT INTO public.onward_records VALUES ('01a2cab9-f751-718f-8bf4-49fce3acb415', 'step', 'charge', 'done', 'plain', 1, 1, 1798697515.885307, NULL, '"charge retrying"');
INSERT INTO public.onward_records VALUES ('01a2cab9-f751-718f-8bf4-49fce3acb415', 'metadata', 'seen', 'done', NULL, 0, 1, 1798697515.886721, NULL, '{"$onward":"tuple","items":[1]}');
INSERT INTO public.onward_records VALUES ('01a2cab9-f751-718f-8bf4-49fce3acb415', 'progress', 'progress', 'done', NULL, 0, 1, 1798697515.89565, NULL, '[1, 2]');
INSERT INTO public.onward_records VALUES ('01a2cab9-f75f-729f-807c-1e1b0cd364de', 'step', 'wire', 'intent', 'once', 1, 1, 1798697515.909382, NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cab9-f762-7c10-89b3-3469ee4ecc7a', 'step', 'child', 'done', 'spawn', 1, 1, 1798697515.975564, NULL, '"01a2cab9-fb98-70d4-945c-336b980a38ef"');
INSERT INTO public.onward_records VALUES ('01a2cab9-f762-7c10-89b3-3469ee4ecc7a', 'join', '01a2cab9-fb98-70d4-945c-336b980a38ef', 'waiting', NULL, 2, 1, 1798697516.01066, NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cab9-f766-7296-afc3-6a83b06c0015', 'step', 'charge', 'done', 'plain', 1, 1, 1798697516.098908, NULL, '"charge stuck"');
INSERT INTO public.onward_records VALUES ('01a2cab9-f766-7296-afc3-6a83b06c0015', 'metadata', 'seen', 'done', NULL, 0, 1, 1798697516.107852, NULL, '{"$onward":"tuple","items":[1]}');
INSERT INTO public.onward_records VALUES ('01a2cab9-f766-7296-afc3-6a83b06c0015', 'progress', 'progress', 'done', NULL, 0, 1, 1798697516.109032, NULL, '[1, 2]');
INSERT INTO public.onward_records VALUES ('01a2cab9-f75f-7cc0-9857-727eb4afeb69', 'step', 'primary', 'error', 'plain', 1, 1, 1798697516.178949, NULL, '{"classes": ["builtins:ConnectionError", "builtins:OSError", "builtins:Exception"], "message": "the service is down", "args": [{"value": "the service is down"}], "attributes": {}, "tries": 1}');
INSERT INTO public.onward_records VALUES ('01a2cab9-f760-731c-9877-1e4b035d529b', 'receive', 'early', 'done', NULL, 1, 1, 1798697516.179413, NULL, '{"$onward":"tuple","items":[1]}');
INSERT INTO public.onward_records VALUES ('01a2cab9-f760-731c-9877-1e4b035d529b', 'receive', 'late', 'waiting', NULL, 2, 1, 1798697516.183533, NULL, NULL);
INSERT INTO public.onward_records VALUES ('01a2cab9-f75f-7cc0-9857-727eb4afeb69', 'step', 'fallback', 'done', 'plain', 2, 1, 1798697516.182861, NULL, '"fallback"');
INSERT INTO public.onward_records VALUES ('01a2cab9-f75f-7cc0-9857-727eb4afeb69', 'sleep', 'rest', 'waiting', NULL, 3, 1, 1798697516.190532, 4952297516.190532, NULL);
INSERT INTO public.onward_runs VALUES ('01a2cab9-f768-782a-b731-23899be2b892', 1, 1798697514.866843, '01a2cab9-f773-7152-a0ae-5974e1e503ad', 0, NULL);
INSERT INTO public.onward_schedules VALUES ('01a2cab9-f8e7-7a99-a124-61bd0236f26e', 'shop', 'yearly', '4c9e84a07d84f41e99923f4acd81e7a6', 'shop.report', 'once', 'skip', 1798697515.236237, 0, 0, 0, 4070948400, 4070948400, NULL, '{"end": null, "skip": [], "start": null, "trigger": {"dialect": "quartz", "expr": "0 0 12 1 1 ? 2099", "kind": "cron", "tz": "Europe/Berlin"}}', '{"jobs": [[["shop.report", "default", 0, null, [], null, null, null, null, null, false, false], "[]"]]}', NULL);
INSERT INTO public.onward_schedules VALUES ('01a2cab9-f768-782a-b731-23899be2b892', '', 'stored', 'bef8101bfb1c9c6e2af6cfcde1c0e19f', 'shop.report', 'once', 'skip', 1798697514.855647, 0, 0, 1, 4952297514.855647, 4952297514.855647, NULL, '{"end": null, "skip": [], "start": null, "trigger": {"count": null, "kind": "every", "seconds": 3153600000.0, "tz": "UTC"}}', '{"jobs": [[["shop.report", "default", 0, null, [], null, null, null, null, null, false, false], "[]"]]}', '1');
INSERT INTO public.onward_schema VALUES (1, 1798697514.776728);
INSERT INTO public.onward_tasks VALUES ('shop.alert', '{"name": "shop.alert", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}');
INSERT INTO public.onward_tasks VALUES ('shop.approve', '{"name": "shop.approve", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}');
INSERT INTO public.onward_tasks VALUES ('shop.echo', '{"name": "shop.echo", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [["card", 1]], "parameters": [["value", 1, false], ["card", 1, true]], "events": ["cancelled"], "spelled_out": [], "keep": 3153600000.0}');
INSERT INTO public.onward_tasks VALUES ('shop.fall_back', '{"name": "shop.fall_back", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}');
INSERT INTO public.onward_tasks VALUES ('shop.hang', '{"name": "shop.hang", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [["shop.hang", 1, null, null, null, null], ["shop.hang", 100, 1.0, null, null, null]], "redact": [], "parameters": [["name", 1, false]], "events": [], "spelled_out": [], "keep": 3153600000.0}');
INSERT INTO public.onward_tasks VALUES ('shop.order', '{"name": "shop.order", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "delays", "waits": []}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [["name", 1, false]], "events": [], "spelled_out": [], "keep": 3153600000.0}');
INSERT INTO public.onward_tasks VALUES ('shop.parent', '{"name": "shop.parent", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}');
INSERT INTO public.onward_tasks VALUES ('shop.report', '{"name": "shop.report", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}');
INSERT INTO public.onward_tasks VALUES ('shop.take_back', '{"name": "shop.take_back", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "delays", "waits": []}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}');
INSERT INTO public.onward_tasks VALUES ('shop.wire', '{"name": "shop.wire", "aliases": [], "is_async": false, "queue": "default", "priority": 0, "retry": {"kind": "exponential", "first": 3.0, "factor": 3.0, "retries": 10, "cap": 86400.0, "jitter": 0.1}, "timeout": null, "recover": true, "gates": [], "redact": [], "parameters": [], "events": [], "spelled_out": [], "keep": 3153600000.0}');
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'delay:sum', 0.7183969020843506);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:0.005', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:0.025', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:0.1', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:0.25', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'duration:sum', 0.0005576599996857112);
INSERT INTO public.onward_totals VALUES ('shop.echo', 'default', 'outcome:succeeded', 1);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'delay:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'delay:le:10.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'delay:le:120.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'delay:le:2.5', 2);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'delay:le:30.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'delay:le:3600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'delay:le:600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'delay:sum', 1.7597019672393799);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'duration:le:0.025', 1);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'duration:le:0.1', 1);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'duration:le:0.25', 1);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'duration:le:1.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'duration:le:10.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'duration:le:120.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'duration:le:2.5', 2);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'duration:le:30.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'duration:le:3600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'duration:le:600.0', 2);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'duration:sum', 0.32564377784729004);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'failed', 1);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'outcome:failed', 2);
INSERT INTO public.onward_totals VALUES ('shop.order', 'default', 'retried', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'delay:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'delay:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'delay:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'delay:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'delay:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'delay:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'delay:sum', 1.0701708793640137);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'duration:le:0.1', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'duration:le:0.25', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'duration:le:1.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'duration:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'duration:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'duration:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'duration:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'duration:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'duration:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'duration:sum', 0.0915825366973877);
INSERT INTO public.onward_totals VALUES ('shop.parent', 'default', 'outcome:suspended', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'delay:le:10.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'delay:le:120.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'delay:le:2.5', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'delay:le:30.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'delay:le:3600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'delay:le:600.0', 1);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'delay:sum', 1.060697317123413);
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
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'duration:sum', 0.00321197509765625);
INSERT INTO public.onward_totals VALUES ('shop.wire', 'default', 'outcome:failed', 1);
INSERT INTO public.onward_turns VALUES ('01a2cab9-f751-718f-8bf4-49fce3acb415', 'l', 1, 1798697514.83317);
INSERT INTO public.onward_turns VALUES ('01a2cab9-f751-7821-8310-4fe5f2ab4425', 'l', 0, 1798697514.833577);
INSERT INTO public.onward_turns VALUES ('01a2cab9-f766-7296-afc3-6a83b06c0015', 'm', 1, 1798697514.854377);
INSERT INTO public.onward_workers VALUES ('host-2404-3b4660af', 5, 1798697516.060259, 1798697515.234998, 1, 0, 2404, 'host', 'shop', NULL, '["shop.echo", "shop.order", "shop.hang", "shop.wire", "shop.fall_back", "shop.approve", "shop.parent", "shop.take_back", "shop.alert", "shop.report"]', '["4c9e84a07d84f41e99923f4acd81e7a6"]');
INSERT INTO public.onward_workflows VALUES ('01a2cab9-f763-75cf-b550-08cbe20209da', 'open', 3, 0, 0, NULL, NULL, NULL);
INSERT INTO public.onward_workflows VALUES ('01a2cab9-f766-7296-afc3-6a83b06c0015', 'stuck', 1, 1, 0, '01a2cab9-f766-7296-afc3-6a83b06c0015', 'm', NULL);
ALTER TABLE ONLY public.onward_attempts
    ADD CONSTRAINT onward_attempts_pkey PRIMARY KEY (job_id, number);
ALTER TABLE ONLY public.onward_declarations
    ADD CONSTRAINT onward_declarations_pkey PRIMARY KEY (app, name, digest);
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
ALTER TABLE ONLY public.onward_minutes
    ADD CONSTRAINT onward_minutes_pkey PRIMARY KEY (minute, measure);
ALTER TABLE ONLY public.onward_pauses
    ADD CONSTRAINT onward_pauses_pkey PRIMARY KEY (queue);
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
ALTER TABLE ONLY public.onward_tasks
    ADD CONSTRAINT onward_tasks_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.onward_totals
    ADD CONSTRAINT onward_totals_pkey PRIMARY KEY (task, queue, measure);
ALTER TABLE ONLY public.onward_turns
    ADD CONSTRAINT onward_turns_pkey PRIMARY KEY (owner, lock);
ALTER TABLE ONLY public.onward_workers
    ADD CONSTRAINT onward_workers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.onward_workflows
    ADD CONSTRAINT onward_workflows_pkey PRIMARY KEY (id);
CREATE INDEX onward_edges_parent ON public.onward_edges USING btree (parent);
CREATE INDEX onward_gates_check ON public.onward_gates USING btree (check_at) WHERE (check_at IS NOT NULL);
CREATE INDEX onward_holds_gate ON public.onward_holds USING btree (gate, until);
CREATE INDEX onward_jobs_claim ON public.onward_jobs USING btree (task, queue, priority DESC, due_at, id) WHERE (state = 'queued'::text);
CREATE INDEX onward_jobs_expiry ON public.onward_jobs USING btree (expires_at) WHERE ((expires_at IS NOT NULL) AND (attempt = 0) AND (ended_at IS NULL));
CREATE INDEX onward_jobs_gate ON public.onward_jobs USING btree (gate, priority DESC, due_at, id) WHERE (gate IS NOT NULL);
CREATE INDEX onward_jobs_state ON public.onward_jobs USING btree (state, id) WHERE (state <> 'queued'::text);
CREATE INDEX onward_jobs_wake ON public.onward_jobs USING btree (wake_at, id) WHERE (wake_at IS NOT NULL);
CREATE INDEX onward_jobs_workflow ON public.onward_jobs USING btree (workflow) WHERE (workflow IS NOT NULL);
CREATE INDEX onward_joins_joiner ON public.onward_joins USING btree (joiner);
CREATE INDEX onward_keys_job ON public.onward_keys USING btree (job_id);
CREATE INDEX onward_labels_job ON public.onward_labels USING btree (job_id);
CREATE INDEX onward_runs_going ON public.onward_runs USING btree (schedule) WHERE (going = 1);
CREATE INDEX onward_schedules_wake ON public.onward_schedules USING btree (app, wake_at) WHERE (wake_at IS NOT NULL);
CREATE INDEX onward_turns_line ON public.onward_turns USING btree (lock, since, owner);
CREATE INDEX onward_workflows_phase ON public.onward_workflows USING btree (phase, ended_at);
