"""Ordinary pydantic models: one for each type of field, and then whole records."""

import datetime as dt
import enum
import ipaddress as ip
import pathlib
import re
import uuid
from collections import deque
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import pydantic as p
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

Item = TypeVar("Item")
Colour = enum.StrEnum("Colour", ["red", "rose", "green", "blue"])
Priority = enum.IntEnum("Priority", {"low": 1, "high": 10, "urgent": 100})


class Point(NamedTuple):
    x: float
    y: float


class Film(TypedDict, total=False):
    title: str
    year: int


class Address(BaseModel, frozen=True):
    street: str = Field(max_length=12)
    postcode: str = Field(pattern=r"^\d{5}(-\d{4})?$")


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog", "puppy"]
    tricks: set[str] = set()


class Tree(BaseModel):
    label: str = Field(max_length=4)
    children: list["Tree"] = []


class Number(BaseModel):
    op: Literal["number"]
    value: float


class Sum(BaseModel):
    op: Literal["sum"]
    left: "Annotated[Sum | Number, Field(discriminator='op')]"
    right: "Sum | Number"


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: p.HttpUrl | None = None


class Person(BaseModel):
    name: str
    age: int = Field(ge=0, le=120)
    email: p.EmailStr | None = None
    born: dt.date
    home: Address | None = None
    friends: list["Person"] = []


class Invoice(BaseModel, extra="forbid"):
    id: p.UUID4
    issued: p.AwareDatetime = Field(alias="issued-at")
    total: Decimal = Field(gt=0)
    lines: list[tuple[str, p.PositiveInt]] = Field(min_length=1, max_length=3)
    tags: frozenset[Colour]


class Event(BaseModel, extra="allow"):
    at: dt.datetime
    lasts: dt.timedelta
    sources: dict[str, p.IPvAnyAddress]


def _with(kind: Any, **rules: Any) -> Any:
    return Annotated[kind, Field(**rules)]


FIELDS: dict[str, Any] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": bool,
    "bytes": bytes,
    "any": Any,
    "optional": int | None,
    "union": int | str | list[bool],
    "literal": Literal["a", 1, None, True],
    "enum": Colour,
    "int enum": Priority,
    "share": _with(float, gt=0, lt=1),
    "negative": p.NegativeFloat,
    "just below zero": _with(float, gt=-0.001, lt=0),
    "just above one": _with(float, gt=1, le=1.05),
    "nanoseconds": _with(int, ge=17 * 10**17),
    "even": _with(int, multiple_of=2, ge=10),
    "quarters": _with(float, multiple_of=0.25),
    "int64": _with(int, ge=-(2**63), le=2**63 - 1),
    "length": _with(str, min_length=3, max_length=8),
    "anchored": _with(str, pattern=r"^[A-Z]{2}-\d+$"),
    "unanchored": _with(str, pattern=r"\d{4}-\d{2}"),
    "suffix": _with(str, pattern=r"\.(png|jpg)$"),
    "has a word": _with(str, pattern="mill"),
    "word boundary": _with(str, pattern=r"\b[A-Z][a-z]+\b"),
    "password": _with(str, pattern=re.compile(r"^(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9]).{8,}$")),
    "not reserved": _with(str, pattern=re.compile(r"^(?![a-m])[a-z]{2,6}$")),
    "date": dt.date,
    "time": dt.time,
    "datetime": dt.datetime,
    "duration": dt.timedelta,
    "uuid": uuid.UUID,
    "uuid1": p.UUID1,
    "uuid5": p.UUID5,
    "url": p.AnyUrl,
    "http url": p.HttpUrl,
    "email": p.EmailStr,
    "name and email": p.NameEmail,
    "path": pathlib.Path,
    "secret": p.SecretStr,
    "ipv4": ip.IPv4Address,
    "ipv6": ip.IPv6Address,
    "network": p.IPvAnyNetwork,
    "ipv6 network": ip.IPv6Network,
    "interface": p.IPvAnyInterface,
    "decimal": Decimal,
    "price": _with(Decimal, ge=0, le=1000),
    "fraction": Fraction,
    "base64": p.Base64Bytes,
    "base64 text": p.Base64Str,
    "four bytes": _with(bytes, max_length=4),
    "json": p.Json,
    "json list": p.Json[list[int]],
    "json record": p.Json[Cat | Address | Tree],
    "regex": re.Pattern,
    "list": _with(list[int], min_length=2, max_length=4),
    "matrix": list[list[float]],
    "deque": deque[str],
    "tuple": tuple[int, str, dt.date],
    "long tuple": tuple[int, ...],
    "named tuple": Point,
    "set": set[str],
    "set of digits": set[_with(int, ge=0, le=9)],
    "set of three": _with(set[str], min_length=3),
    "set of every colour": _with(set[Colour], min_length=4),
    "set of models": _with(set[Address], min_length=2),
    "optional set": set[bool] | None,
    "dict": dict[str, float],
    "any dict": dict[str, Any],
    "dict of two": _with(dict[str, int], min_length=2, max_length=3),
    "enum keys": dict[Colour, int],
    "literal keys": dict[Literal["a", "b"], set[Priority]],
    "pattern keys": dict[_with(str, pattern="^k[0-9]$"), bool],
    "short keys": dict[_with(str, max_length=3), bool],
    "date keys": dict[dt.date, int],
    "uuid keys": dict[uuid.UUID, int],
    "typed dict": Film,
    "models": Cat | Dog | Address,
    "tagged": _with(Cat | Dog, discriminator="kind"),
    "tagged list": list[_with(Cat | Dog, discriminator="kind")],
}
MODELS: dict[str, type[BaseModel]] = {
    **{name: p.create_model("Record", value=(kind, ...)) for name, kind in FIELDS.items()},
    **{model.__name__: model for model in (Tree, Sum, Page[Cat], Person, Invoice, Event, p.RootModel[set[int]])},
}
