"""Messages are read once and in order, streams keep their items, and a copy is a job of its own."""

from collections.abc import Iterator

from torture import settings
from torture.evidence import Evidence, Violation


def messages_come_once_and_in_order(evidence: Evidence) -> Iterator[Violation]:
    """Each attempt that reads a job's nth message gets the nth that was sent, and `close` gets the rest."""
    for case in evidence.cases_of("mailbox"):
        sent = [entry.value for entry in case.of("sent")]
        for entry in case.of("got"):
            if entry.value != int(entry.name):
                yield Violation(case.name, f"call {entry.name} of attempt {entry.attempt} got {entry.value}")
        if case.main is not None and case.main.state == "succeeded":
            left = case.of("closed")[-1].value
            if left != sent[settings.MESSAGES_READ :] or case.main.unread_messages:
                yield Violation(case.name, f"{sent} were accepted, and close returned {left}")


def streams_are_whole(evidence: Evidence) -> Iterator[Violation]:
    """The items that no later one has replaced are those of a run without faults."""
    for case in evidence.cases_of("mailbox"):
        if case.main is not None and case.main.state == "succeeded":
            items = case.of("streamed")[-1].value
            if items != list(range(settings.MESSAGES_READ)):
                yield Violation(case.name, f"its stream holds {items}")


def copies_run_afresh(evidence: Evidence) -> Iterator[Violation]:
    for case in evidence.cases_of("repeated"):
        for entry in case.of("copied"):
            copy = evidence.jobs.get(entry.value)
            if copy is None or case.main is None or copy.copy_of != case.main.id:
                yield Violation(case.name, f"its copy {entry.value} is not stored as one")
            elif copy.state == "succeeded" and not case.of("effect", f"keyed {copy.id}"):
                yield Violation(case.name, f"its copy {copy.id} did not do its step")
