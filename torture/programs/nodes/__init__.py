"""What programs are made of. To add a node, write a subclass of `Node` and list it in `NODES`."""

from torture.programs.nodes.base import Body, Node
from torture.programs.nodes.changes import Patched, Restart
from torture.programs.nodes.concurrency import Gather, Race, TaskGroup
from torture.programs.nodes.errors import Raise, Timeout, Try
from torture.programs.nodes.messages import Emit, First, Messages
from torture.programs.nodes.steps import Limited, Loop, Nested, Save, Step
from torture.programs.nodes.waits import Receive, Sleep, Spawn

__all__ = ["NODES", "Body", "Node"]

NODES: tuple[type[Node], ...] = (
    *(Step, Nested, Loop, Limited, Save),
    *(Sleep, Receive, Spawn),
    *(Messages, First, Emit),
    *(Patched, Restart),
    *(Try, Timeout, Raise),
    *(Gather, TaskGroup, Race),
)
