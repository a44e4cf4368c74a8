"""The statements of `reach`. Each defines `reached (id, kind, via)`, which `SUMMARY` counts.

`via` is the workflow through which a job is reached, or is empty if the job was spawned. The walks stay in
the database, because a workflow can have any number of members. They use outer joins, set operations and
subqueries by id, which leave a planner no choice but the indexes. A NULL id is where a walk has ended.
"""

from onward.model.task_spec import may_have_option_sql
from onward.store.workflows.descendants import has_spawned

# The values of `kind`. Of two for one job, the higher holds.
RETRIED_OR_CANCELLED, DELETED, _CHOSEN = 1, 2, 3
# These come instead in the rows that name what a retry would refuse.
NEEDS_A_DELETED_JOB, SPAWNED_A_ROLLED_BACK_JOB = -1, -2

_UNSUCCESSFUL = "state || '' IN ('failed', 'cancelled')"
_GOES_ON = "state || '' NOT IN ('succeeded', 'failed', 'cancelled') AND cancel_reason IS NULL"
# `descendants.cancelled_with` reads the same reason.
_CANCELLED_WITH_ANCESTOR = (
    "(cancel_reason LIKE 'its parent % (%) was cancelled' "
    "OR cancel_reason LIKE 'its ancestor % (%) was cancelled')"
)
_THAT_ANCESTOR = "substr(cancel_reason, length(cancel_reason) - 50, 36)"


def _is(job_id: str, condition: str) -> str:
    """The condition that the job with this id is stored, and meets `condition`."""
    return f"(SELECT 1 FROM onward_jobs WHERE id = {job_id} AND {condition}) IS NOT NULL"


def _needs_a_deleted_job(job_id: str) -> str:
    edges = f"onward_edges d WHERE d.child = {job_id} AND d.link = 'need' AND NOT {_is('d.parent', '1 = 1')}"
    return f"(SELECT 1 FROM {edges} LIMIT 1) IS NOT NULL"


def _workflow_of(job_id: str) -> str:
    return f"(SELECT workflow FROM onward_jobs WHERE id = {job_id})"


# Its parameters: the workflows that stop as a whole; the members whose dependants stop; the chosen jobs that
# stop; the workflows that are cancelled by their last job; and the workflows that are deleted.
CANCEL = f"""
WITH RECURSIVE members (id) AS (
    SELECT id FROM onward_jobs WHERE workflow IN (?ids)
), dependants (id) AS (
    SELECT child FROM onward_edges WHERE parent IN (?ids) AND link = 'need'
    UNION
    SELECT e.child FROM dependants d LEFT JOIN onward_edges e ON e.parent = d.id AND e.link = 'need'
), stopped (id) AS (
    SELECT id FROM (SELECT id FROM members UNION ALL SELECT id FROM dependants) m
    WHERE {_is("m.id", f"{_GOES_ON} AND (options IS NULL OR NOT {may_have_option_sql('options', 'undoes')})")}
), family (id, is_spawned) AS (
    SELECT id, 0 FROM (
        SELECT id FROM stopped s WHERE {_is("s.id", "attempt > 0")}
        UNION ALL SELECT id FROM onward_jobs WHERE id IN (?ids) AND attempt > 0
        UNION ALL SELECT id FROM onward_jobs WHERE workflow IN (?ids) AND attempt > 0
    ) spawners
    UNION
    SELECT coalesce(member.id, child.id), 1 FROM family f {{children}}
), reached (id, kind, via) AS (
    SELECT id, {RETRIED_OR_CANCELLED}, CAST({_workflow_of("s.id")} AS text) FROM stopped s
    UNION ALL SELECT id, {RETRIED_OR_CANCELLED}, '' FROM family f
        WHERE is_spawned = 1 AND {_is("f.id", _GOES_ON)}
    UNION ALL SELECT id, {DELETED}, CAST(workflow AS text) FROM onward_jobs WHERE workflow IN (?ids)
), refused (id, kind) AS (
    SELECT '', 0 WHERE 1 = 0
)
"""

# Its parameters: the members to retry; the workflows that have a job to blame; the workflows of which other
# plans retry more; the jobs to retry that take no member along; and the members to retry, again.
#
# A member needs the unsuccessful jobs before it. The other members run again unless they failed or were
# cancelled on their own, or depend on one that did. So do the spawned jobs that were cancelled with any of
# these. `engine/batches/retry_plans.py` is the rule, and a test compares the two on random workflows.
RETRY = f"""
WITH RECURSIVE needed (id, workflow) AS (
    SELECT id, workflow FROM onward_jobs WHERE id IN (?ids) AND {_UNSUCCESSFUL}
    UNION
    SELECT e.parent, n.workflow FROM needed n LEFT JOIN onward_edges e ON e.child = n.id
        AND {_is("e.parent", f"{_UNSUCCESSFUL} AND (e.link = 'need' OR state || '' = 'cancelled')")}
), concerned (id) AS (
    SELECT id FROM onward_workflows WHERE id IN (?ids)
    UNION
    SELECT workflow FROM needed n
    WHERE CASE WHEN (SELECT blame FROM onward_workflows WHERE id = n.workflow) IS NULL THEN (
        SELECT 1 FROM onward_edges e WHERE e.parent = n.id AND {_is("e.child", _UNSUCCESSFUL)} LIMIT 1
    ) END = 1
), not_needed (id, workflow) AS (
    SELECT j.id, w.id FROM concerned w LEFT JOIN onward_jobs j ON j.workflow = w.id AND {_UNSUCCESSFUL}
    EXCEPT SELECT id, workflow FROM needed
), blocked (id, workflow) AS (
    SELECT id, workflow FROM not_needed u
    WHERE {_is("u.id", "blame IS NULL")} OR {_needs_a_deleted_job("u.id")}
    UNION
    SELECT e.child, b.workflow FROM blocked b LEFT JOIN onward_edges e ON e.parent = b.id AND e.link = 'need'
), own (id, workflow) AS (
    SELECT id, workflow FROM not_needed EXCEPT SELECT id, workflow FROM blocked
    UNION SELECT id, workflow FROM needed
    UNION SELECT id, workflow FROM onward_jobs
        WHERE workflow IN (?ids) AND {_UNSUCCESSFUL} AND blame IS NOT NULL
), alone (id) AS (
    SELECT id FROM onward_jobs WHERE id IN (?ids)
), family (root, id, is_spawned) AS (
    SELECT root, id, 0 FROM (
        SELECT workflow AS root, id FROM own o WHERE {has_spawned("o.id")}
        UNION ALL SELECT j.workflow, j.id FROM own o LEFT JOIN onward_jobs j ON j.workflow = o.id
            AND j.state || '' IN ('succeeded', 'failed') AND {has_spawned("j.id")} WHERE o.id = o.workflow
        UNION ALL SELECT id, id FROM alone
    ) spawners
    UNION
    SELECT f.root, coalesce(member.id, child.id), 1 FROM family f {{children}}
    WHERE f.id IS NOT NULL
        AND (f.is_spawned = 0 OR {_is("f.id", f"(cancel_reason IS NULL OR {_CANCELLED_WITH_ANCESTOR})")})
), cancelled (root, id, cause) AS (
    SELECT root, id, (SELECT {_THAT_ANCESTOR} FROM onward_jobs WHERE id = f.id) FROM family f
    WHERE is_spawned = 1 AND {_is("f.id", _CANCELLED_WITH_ANCESTOR)}
), spawned (root, id) AS (
    SELECT root, id FROM cancelled WHERE cause NOT IN (
        SELECT cause FROM cancelled INTERSECT SELECT CAST(id AS text) FROM (
            SELECT id FROM family
            EXCEPT SELECT id FROM own EXCEPT SELECT id FROM alone EXCEPT SELECT id FROM cancelled
        ) not_retried
    )
), held_back (id) AS (
    SELECT id FROM (
        SELECT e.parent AS id FROM spawned s LEFT JOIN onward_edges e ON e.child = s.id AND e.link = 'need'
            AND NOT {_is("e.parent", f"NOT {_UNSUCCESSFUL}")}
        EXCEPT SELECT id FROM spawned
    ) staying
    UNION
    SELECT e.child FROM held_back b LEFT JOIN onward_edges e ON e.parent = b.id AND e.link = 'need'
), reached (id, kind, via) AS (
    SELECT id, {RETRIED_OR_CANCELLED}, CAST(workflow AS text) FROM own
    UNION ALL SELECT id, {RETRIED_OR_CANCELLED}, '' FROM (
        SELECT id FROM spawned s WHERE {_is("s.id", "state || '' = 'cancelled'")}
        EXCEPT SELECT id FROM held_back
    ) revived
), orphaned (id) AS (
    SELECT id FROM needed n WHERE {_needs_a_deleted_job("n.id")}
    UNION
    SELECT e.child FROM orphaned o LEFT JOIN onward_edges e ON e.parent = o.id
        AND {_is("e.child", _UNSUCCESSFUL)}
        AND (e.link = 'need' OR {_is("o.id", "state || '' = 'cancelled'")})
), refused (id, kind) AS (
    SELECT CAST(id AS text), {NEEDS_A_DELETED_JOB} FROM (
        SELECT id FROM orphaned INTERSECT SELECT id FROM onward_jobs WHERE id IN (?ids)
    ) asked
    UNION SELECT CAST(root AS text), {SPAWNED_A_ROLLED_BACK_JOB} FROM spawned s
    WHERE (SELECT phase FROM onward_workflows WHERE id = {_workflow_of("s.id")}) NOT IN ('open', 'closed')
        OR {_is("s.id", "state || '' = 'running'")}
        AND (SELECT 1 FROM onward_records WHERE job_id = s.id AND kind = 'step_undo' LIMIT 1) IS NOT NULL
)
"""

# Its parameters: those of the condition `elsewhere`, the chosen jobs, and how many of the others to list. A
# row has a kind, a workflow, whether the condition holds, and either a count or one job's id.
SUMMARY = f"""
, others AS MATERIALIZED (
    SELECT id, kind, via, CASE WHEN {{elsewhere}} THEN 1 ELSE 0 END AS elsewhere FROM (
        SELECT id, max(kind) AS kind, max(via) AS via FROM (
            SELECT id, kind, via FROM reached WHERE id IS NOT NULL
            UNION ALL SELECT id, {_CHOSEN}, '' FROM onward_jobs WHERE id IN (?ids)
        ) with_chosen GROUP BY id
    ) other WHERE kind < {_CHOSEN}
)
SELECT kind, via, elsewhere, count(*), '' FROM others GROUP BY kind, via, elsewhere
UNION ALL SELECT * FROM (SELECT kind, via, elsewhere, 0, CAST(id AS text) FROM others LIMIT ?) listed
UNION ALL SELECT kind, '', 0, 0, id FROM refused
"""

# Its parameters: some jobs, and the jobs to look for among all that those have spawned.
SPAWNED_AMONG = """
WITH RECURSIVE family (id, is_spawned) AS (
    SELECT id, 0 FROM onward_jobs WHERE id IN (?ids)
    UNION
    SELECT coalesce(member.id, child.id), 1 FROM family f {children}
)
SELECT id FROM family WHERE is_spawned = 1 INTERSECT SELECT id FROM onward_jobs WHERE id IN (?ids)
"""
