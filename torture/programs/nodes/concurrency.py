"""Nodes that run branches side by side."""

import asyncio
from dataclasses import dataclass

from torture.programs.interpreter import Flow
from torture.programs.nodes.base import Body, Node, Part, block


@dataclass(frozen=True)
class Branch(Part):
    """Code that runs in an asyncio task. In a race, the job runs `then` when this branch has won."""

    body: Body
    then: Body = ()

    def is_valid(self):
        return bool(self.body)


@dataclass(frozen=True)
class Concurrent(Node):
    """What the nodes with branches share."""

    branches: tuple[Branch, ...]

    is_compound = True
    needs_async = True

    @classmethod
    def generate(cls, generator):
        name = generator.name(cls.__name__.lower())
        count = generator.random.choice((2, 2, 3))
        return cls(name, tuple(Branch(generator.body(is_timed=True)) for _ in range(count)))

    def is_valid(self):
        return bool(self.branches)

    def replacements(self):
        return [branch.body + branch.then for branch in self.branches]

    def _definitions(self) -> list[str]:
        return [
            line
            for number, branch in enumerate(self.branches)
            for line in block(f"async def {self.name}_{number}()", branch.body)
        ]

    def _calls(self) -> str:
        return ", ".join(f"{self.name}_{number}()" for number in range(len(self.branches)))


@dataclass(frozen=True)
class Gather(Concurrent):
    """`asyncio.gather`. When a branch raises, the others go on behind the task's back."""

    weight = 1.5

    async def run(self, flow):
        flows = [flow.branch() for _ in self.branches]
        await asyncio.gather(
            *(own.run(branch.body) for own, branch in zip(flows, self.branches, strict=True))
        )
        flow.merge(flows)

    def lines(self):
        return [*self._definitions(), f"asyncio.gather({self._calls()})"]


@dataclass(frozen=True)
class TaskGroup(Concurrent):
    """`asyncio.TaskGroup`. When a branch raises, the others are cancelled."""

    weight = 1.5

    async def run(self, flow):
        flows = [flow.branch() for _ in self.branches]
        try:
            async with asyncio.TaskGroup() as group:
                for own, branch in zip(flows, self.branches, strict=True):
                    group.create_task(own.run(branch.body))
        finally:
            flow.merge(flows)

    def lines(self):
        return [*self._definitions(), f"with asyncio.TaskGroup(): create_tasks({self._calls()})"]


@dataclass(frozen=True)
class Race(Concurrent):
    """`asyncio.wait` or `as_completed` for the first branch to end.

    The losers are cancelled (`cancel`), cancelled and awaited (`await`), or handled in turn (`finish`).
    """

    as_completed: bool = False
    losers: str = "cancel"

    weight = 3

    @classmethod
    def generate(cls, generator):
        name = generator.name("race")
        branches = tuple(
            Branch(generator.body(is_timed=True), generator.body(longest=1))
            for _ in range(generator.random.choice((2, 2, 3)))
        )
        return cls(
            name, branches, generator.maybe(0.4), generator.random.choice(("cancel", "await", "finish"))
        )

    async def run(self, flow):
        flows = [flow.branch() for _ in self.branches]
        tasks = [asyncio.create_task(self._run_branch(own, number)) for number, own in enumerate(flows)]
        completions = asyncio.as_completed(tasks) if self.as_completed else None
        pending = list(tasks)
        try:
            for place in range(len(tasks) if self.losers == "finish" else 1):
                winner = await (next(completions) if completions else _first_of(pending))
                pending.remove(tasks[winner])
                flow.merge([flows[winner]])
                flow.path[f"{self.name} place {place + 1}"] = winner
                if self.losers != "finish":
                    for task in pending:
                        task.cancel()
                if self.losers == "await":
                    await asyncio.gather(*pending, return_exceptions=True)
                    flow.merge(flows)
                await flow.run(self.branches[winner].then)
        finally:
            for task in pending:
                if not task.cancelling():
                    task.cancel()

    async def _run_branch(self, flow: Flow, number: int) -> int:
        await flow.run(self.branches[number].body)
        return number

    def lines(self):
        how = "as_completed" if self.as_completed else "wait"
        losers = {"cancel": "cancelled", "await": "cancelled and awaited", "finish": "handled in turn"}
        call = f"{self.name} = first of asyncio.{how}({self._calls()})  # the rest are {losers[self.losers]}"
        lines = [*self._definitions(), call]
        for number, branch in enumerate(self.branches):
            if branch.then:
                lines += block(f"if {self.name} == {number}", branch.then)
        return lines


async def _first_of(tasks: list[asyncio.Task[int]]) -> int:
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    return next(task for task in tasks if task in done).result()
