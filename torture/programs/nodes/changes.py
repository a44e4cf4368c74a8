"""Nodes for a job that outlives its code or its history: `patched` and `restart`."""

from dataclasses import dataclass

from torture.programs.faults import AROUND_CALL
from torture.programs.nodes.base import Body, Node, block


@dataclass(frozen=True)
class Patched(Node):
    """A call of `ctx.patched` that is deployed after the job's first attempt."""

    weight = 1.5

    @classmethod
    def generate(cls, generator):
        return cls(generator.add_place(generator.name("patch"), AROUND_CALL))

    async def run(self, flow):
        await flow.reach(self.name, AROUND_CALL[0])
        if flow.ctx.attempt == 1:
            flow.path[f"passed {self.name}"] = True
            flow.note("passed", self.name)
        else:
            await flow.observe(self.name, self.name, flow.call("patched", self.name))
        await flow.reach(self.name, AROUND_CALL[1])

    def lines(self):
        return [f"if ctx.attempt > 1: ctx.patched({self.name!r})"]


@dataclass(frozen=True)
class Restart(Node):
    """A job's first run: `body`, and then `ctx.restart`. Its second run goes on with the nodes after this."""

    body: Body

    weight = 0  # it stands only at the start of a job
    is_compound = True

    @classmethod
    def generate(cls, generator):
        return cls(generator.add_place(generator.name("restart"), AROUND_CALL[:1]), generator.body(longest=3))

    async def run(self, flow):
        if flow.run_number == 1:
            await flow.run(self.body)
            await flow.reach(self.name, AROUND_CALL[0])
            flow.note("restart", flow.job)
            await flow.call("restart", flow.case.id, flow.job, 2)

    def lines(self):
        return [*block("if run == 1", self.body), "    ctx.restart(run=2)"]

    def replacements(self):
        return [self.body]
