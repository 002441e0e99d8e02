"""An answer that follows a grammar, and is valid even when it runs out of tokens."""

from promptmill.core.outcomes import RequestError, TokenLogprob
from promptmill.core.requests import JobRequest
from promptmill.core.schemas.faults import Fault
from promptmill.models.text_format import TextFormat
from promptmill.worker.engine.answers.structured.grammar import Ending, Grammar
from promptmill.worker.engine.answers.structured.json_text import digits_left
from promptmill.worker.engine.answers.text import Answer
from promptmill.worker.engine.logprobs import Report, describe

_CHECK_EVERY_TOKENS = 16
_MOST_RETRIES = 32


class StructuredAnswer(Answer):
    """Tokens are held back until a valid closing is known to fit after them. At the limit, held ones give way to it.

    If they break a rule of the schema that the grammar does not hold, they are taken back to the misstep, which is
    then ruled out.
    """

    is_bound = True

    def __init__(self, text: TextFormat, request: JobRequest, max_tokens: int, grammar: Grammar) -> None:
        super().__init__(text, request, max_tokens, opens_text=False)
        self.needed_tokens = max(1, len(grammar.short_answer or ()))
        self._grammar = grammar
        self._matcher = grammar.start.deep_copy()
        self._held: list[tuple[int, TokenLogprob | None]] = []
        self._text = bytearray()  # with the held tokens
        self._closing = grammar.short_answer  # what completes the tokens that are no longer held
        self._ruled_out: set[bytes] = set()  # beginnings of the text
        self._last_fault: Fault | None = None

    def allowed_tokens(self) -> bytes:
        mask, tokens = self._matcher.compute_bitmask(), self._grammar.tokens
        missteps = [
            misstep for misstep in self._ruled_out if len(misstep) > len(self._text) and misstep.startswith(self._text)
        ]
        unwanted = [tokens.starting_with(misstep[len(self._text) :]) for misstep in sorted(missteps)]
        if self._grammar.schema and (digits := digits_left(self._text)) is not None:
            # A number that cannot end yet, such as 0.000 above 0, must at least stop writing zeros.
            unwanted += [tokens.with_more_digits_than(digits), *([] if digits else [tokens.starting_with(b"0")])]
        if not unwanted:
            return mask
        allowed = int.from_bytes(mask, "little")
        for group in unwanted:
            allowed = allowed & ~group or allowed
        return allowed.to_bytes(len(mask), "little")

    def add(self, token_id: int, logprob: TokenLogprob | None) -> None:
        if not self._matcher.consume_token(token_id) or self._matcher.is_error():
            if self._closing is None:
                raise self._failure(" ".join(self._matcher.get_error().split())[:400])
            self._held.clear()  # llguidance has met a limit of its own, and cannot go on or back
            self._close_early()
            return
        self._held.append((token_id, logprob))
        self._text += self._grammar.tokens.decode([token_id])
        is_over = self._matcher.is_stopped()
        if not is_over and self._room() > 0 and len(self._held) % _CHECK_EVERY_TOKENS:
            return
        ending = self._ending()
        if ending.fault:
            self._retry(ending.fault)
        elif is_over:
            self._release()
            self._finish("stop")
        elif self._room() == 0:
            self._close_early()
        # Half an item of a set may yet become a repeat, and could not be taken back once it is streamed.
        elif not (self._grammar.schema and self._grammar.schema.forbids_repeats):
            self._release_if_closable(ending)

    def _room(self) -> int:
        return self.max_tokens - len(self._token_ids) - len(self._held)

    def _ending(self) -> Ending:
        return self._grammar.ending(self._matcher, self._token_ids + [token_id for token_id, _ in self._held])

    def _release(self) -> None:
        for token_id, logprob in self._held:
            self._append(token_id, logprob)
        self._held.clear()

    def _release_if_closable(self, ending: Ending) -> int:
        """Returns how many held tokens to give up before trying again."""
        if ending.closing is None:
            return _CHECK_EVERY_TOKENS
        excess = len(ending.closing) - self._room()
        if excess <= 0:
            self._release()
            self._closing = ending.closing
        return excess

    def _drop(self, count: int) -> None:
        dropped = [token_id for token_id, _ in self._held[-count:]]
        self._matcher.rollback(len(dropped))
        del self._held[-count:], self._text[len(self._text) - len(self._grammar.tokens.decode(dropped)) :]

    def _retry(self, fault: Fault) -> None:
        self._last_fault, misstep = fault, None
        if len(self._ruled_out) < _MOST_RETRIES:
            released_bytes = len(self._grammar.tokens.decode(self._token_ids))
            misstep = self._grammar.missteps.misstep(bytes(self._text), fault, released_bytes, self._ruled_out)
        held = len(self._held)
        while self._held and len(self._text) >= (len(misstep) if misstep else fault.start + 1):
            self._drop(1)
        if misstep is None:
            self._close_early()
        else:
            self._ruled_out.add(misstep)
            self.taken_back = held - len(self._held)

    def _close_early(self) -> None:
        while self._held:
            if (excess := self._release_if_closable(self._ending())) > 0:
                self._drop(excess)
        if self._closing is None:
            reason = f"no valid ending was found within {self.max_tokens} tokens; raise `max_tokens`"
            raise self._failure(f"{self._last_fault.reason}; loosen that rule" if self._last_fault else reason)
        for token_id in self._closing:
            self._append(token_id, describe(self._vocabulary, token_id, Report(0, [])))
        self._closed_early = True
        self._finish("length")

    def _failure(self, reason: str) -> RequestError:
        param = self._grammar.param
        return RequestError(f"The answer could not follow `{param}`: {reason}.", param=param, code="constraint_failed")
