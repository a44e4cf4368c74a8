"""Nodes that raise and catch."""

import asyncio
from dataclasses import dataclass

from onward import Abort
from torture.programs.interpreter import describe
from torture.programs.nodes.base import Body, Node, block, indented
from torture.programs.nodes.steps import SHORT_TIMEOUT


@dataclass(frozen=True)
class Raise(Node):
    """`raise Abort`, which rolls the job back unless it is caught."""

    weight = 0.3

    @classmethod
    def generate(cls, generator):
        return cls(generator.name("abort"))

    async def run(self, flow):
        raise Abort(self.name)

    def lines(self):
        return [f"raise Abort({self.name!r})"]


@dataclass(frozen=True)
class Try(Node):
    """`try`, with a fallback in the `except` block. With `reraise` the fallback only cleans up."""

    body: Body
    fallback: Body
    reraise: bool = False

    weight = 2.5
    is_compound = True

    @classmethod
    def generate(cls, generator):
        return cls(generator.name("try"), generator.body(), generator.body(), generator.maybe(0.15))

    async def run(self, flow):
        before = flow.branch()
        try:
            await flow.run(self.body)
        except Exception as error:
            if self.reraise:
                # A step whose error ends the attempt runs again, so the clean-up must not bind the rerun.
                await before.run(self.fallback)
                raise
            flow.path[self.name] = describe(error)
            await flow.run(self.fallback)
        else:
            flow.path[self.name] = "no error"

    def lines(self):
        attempt_result = ["    raise"] if self.reraise else []
        header, *body = block("try", self.body)
        return [f"{header}  # {self.name}", *body, *block("except Exception", self.fallback), *attempt_result]

    def replacements(self):
        return [self.body, self.fallback, self.body + self.fallback]


@dataclass(frozen=True)
class Timeout(Node):
    """`asyncio.timeout` or `wait_for` around some code. With no fallback, the error is not caught."""

    body: Body
    fallback: Body
    wait_for: bool = False

    weight = 2.5
    is_compound = True
    needs_async = True

    @classmethod
    def generate(cls, generator):
        name, body = generator.name("timeout"), generator.body(is_timed=True)
        return cls(name, body, generator.body() if generator.maybe(0.85) else (), generator.maybe(0.4))

    def is_valid(self):
        return bool(self.body)

    async def run(self, flow):
        try:
            if self.wait_for:
                await asyncio.wait_for(flow.run(self.body), SHORT_TIMEOUT)
            else:
                async with asyncio.timeout(SHORT_TIMEOUT):
                    await flow.run(self.body)
        except TimeoutError:
            if not self.fallback:
                raise
            flow.path[self.name] = "timed out"
            await flow.run(self.fallback)
        else:
            flow.path[self.name] = "in time"

    def lines(self):
        if self.wait_for:
            lines = block(f"async def {self.name}()", self.body)
            lines.append(f"asyncio.wait_for({self.name}(), {SHORT_TIMEOUT})")
        else:
            lines = block(f"with asyncio.timeout({SHORT_TIMEOUT}) as {self.name}", self.body)
        if not self.fallback:
            return lines
        return ["try:", *indented(lines), *block("except TimeoutError", self.fallback)]

    def replacements(self):
        return [self.body, self.fallback]
