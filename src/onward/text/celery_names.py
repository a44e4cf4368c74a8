"""Says what to write in place of the Celery names that a port most often leaves behind."""

_INSTEAD = {
    "delay": ".enqueue(...)",
    "delay_on_commit": ".enqueue(...) inside the transaction",
    "apply_async": ".using(...).enqueue(...)",
    "apply": ".fn(...)",
    **dict.fromkeys(("s", "si", "subtask"), ".bind(...)"),
    **dict.fromkeys(("bind", "request"), "a first parameter `ctx: Context`"),
    **dict.fromkeys(("time_limit", "soft_time_limit"), "timeout="),
    **dict.fromkeys(
        ("max_retries", "autoretry_for", "retry_backoff", "default_retry_delay"),
        "retry=Retry.exponential(...)",
    ),
    "rate_limit": "rate=Rate(...)",
    "acks_late": "recover=, which is on by default",
    "ignore_result": "nothing, as a result is always stored",
    "countdown": "delay=",
    "eta": "at=",
}


def advice(name: str) -> str:
    """Returns a sentence to add to an error about this unknown name, or an empty string."""
    return f" In place of Celery's {name}, use {_INSTEAD[name]}" if name in _INSTEAD else ""
