"""Turns pydantic's errors into one sentence that names the field, the rule and the value."""

import difflib
import json
from collections.abc import Iterable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from promptmill.core.outcomes import RequestError

Model = TypeVar("Model", bound=BaseModel)

_SHOWN_CHARACTERS = 60
_EXPECTED = {
    "string_type": "a string",
    "int_type": "an integer",
    "int_parsing": "an integer",
    "float_type": "a number",
    "float_parsing": "a number",
    "bool_type": "true or false",
    "list_type": "an array",
    "dict_type": "an object",
    "model_type": "an object",
}


def validate(model: type[Model], data: Any) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise explain(error, model, data) from None


def explain(error: ValidationError, model: type[BaseModel], data: Any) -> RequestError:
    faults = [(_path(fault, data), fault) for fault in error.errors(include_url=False)]
    # A misspelt name is also a missing field; the misspelling is the more useful half.
    first = next((path for path, fault in faults if fault["type"] == "extra_forbidden"), faults[0][0])
    # A union reports once for each of its members. The member that got furthest is the one that was meant.
    related = [(path, fault) for path, fault in faults if path[: len(first)] == first]
    path, fault = max(related, key=lambda found: (len(found[0]), found[1]["type"] not in _EXPECTED))
    param = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
    param = printable(param[: 2 * _SHOWN_CHARACTERS])
    subject = f"`{param}`" if param else "The request"

    if fault["type"] == "extra_forbidden":
        hint = suggestion(param, model.model_fields) if len(path) == 1 else ""
        return RequestError(f"Unknown field {subject}.{hint}", param=param, code="unknown_parameter")
    if fault["type"] == "missing":
        return RequestError(f"{subject} is required.", param=param, code="missing_required_parameter")
    if fault["type"] in _EXPECTED:
        kinds = dict.fromkeys(_EXPECTED[f["type"]] for p, f in related if p == path and f["type"] in _EXPECTED)
        message = f"{subject} must be {' or '.join(kinds)}, not {shown(fault['input'])}."
        return RequestError(message, param=param or None, code="invalid_type")
    return RequestError(_broken_rule(param, fault), param=param or None, code="invalid_value")


def suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name.lower(), list(known), n=1, cutoff=0.65)
    return f" Did you mean `{close[0]}`?" if close else ""


def shown(value: Any) -> str:
    """A value as it may be quoted in a message: short, and safe to store."""
    text = printable(json.dumps(value, ensure_ascii=False, default=str))
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\x00", "\\x00")


def cause_in(report: str) -> str:
    """The telling line of a Rust library's report on a pattern."""
    lines = [line.strip() for line in report.splitlines() if line.strip()]
    causes = [line.removeprefix("error: ") for line in lines if line.startswith(("error: ", "SchemaError: Compiled"))]
    return (causes or lines)[0].rpartition("(in regex): ")[2][:300]


def _broken_rule(param: str, fault: ErrorDetails) -> str:
    if fault["type"] == "value_error":
        rule = printable(fault["msg"].removeprefix("Value error, ").rstrip("."))
        return f"Invalid `{param}`: {rule}." if param else f"Invalid request: {rule}."
    if fault["type"] == "string_unicode":
        return f"Invalid {f'`{param}`' if param else 'field name'}: has a lone surrogate, which is not valid text."
    rule = fault["msg"].replace(" after validation", "")
    if fault["type"] in ("too_short", "too_long"):
        return f"Invalid `{param}`: {rule[0].lower()}{rule[1:]}."
    return f"Invalid `{param}`: {rule[0].lower()}{rule[1:]}, not {shown(fault['input'])}."


def _path(fault: ErrorDetails, data: Any) -> tuple[str | int, ...]:
    """The fault's place in `data`, without the names of union members that pydantic mixes in."""
    path: list[str | int] = []
    for part in fault["loc"]:
        in_object = isinstance(data, dict) and part in data
        if in_object or (isinstance(data, list) and isinstance(part, int) and part < len(data)):
            path.append(part)
            data = data[part]
    if fault["type"] == "missing":
        path.append(fault["loc"][-1])
    return tuple(path)
