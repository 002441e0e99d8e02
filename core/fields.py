"""The types that requests are made of."""

import math
import re
from collections import Counter
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
)
from pydantic_core import CoreSchema

_Value = TypeVar("_Value")
MAX_LABELS = 1000
MAX_LABEL_CHARS = 1000
SURROGATE = re.compile("[\ud800-\udfff]")
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def storable(value: _Value) -> _Value:
    """Refuses what Postgres or UTF-8 cannot hold, anywhere inside a JSON value."""
    pending: list[Any] = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            if found := UNSTORABLE.search(item):
                what = "a NUL character" if found[0] == "\x00" else f"a lone surrogate (U+{ord(found[0]):04X})"
                raise ValueError(f"has {what} at position {found.start()}, which is not valid text")
        elif isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, list):
            pending += item
        elif isinstance(item, float) and not math.isfinite(item):
            raise ValueError(f"holds {item}, which is not a JSON number")
    return value


Text = Annotated[str, AfterValidator(storable)]
FilledText = Annotated[str, Field(min_length=1), AfterValidator(storable)]
JsonObject = Annotated[dict[str, Any], AfterValidator(storable)]
TokenId = Annotated[int, Field(ge=0, lt=2**31)]
Seed = Annotated[int, Field(ge=-(2**63), lt=2**63)]
LogitBias = dict[Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]]


def _is_label(label: str) -> str:
    if label.isspace():
        raise ValueError("is blank")
    return label


def all_different(labels: list[str]) -> list[str]:
    if len(set(labels)) < len(labels):
        raise ValueError(f"has {Counter(labels).most_common(1)[0][0][:60]!r} more than once")
    return labels


Label = Annotated[
    str, Field(min_length=1, max_length=MAX_LABEL_CHARS), AfterValidator(storable), AfterValidator(_is_label)
]
Labels = Annotated[list[Label], Field(min_length=2, max_length=MAX_LABELS), AfterValidator(all_different)]


def _stop_lists_at_first_fault(schema: Any) -> None:
    """An error for each of a million wrong items would take gigabytes."""
    if isinstance(schema, dict):
        if schema.get("type") == "list":
            schema["fail_fast"] = True
        schema = [part for name, part in schema.items() if name not in ("metadata", "default")]
    for part in schema if isinstance(schema, list | tuple) else ():
        _stop_lists_at_first_fault(part)


class Strict(BaseModel):
    """Refuses unknown fields and wrong types, so that no parameter is silently ignored."""

    # A process uses few of them, and building all would take a quarter of its start.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        _stop_lists_at_first_fault(schema := handler(source))
        return schema


OneOrMore = BeforeValidator(lambda own: [own] if isinstance(own, str) else own, str | list[str])
