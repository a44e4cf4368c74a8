"""Values that JSON lacks and that hold no other value: dates, decimals, paths and their kin."""

import binascii
import re
import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from onward.model.errors import UnreadableValue
from onward.model.values.text import TAG, Refusal, expect, quoted

Node = dict[str, Any]

# JSON would read a high and a low surrogate back as one character, so strings are cut between them.
SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_INSIDE_PAIR = re.compile("(?<=[\ud800-\udbff])(?=[\udc00-\udfff])")
_ZONE_KEY = re.compile(r"[\w+-]{1,40}(/[\w+-]{1,40}){0,3}", re.ASCII)


class Scalar(NamedTuple):
    """A class, named so that its module loads only on first use, and how it is written and read."""

    module: str
    name: str
    write: Callable[[Any], Node] = lambda value: {"value": str(value)}
    read: Callable[[Any, Node], Any] = lambda cls, node: cls(expect(str, node["value"]))


def _write_bytes(value: bytes) -> Node:
    return {"value": binascii.b2a_base64(value, newline=False).decode()}


def _read_bytes(_: type, node: Node) -> bytes:
    return binascii.a2b_base64(node["value"], strict_mode=True)


def _write_moment(value: datetime | time) -> Node:
    node: Node = {"value": value.isoformat()}
    if value.fold:
        node["fold"] = 1
    zone = value.tzinfo
    if zone is None:
        return node
    if type(zone) is getattr(sys.modules.get("zoneinfo"), "ZoneInfo", None):
        return node | {"zone": _zone_key(value)}
    offset = zone.utcoffset(None)
    if offset is None or offset != value.utcoffset() or offset.microseconds:
        raise Refusal(f"its time zone is a {type(zone).__name__}; use zoneinfo.ZoneInfo or datetime.timezone")
    if type(zone) is timezone and zone.tzname(None) != timezone(offset).tzname(None):
        node["zone_name"] = zone.tzname(None)
    return node


def _zone_key(value: Any) -> str:
    key: str = value.tzinfo.key or ""
    zone = _zone(key)
    if zone is None or value.replace(tzinfo=zone) != value:
        raise Refusal("its time zone cannot be found again by name; make it with ZoneInfo('Area/City')")
    return key


def _zone(key: str) -> Any:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(key) if _ZONE_KEY.fullmatch(key) else None
    except (KeyError, ValueError, OSError):
        return None


def _read_moment(cls: Any, node: Node) -> Any:
    value = cls.fromisoformat(node["value"])
    if "zone" in node:
        if (zone := _zone(node["zone"])) is None:
            raise UnreadableValue(f"the stored time zone {quoted(node['zone'])} is unknown; update tzdata")
        value = value.replace(tzinfo=zone)
    elif "zone_name" in node:
        value = value.replace(tzinfo=timezone(value.utcoffset(), node["zone_name"]))
    return value.replace(fold=node["fold"]) if "fold" in node else value


def _write_span(value: timedelta) -> Node:
    return {"days": value.days, "seconds": value.seconds, "microseconds": value.microseconds}


def _write_text(text: str) -> Node:
    return {"value": _INSIDE_PAIR.split(text) if SURROGATE_PAIR.search(text) else text}


def _read_text(cls: Any, node: Node) -> Any:
    parts = node["value"]
    return cls(parts if type(parts) is str else "".join(expect(list, parts)))


def _textual(module: str, *names: str) -> dict[str, Scalar]:
    return {name: Scalar(module, name, lambda value: _write_text(str(value)), _read_text) for name in names}


_IP = [f"IPv{version}{kind}" for version in (4, 6) for kind in ("Address", "Network", "Interface")]
_URLS = ["AnyUrl", "AnyHttpUrl", "HttpUrl", "AnyWebsocketUrl", "WebsocketUrl", "FileUrl", "FtpUrl"]
_DSNS = [f"{name}Dsn" for name in ("Postgres", "Redis", "Amqp", "Kafka", "Mongo", "MySQL", "MariaDB")]
SECRETS = ("SecretStr", "SecretBytes")

SCALARS: dict[str, Scalar] = {
    "str": Scalar("builtins", "str", _write_text, _read_text),
    "int": Scalar("builtins", "int", lambda v: {"value": hex(v)}, lambda _, node: int(node["value"], 16)),
    "float": Scalar("builtins", "float"),
    "bytes": Scalar("builtins", "bytes", _write_bytes, _read_bytes),
    "datetime": Scalar("datetime", "datetime", _write_moment, _read_moment),
    "time": Scalar("datetime", "time", _write_moment, _read_moment),
    "date": Scalar("datetime", "date", read=lambda _, node: date.fromisoformat(node["value"])),
    "timedelta": Scalar(
        "datetime", "timedelta", _write_span, lambda cls, n: cls(n["days"], n["seconds"], n["microseconds"])
    ),
    "Decimal": Scalar("decimal", "Decimal"),
    "UUID": Scalar("uuid", "UUID"),
    **_textual("pathlib", "PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath"),
    **_textual("ipaddress", *_IP),
    **_textual("pydantic_core", "Url", "MultiHostUrl"),
    **_textual("pydantic.networks", *_URLS, *_DSNS),
    "ByteSize": Scalar(
        "pydantic.types", "ByteSize", lambda v: {"value": int(v)}, lambda cls, n: cls(expect(int, n["value"]))
    ),
    "NameEmail": Scalar(
        "pydantic.networks",
        "NameEmail",
        lambda v: {"name": v.name, "email": v.email},
        lambda cls, node: cls(expect(str, node["name"]), expect(str, node["email"])),
    ),
    "SecretStr": Scalar(
        "pydantic.types", "SecretStr", lambda v: _write_text(v.get_secret_value()), _read_text
    ),
    "SecretBytes": Scalar(
        "pydantic.types",
        "SecretBytes",
        lambda v: _write_bytes(v.get_secret_value()),
        lambda cls, node: cls(_read_bytes(cls, node)),
    ),
}
_TAGS = {scalar.name: tag for tag, scalar in SCALARS.items()}


@cache
def scalar_class(tag: str) -> Any:
    return getattr(import_module(SCALARS[tag].module), SCALARS[tag].name)


def scalar_tag(cls: type) -> str | None:
    tag = _TAGS.get(cls.__name__)
    return tag if tag and SCALARS[tag].module in sys.modules and scalar_class(tag) is cls else None


def write_scalar(tag: str, value: Any) -> Node:
    scalar = SCALARS[tag]
    try:
        node = {TAG: tag, **scalar.write(value)}
        # Pydantic's types can be built with options that their text does not show.
        faithful = not scalar.module.startswith("pydantic") or read_scalar(tag, node) == value
    except Refusal:
        raise
    except Exception:
        faithful = False
    if not faithful:
        raise Refusal(f"this {tag} would not come back equal; pass it as a string")
    return node


def read_scalar(tag: str, node: Node) -> Any:
    return SCALARS[tag].read(scalar_class(tag), node)
