"""Nodes that have effects: every kind of step, and `save`."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

from onward import Retry
from torture.programs.faults import AROUND_CALL, AROUND_EFFECT
from torture.programs.interpreter import Flow, Glitch, Refused, run_blocking
from torture.programs.nodes.base import Body, Node, block, indented

STEP_KINDS = ("plain", "keyed", "checked", "once", "once_checked", "transaction")
ROWS_TABLE = "program_rows"  # where transactions write
RENAMED = "renamed "  # what a step's new name begins with
SHORT_TIMEOUT, LONG_TIMEOUT = 0.02, 15


@dataclass(frozen=True)
class Step(Node):
    """A step with one effect. Its result is a receipt that tells this effect from a repeat."""

    kind: str = "plain"
    undo: bool = False
    renamed: bool = False  # after the job's first attempt it has another name, and the old one as an alias

    weight = 6

    @classmethod
    def generate(cls, generator, kinds=STEP_KINDS):
        kinds = [kind for kind in kinds if generator.allows(kind)] or ["plain"]
        kind = generator.random.choices(kinds, [2 if kind == "once" else 1 for kind in kinds])[0]
        step = cls(
            generator.name("step"), kind, generator.maybe(0.4, "undo"), generator.maybe(0.15, "aliases")
        )
        moments = (*AROUND_CALL, *AROUND_EFFECT, *(["in the undo of"] if step.undo else []))
        generator.add_place(step.name, moments, is_transaction=kind == "transaction")
        return step

    async def run(self, flow):
        await self.call(flow, self.name)

    async def call(self, flow: Flow, key: str, body: Body = (), **options: Any) -> None:
        """Calls the step once. Its function runs `body` before the effect."""
        if self._current_name(flow) != self.name:
            options["aliases"] = [self.name]
        if self.undo:
            options["undo"] = flow.tasks.undo_call(flow.case, self.name)
        if "checked" in self.kind:
            options["check"] = lambda: flow.case.ledger.receipt(self.name)
        if "once" in self.kind:
            options |= {"once": True, "safe": Refused}
        inner = flow.branch()
        if self.kind == "transaction":
            inner.is_async = False  # its function runs in a thread
            method, function = "transaction", lambda db: run_blocking(self._work(inner, key, body, db))
        else:
            method, function = "step", flow.function(lambda: self._work(inner, key, body, None))
        await flow.reach(self.name, AROUND_CALL[0])
        await flow.observe(self.name, key, flow.call(method, self._current_name(flow), function, **options))
        await flow.reach(self.name, AROUND_CALL[1])

    def _current_name(self, flow: Flow) -> str:
        return f"{RENAMED}{self.name}" if self.renamed and flow.ctx.attempt > 1 else self.name

    async def _work(self, flow: Flow, key: str, body: Body, connection: Any) -> str:
        with flow.tasks.running(flow):
            flow.note("run", self.name, key)
            await flow.run(body)
            await flow.reach(self.name, AROUND_EFFECT[0])
            receipt = self._take_effect(flow, connection)
            await flow.reach(self.name, AROUND_EFFECT[1])
        return receipt

    def _take_effect(self, flow: Flow, connection: Any) -> str:
        ledger = flow.case.ledger
        receipt = f"{self.name}#{flow.ctx.attempt}.{len(ledger.find('run', self.name))}"
        if self.kind == "keyed":  # the service drops a request whose key it has seen
            receipt = f"{self.name}#{flow.ctx.idempotency_key(self._current_name(flow))[:8]}"
            if any(effect.value == receipt for effect in ledger.find("effect", self.name)):
                return receipt
        if self.kind == "transaction":
            connection.execute(f"INSERT INTO {ROWS_TABLE} VALUES ('{flow.case.id}', '{receipt}')")
        flow.note("write" if self.kind == "transaction" else "effect", self.name, receipt)
        return receipt

    def lines(self, function="effect", *options):
        arguments = [repr(self.name), f"{function}(key)" if self.kind == "keyed" else function]
        if "checked" in self.kind:
            arguments.append("check=lookup")
        if "once" in self.kind:
            arguments.append("once=True, safe=Refused")
        if self.undo:
            arguments.append("undo=undo")
        if self.renamed:
            arguments.append("renamed after attempt 1")
        arguments += options
        return [f"ctx.{'transaction' if self.kind == 'transaction' else 'step'}({', '.join(arguments)})"]


@dataclass(frozen=True)
class Nested(Node):
    """A step whose function has steps of its own."""

    step: Step
    body: Body

    is_compound = True

    @classmethod
    def generate(cls, generator):
        step = Step.generate(generator, [kind for kind in STEP_KINDS if kind != "transaction"])
        return cls(generator.name("nested"), step, generator.body(in_step=True))

    async def run(self, flow):
        await self.step.call(flow, self.step.name, self.body)

    def lines(self):
        return [*block(f"def {self.name}()", self.body), "    effect()", *self.step.lines(self.name)]

    def replacements(self):
        return [(self.step,), self.body]


@dataclass(frozen=True)
class Loop(Node):
    """A step that is tried again under one name. Each try has its own timeout, or None."""

    step: Step
    timeouts: tuple[float | None, ...]

    weight = 2

    @classmethod
    def generate(cls, generator):
        tries = generator.random.randint(2, 3)
        if generator.is_async and generator.maybe(0.7, "timeout"):
            timeouts = (*[SHORT_TIMEOUT] * (tries - 1), LONG_TIMEOUT)
        else:
            timeouts = (None,) * tries
        inner = replace(generator, is_timed=generator.is_timed or any(timeouts))
        return cls(generator.name("loop"), Step.generate(inner), timeouts)

    def is_valid(self):
        return bool(self.timeouts)

    async def run(self, flow):
        # A later try is the same step again, so it does not count as acting on the earlier failures.
        tries = [flow.branch() for _ in self.timeouts]
        try:
            for number, timeout in enumerate(self.timeouts):
                try:
                    return await self._try(tries[number], f"{self.step.name} try {number + 1}", timeout)
                except (Glitch, Refused, TimeoutError):
                    if number == len(self.timeouts) - 1:
                        raise
        finally:
            flow.merge(tries)

    async def _try(self, flow: Flow, key: str, timeout: float | None) -> None:
        if timeout is None:
            await self.step.call(flow, key)
        else:
            async with asyncio.timeout(timeout):
                await self.step.call(flow, key)

    def lines(self):
        call = block("with asyncio.timeout(limit)", [self.step]) if any(self.timeouts) else self.step.lines()
        body = ["try:", *indented([*call, "break"]), "except (Glitch, Refused, TimeoutError):"]
        return [f"for limit in {self.timeouts}:", *indented([*body, "    continue  # the last try raises"])]

    def replacements(self):
        return [(self.step,)]


@dataclass(frozen=True)
class Limited(Node):
    """A step with a retry policy of its own, a timeout, or both."""

    step: Step
    retries: int | None = None
    timeout: float | None = None

    weight = 2
    suspends = True

    @classmethod
    def generate(cls, generator):
        timeout = SHORT_TIMEOUT if generator.maybe(0.4, "timeout") else None
        retries = generator.random.randint(1, 2) if timeout is None or generator.maybe(0.6) else None
        inner = replace(generator, is_timed=generator.is_timed or timeout is not None)
        step = Step.generate(inner, [kind for kind in STEP_KINDS if kind != "transaction"])
        return cls(generator.name("limited"), step, retries, timeout)

    async def run(self, flow):
        retry = None if self.retries is None else Retry.fixed(0.03, retries=self.retries)
        await self.step.call(flow, self.step.name, retry=retry, timeout=self.timeout)

    def lines(self):
        return self.step.lines("effect", f"retries={self.retries}", f"timeout={self.timeout}")

    def replacements(self):
        return [(self.step,)]


@dataclass(frozen=True)
class Save(Node):
    """`ctx.save`."""

    @classmethod
    def generate(cls, generator):
        return cls(generator.add_place(generator.name("save"), AROUND_CALL))

    async def run(self, flow):
        await flow.reach(self.name, AROUND_CALL[0])
        await flow.call("save", self.name, True)
        flow.note("effect", self.name)
        await flow.reach(self.name, AROUND_CALL[1])

    def lines(self):
        return [f"ctx.save({self.name!r}, True)"]
