"""The flags of a `DatasetSpec`. Their names, help and limits come from its fields."""

import re
from collections.abc import Callable
from itertools import cycle
from typing import Any

import click

from promptmill.cli.flags.settings import Command
from promptmill.cli.wording import flag
from promptmill.client.errors import BadInput
from promptmill.client.inputs.checking import DEFAULT_SEED
from promptmill.client.paths import user_path
from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.core.outcomes import RequestError
from promptmill.core.validation import validate
from promptmill.files.jsonl import parse_json
from promptmill.files.records import InputError, Reading
from promptmill.files.text import text_lines
from promptmill.pipeline.dataset import DEFAULT_MAX_TOKENS, DEFAULT_MEANING, DatasetSpec


def _thinking(text: str) -> str | int:
    return int(text) if text.isdecimal() else text.lower()


def _cosine(text: str) -> float | bool:
    return text == "true" or float(text)


_FLAG: dict[str, Any] = {"is_flag": True, "default": None}
_INT: dict[str, Any] = {"type": int, "metavar": "N"}
_FLOAT: dict[str, Any] = {"type": float, "metavar": "X"}
_JSON: dict[str, Any] = {"metavar": "JSON"}
_FIELD_FLAGS: dict[str, dict[str, Any]] = {
    "template": {},
    "prompt_column": {"metavar": "NAME"},
    "system": {},
    "raw": _FLAG,
    "samples": _INT,
    "limit": _INT,
    "max_tokens": _INT | {"help": f"Most tokens to generate for a row.  [default: {DEFAULT_MAX_TOKENS}]"},
    "seed": _INT | {"help": f"Each row's seed is derived from this one.  [default: {DEFAULT_SEED}]"},
    **dict.fromkeys(("temperature", "top_p", "min_p"), _FLOAT),
    **dict.fromkeys(("top_k", "min_tokens", "truncate_prompt_tokens", "logprobs"), _INT),
    **dict.fromkeys(("repetition_penalty", "presence_penalty", "frequency_penalty"), _FLOAT),
    **dict.fromkeys(("penalty_add", "penalty_decay"), _FLOAT),
    "stop": {"multiple": True, "help": "End before this string; repeatable."},
    "stop_token_ids": _INT | {"multiple": True, "help": "End at this token; repeatable."},
    "ignore_eos": _FLAG,
    "logit_bias": _JSON,
    "chat_template_kwargs": _JSON,
    "thinking": {"metavar": "on|off|N", "type": _thinking},
    "date": {"metavar": "YYYY-MM-DD"},
    "regex": {"metavar": "PATTERN"},
    "choices": {"multiple": True, "metavar": "A,B,C", "help": "The answer is one of these. A JSON array works too."},
    "tools": {"metavar": "FILE|JSON", "help": "Functions that the model may call, as a JSON array."},
    "tool_choice": {"metavar": "auto|required|NAME"},
    "parallel_tool_calls": {"type": bool, "metavar": "true|false"},
    "labels": {"multiple": True, "metavar": "A,B,C"},
    "scale": {"metavar": "LOW-HIGH"},
    "gold": {"metavar": "COLUMN"},
    "calibrate": _FLAG,
    "learn": {"metavar": "COLUMN"},
    "ask": _INT,
    "agreement": _FLOAT,
    "review": _INT,
    "known": {"multiple": True, "metavar": "FILE", "help": "A review file that has been filled in; repeatable."},
    "learner": {"metavar": "FILE"},
    **dict.fromkeys(("target", "max_attempts", "min_chars", "max_chars"), _INT),
    "balance": {"metavar": "COLUMN"},
    **{name: {"multiple": True, "metavar": "PATTERN"} for name in ("must_match", "must_not_match")},
    "near_duplicates": _FLOAT,
    "same_meaning": {
        **{"is_flag": False, "flag_value": "true", "metavar": "[X]", "type": _cosine},
        "help": f"Reject answers with at least this cosine to an accepted one. Alone, it is {DEFAULT_MEANING}.",
    },
    "embed": {"metavar": "COLUMN"},
    "encoder": {"metavar": "NAME", "help": f"The embedding model.  [default: {DEFAULT_ENCODER}]"},
    "input_format": {"metavar": "NAME", "help": "jsonl, json, csv, tsv, xlsx, parquet or text, if it cannot be told."},
    "encoding": {"metavar": "NAME"},
    "delimiter": {"metavar": "CHAR"},
    "header_row": _INT,
    "no_header": _FLAG,
    "sheet": {"metavar": "NAME"},
    "own_output": _FLAG,
    "skip_invalid": _FLAG,
    **dict.fromkeys(("ignore_row_settings", "force_row_settings"), _FLAG),
    **dict.fromkeys(("replace_final_message", "continue_final_message"), _FLAG),
}
_OTHER_FLAGS = {
    "template": ("template_file", {"metavar": "FILE", "help": "A file that holds the template."}),
    "choices": ("schema", {"metavar": "FILE|JSON", "help": "Answer in JSON that fits this JSON schema."}),
}


def spec_options(command: Command) -> Command:
    """Give their values to `spec_from_flags`."""
    return paired_spec_options(own=set(), shared=set(_FIELD_FLAGS))(command)


def paired_spec_options(*, own: set[str], shared: set[str]) -> Callable[[Command], Command]:
    """The flags of these fields. One of `own` that takes a single value can be given once for each of two specs."""

    def decorate(command: Command) -> Command:
        for field in reversed([field for field in _FIELD_FLAGS if field in own | shared]):
            described = {"help": DatasetSpec.model_fields[field].description, **_FIELD_FLAGS[field]}
            for name, options in filter(None, [_OTHER_FLAGS.get(field), (field, described)]):
                is_paired = field in own and not options.get("is_flag")
                command = click.option(flag(name), **{"multiple": is_paired, **options})(command)
        return command

    return decorate


def specs_from_paired_flags(flags: dict[str, Any]) -> list[DatasetSpec]:
    """An empty value leaves the flag out for its side."""
    sides = [dict(flags), dict(flags)]
    for name, values in flags.items():
        if isinstance(values, tuple) and not _FIELD_FLAGS.get(name, {}).get("multiple"):
            if len(values) > len(sides):
                raise BadInput(f"{flag(name)} is given {len(values)} times, but a comparison has two sides.")
            for side, value in zip(sides, cycle(values or [""])):
                side[name] = None if value == "" else value
    return list(map(spec_from_flags, sides))


def spec_from_flags(flags: dict[str, Any]) -> DatasetSpec:
    given: dict[str, Any] = {name: list(value) if isinstance(value, tuple) else value for name, value in flags.items()}
    given = {name: value for name, value in given.items() if value is not None and value != []}
    if "template_file" in given and "template" in given:
        raise BadInput("Give --template or --template-file, not both.")
    if _names_a_file(given.get("template", "")):
        given["template_file"] = given["template"]
    if "template_file" in given:
        given["template"] = _read_text("--template-file", given.pop("template_file"))
    if "schema" in given:
        given["response_format"] = _response_format(given.pop("schema"))
    if "tools" in given:
        given["tools"] = _tools(given["tools"])
    if given.get("tool_choice", "auto") not in ("auto", "required", "none"):
        given["tool_choice"] = {"type": "function", "function": {"name": given["tool_choice"]}}
    given |= {name: _listed(flag(name), given[name]) for name in given.keys() & {"choices", "labels"}}
    given |= {name: _json(flag(name), given[name]) for name in given if _FIELD_FLAGS.get(name) is _JSON}
    try:
        return validate(DatasetSpec, given)
    except RequestError as error:
        raise BadInput(_with_flag_names(error.message)) from None


def _with_flag_names(message: str) -> str:
    message = re.sub(r"`response_format[^`]*`", "--schema", message.removeprefix("Invalid request: "))
    return re.sub(r"`(\w+)(\[\d+\])?`", lambda name: flag(name[1]) if name[1] in _FIELD_FLAGS else name[0], message)


def _names_a_file(template: str) -> bool:
    """`--template prompt.j2` is never meant as the prompt itself."""
    return re.fullmatch(r"[^{}\s]+\.(j2|jinja2?|txt|md|tmpl)", template) is not None


def _read_text(option: str, name: str) -> str:
    try:
        with user_path(name).open("rb") as stream:
            return "".join(text_lines(stream, Reading()))
    except (OSError, InputError) as error:
        raise BadInput(f"Cannot read {option} {name}: {getattr(error, 'strerror', error)}.") from None


def _json(option: str, text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise BadInput(f"Invalid {option}: {error}.") from None


def _response_format(value: str) -> dict[str, Any]:
    schema = _json("--schema", value if value.lstrip().startswith("{") else _read_text("--schema", value))
    if not isinstance(schema, dict):
        raise BadInput("Invalid --schema: a JSON schema is an object.")
    # Taken for a schema, OpenAI's wrappers around one would allow any JSON at all.
    schema = schema.get("json_schema", schema)
    is_wrapped = isinstance(schema, dict) and "schema" in schema and "type" not in schema
    return {"type": "json_schema", "json_schema": schema if is_wrapped else {"schema": schema}}


def _tools(value: str) -> list[Any]:
    """A whole request's `tools`, one tool, and functions without their wrapper are taken too."""
    tools = _json("--tools", value if value.lstrip().startswith(("[", "{")) else _read_text("--tools", value))
    tools = tools.get("tools", [tools]) if isinstance(tools, dict) else tools
    if not (tools and isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise BadInput('Invalid --tools: it is an array such as [{"name": "f", "parameters": {...}}].')
    return [tool if "function" in tool else {"type": tool.pop("type", "function"), "function": tool} for tool in tools]


def _listed(option: str, values: list[str]) -> Any:
    if len(values) > 1:
        return values
    if values[0].lstrip().startswith('["'):
        return _json(option, values[0])
    return [choice.strip() for choice in values[0].split(",")]
