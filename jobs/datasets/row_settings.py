"""Columns such as `temperature` that set how their own row is generated."""

import contextlib
import difflib
from functools import lru_cache
from typing import Any

from promptmill.jobs.core.requests import Sampling
from promptmill.jobs.datasets.columns import RowError, is_blank
from promptmill.jobs.formats.jsonl import parse_json
from promptmill.jobs.formats.records import column_key

ADVICE = "If that column is data and not a setting, pass `dataset.ignore_row_settings`."

_SETTINGS = {name: name for name in (*Sampling.model_fields, "system")}
_SETTINGS |= {"max_new_tokens": "max_tokens", "max_completion_tokens": "max_tokens"}
_TEXT_SETTINGS = ("system", "regex")
_FRACTIONS = {name for name, field in Sampling.model_fields.items() if field.annotation in (float, float | None)}


def row_settings(fields: dict[str, Any], data_keys: frozenset[str]) -> dict[str, Any]:
    """A blank cell sets nothing, and a column that the prompt uses is data."""
    settings = {}
    for column, value in fields.items():
        key = column_key(column)
        if key in data_keys or is_blank(value):
            continue
        if name := _SETTINGS.get(key):
            if name in settings:
                raise RowError(f"two columns set `{name}`. {ADVICE}", param=column)
            settings[name] = _typed(name, value)
        elif (meant := _misspelt(key)) and not isinstance(_typed(meant, value), str):
            raise RowError(f"Unknown field `{column}`. Did you mean `{meant}`? {ADVICE}", param=column)
    return settings


def _typed(name: str, value: Any) -> Any:
    """Tables hold only text, and data frames turn a column of integers with gaps into floats."""
    if isinstance(value, str) and name not in _TEXT_SETTINGS:
        text = value.strip().lower() if value.strip().lower() in ("true", "false") else value.strip()
        with contextlib.suppress(ValueError):
            parsed = parse_json(text.replace(",", ".") if name in _FRACTIONS else text)  # a decimal comma
            value = parsed if name != "stop" or isinstance(parsed, list) else value
    return int(value) if isinstance(value, float) and value.is_integer() and name not in _FRACTIONS else value


@lru_cache(maxsize=4096)
def _misspelt(key: str) -> str | None:
    """The setting that is one slip of the finger away. Short names are too often other words."""
    for name in _SETTINGS:
        if len(name) >= 10 and abs(len(name) - len(key)) <= 1:
            shared = sum(block.size for block in difflib.SequenceMatcher(None, name, key).get_matching_blocks())
            if shared >= max(len(name), len(key)) - 1:
                return name
    return None
