"""Stores the types that JSON lacks and that hold no other value, such as dates, decimals and paths."""

import binascii
import re
import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from onward.model.errors import UnreadableValue
from onward.model.values.text import TAG, CannotStore, JsonObject, corrupt, expect, quoted

# JSON would read a high and a low surrogate back as one character, so strings are split between them.
SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_INSIDE_PAIR = re.compile("(?<=[\ud800-\udbff])(?=[\udc00-\udfff])")
_ZONE_KEY = re.compile(r"[\w+-]{1,40}(/[\w+-]{1,40}){0,3}", re.ASCII)


class ScalarCodec(NamedTuple):
    """How one type is written and read. The class is given by name, so that its module loads on first use."""

    module: str
    name: str
    write: Callable[[Any], JsonObject] = lambda value: {"value": str(value)}
    read: Callable[[Any, JsonObject], Any] = lambda cls, node: cls(expect(str, node["value"]))


def _write_bytes(value: bytes) -> JsonObject:
    return {"value": binascii.b2a_base64(value, newline=False).decode()}


def _read_bytes(_: type, node: JsonObject) -> bytes:
    return binascii.a2b_base64(node["value"], strict_mode=True)


def _write_time(value: datetime | time) -> JsonObject:
    node: JsonObject = {"value": value.isoformat()}
    if value.fold:
        node["fold"] = 1
    zone = value.tzinfo
    if zone is None:
        return node
    if isinstance(zone, getattr(sys.modules.get("zoneinfo"), "ZoneInfo", ())):  # pendulum has a subclass
        return node | {"zone": _zone_key(value)}
    offset = zone.utcoffset(None)
    if offset is None or offset != value.utcoffset() or offset.microseconds:
        raise CannotStore(
            f"its time zone is a {type(zone).__name__}; use zoneinfo.ZoneInfo or datetime.timezone"
        )
    if type(zone) is timezone and zone.tzname(None) != timezone(offset).tzname(None):
        node["zone_name"] = zone.tzname(None)
    return node


def _zone_key(value: Any) -> str:
    key: str = value.tzinfo.key or ""
    zone = _zone(key)
    # The offsets are compared, because a time in a repeated hour equals none with another zone object.
    if zone is None or value.replace(tzinfo=zone).utcoffset() != value.utcoffset():
        raise CannotStore("its time zone cannot be found again by name; make it with ZoneInfo('Area/City')")
    return key


def _zone(key: str) -> Any:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(key) if _ZONE_KEY.fullmatch(key) else None
    except (KeyError, ValueError, OSError):
        return None


def _read_time(cls: Any, node: JsonObject) -> Any:
    value = cls.fromisoformat(node["value"])
    if (offset := value.utcoffset()) and offset.microseconds:  # `_write_time` refuses it too
        raise corrupt("it has a time zone whose offset is not in whole seconds")
    if "zone" in node:
        if (zone := _zone(node["zone"])) is None:
            raise UnreadableValue(f"the stored time zone {quoted(node['zone'])} is unknown; update tzdata")
        value = value.replace(tzinfo=zone)
    elif "zone_name" in node:
        value = value.replace(tzinfo=timezone(value.utcoffset(), node["zone_name"]))
    return value.replace(fold=node["fold"]) if "fold" in node else value


def _write_timedelta(value: timedelta) -> JsonObject:
    return {"days": value.days, "seconds": value.seconds, "microseconds": value.microseconds}


def _write_text(text: str) -> JsonObject:
    return {"value": _INSIDE_PAIR.split(text) if SURROGATE_PAIR.search(text) else text}


def _read_text(cls: Any, node: JsonObject) -> Any:
    parts = node["value"]
    return cls(parts if type(parts) is str else "".join(expect(list, parts)))


def _textual(module: str, *names: str) -> dict[str, ScalarCodec]:
    """Returns the entries for classes that are written with `str()` and rebuilt from that string."""
    return {
        name: ScalarCodec(module, name, lambda value: _write_text(str(value)), _read_text) for name in names
    }


_IP = [f"IPv{version}{kind}" for version in (4, 6) for kind in ("Address", "Network", "Interface")]
_URLS = ["AnyUrl", "AnyHttpUrl", "HttpUrl", "AnyWebsocketUrl", "WebsocketUrl", "FileUrl", "FtpUrl"]
_DSNS = [f"{name}Dsn" for name in ("Postgres", "Redis", "Amqp", "Kafka", "Mongo", "MySQL", "MariaDB")]
SECRETS = ("SecretStr", "SecretBytes")

SCALARS: dict[str, ScalarCodec] = {
    "str": ScalarCodec("builtins", "str", _write_text, _read_text),
    "int": ScalarCodec(
        "builtins", "int", lambda v: {"value": hex(v)}, lambda _, node: int(node["value"], 16)
    ),
    "float": ScalarCodec("builtins", "float"),
    "bytes": ScalarCodec("builtins", "bytes", _write_bytes, _read_bytes),
    "datetime": ScalarCodec("datetime", "datetime", _write_time, _read_time),
    "time": ScalarCodec("datetime", "time", _write_time, _read_time),
    "date": ScalarCodec("datetime", "date", read=lambda _, node: date.fromisoformat(node["value"])),
    "timedelta": ScalarCodec(
        "datetime",
        "timedelta",
        _write_timedelta,
        lambda cls, n: cls(n["days"], n["seconds"], n["microseconds"]),
    ),
    "Decimal": ScalarCodec("decimal", "Decimal"),
    "UUID": ScalarCodec("uuid", "UUID"),
    **_textual("pathlib", "PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath"),
    **_textual("ipaddress", *_IP),
    **_textual("pydantic_core", "Url", "MultiHostUrl"),
    **_textual("pydantic.networks", *_URLS, *_DSNS),
    "ByteSize": ScalarCodec(
        "pydantic.types", "ByteSize", lambda v: {"value": int(v)}, lambda cls, n: cls(expect(int, n["value"]))
    ),
    "NameEmail": ScalarCodec(
        "pydantic.networks",
        "NameEmail",
        lambda v: {"name": v.name, "email": v.email},
        lambda cls, node: cls(expect(str, node["name"]), expect(str, node["email"])),
    ),
    "SecretStr": ScalarCodec(
        "pydantic.types", "SecretStr", lambda v: _write_text(v.get_secret_value()), _read_text
    ),
    "SecretBytes": ScalarCodec(
        "pydantic.types",
        "SecretBytes",
        lambda v: _write_bytes(v.get_secret_value()),
        lambda cls, node: cls(_read_bytes(cls, node)),
    ),
}
_TAGS = {scalar.name: tag for tag, scalar in SCALARS.items()}


@cache
def scalar_class(tag: str) -> Any:
    """Returns the class that a tag stands for, importing its module if need be."""
    return getattr(import_module(SCALARS[tag].module), SCALARS[tag].name)


def scalar_tag(cls: type) -> str | None:
    """Returns the tag under which exactly this class is stored, or None if it is not in `SCALARS`."""
    tag = _TAGS.get(cls.__name__)
    return tag if tag and SCALARS[tag].module in sys.modules and scalar_class(tag) is cls else None


def write_scalar(tag: str, value: Any) -> JsonObject:
    """Returns the stored form of a value, or raises `CannotStore` if it would not come back equal."""
    scalar = SCALARS[tag]
    try:
        node = {TAG: tag, **scalar.write(value)}
        # Pydantic's types can be built with options that their text does not show.
        round_trips = not scalar.module.startswith("pydantic") or read_scalar(tag, node) == value
    except CannotStore:
        raise
    except Exception:
        round_trips = False
    if not round_trips:
        raise CannotStore(f"this {tag} would not come back equal; pass it as a string")
    return node


def read_scalar(tag: str, node: JsonObject) -> Any:
    """Rebuilds a value from its stored form."""
    return SCALARS[tag].read(scalar_class(tag), node)
