"""The server settings under which Onward's statements run, for a whole session or for one transaction."""

from onward.store.db.postgres.replication import HIDES_WARNINGS
from onward.store.db.postgres.statements import FLUSHING_COMMIT_MODE

# How long the server keeps the locks of a client that has gone silent inside a transaction.
IDLE_TIMEOUT_MS = 10_000
# The same for a transaction that only adds jobs. It holds up no worker, and may have millions to prepare.
ENQUEUE_IDLE_TIMEOUT_MS = 120_000

# True if a statement that commits by itself would be less durable than one of Onward's transactions, or
# would run at a stricter isolation level.
HAS_UNSAFE_DEFAULTS = (
    f"current_setting('synchronous_commit') = 'off' OR {HIDES_WARNINGS} "
    "OR current_setting('default_transaction_isolation') <> 'read committed'"
)

# Turning these off makes the planner use indexes. Each of Onward's statements has an index made for it, and
# a queue's statistics are always out of date.
_DISABLED_PLANNER_FEATURES = (
    "enable_seqscan",
    "enable_bitmapscan",
    "enable_hashjoin",
    "enable_mergejoin",
    "enable_material",
    "jit",
)

_SESSION_ONLY = {"plan_cache_mode": "force_generic_plan", "default_transaction_isolation": "read committed"}


def for_session(timeout: float) -> str:
    """Returns a statement that applies the settings until the connection closes."""
    return _select_settings({**_common(timeout), **_SESSION_ONLY}, is_local="false")


def for_transaction(timeout: float) -> str:
    """Returns a statement that applies the settings until the open transaction ends."""
    return _select_settings(_common(timeout), is_local="true")


def lock_timeout_ms(timeout: float) -> int:
    """Returns half of the client's timeout, so that the server is the first to give up."""
    return int(timeout * 500)


def _select_settings(settings: dict[str, object], is_local: str) -> str:
    calls = [f"set_config('{name}', '{value}', {is_local})" for name, value in settings.items()]
    return f"SELECT {', '.join(calls)}, set_config('synchronous_commit', {FLUSHING_COMMIT_MODE}, {is_local})"


def _common(timeout: float) -> dict[str, object]:
    return {
        **dict.fromkeys(_DISABLED_PLANNER_FEATURES, "off"),
        "client_min_messages": "warning",  # see `replication.py`
        "extra_float_digits": 3,
        "statement_timeout": 0,
        "lock_timeout": lock_timeout_ms(timeout),
        "idle_in_transaction_session_timeout": IDLE_TIMEOUT_MS,
    }
