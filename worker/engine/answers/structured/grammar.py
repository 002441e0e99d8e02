"""Compiles a request's schema or regular expression with llguidance."""

import json
import re
from collections.abc import Hashable
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol

from llguidance import LLMatcher, LLParserLimits

from promptmill.core.outcomes import RequestError
from promptmill.core.requests import JobRequest
from promptmill.core.schemas.compiled import compile_schema
from promptmill.core.schemas.document import SchemaError
from promptmill.core.schemas.faults import Fault
from promptmill.core.schemas.patterns import example
from promptmill.core.validation import cause_in
from promptmill.models.text_format import TextFormat
from promptmill.worker.engine.answers.structured.closing import Closer, SearchTooLong
from promptmill.worker.engine.answers.structured.missteps import MisstepFinder
from promptmill.worker.engine.answers.structured.tokens import Tokens
from promptmill.worker.engine.answers.text import require_room

_KEPT_GRAMMARS = 32
_MIN_LENGTH = re.compile(r'"minLength": ?(\d+)')
_MOST_EXAMPLES = 256
_MOST_CLOSINGS = 256  # enough to give some twenty items of a set each a value of its own
_MOST_CLOSINGS_WITHOUT_REPEATS = 40
# Ten times the default: a pattern such as \p{L}+ beside a length needs more work for some steps.
_LIMITS = LLParserLimits(step_lexer_fuel=2_000_000, verbose_errors=False)


class JsonRules(Hashable, Protocol):
    """A compiled schema, or a block of tool calls."""

    @property
    def grammar(self) -> str: ...

    @property
    def patterns(self) -> tuple[str, ...]: ...

    @property
    def forbids_repeats(self) -> bool: ...

    def fault(self, text: bytes) -> Fault | None: ...


class Ending(NamedTuple):
    closing: list[int] | None  # tokens that make the answer whole and valid; None if none were found
    fault: Fault | None = None  # in what is already written


class Grammar:
    def __init__(self, param: str, tokens: Tokens, start: LLMatcher, closer: Closer, schema: JsonRules | None):
        self.param = param  # the request's field
        self.tokens = tokens
        self.start = start
        self.schema = schema
        self._closer = closer
        self.is_too_long = False  # to search, so each of its answers would hold up the engine again and again
        try:
            self.short_answer = self._search(start.deep_copy(), []).closing
        except SearchTooLong:
            self.short_answer, self.is_too_long = None, True

    @cached_property
    def missteps(self) -> MisstepFinder:
        assert self.schema is not None
        return MisstepFinder(self.schema.grammar)

    def ending(self, matcher: LLMatcher, token_ids: list[int]) -> Ending:
        try:
            return self._search(matcher, token_ids)
        except SearchTooLong:
            return Ending(None)

    def _search(self, matcher: LLMatcher, token_ids: list[int]) -> Ending:
        written, is_over = self.tokens.decode(token_ids), matcher.is_stopped() and not matcher.is_error()
        ruled_out: set[bytes] = set()
        other_faults = 0
        while len(ruled_out) < _MOST_CLOSINGS and other_faults < _MOST_CLOSINGS_WITHOUT_REPEATS:
            closing = [] if is_over else self._closer.find(matcher, written, ruled_out)
            if closing is None or self.schema is None:
                return Ending(closing)
            text = written + self.tokens.decode(closing)
            if (fault := self.schema.fault(text)) is None:
                return Ending(closing)
            if is_over or fault.end < len(written):  # a number at the very end may still grow
                return Ending(None, fault)
            if (misstep := self.missteps.misstep(text, fault, len(written), ruled_out)) is None:
                break
            ruled_out.add(misstep)
            other_faults += not fault.is_repeat
        return Ending(None)


class GrammarCompiler:
    def __init__(self, text: TextFormat) -> None:
        self._tokens = Tokens(text)
        self._compiled = lru_cache(_KEPT_GRAMMARS)(self._compile)

    def for_request(self, request: JobRequest, param: str, max_tokens: int) -> Grammar:
        request.refuse_other_endings()
        grammar = self._usable(param, _source(request, param))
        require_room(param, len(grammar.short_answer or ()), max_tokens)
        return grammar

    def for_calls(self, rules: JsonRules) -> Grammar:
        return self._usable("tools", rules)

    def _usable(self, param: str, source: str | JsonRules) -> Grammar:
        if (grammar := self._compiled(param, source)).is_too_long:
            raise _unsupported(
                param, "even its shortest answer is too long to find; lower its least lengths and counts"
            )
        return grammar

    def _compile(self, param: str, source: str | JsonRules) -> Grammar:
        if not isinstance(source, str):
            schema, definition = source, source.grammar
            examples = map(example, schema.patterns[:_MOST_EXAMPLES])
            escaped = [json.dumps(text, ensure_ascii=False)[1:-1] for text in examples]
            min_length = max(map(int, _MIN_LENGTH.findall(definition)), default=0)
            closer = Closer(self._tokens, True, escaped, min_length=min_length)
        else:
            schema, definition = None, LLMatcher.grammar_from_regex(source)
            closer = Closer(self._tokens, False, [example(source)], re.findall(r"[\w :,-]{2,}", source))
        matcher = LLMatcher(self._tokens.tokenizer, definition, log_level=0, limits=_LIMITS)
        matcher.compute_bitmask()  # builds much of the lexer, which every answer's copy then has
        if matcher.is_error():
            raise _unsupported(param, cause_in(matcher.get_error()))
        return Grammar(param, self._tokens, matcher, closer, schema)


def _source(request: JobRequest, param: str) -> str | JsonRules:
    if (schema := request.answer_schema) is not None:
        try:
            return compile_schema(schema)
        except SchemaError as error:
            raise _unsupported(param, str(error)) from None
    # To llguidance \d is a digit of any script, which nobody who asks for a phone number means.
    return re.sub(r"\\.", lambda escape: "[0-9]" if escape[0] == r"\d" else escape[0], request.regex or "")


def _unsupported(param: str, reason: str) -> RequestError:
    reason = " ".join(reason.split())[:600]
    return RequestError(f"`{param}` cannot be enforced: {reason}", param=param, code="unsupported_constraint")
