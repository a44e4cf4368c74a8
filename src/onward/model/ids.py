"""Job ids: version 7 UUIDs, made by the client so that an insert is safe to repeat."""

import os
import time

from onward.model.errors import JobNotFound

_last_tick = 0


def _start_ids() -> tuple[str, int]:
    """Returns all but the last group of digits of some new ids, and the first one's last group."""
    global _last_tick
    # A tick is 1/4096 ms: the UUID's 48 bits of milliseconds, followed by 12 bits of fraction.
    tick = time.time_ns() * 4096 // 1_000_000
    _last_tick = tick = tick if tick > _last_tick else _last_tick + 1
    random_bits = int.from_bytes(os.urandom(8))
    time_and_version = tick >> 12 << 16 | 0x7000 | tick & 0xFFF
    groups = (time_and_version << 16 | 0x8000 | random_bits >> 50).to_bytes(10).hex("-", 2)
    return groups.replace("-", "", 1), random_bits & 0x7FFF_FFFF_FFFF


def new_ids(count: int) -> list[str]:
    """Returns `count` new ids. Ids sort in the order in which this process made them."""
    prefix, first = _start_ids()
    return [f"{prefix}-{serial.to_bytes(6).hex()}" for serial in range(first, first + count)]


def new_id() -> str:
    """Returns one new id."""
    prefix, serial = _start_ids()
    return f"{prefix}-{serial.to_bytes(6).hex()}"


def first_id_at(moment: float) -> str:
    """Returns an id that sorts before every id made at or after the Unix time `moment`."""
    time_digits = f"{max(0, int(moment * 1000)):012x}"
    return f"{time_digits[:8]}-{time_digits[8:]}-0000-0000-000000000000"


def id_after(earlier: str) -> str:
    """Returns the lowest id that sorts after `earlier`."""
    import uuid

    return str(uuid.UUID(int=min(uuid.UUID(earlier).int + 1, 2**128 - 1)))


def time_of(job_id: str) -> float:
    """Returns the Unix time at which an id was made, to the millisecond."""
    return int(job_id[:8] + job_id[9:13], 16) / 1000


def parse_id(text: object) -> str:
    """Returns a job id in its canonical form, or raises `JobNotFound` if `text` is not a UUID."""
    import uuid

    try:
        return str(uuid.UUID(str(text).strip()))
    except ValueError:
        raise JobNotFound(f"no job has the id {str(text)[:80]!r}: an id is a whole UUID") from None
