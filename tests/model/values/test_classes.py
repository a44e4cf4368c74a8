import ipaddress
import json
import subprocess
import sys
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from functools import cached_property
from types import ModuleType
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, RootModel, field_validator

from onward.model.errors import UnreadableValue, UnstorableValue
from onward.model.values import decode, encode, readable

T = TypeVar("T")


@dataclass
class Item:
    sku: str
    tags: list = field(default_factory=list)


class Line(NamedTuple):
    sku: str
    count: int = 1


class State(Enum):
    OPEN = 1


@dataclass
class Basket:
    broken: "OnlyForTypeCheckers"  # noqa: F821
    items: "list[Item]"


class Payload(TypedDict):
    item: Item


class Order(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)
    total: int = Field(alias="Total")
    note: str = Field("none", exclude=True)
    anything: Any = None
    _seen: set = PrivateAttr(default_factory=set)

    @field_validator("total")
    @classmethod
    def in_cents(cls, total):
        return total * 100

    @cached_property
    def handle(self):
        return object()


class Page(BaseModel, Generic[T]):
    items: list[T] = []


class Ids(RootModel[list[int]]):
    pass


class Marked(RootModel[int]):
    _mark: int = 1


class Contact(BaseModel):
    site: pydantic.HttpUrl
    database: pydantic.PostgresDsn
    password: pydantic.SecretStr
    key: pydantic.SecretBytes
    address: pydantic.IPvAnyAddress
    size: pydantic.ByteSize
    seen: datetime


@pydantic.dataclasses.dataclass
class Checked:
    n: int
    tags: list = Field(default_factory=list)


def factory():
    @dataclass
    class Made:
        n: int

    return Made


First, Second = factory(), factory()


def edited(value, **changes):
    return json.dumps(json.loads(encode(value)) | changes)


def contact():
    return Contact(
        site="https://example.com",
        database="postgres://a@example.com/b",
        password="hunter2",
        key=b"hunter2",
        address=ipaddress.ip_address("192.0.2.1"),
        size="1KiB",
        seen="2024-01-01T00:00:00+02:00",
    )


def test_a_model_keeps_its_state_without_being_validated_again():
    order = Order(Total=2, anything=(Item("a"),), surprise={1})
    order._seen.add(5)
    assert order.handle
    back = decode(encode(order))
    assert back == order
    assert (back.total, back.note, back.surprise, back._seen) == (200, "none", {1}, {5})
    assert back.model_fields_set == order.model_fields_set


@pytest.mark.parametrize(
    "model",
    [
        *(Order(Total=1), Order.model_construct(other=1), Ids([1]), Marked(1), RootModel[int](1), contact()),
        *(Page(items=[1]), Page[Item](items=[Item("a")]), Page[Literal["a"]](items=["a"]), Checked("1")),
    ],
    ids=lambda model: type(model).__name__,
)
def test_models_come_back_the_same(model):
    back = decode(encode(model))
    assert (type(back), back, vars(back)) == (type(model), model, vars(model))
    assert getattr(back, "model_fields_set", None) == getattr(model, "model_fields_set", None)


def test_a_listing_hides_secrets_even_in_a_stored_form():
    text = encode(contact())
    for shown in (readable(text), readable(text.replace("Contact", "Gone"))):
        assert "example.com" in str(shown)
        assert "hunter2" not in str(shown)


def test_a_class_that_gained_a_default_still_loads():
    assert decode(edited(Item("a"), fields={"sku": "a"})) == Item("a")
    assert decode(edited(Line("a"), fields={"sku": "a"})) == Line("a")
    assert decode(edited(Checked(1), fields={"n": 1})) == Checked(1)
    assert decode(edited(Order(Total=1), fields={"total": 100}, private={})) == Order(Total=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (edited(Item("a"), fields={}), "Item' has a field 'sku'.*give it a default"),
        (edited(Item("a"), fields={"sku": 1, "old": 2}), "Item' lacks the stored field 'old'"),
        (edited(Line("a"), fields={"count": 1}), "Line' has a field 'sku'"),
        (edited(Order(Total=1), fields={}), "Order' has a field 'total'"),
        (edited(State.OPEN, name="SHUT"), "State' has no member 'SHUT'"),
        (edited(Item("a"), **{"class": "subprocess:Popen"}), "Popen' is not a dataclass"),
        (edited(Item("a"), **{"class": "os:system"}), "system' is not loaded"),
    ],
)
def test_a_mismatch_is_named(text, message):
    with pytest.raises(UnreadableValue, match=message):
        decode(text)


def test_a_stored_name_imports_nothing_and_wakes_no_module(tmp_path, monkeypatch):
    touched = []

    class Lazy(ModuleType):
        def __getattribute__(self, name):
            touched.append(name)
            raise AttributeError(name)

    (tmp_path / "unloaded.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "lazy", Lazy("lazy"))
    for name in ("unloaded:Item", "lazy:Item"):
        with pytest.raises(UnreadableValue, match=name):
            decode(edited(Item("a"), **{"class": name}))
    assert not touched and "unloaded" not in sys.modules


@pytest.mark.parametrize(
    "hint", [Item, dict[str, list[Item | None]], Annotated[Item, "x"], Basket, Payload, Page[Item]]
)
def test_a_moved_class_is_found_through_annotations(hint):
    assert decode(edited(Item("a"), **{"class": "old.home:Item"}), lambda: [int, hint]) == Item("a")


def test_annotations_are_evaluated_only_when_needed():
    calls = []

    def hints():
        calls.append(1)
        raise NameError("Item")

    assert decode(encode(Item("a")), hints) == Item("a")
    assert not calls
    with pytest.raises(UnreadableValue, match="gone:Item"):
        decode(edited(Item("a"), **{"class": "gone:Item"}), hints)


def test_a_local_class_needs_an_annotation():
    @dataclass
    class Local:
        n: int

    text = encode(Local(1), hints=lambda: [list[Local]])
    assert decode(text, lambda: [Local]) == Local(1)
    with pytest.raises(UnreadableValue, match="Local' is defined inside a function"):
        decode(text)
    with pytest.raises(UnstorableValue, match=r"value\[0\].*module level"):
        encode([Local(1)], hints=list)


@pytest.mark.parametrize("cls", [First, Second, factory()])
def test_a_class_that_shares_its_name_is_refused(cls):
    with pytest.raises(UnstorableValue, match="another class is also named"):
        encode(cls(1))


SCRIPT = """
import sys
from dataclasses import dataclass
from typing import Generic, TypeVar
from pydantic import BaseModel
from onward.model.values import decode, encode

T = TypeVar("T")

@dataclass
class Receipt:
    n: int

class Page(BaseModel, Generic[T]):
    item: T

def make():
    return Page[list[Receipt | None]](item=[Receipt(1)])

if __name__ == "__main__":
    assert decode(encode(make())) == make()
    print(encode(make()))
"""


@pytest.mark.slow
def test_classes_of_a_script_are_found_by_a_process_that_imports_it(tmp_path):
    def python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, text=True)

    (tmp_path / "shop.py").write_text(SCRIPT)
    reader = "import shop, sys; print(shop.decode(sys.argv[1]) == shop.make())"
    assert python("-c", reader, python("shop.py")) == "True\n"
