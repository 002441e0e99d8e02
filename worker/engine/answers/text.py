"""One choice of a job as it grows: its tokens, its text, and when it ends."""

from collections.abc import Callable

from promptmill.core.outcomes import Choice, FinishReason, RequestError, TokenLogprob
from promptmill.core.requests import JobRequest
from promptmill.models.text_format import TextFormat
from promptmill.worker.engine.answers.detokenizer import Detokenizer, Unwrapping


class Answer:
    is_bound = False  # by a constraint, so that it must be given whatever comes before it
    needed_tokens = 1  # the least room in which it can be given
    marker_id: int | None = None  # a token that may have no text, and yet belongs to the answer

    def __init__(self, text: TextFormat, request: JobRequest, max_tokens: int, opens_text: bool) -> None:
        """`opens_text` is false when the answer continues the prompt's text."""
        self.max_tokens = max_tokens
        self.min_tokens = request.min_tokens
        self.end_token_ids = frozenset(request.stop_token_ids or ()).union(
            () if request.ignore_eos else text.end_token_ids
        )
        self.finish_reason: FinishReason | None = None
        self.taken_back = 0  # how many of the last tokens `add` has withdrawn. The engine resets it.
        self._closed_early = False
        self._token_ids: list[int] = []
        self._logprobs: list[TokenLogprob] | None = None if request.logprobs is None else []
        self._vocabulary = text.vocabulary
        self._bytes_of: Callable[[int], bytes] = (
            text.vocabulary.opening_bytes if opens_text else text.vocabulary.text_bytes
        )
        self._detokenizer = Detokenizer(request.stop_strings)
        self._stop_strings, self._tags = request.stop_strings, text.thinking.answer_tags
        self._pieces: list[str] = []
        self._pieces_taken = self._logprobs_taken = 0

    @property
    def token_ids(self) -> list[int]:
        return self._token_ids

    def begin_after(self, tokens: int, opening: bytes) -> None:
        """The model has spent `tokens` on something else, the last of which held the `opening` of the answer."""
        self.max_tokens -= tokens
        self.min_tokens -= tokens
        if self._tags and not self.is_bound:
            self._detokenizer = Unwrapping(self._stop_strings, self._tags)
        self._pieces.append(self._detokenizer.add(opening, self.min_tokens < 0))
        if opening:
            self._bytes_of = self._vocabulary.text_bytes
        elif not self.is_bound:
            self._bytes_of = lambda token_id: self._vocabulary.text_bytes(token_id).lstrip()
        if self._detokenizer.stopped or self.max_tokens == 0:
            self._finish("stop" if self._detokenizer.stopped else "length")

    def end(self, reason: FinishReason) -> None:
        """Before it has begun."""
        self.finish_reason = reason

    def allowed_tokens(self) -> bytes | None:
        """A bit for each token that may come next, or None if any may."""
        return None

    def add(self, token_id: int, logprob: TokenLogprob | None) -> None:
        self._append(token_id, logprob)
        if token_id in self.end_token_ids or self._detokenizer.stopped:
            self._finish("stop")
        elif len(self._token_ids) == self.max_tokens:
            self._finish("length")

    def take_news(self) -> tuple[str, list[TokenLogprob] | None]:
        """The text and logprobs since the last call."""
        text = "".join(self._pieces[self._pieces_taken :])
        self._pieces_taken = len(self._pieces)
        if self._logprobs is None:
            return text, None
        logprobs, self._logprobs_taken = self._logprobs[self._logprobs_taken :], len(self._logprobs)
        return text, logprobs

    def take_calls(self) -> str:
        """What `calls_as_text` has grown by since the last call."""
        return ""

    def as_choice(self) -> Choice:
        reason = self.finish_reason or "cancelled"
        return Choice("".join(self._pieces), self._token_ids, reason, self._logprobs, self._closed_early)

    def _append(self, token_id: int, logprob: TokenLogprob | None) -> None:
        self._token_ids.append(token_id)
        if self._logprobs is not None and logprob is not None:
            self._logprobs.append(logprob)
        if token_id not in self.end_token_ids:
            may_stop = len(self._token_ids) > self.min_tokens
            self._pieces.append(self._detokenizer.add(self._bytes_of(token_id), may_stop))
            self._bytes_of = self._vocabulary.text_bytes

    def _finish(self, reason: FinishReason) -> None:
        self._pieces.append(self._detokenizer.flush())
        self.finish_reason = reason


def also_allowing(mask: bytes, token_id: int) -> bytes:
    bits = bytearray(mask)
    bits[token_id // 8] |= 1 << token_id % 8
    return bytes(bits)


def only_allowing(vocabulary_size: int, token_id: int) -> bytes:
    return also_allowing(bytes(-(-vocabulary_size // 32) * 4), token_id)


def sole_token(mask: bytes) -> int | None:
    """The token, if the mask allows only one."""
    if mask.count(0) != len(mask) - 1:
        return None
    bits = int.from_bytes(mask, "little")
    return None if bits & (bits - 1) else bits.bit_length() - 1


def require_room(param: str, needed_tokens: int, max_tokens: int) -> None:
    if needed_tokens > max_tokens:
        raise RequestError(
            f"An answer that fits `{param}` needs {needed_tokens} tokens, and there is room for {max_tokens}. "
            "Raise `max_tokens`, or shorten the prompt if it fills the context.",
            param="max_tokens",
            code="constraint_does_not_fit",
        )
