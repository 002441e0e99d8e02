"""An answer that may hold text and then calls of tools."""

import hashlib
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from typing import TypeVar

from promptmill.core.live_text import calls_as_text
from promptmill.core.outcomes import Choice, FinishReason, TokenLogprob, ToolCall
from promptmill.core.requests import JobRequest
from promptmill.models.text_format import TextFormat
from promptmill.worker.engine.answers.detokenizer import Detokenizer
from promptmill.worker.engine.answers.structured.answer import StructuredAnswer
from promptmill.worker.engine.answers.structured.grammar import Grammar
from promptmill.worker.engine.answers.text import Answer, also_allowing, only_allowing
from promptmill.worker.engine.answers.tools.rules import CallRules, spans

Drawn = tuple[int, TokenLogprob | None]
Result = TypeVar("Result")
Steps = Generator[bytes | None, Drawn, Result]  # it yields what may come next, and is sent what came

_MOST_BLANK_CHARS = 4  # between two calls


class ToolAnswer(Answer):
    """Calls in JSON are written under a grammar.

    Those in another notation are held back and checked. If they are not valid, they are taken back and written in JSON.
    """

    def __init__(
        self,
        text: TextFormat,
        request: JobRequest,
        max_tokens: int,
        rules: CallRules,
        grammar: Grammar,
        reply_grammar: Grammar | None,
        id_seed: bytes,
    ) -> None:
        """`reply_grammar` binds an answer without calls."""
        super().__init__(text, request, max_tokens, opens_text=True)
        self._text, self._rules, self._grammar, self._id_seed = text, rules, grammar, id_seed
        self._format = rules.format
        self._unstoppable = request.model_copy(update={"stop": None, "stop_token_ids": None})
        self._start_ids = text.vocabulary.encode(self._format.start)
        self._call_tokens = max(1, len(grammar.short_answer or ()))
        self._calls: list[ToolCall] = []
        self._calls_text, self._call_chars_taken = "", 0
        self._must_call = request.must_call
        self.marker_id = self._vocabulary.id_of(self._format.start)
        self.is_bound = request.must_call or reply_grammar is not None
        if request.must_call:
            self.needed_tokens = len(self._start_ids) + self._call_tokens
        elif reply_grammar:
            self.needed_tokens = max(1, len(reply_grammar.short_answer or ()))
        self._steps = self._write(reply_grammar)
        self._allowed = next(self._steps)

    def allowed_tokens(self) -> bytes | None:
        return self._allowed

    def add(self, token_id: int, logprob: TokenLogprob | None) -> None:
        try:
            self._allowed = self._steps.send((token_id, logprob))
        except StopIteration as ending:
            self._finish(ending.value)

    def take_calls(self) -> str:
        news, self._call_chars_taken = self._calls_text[self._call_chars_taken :], len(self._calls_text)
        return news

    def as_choice(self) -> Choice:
        return replace(super().as_choice(), tool_calls=self._calls or None)

    @property
    def _room(self) -> int:
        return self.max_tokens - len(self._token_ids)

    def _write(self, reply_grammar: Grammar | None) -> Steps[FinishReason]:
        ending: FinishReason | None = None
        if self._must_call:
            yield from self._dictate(self._start_ids)
        elif reply_grammar:
            ending = yield from self._reply_or_start(reply_grammar)
        else:
            ending = yield from self._text_until_start()
        while ending is None:
            ending = (yield from self._block()) or (yield from self._text_until_start())
        return "tool_calls" if self._calls and ending == "stop" else ending

    def _text_until_start(self) -> Steps[FinishReason | None]:
        """None if a block has begun. After a call, the first word ends the answer, and is left out."""
        watcher = Detokenizer(self._format.beginnings(list(self._rules.schemas)))
        held: list[Drawn] = []  # they may be the beginning of a call
        blank = ""  # dropped if a call follows
        while self._room > len(held):
            held.append(drawn := (yield None))
            if drawn[0] in self.end_token_ids:
                break
            is_marker = drawn[0] == self.marker_id
            text = blank + watcher.add(self._format.start.encode() if is_marker else self._bytes_of(drawn[0]))
            self._bytes_of = self._vocabulary.text_bytes
            blank = text[len(text.rstrip()) :]
            if not self._calls:
                self._pieces.append(self._detokenizer.add(text.rstrip().encode()))
            if self._detokenizer.stopped or (self._calls and (text.strip() or len(blank) > _MOST_BLANK_CHARS)):
                self._keep(held)
                return "stop"
            if watcher.stopped:
                return (yield from self._start(held))
            if not watcher.is_holding:
                self._keep(held)
                held = []
        self._keep(held)
        rest = blank + watcher.flush()
        if not self._calls:
            self._pieces.append(self._detokenizer.add(rest.encode()))
        has_ended = bool(held) and held[-1][0] in self.end_token_ids
        return "stop" if has_ended or self._detokenizer.stopped else "length"

    def _start(self, held: list[Drawn]) -> Steps[FinishReason | None]:
        """A call that began in another way than with the marker alone begins again."""
        is_exact = b"".join(self._vocabulary.token_bytes(own) for own, _ in held).endswith(self._format.start.encode())
        if self._room < (len(held) if is_exact else len(self._start_ids)) + self._call_tokens:
            self._keep(held)
            return "length"
        if is_exact:
            self._keep(held)
        else:
            self.taken_back += len(held)
            yield from self._dictate(self._start_ids)
        return None

    def _reply_or_start(self, grammar: Grammar) -> Steps[FinishReason | None]:
        first = yield also_allowing(grammar.start.deep_copy().compute_bitmask(), self._start_ids[0])
        if first[0] == self._start_ids[0]:
            self._keep([first])
            if self._room < len(self._start_ids[1:]) + self._call_tokens:
                return "length"
            yield from self._dictate(self._start_ids[1:])
            return None
        reply = StructuredAnswer(self._text, self._unstoppable, self._room, grammar)
        self._pieces.append(self._pass_on(first, reply))
        while not reply.finish_reason:
            self._pieces.append(self._pass_on((yield reply.allowed_tokens()), reply))
        self._closed_early = reply.as_choice().closed_early
        return reply.finish_reason

    def _block(self) -> Steps[FinishReason | None]:
        """None if another block may follow."""
        is_last = self._format.is_list or not self._rules.allows_several
        if self._format.read and (yield from self._calls_in_own_notation()):
            return "stop" if is_last or not self._room else None
        yield from self._calls_in_json()
        if self._closed_early:
            return "length"
        end_ids = self._vocabulary.encode(self._format.end)
        if is_last or self._format.read:
            return "stop"
        if self._room <= len(end_ids):
            return "length"  # there may have been more to call
        yield from self._dictate(end_ids)
        return None

    def _calls_in_json(self) -> Steps[None]:
        block = StructuredAnswer(self._text, self._unstoppable, self._room, self._grammar)
        earlier, text, drawn_ids = len(self._calls), b"", list[int]()
        while not block.finish_reason:
            drawn = yield block.allowed_tokens()
            news = self._pass_on(drawn, block)
            drawn_ids.append(drawn[0])
            del drawn_ids[len(drawn_ids) - self.taken_back :]
            if not news:
                continue
            text += news.encode()
            found = list(spans(text))
            if block.finish_reason == "length":
                # A closing may name any tool. Only an answer that must have a call keeps one that was not chosen.
                self._closed_early = True
                own = self._grammar.tokens.decode(drawn_ids)
                chosen = [span for span in found if own.startswith(text[: text.rindex(b'", "', 0, span.start)])]
                found = chosen or found[: int(self._must_call and not earlier)]
            self._set_calls(earlier, [(name, text[start:end].decode()) for name, start, end in found])

    def _calls_in_own_notation(self) -> Steps[bool]:
        assert self._format.read is not None
        held: list[Drawn] = []
        text, calls = bytearray(), None
        while calls is None and self._room > len(held):
            held.append(drawn := (yield None))
            if drawn[0] in self.end_token_ids:
                break
            text += self._vocabulary.token_bytes(drawn[0])
            if text.endswith(self._format.end.encode()):
                with suppress(ValueError, RecursionError):
                    calls = self._format.read(text.decode(), self._rules.schemas)
        if valid := self._rules.as_json(calls or []):
            self._keep(held)
            self._set_calls(len(self._calls), valid)
        else:
            self.taken_back += len(held)
        return bool(valid)

    def _dictate(self, token_ids: list[int]) -> Steps[None]:
        for token_id in token_ids:
            self._keep([(yield only_allowing(self._vocabulary.size, token_id))])

    def _pass_on(self, drawn: Drawn, part: StructuredAnswer) -> str:
        """Returns the part's new text."""
        kept = len(part.token_ids)
        part.add(*drawn)
        self.taken_back, part.taken_back = part.taken_back, 0
        text, logprobs = part.take_news()
        self._keep(list(zip_longest(part.token_ids[kept:], logprobs or ())))
        return text

    def _keep(self, tokens: list[Drawn]) -> None:
        self._token_ids += [token_id for token_id, _ in tokens]
        if self._logprobs is not None:
            self._logprobs += [logprob for _, logprob in tokens if logprob]

    def _set_calls(self, first: int, calls: list[tuple[str, str]]) -> None:
        self._calls[first:] = [
            {"id": self._call_id(index), "type": "function", "function": {"name": name, "arguments": arguments}}
            for index, (name, arguments) in enumerate(calls, first)
        ]
        self._calls_text = calls_as_text(self._calls)

    def _call_id(self, index: int) -> str:
        return f"call_{hashlib.sha256(b'%b/%d' % (self._id_seed, index)).hexdigest()[:24]}"
