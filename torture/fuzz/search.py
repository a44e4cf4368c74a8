"""The process that fuzzes one target. It reads its `Settings` as JSON, and prints its `Result` as JSON."""

import json
import os
import resource
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from importlib import import_module
from itertools import islice
from random import Random

from torture.fuzz.mutation import MAX_INPUT_CHARS, mutate
from torture.fuzz.target import Target
from torture.fuzz.tracing import Tracer

MAX_FINDINGS = 20
INPUTS_PER_CACHE = 2000
MAX_KEPT_CHARS = 3000  # longer inputs are tried, but not mutated further, as they would slow the search


@dataclass
class Settings:
    """What to fuzz, for how long, and under which limits."""

    target: str  # the name of a module that has a `TARGET`
    seed: int
    seconds: float  # of CPU time
    inputs: int | None
    input_seconds: float  # of CPU time
    memory_mib: int
    replay: str | None = None  # the only input to try


@dataclass
class Result:
    """What a search did. A finding has the keys `input` and `problem`."""

    inputs: int = 0
    accepted: int = 0
    edges: int = 0
    seconds: float = 0
    slowest_seconds: float = 0
    slowest_input: str = ""
    peak_mib: int = 0
    findings: list[dict[str, str]] = field(default_factory=list)


class TooSlow(BaseException):
    """An input passed its limit of CPU time. It is no `Exception`, so that no parser catches it."""


def search(settings: Settings, current_input_fd: int) -> Result:
    """Tries inputs until the time is up. Each is first written to the file, in case it ends the process."""
    target: Target = import_module(settings.target).TARGET
    result, tracer, corpus = Result(), Tracer(), list(target.seeds)
    findings: dict[object, dict[str, str]] = {}
    texts = _inputs(Random(settings.seed), target, corpus) if settings.replay is None else [settings.replay]
    for text in islice(texts, settings.inputs):
        os.pwrite(current_input_fd, json.dumps(text).encode() + b"\n", 0)
        known_edges, began = len(tracer.edges), time.process_time()
        try:
            result.accepted += _check_within_limit(target, text, tracer, settings.input_seconds)
        except (Exception, TooSlow) as error:
            # Keep the shortest input for each place that fails.
            earlier = findings.get(place := _place_of(error))
            if earlier is None or len(text) < len(earlier["input"]):
                findings[place] = {"input": text, "problem": _describe(error)}
        else:
            if len(tracer.edges) > known_edges and len(text) <= MAX_KEPT_CHARS:
                corpus.append(text)
        result.inputs += 1
        result.seconds = time.process_time()
        if result.inputs % INPUTS_PER_CACHE == 0:
            _empty_caches()
        if result.seconds - began > result.slowest_seconds:
            result.slowest_seconds, result.slowest_input = result.seconds - began, text
        if result.seconds >= settings.seconds or len(findings) >= MAX_FINDINGS:
            break
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # bytes on macOS, and KiB on Linux
    result.peak_mib = peak >> (20 if sys.platform == "darwin" else 10)
    result.edges, result.findings = len(tracer.edges), list(findings.values())
    return result


def _inputs(chance: Random, target: Target, corpus: list[str]) -> Iterator[str]:
    """Yields the seeds, and then generated inputs and mutations for ever. The caller adds to `corpus`."""
    yield from target.seeds
    while True:
        is_new = chance.random() < 0.4
        text = target.generate(chance) if is_new else chance.choice(corpus)
        for _ in range(chance.choice([0, 0, 0, 1] if is_new else [1, 1, 1, 2, 4])):
            if target.mutate and chance.random() < 0.7:
                text = target.mutate(chance, text, chance.choice(corpus))
            else:
                text = mutate(chance, text, chance.choice(corpus), target.words)
        yield text[:MAX_INPUT_CHARS]


def _empty_caches() -> None:
    """Empties Onward's caches of parsed definitions, so that the memory limit judges recent inputs alone."""
    for name, module in list(sys.modules.items()):
        if name.startswith("onward."):
            for member in vars(module).values():
                if hasattr(member, "cache_info") and member.cache_info().maxsize:
                    member.cache_clear()


def _check_within_limit(target: Target, text: str, tracer: Tracer, seconds: float) -> bool:
    signal.setitimer(signal.ITIMER_PROF, seconds)
    # Python runs no signal handler during a long call into C. This timer has none, and so ends the process.
    signal.setitimer(signal.ITIMER_VIRTUAL, 3 * seconds)
    try:
        with tracer:
            return target.check(text)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _on_timer(signal_number, frame) -> None:
    raise TooSlow("the input passed its limit of CPU time")


def _place_of(error: BaseException) -> object:
    """Returns what the findings of one fault share: the type of error, and the last lines before it."""
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(("onward.", "torture.fuzz.target"))
    ]
    # These strike at any line, so take the target's first lines instead.
    strikes_anywhere = isinstance(error, TooSlow | RecursionError | MemoryError)
    return type(error), *(frames[:2] if strikes_anywhere else frames[-3:])


def _describe(error: BaseException) -> str:
    lines = traceback.format_exception(error, limit=-5, chain=False)
    return "".join(line if len(line) < 500 else f"{line[:500]}...\n" for line in lines)


def main() -> None:
    """Sets the limits, and searches."""
    settings = Settings(**json.load(sys.stdin))
    if sys.platform == "linux":  # macOS does not enforce it
        resource.setrlimit(resource.RLIMIT_AS, (settings.memory_mib << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, _on_timer)
    json.dump(asdict(search(settings, int(sys.argv[1]))), sys.stdout)


if __name__ == "__main__":
    main()
