"""A pydantic model's fields as a table. Those that come from a model with a section of its own are only linked."""

import json
import math
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from pydantic import BaseModel

from scripts.doc_tables.markdown import code, table

Links = dict[type[BaseModel], str]  # to the models that have a section, in Markdown
_STORAGE_BOUND = 2**31 - 1  # a bound from here on only keeps a number within its column


def field_blocks(model: type[BaseModel], links: Links, refused: Collection[str] = ()) -> Iterator[str]:
    schema = _schema(model)
    own = {name: field for name, field in schema["properties"].items() if name not in refused}
    bases = [base for base in model.__mro__[1:] if base in links]
    nearest = [base for base in bases if not any(other is not base and issubclass(other, base) for other in bases)]
    inherited = {name: field for base in nearest for name, field in _schema(base)["properties"].items()}
    names = {other.__name__: link for other, link in links.items()}
    rows = [
        (
            f"`{name}`",
            _kind(field, schema.get("$defs", {}), names),
            "required" if name in schema.get("required", ()) else _default(field),
            field.get("description", ""),
        )
        for name, field in own.items()
        if field != inherited.get(name)
    ]
    yield table(("Field", "Type", "Default", "Meaning"), rows)
    if nearest:
        exceptions = f", except {code(sorted(refused))}" if refused else ""
        yield f"It takes the fields of {' and of '.join(links[base] for base in nearest)}{exceptions}."


@cache
def _schema(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema()


def _default(field: dict[str, Any]) -> str:
    default = field.get("default")
    if default in (None, "", [], {}):
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def _kind(field: dict[str, Any], definitions: dict[str, Any], links: dict[str, str]) -> str:
    if name := field.get("$ref", "").rpartition("/")[2]:
        return links.get(name) or _kind(definitions[name], definitions, links)
    if options := field.get("anyOf") or field.get("oneOf"):
        kinds = (_kind(option, definitions, links) for option in options if option.get("type") != "null")
        return " or ".join(dict.fromkeys(kinds))
    if "enum" in field or "const" in field:
        return code(field.get("enum") or [field["const"]])
    if field.get("type") == "array":
        items = _kind(field.get("items", {}), definitions, links)
        return f"list of up to {field['maxItems']:,} ({items})" if "maxItems" in field else f"list ({items})"
    if field.get("format") == "binary":
        return "file"
    kind: str = field.get("type", "any")
    return kind + _bounds(field)


def _bounds(field: dict[str, Any]) -> str:
    signs = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<", "maxLength": "≤"}
    given = {sign: f"{field[key]:,}" for key, sign in signs.items() if abs(field.get(key, math.inf)) < _STORAGE_BOUND}
    if given.keys() == {"≥", "≤"}:
        return f", {given['≥']} to {given['≤']}"
    return "".join(f" {sign} {bound}" for sign, bound in given.items()) + " characters" * ("maxLength" in field)
