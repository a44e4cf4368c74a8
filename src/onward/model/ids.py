"""Job ids: version 7 UUIDs, made by the client so that an insert is safe to repeat."""

import os
import time

from onward.model.errors import JobNotFound

_last_tick = 0


def new_ids(count: int) -> list[str]:
    """Ids that sort in the order in which this process made them."""
    global _last_tick
    _last_tick = tick = max(time.time_ns() * 4096 // 1_000_000, _last_tick + 1)
    noise = int.from_bytes(os.urandom(8))
    stamp = f"{tick:015x}"
    prefix = f"{stamp[:8]}-{stamp[8:12]}-7{stamp[12:]}-{0x8000 | noise >> 50:x}-"
    first = noise & 0x7FFF_FFFF_FFFF
    return [f"{prefix}{serial:012x}" for serial in range(first, first + count)]


def new_id() -> str:
    return new_ids(1)[0]


def first_id_at(moment: float) -> str:
    """Sorts before every id made from `moment` on."""
    stamp = f"{max(0, int(moment * 1000)):012x}"
    return f"{stamp[:8]}-{stamp[8:]}-0000-0000-000000000000"


def parse_id(text: object) -> str:
    import uuid

    try:
        return str(uuid.UUID(str(text).strip()))
    except ValueError:
        raise JobNotFound(f"no job has the id {str(text)[:80]!r}: an id is a whole UUID") from None
