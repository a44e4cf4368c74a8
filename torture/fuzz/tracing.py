"""Notes which paths through Onward's code an input takes, so that the search can keep those that are new."""

import sys

MAX_EVENTS = 4000  # for one input; the rest runs untraced, so that tracing hardly adds to its CPU time


class Tracer:
    """A context manager that collects *edges*: pairs of Onward's lines that ran one after the other."""

    def __init__(self) -> None:
        self.edges: set[tuple[str, int, int]] = set()
        self._events_left = self._line = 0

    def __enter__(self) -> None:
        self._events_left, self._line = MAX_EVENTS, 0
        sys.settrace(self._on_call)

    def __exit__(self, *_) -> None:
        sys.settrace(None)

    def _on_call(self, frame, event, arg):
        self._count_event()
        return self._on_line if frame.f_globals.get("__name__", "").startswith("onward.") else None

    def _on_line(self, frame, event, arg):
        self._count_event()
        line = frame.f_lineno
        self.edges.add((frame.f_code.co_filename, self._line, line))
        self._line = line
        return self._on_line

    def _count_event(self) -> None:
        self._events_left -= 1
        if self._events_left < 0:
            sys.settrace(None)
