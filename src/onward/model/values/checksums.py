"""Short checksums of stored values, by which a rerun recognises what an earlier attempt saved or emitted.

They are part of the stored format. A rerun may be in another process and on newer code, so a checksum leaves
out the order of sets and dicts, which can follow the hash seed, and the modules that classes are in.
"""

import json
import zlib
from typing import Any

from onward.model.values.text import TAG, JsonObject

_UNORDERED_TAGS = ("set", "frozenset", "dict")


def checksum(stored: str, key: str = "") -> int:
    """Returns the checksum of a value that `encode` has just made, and of the key that it is saved under."""
    return zlib.crc32(_dump([key, _load(stored)]).encode())


def _canonical(node: JsonObject) -> JsonObject:
    if TAG not in node:
        return node
    # The types are checked because a model's extra fields, which are no node, can also have these names.
    if node[TAG] in _UNORDERED_TAGS and type(node.get("items")) is list:
        node["items"] = sorted(zlib.crc32(_dump(item).encode()) for item in node["items"])
    if type(node.get("class")) is str:
        node["class"] = node["class"].partition(":")[2].partition("[")[0]
        node.pop("generic", None)  # it names the modules of the type's arguments
    return node


def _dump(data: Any) -> str:
    return _encoder.encode(data)


_encoder = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
_load = json.JSONDecoder(object_hook=_canonical).decode
