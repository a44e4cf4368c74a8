"""What a caller does in its own transaction takes effect exactly if, and only after, that commits."""

from collections.abc import Iterator

from torture.evidence import CaseRecord, Evidence, Violation
from torture.ledger import Entry


def callers_transactions_decide(evidence: Evidence) -> Iterator[Violation]:
    for case in evidence.cases_of("caller"):
        for opened in case.of("opened"):
            for what in _faults_of(evidence, case, opened):
                yield Violation(case.name, f"its {opened.name} {what}")


def _faults_of(evidence: Evidence, case: CaseRecord, opened: Entry) -> Iterator[str]:
    job, use = evidence.jobs.get(opened.job), opened.name
    got = [entry for entry in case.of("got") if entry.job == opened.job]
    if use in ("key", "unique"):
        signs = [entry for entry in case.of("start") if entry.job == opened.job]
    else:
        signs = [entry for entry in got if entry.value == "caller"]
    if not case.postings:
        if signs or (use in ("key", "unique") and job is not None):
            yield "took effect, although the transaction rolled back"
        return
    if job is None or (job.state == "succeeded" and not signs):
        yield "had no effect, although the transaction committed"
    if signs and signs[0].time < case.of("ending")[0].time:
        yield "took effect while the transaction was open"
    if use == "replace" and len(signs) < len(got):
        yield "overwrote a job that also ran with its earlier arguments"
    if use == "send" and signs and got[0].value != "caller":
        yield "was overtaken by a later message"
