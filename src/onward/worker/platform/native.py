"""The system's own threads, locks and queues, as they are before an app lets gevent replace them.

A runner must hear its supervisor while a job runs, which a greenlet on the job's thread cannot. So it imports
this module before the app, and builds its own machinery from these.
"""

import _thread
from queue import SimpleQueue

__all__ = ["Lock", "SimpleQueue", "get_ident", "is_patched", "start_thread"]

Lock = _thread.allocate_lock
get_ident = _thread.get_ident
start_thread = _thread.start_new_thread


def is_patched() -> bool:
    """Whether `threading` now makes greenlets instead of threads."""
    return _thread.start_new_thread is not start_thread
