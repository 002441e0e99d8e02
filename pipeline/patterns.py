"""Users' patterns. All run on Rust's regex engine, whose time is linear in the text, so none can hang."""

from collections.abc import Callable
from functools import lru_cache

from pydantic_core import SchemaError, SchemaValidator, core_schema

from promptmill.core.outcomes import RequestError
from promptmill.core.requests import Sampling
from promptmill.core.tools import require_enforceable
from promptmill.core.validation import cause_in

_PLAIN_WORDS = {
    "unclosed group": r"a ( is never closed; write \( for the character itself",
    "unopened group": r"a ) has no ( before it; write \) for the character itself",
    "unclosed character class": r"a [ is never closed; write \[ for the character itself",
    "counted repetition": r"a { is never closed; write \{ for the character itself",
    "repetition quantifier": r"a count is written as {3} or {0,3}; write \{ for the character itself",
    "missing expression": r"a *, + or ? has nothing before it to repeat; write \*, \+ or \? for the character itself",
    "invalid repetition count range": "in a count such as {2,5}, the lower number comes first",
    "invalid character class range": "in a range such as [a-z], the lower character comes first; a plain - goes last",
    "incomplete escape": r"it ends in a backslash; write \\ for the character itself",
    "unrecognized escape": "a backslash stands before a letter that it gives no meaning",
}


def compile_search(pattern: str) -> Callable[[str], bool]:
    """Whether the pattern occurs in a text. Raises ValueError for a bad pattern."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python
    except SchemaError as error:
        raise ValueError(f"is not a usable regular expression: {_slip_in(str(error))}") from None


def check_constraint(sampling: Sampling) -> None:
    """Raises ValueError if the decoder could not follow the schema or pattern."""
    try:
        sampling.refuse_other_endings()
        require_enforceable(sampling.tools or [])
    except RequestError as error:
        raise ValueError(error.message) from None
    if sampling.tools:
        sampling.check_tools()
    if sampling.regex is not None:
        _check_regex(sampling.regex)
    if (schema := sampling.answer_schema) is not None:
        from promptmill.core.schemas.compiled import compile_schema

        compile_schema(schema)


@lru_cache(maxsize=64)
def _check_regex(pattern: str) -> None:
    from llguidance import LLMatcher

    if error := LLMatcher.validate_grammar(LLMatcher.grammar_from_regex(pattern)):
        raise ValueError(f"`regex` is not a usable regular expression: {_slip_in(error)}")


def _slip_in(report: str) -> str:
    cause = cause_in(report)
    return next((words for jargon, words in _PLAIN_WORDS.items() if jargon in cause), cause)
