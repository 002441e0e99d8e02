"""Users' patterns and schemas. All run on Rust's regex engine, whose time is linear in the text, so none can hang."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn

from pydantic_core import SchemaError, SchemaValidator, core_schema

from promptmill.jobs.core.outcomes import RequestError
from promptmill.jobs.core.requests import Sampling


def compile_search(pattern: str) -> Callable[[str], bool]:
    """Whether the pattern occurs in a text. Raises ValueError for a bad pattern."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python
    except SchemaError as error:
        raise ValueError(f"is not a usable regular expression: {_cause(str(error))}") from None


def check_constraint(sampling: Sampling) -> None:
    """Raises ValueError if the decoder could not follow the schema or pattern."""
    try:
        sampling.refuse_other_endings()
    except RequestError as error:
        raise ValueError(error.message) from None
    if sampling.regex is not None:
        _check_regex(sampling.regex)
    if (schema := sampling.answer_schema) is not None:
        _schema_validator(json.dumps(schema))


def fits_schema(text: str, schema: dict[str, Any]) -> bool:
    try:
        return _schema_validator(json.dumps(schema))(json.loads(text))
    except (ValueError, RecursionError):
        return False


@lru_cache(maxsize=64)
def _check_regex(pattern: str) -> None:
    from llguidance import LLMatcher

    if error := LLMatcher.validate_grammar(LLMatcher.grammar_from_regex(pattern)):
        raise ValueError(f"`regex` is not a usable regular expression: {_cause(error)}")


@lru_cache(maxsize=64)
def _schema_validator(schema_text: str) -> Callable[[Any], bool]:
    import jsonschema_rs
    from llguidance import LLMatcher

    if error := LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(schema_text)):
        raise ValueError(f"the JSON schema is not supported: {_cause(error)}")
    try:
        options = jsonschema_rs.RegexOptions()
        return jsonschema_rs.validator_for(json.loads(schema_text), retriever=_refuse, pattern_options=options).is_valid
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"the JSON schema is not valid: {_cause(str(error))}") from None


def _refuse(uri: str) -> NoReturn:
    raise ValueError("a schema cannot refer to other files or addresses")


def _cause(report: str) -> str:
    """The telling line of a Rust library's report."""
    lines = [line.strip() for line in report.splitlines() if line.strip()]
    causes = [line.removeprefix("error: ") for line in lines if line.startswith(("error: ", "SchemaError: Compiled"))]
    return (causes or lines)[0][:300]
