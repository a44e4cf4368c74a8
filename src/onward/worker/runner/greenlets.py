"""What a runner does differently once the app has called gevent's `patch_all`."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from onward.execution.interrupts import AttemptStopped
from onward.worker.platform import native

T = TypeVar("T")


def _hub_module() -> Any:
    return sys.modules.get("gevent.hub") if native.is_patched() else None


def pass_interrupts_to_the_job() -> None:
    """Has gevent hand `AttemptStopped` on to the main greenlet, when the signal finds another one running."""
    if (module := _hub_module()) is not None:
        module.Hub.SYSTEM_ERROR += (AttemptStopped,)
        module.Hub.NOT_ERROR += (AttemptStopped,)


def cooperative_get(queue: "native.SimpleQueue[T]") -> Callable[[], T]:
    """Returns the queue's `get`, in a form that lets the app's greenlets run while the main thread waits."""
    if (module := _hub_module()) is None:
        return queue.get
    main_thread = native.get_ident()

    def get() -> T:
        if queue.empty() and native.get_ident() == main_thread:
            return module.get_hub().threadpool.apply(queue.get)  # type: ignore[no-any-return]
        return queue.get()

    return get
