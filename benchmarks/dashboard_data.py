"""The app of the dashboard's benchmark, and the database in which each of its pages has much to show."""

import time

from benchmarks.stamps import stamp
from benchmarks.trial import TRIAL_TIMEOUT, onward_worker
from onward import App, Breaker, Context, Limit, chain, every, group
from onward.model.ids import first_id_at

COPIES_AT_A_TIME = 100_000

app = App()


@app.task(name="measured")
def measured(number):
    stamp(number)


@app.task(name="filler")
def filler(number):
    pass


@app.task(name="broken", retry=None)
def broken(number):
    raise ValueError(f"order {number} has no address")


@app.task(name="charge", redact="card")
def charge(card):
    pass


@app.task(name="export", limit=Limit(1, per="shop"))
def export(shop):
    pass


@app.task(name="deliver", breaker=Breaker("hooks", failures=1, per="host", probe_after=86400))
def deliver(host):
    raise ConnectionError(f"{host} does not answer")


@app.task(name="chat")
def chat(ctx: Context, turns):
    for turn in range(turns):
        ctx.emit(ctx.step(f"turn {turn}", lambda: "some words " * 20))
    ctx.receive("goodbye")


@app.on("succeeded", task="charge")
def send_receipt(event):
    raise OSError("the mail server does not answer")


def fill_database(stored, members):
    """Stores everything, and returns by name the ids that addresses need."""
    some, few = range(members // 2), range(members // 10)
    failed, succeeded, talking = broken.enqueue(0), filler.enqueue(0), chat.enqueue(len(few))
    charge.enqueue("card 0")
    flow, cancelled = (group(*map(filler.bind, range(members))).enqueue() for _ in range(2))
    cancelled.cancel()
    app.enqueue_many([chain(broken.bind(number), filler.bind(number)) for number in some])
    app.enqueue_many([deliver.bind(f"host{number}") for number in few for _ in range(3)])
    app.pause("held")
    app.limits.set("export", 0)
    app.enqueue_many([export.bind(number % len(few)) for number in some])
    app.enqueue_many([filler.using(queue="held", lock=f"book {n}").bind(n) for n in few for _ in range(3)])
    with onward_worker(__name__, "--burst") as worker:
        worker.wait(TRIAL_TIMEOUT)
    for number in few:
        talking.send("unread", "some words " * 20)
        app.schedules.put(f"every {number}", filler.bind(number), every(86400))
    for number in few[::10]:
        app.limits.set("export", 0, key=number)
        app.tenants.set(f"customer {number}", 2)
    queued = charge.using(queue="held", tenant="customer 0").enqueue("card 0")
    scheduled = filler.using(delay=86400, labels=["later"]).enqueue(0)
    _multiply(stored, len(some), failed=failed, succeeded=succeeded, queued=queued, scheduled=scheduled)
    assert sum(app.counts().values()) >= stored
    return {"FAILED": failed.id, "TALKING": talking.id, "WORKFLOW": flow.id, "CANCELLED": cancelled.id}


def _multiply(stored, tenants, **jobs):
    """Copies one job of each state, and the one undelivered event, with SQL."""
    first = start = int(time.time() * 1000) - stored
    changed = {
        "args": "replace(args, '0', CAST(n AS text))",
        "error": "replace(error, 'order 0', 'order ' || n)",
        "created_at": "n / 1000.0",
        "ended_at": "ended_at * 0 + n / 1000.0",
        **{
            name: f"replace({name}, 'customer 0', 'customer ' || (n % {tenants}))"
            for name in ("tenant", "options")
        },
    }
    for state, percent in (("failed", 1), ("succeeded", 90), ("queued", 5), ("scheduled", 4)):
        _copy_row("onward_jobs", jobs[state].id, start, count := stored * percent // 100, changed)
        start += count
    sql = "INSERT INTO onward_labels (label, job_id) SELECT 'later', id FROM onward_jobs"
    later = "state = 'scheduled' AND task = 'filler' AND id <> ?"
    app.database.write(lambda tx: tx.execute(f"{sql} WHERE {later}", jobs["scheduled"].id))
    (event,) = app.undelivered_events()
    _copy_row("onward_undelivered", event.id, first, stored // 100, {"retry_at": "NULL"})  # all given up
    if app.location.dialect == "postgres":  # as autovacuum would have, had the jobs come one by one
        app.database.read(lambda tx: tx.execute("VACUUM ANALYZE"))
        _leave_dead_rows(start - stored * 59 // 100, stored // 2)


def _leave_dead_rows(first, count):
    """Takes succeeded jobs through `running` again, which leaves what a worker does until the next vacuum."""
    for start in range(first, first + count, COPIES_AT_A_TIME):
        bounds = first_id_at(start / 1000), first_id_at(min(start + COPIES_AT_A_TIME, first + count) / 1000)
        for before, after in (("succeeded", "running"), ("running", "succeeded")):
            chosen = f"id >= ? AND id < ? AND state || '' = '{before}'"
            sql = f"UPDATE onward_jobs SET state = '{after}' WHERE {chosen}"
            app.database.write(lambda tx, sql=sql, bounds=bounds: tx.execute(sql, *bounds))


def _copy_row(table, row_id, first, count, changed):
    """Stores `count` copies of a row, whose ids were made in each millisecond `n` from `first` on."""
    if app.location.dialect == "sqlite":
        columns_sql = f"SELECT name FROM pragma_table_info('{table}')"
        steps = "SELECT {} UNION ALL SELECT n + 1 FROM up WHERE n < {}"
        numbers = f"(WITH RECURSIVE up (n) AS ({steps}) SELECT n FROM up)"
        new_id = "printf('%08x-%04x-7000-8000-%012x', n >> 16, n & 65535, n)"
    else:
        columns_sql = f"SELECT column_name::text FROM information_schema.columns WHERE table_name = '{table}'"
        numbers = "(SELECT generate_series({}, {}) AS n)"
        new_id = "(lpad(to_hex(n), 12, '0') || '70008000' || lpad(to_hex(n), 12, '0'))::uuid"
    columns = app.database.read(lambda tx: tx.column(columns_sql))
    values = ", ".join((changed | {"id": new_id}).get(column, column) for column in columns)
    for start in range(first, first + count, COPIES_AT_A_TIME):
        source = f"{table}, {numbers.format(start, min(start + COPIES_AT_A_TIME, first + count) - 1)} numbers"
        sql = f"INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM {source} WHERE id = ?"
        app.database.write(lambda tx, sql=sql: tx.execute(sql, row_id))
