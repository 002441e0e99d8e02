"""Whether an answer belongs in the dataset."""

import json
from collections.abc import Sequence
from typing import Any

from promptmill.core.outcomes import ToolCall
from promptmill.core.records import ACCEPTED
from promptmill.core.requests import Sampling
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.patterns import compile_search
from promptmill.pipeline.repeats import Repeats

MAX_EXAMPLE_DEPTH = 64  # a deeper answer is a model that is stuck in a loop


class Judge:
    """Gives each answer a verdict: ACCEPTED or a reason. Duplicates depend on order, so feed it in row order."""

    def __init__(self, spec: DatasetSpec) -> None:
        self._spec = spec
        self._required = [compile_search(pattern) for pattern in spec.must_match]
        self._forbidden = [compile_search(pattern) for pattern in spec.must_not_match]
        self._repeats = Repeats(spec.near_duplicates) if spec.target or spec.near_duplicates else None

    def verdict(
        self, sampling: Sampling, text: str, finish_reason: str, calls: Sequence[ToolCall] | None = None
    ) -> str:
        schema = None if calls else sampling.answer_schema
        text = with_calls(text, calls)
        return (
            self._fault(text.strip(), finish_reason, schema) or self._repetition(text, schema is not None) or ACCEPTED
        )

    def _fault(self, text: str, finish_reason: str, schema: dict[str, Any] | None) -> str | None:
        spec = self._spec
        if spec.target and finish_reason == "length":
            return "cut_off"
        if len(text) < (spec.min_chars or 1):
            return "too_short"
        if spec.max_chars and len(text) > spec.max_chars:
            return "too_long"
        if not all(occurs(text) for occurs in self._required):
            return "must_match"
        if any(occurs(text) for occurs in self._forbidden):
            return "must_not_match"
        return None if schema is None else _json_fault(text.encode(errors="replace"), schema)

    def _repetition(self, text: str, is_json: bool) -> str | None:
        return self._repeats.reason(json.loads(text) if is_json else text) if self._repeats else None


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
