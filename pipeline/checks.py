"""Whether an answer is whole, and whether it belongs in the dataset."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from promptmill.core.outcomes import Choice, ToolCall
from promptmill.core.records import ACCEPTED, SURPLUS
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.patterns import compile_search
from promptmill.pipeline.rows import FlawKind

MAX_EXAMPLE_DEPTH = 64  # a deeper answer is a model that is stuck in a loop
CHECK_FAILED = "check_failed"  # the checks themselves broke on this answer
REASON_OF_FLAW = {"cut_off": "cut_off", "closed_early": "cut_off", "chopped": "cut_off", "empty": "too_short"}
VERDICTS = (  # on the jobs of a dataset that has checks
    *(ACCEPTED, SURPLUS, "failed", "cancelled", CHECK_FAILED, "cut_off", "too_short", "too_long"),
    *("must_match", "must_not_match", "too_deep", "schema", "duplicate", "near_duplicate"),
)
_SHAPING_KEYWORDS = {"enum", "const", "pattern", "format"}


class Checks:
    def __init__(self, spec: DatasetSpec) -> None:
        self._spec = spec
        self._required = [compile_search(pattern) for pattern in spec.must_match]
        self._forbidden = [compile_search(pattern) for pattern in spec.must_not_match]

    def fault(self, text: str, schema: dict[str, Any] | None) -> str | None:
        """The reason to reject an answer."""
        spec, text = self._spec, text.strip()
        if len(text) < (spec.min_chars or 1):
            return "too_short"
        if spec.max_chars and len(text) > spec.max_chars:
            return "too_long"
        if not all(occurs(text) for occurs in self._required):
            return "must_match"
        if any(occurs(text) for occurs in self._forbidden):
            return "must_not_match"
        return None if schema is None else _json_fault(text.encode(errors="replace"), schema)


def flaw_of(choice: Choice, schema: dict[str, Any] | None) -> FlawKind | None:
    if choice.finish_reason == "length":
        return "closed_early" if choice.closed_early else "cut_off"
    if choice.tool_calls:
        return None
    if not choice.text.strip():
        return "empty"
    tighter = _one_character_tighter(json.dumps(schema)) if schema else None
    return "chopped" if tighter and _json_fault(choice.text.encode(errors="replace"), tighter) == "schema" else None


def schema_in(settings: dict[str, Any]) -> dict[str, Any] | None:
    """Of a request. A row's own may be anything. Its job is then refused."""
    given = settings.get("response_format")
    if not isinstance(given, dict) or given.get("type") == "text":
        return None
    wrapper = given.get("json_schema")
    return wrapper.get("schema") if isinstance(wrapper, dict) else {"type": "object"}


def with_calls(text: str, calls: Sequence[ToolCall] | None) -> str:
    """An answer as checks and reports read it: its text, then a line for each call."""
    lines = (f"{call['function']['name']}({call['function']['arguments']})" for call in calls or ())
    return "\n".join(filter(None, (text, *lines)))


def _json_fault(text: bytes, schema: dict[str, Any]) -> str | None:
    from promptmill.core.schemas.compiled import compile_schema
    from promptmill.core.schemas.faults import too_deep

    if too_deep(text, MAX_EXAMPLE_DEPTH):
        return "too_deep"
    return "schema" if compile_schema(schema).fault(text) else None


@lru_cache(maxsize=32)
def _one_character_tighter(source: str) -> dict[str, Any] | None:
    """A schema that free text breaks where it has run up to its `maxLength`. None if no text can."""
    from promptmill.core.schemas.compiled import compile_schema
    from promptmill.core.schemas.document import Part, SchemaError, walk

    schema: dict[str, Any] = json.loads(source)
    rules = [part.keywords for part in walk(Part("", schema)) if not part.keywords.keys() & _SHAPING_KEYWORDS]
    limited = [rule for rule in rules if rule.get("maxLength", 0) > max(1, rule.get("minLength", 0))]
    for rule in limited:
        rule["maxLength"] -= 1
    try:
        return schema if limited and compile_schema(schema) else None
    except SchemaError:  # another part of the schema asks for that very length
        return None
