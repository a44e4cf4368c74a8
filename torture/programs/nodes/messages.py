"""Nodes for what goes into and out of a job: `message`, `close`, `first` and `emit`."""

from dataclasses import dataclass

from onward import SignalTimeout
from torture.programs.faults import AROUND_CALL
from torture.programs.nodes.base import Node
from torture.programs.nodes.waits import DURATIONS, Spawn


@dataclass(frozen=True)
class Messages(Node):
    """Calls of `ctx.message` on a topic of its own, and perhaps `ctx.close`. Timeouts are caught."""

    count: int = 1
    timeout: float | None = None
    close: bool = False

    weight = 2
    suspends = True

    @classmethod
    def generate(cls, generator):
        name = generator.add_place(generator.name("topic"), AROUND_CALL)
        generator.signals += [name, name]
        timeout = generator.random.choice(DURATIONS) if generator.maybe(0.5) else None
        return cls(name, generator.random.randint(1, 3), timeout, generator.maybe(0.4, "close"))

    async def run(self, flow):
        for number in range(self.count):
            await flow.reach(self.name, AROUND_CALL[0])
            try:
                await flow.observe(
                    self.name, f"{self.name} {number}", flow.call("message", self.name, self.timeout)
                )
            except SignalTimeout:
                continue
            await flow.reach(self.name, AROUND_CALL[1])
        if self.close:
            await flow.observe(self.name, f"{self.name} close", flow.call("close", self.name))
            await flow.reach(self.name, AROUND_CALL[1])

    def lines(self):
        call = f"with suppress(SignalTimeout): ctx.message({self.name!r}, timeout={self.timeout})"
        return [call] * self.count + ([f"ctx.close({self.name!r})"] if self.close else [])


@dataclass(frozen=True)
class First(Node):
    """`ctx.first` of a signal and a topic that have its name, and of any children. A timeout is caught."""

    children: tuple[Spawn, ...] = ()
    timeout: float | None = None

    weight = 1.5
    is_compound = True
    suspends = True

    @classmethod
    def generate(cls, generator):
        name = generator.add_place(generator.name("first"), AROUND_CALL)
        generator.signals += [name, name]
        children = tuple(Spawn.generate(generator) for _ in range(generator.random.choice((0, 0, 1, 2))))
        return cls(name, children, generator.random.choice(DURATIONS) if generator.maybe(0.4) else None)

    async def run(self, flow):
        jobs = [await child.spawn(flow) for child in self.children]

        async def first() -> str:
            sources = {"signals": [self.name], "messages": [self.name], "jobs": jobs}
            return (await flow.call("first", self.name, **sources, timeout=self.timeout)).value

        await flow.reach(self.name, AROUND_CALL[0])
        try:
            await flow.observe(self.name, f"{self.name} winner", first())
        except SignalTimeout:
            return
        await flow.reach(self.name, AROUND_CALL[1])

    def lines(self):
        jobs = ", ".join(child.name for child in self.children)
        sources = f"signals=[{self.name!r}], messages=[{self.name!r}], jobs=[{jobs}], timeout={self.timeout}"
        spawns = [line for child in self.children for line in child.spawn_lines()]
        return [*spawns, f"with suppress(SignalTimeout): ctx.first({self.name!r}, {sources})"]

    def replacements(self):
        return [self.children]


@dataclass(frozen=True)
class Emit(Node):
    """`ctx.emit` of its name."""

    in_step: bool = False

    weight = 3

    @classmethod
    def generate(cls, generator):
        return cls(generator.add_place(generator.name("item"), AROUND_CALL), generator.in_step)

    async def run(self, flow):
        await flow.reach(self.name, AROUND_CALL[0])
        flow.ctx.emit(self.name)
        flow.note("emit", self.name)
        await flow.reach(self.name, AROUND_CALL[1])

    def lines(self):
        return [f"ctx.emit({self.name!r})"]
