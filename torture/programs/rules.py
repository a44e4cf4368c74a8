"""The checker. To add a promise, write a function that yields its violations and mark it with `@rule`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from torture.programs.case import MAIN
from torture.programs.interpreter import EXPECTED_ERRORS
from torture.programs.ledger import Entry
from torture.programs.nodes.changes import Patched, Restart
from torture.programs.nodes.messages import First, Messages
from torture.programs.nodes.steps import Save, Step
from torture.programs.nodes.waits import Receive
from torture.programs.program import Program

LOST_COMMITS_LIMIT = 3  # after so many, a transaction gives up and raises


class JobEnd(NamedTuple):
    """What Onward says of a job at the end. `errors` has the type and message of each failed attempt."""

    state: str
    errors: tuple[tuple[str, str], ...] = ()
    unread: tuple[str, ...] = ()
    stream: tuple[str, ...] = ()  # the items that none has replaced
    restarted: bool = False
    unsettled: tuple[str, ...] = ()  # the `once` steps that began, and have no outcome


@dataclass
class Evidence:
    """All that is known of one run of a program. Committed writes are among the entries as effects."""

    program: Program
    entries: list[Entry]
    jobs: dict[str, JobEnd] = field(default_factory=dict)
    # The receipts of checked effects that were in flight, in a lost worker, when a later attempt looked.
    unseen_by_lookups: Collection[str] = ()

    def of(self, *kinds: str) -> list[Entry]:
        """The entries of these kinds, in order."""
        return [entry for entry in self.entries if entry.kind in kinds]

    def is_before_restart(self, name: str) -> bool:
        """Whether this node belongs to a run that its job has left by `ctx.restart`."""
        job = self.program.owners[name]
        first_runs = (node for node in self.program.jobs[job].body if isinstance(node, Restart))
        return any(self.program.nodes[name] in node.walk() for node in first_runs) and self._has_restarted(
            job
        )

    def _has_restarted(self, job: str) -> bool:
        if any(entry.name == job and entry.value.get("run") == 2 for entry in self.of("start")):
            return True
        # It may have been cancelled between its runs. Both its code and Onward must then show the restart.
        return self.jobs[job].restarted and any(entry.name == job for entry in self.of("restart"))

    def last_attempt(self, job: str) -> list[Entry]:
        """The entries of a job's last attempt."""
        own = [entry for entry in self.entries if entry.job == job]
        return [entry for entry in own if entry.attempt == own[-1].attempt]

    def is_about(self, entry: Entry, kind: type) -> bool:
        """Whether the entry names a node of this class."""
        return isinstance(self.program.nodes.get(entry.name), kind)


class Violation(NamedTuple):
    """A broken promise."""

    rule: str
    message: str


Rule = Callable[[Evidence], Iterator[str]]
RULES: dict[str, Rule] = {}


def rule(function: Rule) -> Rule:
    """Adds a rule to the checker, under the function's name."""
    RULES[function.__name__] = function
    return function


def check(evidence: Evidence, ignored: Collection[str] = ()) -> list[Violation]:
    """All violations, in the order of the rules."""
    return [
        Violation(name, message)
        for name, function in RULES.items()
        if name not in ignored
        for message in function(evidence)
    ]


@rule
def no_repeat(evidence: Evidence) -> Iterator[str]:
    """A keyed, checked, once or transaction step takes effect at most once, and a spawn makes one job."""
    effects = (entry for entry in evidence.of("effect") if evidence.is_about(entry, Step))
    counts = Counter(entry.name for entry in effects if entry.value not in evidence.unseen_by_lookups)
    for name, count in counts.items():
        if count > 1 and (kind := evidence.program.nodes[name].kind) != "plain":
            yield f"the {kind} step {name} took effect {count} times"
    started = {(entry.name, entry.value["id"]) for entry in evidence.of("start")}
    for name, count in Counter(name for name, _ in started).items():
        if count > 1:
            yield f"{name} was spawned {count} times"


@rule
def undone(evidence: Evidence) -> Iterator[str]:
    """In a job that fails or is cancelled, an undo follows every effect that has one. In others none runs."""
    last = {entry.name: entry for entry in evidence.of("effect", "undo") if evidence.is_about(entry, Step)}
    for name, entry in last.items():
        state = evidence.jobs[evidence.program.owners[name]].state
        if evidence.is_before_restart(name):
            if entry.kind == "undo":
                yield f"{name} was undone, although its job had restarted since"
            continue
        if entry.kind == "effect" and evidence.program.nodes[name].undo and state in ("failed", "cancelled"):
            yield f"the effect of {name} was not undone, although its job is {state}"
        if entry.kind == "undo" and state == "succeeded":
            yield f"{name} was undone, although its job succeeded"


@rule
def same_path(evidence: Evidence) -> Iterator[str]:
    """Once an effect has followed from an outcome, every rerun gets that outcome.

    A save counts as an effect, unless the attempt raises inside an `except` block. The save may then have
    been only a note of the failure, and Onward runs the failed step again.
    """
    acted_on: dict[str, tuple[Any, Entry]] = {}
    for entry in evidence.of("run", "effect", "return", "raise"):
        if entry.kind == "raise" and entry.value["in_except"]:
            acted_on = {
                key: (outcome, effect)
                for key, (outcome, effect) in acted_on.items()
                if effect.job != entry.job or not evidence.is_about(effect, Save)
            }
        for key, outcome in (entry.path or {}).items():
            if key in acted_on and acted_on[key][0] != outcome:
                first, effect = acted_on[key]
                yield (
                    f"{effect.name} took effect in attempt {effect.attempt} after {key} gave {first!r}, "
                    f"but in attempt {entry.attempt} it gave {outcome!r}"
                )
                return
            if entry.kind == "effect" and (key not in acted_on or evidence.is_about(acted_on[key][1], Save)):
                acted_on[key] = (outcome, entry)
        if entry.kind == "run" and entry.value in acted_on:
            first, effect = acted_on[entry.value]
            yield f"{effect.name} took effect after {entry.value} gave {first!r}, but that step ran again"
            return


@rule
def recorded(evidence: Evidence) -> Iterator[str]:
    """A step that has returned never runs again, and a saved value is there in every later attempt."""
    returned: set[str] = set()
    saved: set[tuple[str, str]] = set()
    for entry in evidence.entries:
        if entry.kind == "result":
            returned.add(entry.name)
        elif entry.kind == "run" and entry.name in returned:
            yield f"{entry.name} ran again after it had returned"
        elif entry.kind == "effect" and evidence.is_about(entry, Save):
            saved.add((entry.job, entry.name))
        elif entry.kind == "start":
            for job, name in sorted(saved):
                is_forgotten = entry.value.get("run") == 2 and evidence.is_before_restart(name)
                if job == entry.job and is_forgotten and name in entry.value["saved"]:
                    yield f"{name} outlasted a restart"
                elif job == entry.job and not is_forgotten and name not in entry.value["saved"]:
                    yield f"{name} was lost by attempt {entry.attempt}"


@rule
def true_results(evidence: Evidence) -> Iterator[str]:
    """A step returns the receipt of an effect that happened."""
    receipts = {entry.value for entry in evidence.of("effect")}
    for entry in evidence.of("result"):
        if evidence.is_about(entry, Step) and entry.value not in receipts:
            yield f"{entry.name} returned {entry.value!r}, which never took effect"


@rule
def one_attempt(evidence: Evidence) -> Iterator[str]:
    """No step of an attempt runs once the next attempt has started."""
    latest: dict[str, int] = {}
    for entry in evidence.of("start", "run", "effect"):
        if entry.kind == "start":
            latest[entry.job] = max(entry.attempt, latest.get(entry.job, 0))
        elif evidence.is_about(entry, Step) and entry.attempt < latest.get(entry.job, 0):
            yield f"{entry.name} ran in attempt {entry.attempt}, after attempt {latest[entry.job]} began"


@rule
def signals(evidence: Evidence) -> Iterator[str]:
    """A signal is not accepted for a wait that has ended without it, and a refused one is not received."""
    answers = {entry.value["value"]: entry.value["accepted"] for entry in evidence.of("signal")}
    accepted = {entry.name for entry in evidence.of("signal") if entry.value["accepted"]}
    abandoned: set[str] = set()
    for entry in evidence.entries:
        if entry.kind == "effect":
            for key, outcome in (entry.path or {}).items():
                if outcome == "SignalTimeout" and key in accepted and not evidence.is_before_restart(key):
                    accepted.remove(key)
                    yield f"{key} was accepted, but {entry.name} took effect after its wait timed out"
                elif outcome == "cancelled":
                    abandoned.add(key)
        elif (
            entry.kind == "sending"
            and not evidence.is_before_restart(entry.name)
            and entry.name in abandoned
            and answers.get(entry.value)
        ):
            yield f"{entry.name} was accepted after its wait was cancelled"
        elif (
            entry.kind == "result" and evidence.is_about(entry, Receive) and answers.get(entry.value) is False
        ):
            yield f"{entry.value} was refused, and yet received"


@rule
def messages(evidence: Evidence) -> Iterator[str]:
    """In a job that succeeds, each accepted message is read by one call, or else stays unread."""
    for job, end in evidence.jobs.items():
        if end.state != "succeeded":
            continue
        read_in: defaultdict[tuple[int, str], list[str]] = defaultdict(list)  # by attempt and topic
        for entry in evidence.of("result"):
            if entry.job == job and evidence.is_about(entry, Messages | First):
                read_in[entry.attempt, entry.name] += (
                    entry.value if isinstance(entry.value, list) else [entry.value]
                )
        sent = [entry for entry in evidence.of("sent") if evidence.program.owners[entry.name] == job]
        ever_read = {value for values in read_in.values() for value in values}
        for entry in sent:
            if entry.value not in ever_read and entry.value not in end.unread:
                yield f"{entry.value} was accepted, and is neither read nor unread"
        for (attempt, topic), values in read_in.items():
            if len(set(values)) < len(values):
                yield f"attempt {attempt} read {values} from {topic}"
        for entry in evidence.last_attempt(job):
            if entry.kind == "result" and entry.value in end.unread:
                yield f"{entry.value} was read, and is still unread"


@rule
def doubts(evidence: Evidence) -> Iterator[str]:
    """A job succeeds only once it is known whether each `once` step that it began took effect."""
    for job, end in evidence.jobs.items():
        if end.state == "succeeded":
            yield from (
                f"{job} succeeded although nobody knows what became of {name}" for name in end.unsettled
            )


@rule
def stream(evidence: Evidence) -> Iterator[str]:
    """A job that succeeds has in its stream all that its last attempt emitted, and nothing twice."""
    for job, end in evidence.jobs.items():
        if end.state == "succeeded":
            attempt = evidence.last_attempt(job)
            for entry in takewhile(lambda entry: entry.kind != "return", attempt):
                if entry.kind == "emit" and entry.name not in end.stream:
                    yield f"{entry.name} is not in the stream"
            for name, count in Counter(end.stream).items():
                # A step that has saved keeps its items so far, although this one does not resume from there.
                if count > 1 and not evidence.program.nodes[name].in_step:
                    yield f"{name} is in the stream {count} times"


@rule
def patches(evidence: Evidence) -> Iterator[str]:
    """`patched` is False if a step beyond it had returned, and True if a sync job had not come that far."""
    returned = {entry.name for entry in evidence.of("result") if entry.attempt == 1}
    passed = {entry.name for entry in evidence.of("passed")}
    for entry in evidence.of("result"):
        if not evidence.is_about(entry, Patched):
            continue
        beyond = (run.name for run in evidence.of("run") if f"passed {entry.name}" in (run.path or {}))
        if entry.value and not returned.isdisjoint(beyond):
            yield f"{entry.name} was True in a job that had gone past it"
        elif not entry.value and entry.name not in passed and not evidence.program.jobs[entry.job].is_async:
            yield f"{entry.name} was False in a job that had not come to it"


@rule
def children(evidence: Evidence) -> Iterator[str]:
    """Cancelling a job cancels its unfinished descendants, but for those that are detached."""
    program = evidence.program

    def is_attached(job: str) -> bool:
        return job == MAIN or (not program.jobs[job].detach and is_attached(program.owners[job]))

    for entry in evidence.of("cancel"):
        for job in entry.value["untouched"]:
            if entry.value["state"] == "cancelled" and is_attached(job):
                yield f"{job} went on after main was cancelled"
    for job, code in program.jobs.items():
        if job != MAIN and code.detach and job in evidence.jobs and evidence.jobs[job].state == "cancelled":
            yield f"{job} was cancelled, although it is detached"


@rule
def retried(evidence: Evidence) -> Iterator[str]:
    """A step whose error ended an attempt runs again, so that no two attempts fail of one error."""
    for job, end in evidence.jobs.items():
        for (kind, message), count in Counter(end.errors).items():
            if count > 1 and kind in ("Glitch", "Refused"):
                yield f"{count} attempts of {job} failed of the one error {message}"


@rule
def no_surprise(evidence: Evidence) -> Iterator[str]:
    """A task meets only errors that its program and its faults explain."""
    for entry in evidence.of("unexpected"):
        yield f"{entry.name}: {entry.value}"
    expected = {"ExceptionGroup", "JobInDoubt", *(error.__name__ for error in EXPECTED_ERRORS)}
    if max(Counter(entry.name for entry in evidence.of("write")).values(), default=0) >= LOST_COMMITS_LIMIT:
        expected.add("Disconnected")
    else:
        for entry in evidence.of("error"):
            if "Disconnected" in entry.value:
                yield f"a lost commit reached the task in {entry.name}"
    for job, end in evidence.jobs.items():
        for kind, message in end.errors:
            if kind not in expected or "no longer reaches the once step" in message:
                yield f"an attempt of {job} failed of {kind}: {message}"


@rule
def settles(evidence: Evidence) -> Iterator[str]:
    """Every job ends, given an operator who sends the signals and resolves the doubts."""
    for job, end in evidence.jobs.items():
        if end.state not in ("succeeded", "failed", "cancelled"):
            yield f"{job} stays {end.state}"
    spawned = [entry.name for entry in evidence.of("effect") if entry.name in evidence.program.jobs]
    for job, end in evidence.jobs.items():
        if end.state == "succeeded":
            spawned += [entry.name for entry in evidence.last_attempt(job) if entry.kind == "spawned"]
    for job in dict.fromkeys([MAIN, *spawned]):
        if job not in evidence.jobs:
            yield f"{job} is lost"
