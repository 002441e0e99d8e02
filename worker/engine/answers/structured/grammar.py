"""Compiles a request's schema, regular expression or choices with llguidance."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from promptmill.jobs.core.outcomes import RequestError
from promptmill.jobs.core.requests import JobRequest
from promptmill.models.text_format import TextFormat
from promptmill.worker.engine.answers.structured.closing import Closer

_KEPT_GRAMMARS = 32
# Fixed separators rule out endless whitespace. A schema may not ask for its own keywords to be ignored.
_JSON_OPTIONS: Any = {
    "whitespace_flexible": False,
    "whitespace_pattern": None,
    "item_separator": ", ",
    "key_separator": ": ",
    "lenient": False,
    "coerce_one_of": False,
}


@dataclass(frozen=True)
class Grammar:
    param: str  # the request's field
    start: LLMatcher
    closer: Closer
    short_answer: list[int] | None  # None if the search found none


class GrammarCompiler:
    def __init__(self, text: TextFormat) -> None:
        ends = sorted(text.end_token_ids)
        self._tokenizer = LLTokenizer(text.vocabulary.tokenizer.to_str(), text.vocabulary.size, ends)
        self._compiled = lru_cache(_KEPT_GRAMMARS)(self._compile)

    def for_request(self, request: JobRequest, param: str, max_tokens: int) -> Grammar:
        request.refuse_other_endings()
        grammar = self._compiled(param, _source(request))
        needed = [grammar.short_answer or [], *map(self._tokenizer.tokenize_str, request.choices or [])]
        if (needed_tokens := max(map(len, needed))) > max_tokens:
            raise RequestError(
                f"An answer that fits `{param}` needs {needed_tokens} tokens, and there is room for {max_tokens}. "
                "Raise `max_tokens`, or shorten the prompt if it fills the context.",
                param="max_tokens",
                code="constraint_does_not_fit",
            )
        return grammar

    def _compile(self, param: str, source: str) -> Grammar:
        try:
            matcher = LLMatcher(
                self._tokenizer, _definition(param, source), log_level=0, limits=LLParserLimits(verbose_errors=False)
            )
        except ValueError as error:
            raise _unsupported(param, str(error)) from None
        matcher.compute_bitmask()  # builds much of the lexer, which every row's copy then has
        if matcher.is_error():
            raise _unsupported(param, matcher.get_error())
        literals = re.findall(r"[\w :,-]{2,}", source) if param == "regex" else []
        closer = Closer(self._tokenizer, param == "response_format", literals)
        return Grammar(param, matcher, closer, closer.find(matcher.deep_copy(), []))


def _source(request: JobRequest) -> str:
    if request.regex is not None:
        # To llguidance \d is a digit of any script, which nobody who asks for a phone number means.
        return re.sub(r"\\.", lambda escape: "[0-9]" if escape[0] == r"\d" else escape[0], request.regex)
    if request.choices is not None:
        return "start: " + " | ".join(json.dumps(choice) for choice in request.choices)
    return json.dumps(request.answer_schema)


def _definition(param: str, source: str) -> str:
    if param == "response_format":
        return LLMatcher.grammar_from_json_schema(source, overrides=_JSON_OPTIONS)
    return LLMatcher.grammar_from_regex(source) if param == "regex" else LLMatcher.grammar_from_lark(source)


def _unsupported(param: str, reason: str) -> RequestError:
    reason = " ".join(reason.split())[:400]
    return RequestError(f"`{param}` cannot be enforced: {reason}", param=param, code="unsupported_constraint")
