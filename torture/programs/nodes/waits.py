"""Nodes that suspend a job: sleeps, signals and children."""

from dataclasses import dataclass

from onward import SignalTimeout
from torture.programs import internals
from torture.programs.faults import AROUND_CALL
from torture.programs.nodes.base import Body, Node, block

DURATIONS = (0, 0.03, 0.08, 0.2)  # of the order of the operator's rounds


@dataclass(frozen=True)
class Sleep(Node):
    """`ctx.sleep`."""

    seconds: float = 0.03

    weight = 1.5
    suspends = True

    @classmethod
    def generate(cls, generator):
        name = generator.add_place(generator.name("sleep"), AROUND_CALL)
        return cls(name, generator.random.choice(DURATIONS))

    async def run(self, flow):
        await flow.reach(self.name, AROUND_CALL[0])
        await flow.observe(self.name, self.name, flow.call("sleep", self.name, self.seconds))
        await flow.reach(self.name, AROUND_CALL[1])

    def lines(self):
        return [f"ctx.sleep({self.name!r}, {self.seconds})"]


@dataclass(frozen=True)
class Receive(Node):
    """`ctx.receive`. With `catch`, the task goes on after a timeout."""

    timeout: float | None = None
    catch: bool = False

    weight = 2
    suspends = True

    @classmethod
    def generate(cls, generator):
        name = generator.add_place(generator.name("signal"), AROUND_CALL)
        generator.signals.append(name)
        if generator.maybe(0.5):
            return cls(name)
        return cls(name, generator.random.choice(DURATIONS), generator.maybe(0.8))

    async def run(self, flow):
        await flow.reach(self.name, AROUND_CALL[0])
        try:
            await flow.observe(self.name, self.name, flow.call("receive", self.name, self.timeout))
        except SignalTimeout:
            if not self.catch:
                raise
        await flow.reach(self.name, AROUND_CALL[1])

    def lines(self):
        call = f"ctx.receive({self.name!r}, timeout={self.timeout})"
        return [f"with suppress(SignalTimeout): {call}" if self.catch else call]


@dataclass(frozen=True)
class Spawn(Node):
    """`ctx.spawn` of a job that runs `body`, and perhaps `ctx.join`."""

    body: Body
    is_async: bool
    join: bool = False
    detach: bool = False
    batched: bool = False  # it waits to share a transaction, as the later spawns of a long loop do

    weight = 1.5
    is_compound = True

    @classmethod
    def generate(cls, generator):
        name = generator.add_place(generator.name("child"), AROUND_CALL)
        is_async, body = generator.job(name)
        join = not generator.in_step and generator.maybe(0.65, "join")
        return cls(
            name, body, is_async, join, generator.maybe(0.25, "detach"), generator.maybe(0.4, "batched")
        )

    async def run(self, flow):
        child = await self.spawn(flow)
        if self.join:
            await flow.observe(f"join {self.name}", f"join {self.name}", flow.call("join", child))

    async def spawn(self, flow):
        """Spawns the child, and returns its handle."""
        call = flow.tasks.job_call(flow.case, self.name)
        options = {"detach": True} if self.detach else {}
        await flow.reach(self.name, AROUND_CALL[0])
        if self.batched:  # looking at the child's id would store it
            internals.batch_next_spawns()
            child = await flow.call("spawn", self.name, call, **options)
            flow.note("spawned", self.name)
        else:
            before = flow.branch()
            child = await flow.observe(self.name, self.name, flow.call("spawn", self.name, call, **options))
            before.note("effect", self.name, child.id)
        await flow.reach(self.name, AROUND_CALL[1])
        return child

    def spawn_lines(self):
        """The child's code and its spawn, as text."""
        call = f"ctx.spawn({self.name!r}, {self.name}.bind(){', detach=True' if self.detach else ''})"
        header = f"{'async ' if self.is_async else ''}def {self.name}(ctx)"
        return [*block(header, self.body), f"{self.name} = {call}{'  # batched' if self.batched else ''}"]

    def lines(self):
        return [*self.spawn_lines(), *([f"ctx.join({self.name})"] if self.join else [])]
