"""Checks for events that could not be delivered to a listener."""

from collections import Counter
from collections.abc import Iterator

from onward.app import App
from onward.doctor.findings import Finding, Status
from onward.store.db.transaction import Transaction
from onward.store.queries import undelivered_events
from onward.text.format import format_count


def examine(tx: Transaction, app: App | None) -> Iterator[Finding]:
    """Yields a warning for each listener that has undelivered events.

    With `app`, it also says if that code has no such listener. These are only warnings, as the deploy that is
    being checked may be the one that fixes the listener.
    """
    total: Counter[str] = Counter()
    given_up: Counter[str] = Counter()
    orphaned: Counter[str] = Counter()
    for listener, event, task, counts in undelivered_events.counts_by_listener(tx):
        total[listener] += sum(counts)
        given_up[listener] += counts.given_up
        if app is not None and listener not in (hook.name for hook in app.listeners.by_event.get(event, ())):
            # If this app lacks the task, the listener may be another app's.
            orphaned[listener] += sum(counts) if task in app.tasks else 0
    if not total:
        yield Finding("events", Status.OK, "no event is undelivered")
    for listener, count in total.most_common():
        message = (
            f"{listener} has {format_count(count, 'undelivered event')}, {given_up[listener]:,} given up"
        )
        fix = "See why with `onward events`, then use `onward events resend` or `onward events discard`."
        if orphaned[listener]:
            message += "; this code has no such listener"
            fix = "A listener that replaces it hears them when they are retried or resent. Or discard them."
        yield Finding("events", Status.WARNING, message, fix, count)
