"""Whether an answer belongs in the dataset."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from promptmill.jobs.core.outcomes import ToolCall
from promptmill.jobs.core.records import ACCEPTED
from promptmill.jobs.core.requests import Sampling
from promptmill.jobs.datasets.patterns import compile_search
from promptmill.jobs.datasets.spec import DatasetSpec

MAX_EXAMPLE_DEPTH = 64  # a deeper answer is a model that is stuck in a loop

_WORD_OR_SYMBOL = re.compile(r"""\w+(?:[.,:]\d+)*|[^\w\s.,;:!?'"“”‘’…。、]""")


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


class Repeats:
    def __init__(self, similarity: float | None) -> None:
        """With `similarity`, a value that is at least so like an earlier one is a repeat too."""
        self._seen: set[bytes] = set()
        self._similar = None
        if similarity:
            from promptmill.jobs.datasets.minhash import NearDuplicates

            self._similar = NearDuplicates(similarity)

    def reason(self, value: Any) -> str | None:
        """None if the text or JSON value is new. It is then remembered."""
        whole = value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)
        digest = hashlib.blake2b(normalised(whole).encode(errors="replace"), digest_size=16).digest()
        if digest in self._seen:
            return "duplicate"
        # Only the values: keys are the same in every answer, and would make all of them look alike.
        if self._similar and not self._similar.add_if_new(normalised(_values(value))):
            return "near_duplicate"
        self._seen.add(digest)
        return None


def with_calls(text: str, calls: Sequence[ToolCall] | None) -> str:
    """An answer as checks and reports read it: its text, then a line for each call."""
    lines = (f"{call['function']['name']}({call['function']['arguments']})" for call in calls or ())
    return "\n".join(filter(None, (text, *lines)))


def _json_fault(text: bytes, schema: dict[str, Any]) -> str | None:
    from promptmill.jobs.core.schemas.compiled import compile_schema
    from promptmill.jobs.core.schemas.faults import too_deep

    if too_deep(text, MAX_EXAMPLE_DEPTH):
        return "too_deep"
    return "schema" if compile_schema(schema).fault(text) else None


def normalised(text: str) -> str:
    """Without differences in letter case, spacing, sentence punctuation and Unicode form."""
    return " ".join(_WORD_OR_SYMBOL.findall(unicodedata.normalize("NFKC", text).casefold()))


def _values(value: Any) -> str:
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    return " ".join(map(_values, value)) if isinstance(value, list) else str(value)
