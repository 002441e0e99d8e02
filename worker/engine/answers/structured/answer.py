"""An answer that follows a grammar, and is valid even when it runs out of tokens."""

from promptmill.jobs.core.outcomes import RequestError, TokenLogprob
from promptmill.jobs.core.requests import JobRequest
from promptmill.models.text_format import TextFormat
from promptmill.worker.engine.answers.structured.grammar import Grammar
from promptmill.worker.engine.answers.text import Answer
from promptmill.worker.engine.logprobs import Report, describe

_CHECK_EVERY_TOKENS = 16


class StructuredAnswer(Answer):
    """Tokens are held back until a closing is known to fit after them. At the limit, held ones give way to it."""

    def __init__(self, text: TextFormat, request: JobRequest, max_tokens: int, grammar: Grammar) -> None:
        super().__init__(text, request, max_tokens, opens_text=False)
        self._grammar = grammar
        self._matcher = grammar.start.deep_copy()
        self._held: list[tuple[int, TokenLogprob | None]] = []
        self._closing = grammar.short_answer  # what completes the tokens that are no longer held

    def allowed_tokens(self) -> bytes:
        return self._matcher.compute_bitmask()

    def add(self, token_id: int, logprob: TokenLogprob | None) -> None:
        if not self._matcher.consume_token(token_id) or self._matcher.is_error():
            raise self._failure(" ".join(self._matcher.get_error().split())[:400])
        self._held.append((token_id, logprob))
        if self._matcher.is_stopped():
            self._release()
            self._finish("stop")
        elif self._room() == 0:
            self._close_early()
        elif len(self._held) % _CHECK_EVERY_TOKENS == 0:
            self._release_if_closable()

    def _room(self) -> int:
        return self.max_tokens - len(self._token_ids) - len(self._held)

    def _release(self) -> None:
        for token_id, logprob in self._held:
            self._append(token_id, logprob)
        self._held.clear()

    def _release_if_closable(self) -> int:
        """Returns how many held tokens to give up before trying again."""
        closing = self._grammar.closer.find(self._matcher, self._token_ids + [token for token, _ in self._held])
        if closing is None:
            return _CHECK_EVERY_TOKENS
        excess = len(closing) - self._room()
        if excess <= 0:
            self._release()
            self._closing = closing
        return excess

    def _close_early(self) -> None:
        while self._held:
            dropped = min(self._release_if_closable(), len(self._held))
            if dropped > 0:
                self._matcher.rollback(dropped)
                del self._held[-dropped:]
        if self._closing is None:
            raise self._failure(f"no valid ending was found within {self.max_tokens} tokens; raise `max_tokens`")
        for token_id in self._closing:
            self._append(token_id, describe(self._vocabulary, token_id, Report(0, [])))
        self._closed_early = True
        self._finish("length")

    def _failure(self, reason: str) -> RequestError:
        param = self._grammar.param
        return RequestError(f"The answer could not follow `{param}`: {reason}.", param=param, code="constraint_failed")
