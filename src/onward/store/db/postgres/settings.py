"""The server settings under which Onward's statements run, for a whole session or for one transaction."""

from onward.store.db.postgres.statements import FLUSH_COMMIT, FLUSHING_COMMIT_MODE

# How long the server keeps the locks of a client that has gone silent inside a transaction.
IDLE_TIMEOUT_MS = 10_000
# The same for a transaction that only adds jobs. It holds up no worker, and may have millions to prepare.
ENQUEUE_IDLE_TIMEOUT_MS = 120_000

# True if a statement that commits by itself would be less durable than one of Onward's transactions, or
# would run at a stricter isolation level.
HAS_UNSAFE_DEFAULTS = (
    "current_setting('synchronous_commit') = 'off' "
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

_SESSION_ONLY = ("plan_cache_mode = force_generic_plan", "default_transaction_isolation = 'read committed'")


def for_session(timeout: float) -> str:
    """Returns SQL that applies the settings until the connection closes."""
    commands = "".join(f"SET {setting};" for setting in [*_common(timeout), *_SESSION_ONLY])
    return f"{commands}SELECT set_config('synchronous_commit', {FLUSHING_COMMIT_MODE}, false)"


def for_transaction(timeout: float) -> str:
    """Returns SQL that applies the settings until the open transaction ends."""
    commands = "".join(f"SET LOCAL {setting};" for setting in _common(timeout))
    return f"{commands}SELECT {FLUSH_COMMIT};"


def _common(timeout: float) -> list[str]:
    return [
        *(f"{name} = off" for name in _DISABLED_PLANNER_FEATURES),
        "extra_float_digits = 3",
        "statement_timeout = 0",
        # Half of the client's timeout, in milliseconds, so that the server is the first to give up.
        f"lock_timeout = {int(timeout * 500)}",
        f"idle_in_transaction_session_timeout = {IDLE_TIMEOUT_MS}",
    ]
