"""Columns such as `temperature` that set how their own row is generated."""

import contextlib
import difflib
from functools import lru_cache
from typing import Any

from promptmill.core.requests import Sampling
from promptmill.core.validation import shown
from promptmill.files.jsonl import parse_json
from promptmill.files.records import InputError, column_key
from promptmill.pipeline.templates.columns import RowError, is_blank

ADVICE = "If that column is data and not a setting, pass `dataset.ignore_row_settings`."

# This list never grows: a new name would turn a column of data, in a file that works today, into a setting.
_NAMES = (
    *("max_tokens", "min_tokens", "temperature", "top_k", "top_p", "min_p", "seed", "n", "stop", "stop_token_ids"),
    *("ignore_eos", "repetition_penalty", "presence_penalty", "frequency_penalty", "penalty_add", "penalty_decay"),
    *("logit_bias", "logprobs", "prompt_logprobs", "truncate_prompt_tokens", "chat_template_kwargs"),
    *("response_format", "regex", "choices", "system"),
)
_SETTINGS = {name: name for name in _NAMES}
_SETTINGS |= {"max_new_tokens": "max_tokens", "max_completion_tokens": "max_tokens"}
SETTING_COLUMNS = frozenset(_SETTINGS)
_TEXT_SETTINGS = ("system", "regex")
_FRACTIONS = {name for name, field in Sampling.model_fields.items() if field.annotation in (float, float | None)}
_SENSIBLE = {"temperature": (0, 2), "repetition_penalty": (0.5, 2)}  # beyond these a model writes gibberish
_SIGNS_OF_OUR_OUTPUT = ("finish_reason", "prompt_tokens", "completion_tokens")


def row_settings(fields: dict[str, Any], data_keys: frozenset[str]) -> dict[str, Any]:
    """A blank cell sets nothing, and a column that the prompt uses is data."""
    settings = {}
    for column, value in fields.items():
        key = column_key(column)
        if key in data_keys or is_blank(value):
            continue
        if (key in _SETTINGS or _misspelt(key)) and _was_written_by_us(column, fields):
            continue
        if name := _SETTINGS.get(key):
            if name in settings:
                raise RowError(f"two columns set `{name}`. {ADVICE}", param=column)
            settings[name] = _typed(name, value)
        elif (meant := _misspelt(key)) and not isinstance(_typed(meant, value), str):
            raise RowError(f"Unknown field `{column}`. Did you mean `{meant}`? {ADVICE}", param=column)
    return settings


def refuse_likely_data(settings: dict[str, Any], line: int) -> None:
    """If one cell is a measurement, so is its column, and skipping that line would not help."""
    for name, (least, most) in _SENSIBLE.items():
        if isinstance(value := settings.get(name), int | float) and not least <= value <= most:
            others = ", ".join(f"`{other}`" for other in settings if other != name)
            raise InputError(
                f"line {line}: the column `{name}` would set that row's {name} to {shown(value)}, but a sensible one "
                f"is from {least} to {most}. {ADVICE} If it is meant, pass `dataset.force_row_settings`."
                + (f" That choice also covers {others}." if others else ""),
                code="unlikely_setting",
                param="dataset.ignore_row_settings",
            )


def _was_written_by_us(column: str, fields: dict[str, Any]) -> bool:
    """An earlier run's `seed` and `logprobs` tell how it went, and the fields of its JSON answer are what it said."""
    if column == "logprobs" and isinstance(_typed(column, fields[column]), list):
        return True
    if column in ("seed", "logprobs") and any(sign in fields for sign in _SIGNS_OF_OUR_OUTPUT):
        return True
    prefixes = [name.removesuffix("finish_reason") for name in fields if name.endswith("finish_reason")]
    for prefix in prefixes:
        names, answer = list(fields), _typed("output", fields.get(f"{prefix}output"))
        if isinstance(answer, dict) and column in answer and names.index(column) > names.index(f"{prefix}output"):
            return True
    return False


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
