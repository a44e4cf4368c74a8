"""The clock by which a host's processes measure leases and deadlines."""

import time
from functools import partial

# Shared by the host's processes, and it runs on while the machine is suspended, as a lease does.
lease_clock = partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
