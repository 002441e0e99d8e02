"""The model's vocabulary as llguidance sees it, and sets of its tokens as integers with a bit for each."""

from bisect import bisect_left
from functools import cache, cached_property, lru_cache

import numpy as np
from llguidance import LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from promptmill.models.text_format import TextFormat

_NOT_TEXT = b"\xff"  # llguidance's mark for a token that no grammar allows


class Tokens:
    """llguidance holds the GIL while it builds a tokenizer, and meanwhile no job of the worker goes on.

    Given a tokenizer file it would also parse that, so it gets only each token's bytes, and builds in two calls.
    """

    def __init__(self, text: TextFormat) -> None:
        self._vocabulary = vocabulary = text.vocabulary
        ends = sorted(text.end_token_ids)
        marks = {*ends, *map(vocabulary.id_of, vocabulary.reasoning_tags)}
        self._texts = [b"" if id_ in marks else vocabulary.text_bytes(id_) for id_ in range(vocabulary.size)]
        # TokenizerWrapper reads the next three attributes, and calls this object.
        self.tokens = [token or b"%b<%d>" % (_NOT_TEXT, token_id) for token_id, token in enumerate(self._texts)]
        self.eos_token_id, self.bos_token_id = ends[0], None
        self._by_text = {token: token_id for token_id, token in enumerate(self._texts)}
        self._sorted = sorted(range(len(self._texts)), key=self._texts.__getitem__)  # now, as it holds the GIL too
        self._longest = max(map(len, self._texts))
        self.encode = lru_cache(4096)(self._encode)
        self.with_more_digits_than = cache(self._with_more_digits_than)
        wrapped = TokenizerWrapper(self)
        self.tokenizer = LLTokenizer(wrapped, eos_token=ends, slices=[]).with_slices(LLTokenizer.general_slices())

    def __call__(self, text: str | bytes) -> list[int]:
        """llguidance asks how the model would spell text that the grammar forces."""
        return self.encode(text if isinstance(text, str) else text.decode())

    def decode(self, token_ids: list[int]) -> bytes:
        return b"".join(map(self._texts.__getitem__, token_ids))

    def starting_with(self, prefix: bytes) -> int:
        if len(prefix) > self._longest:
            return 0
        found = 0
        for index in range(bisect_left(self._sorted, prefix, key=self._texts.__getitem__), len(self._sorted)):
            if not self._texts[self._sorted[index]].startswith(prefix):
                break
            found |= 1 << self._sorted[index]
        return found

    def _with_more_digits_than(self, count: int) -> int:
        return int.from_bytes(np.packbits(self._leading_digits > count, bitorder="little").tobytes(), "little")

    @cached_property
    def _leading_digits(self) -> NDArray[np.int64]:
        return np.array([len(token) - len(token.lstrip(b"0123456789")) for token in self._texts])

    def _encode(self, text: str) -> list[int]:
        wanted = text.encode()
        # SentencePiece puts a space before a text, but not before its second line.
        for lead in ("", "\n"):
            token_ids = self._vocabulary.encode(lead + text)[len(self._vocabulary.encode(lead)) :]
            if self.decode(token_ids) == wanted:
                return token_ids
        return self._greedy(wanted)

    def _greedy(self, text: bytes) -> list[int]:
        """Stops at a byte that the vocabulary cannot spell."""
        token_ids = []
        while text:
            beginnings = (text[:length] for length in range(min(len(text), self._longest), 0, -1))
            if (piece := next(filter(self._by_text.__contains__, beginnings), None)) is None:
                break
            token_ids.append(self._by_text[piece])
            text = text[len(piece) :]
        return token_ids
