"""Finds a short way to finish an answer that has to follow a grammar."""

import re
from collections import Counter

from llguidance import LLMatcher, LLTokenizer

_MOST_CHOICES = 2000
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_PADDED_QUOTES = [b" " * 2**power + b'"' for power in range(12)]  # for a string below its minLength
_JSON_VALUES = [b"null", b"0", b'""', b"false", b"[]", b"{}"]
_LIKELY_BYTES = b"01.a@A-: \n"


class Closer:
    """A greedy search: take forced text, else text that closes something, else the move that was used least.

    The result is valid, and short rather than shortest. llguidance does not expose its states, so there is no
    exact search.
    """

    def __init__(self, tokenizer: LLTokenizer, is_json: bool, literals: list[str]) -> None:
        self._tokenizer = tokenizer
        self._is_json = is_json
        single_bytes = [bytes([byte]) for byte in dict.fromkeys([*_LIKELY_BYTES, *range(33, 256), *range(33)])]
        self._text_moves = self._spelled([literal.encode() for literal in literals] + single_bytes)
        self._value_moves = self._spelled(_JSON_VALUES + single_bytes)
        self._quote = self._spelled([b'"'])
        self._padded_quotes = self._spelled(_PADDED_QUOTES if is_json else [])
        self._brackets = self._spelled([b"}", b"]", b","] if is_json else [])

    def find(self, matcher: LLMatcher, so_far: list[int]) -> list[int] | None:
        """Tokens that complete the answer, or None. The matcher is left where it was."""
        text = bytearray(self._tokenizer.decode_bytes(so_far))
        opening_bytes, taken = len(text), list[int]()
        uses: Counter[int] = Counter()
        for _ in range(_MOST_CHOICES):
            if matcher.is_accepting():
                break
            forced = matcher.compute_ff_bytes()
            move = self._tokenizer.tokenize_bytes(forced) if forced else self._choose(matcher, text, uses)
            if not move or matcher.validate_tokens(move) < len(move):
                break
            matcher.consume_tokens(move)
            taken += move
            text += self._tokenizer.decode_bytes(move)
        is_complete = matcher.is_accepting()
        matcher.rollback(len(taken))
        if not is_complete:
            return None
        merged = self._tokenizer.tokenize_bytes(bytes(text[opening_bytes:]))
        return merged if self._tokenizer.decode_bytes(merged) == text[opening_bytes:] else taken

    def _choose(self, matcher: LLMatcher, text: bytearray, uses: Counter[int]) -> list[int]:
        def allowed(tokens: list[int]) -> bool:
            return matcher.validate_tokens(tokens) == len(tokens)

        in_string = self._is_json and _ESCAPE.sub(b"", text).count(b'"') % 2 == 1
        closers = self._quote if in_string else self._brackets
        for closer in closers + self._padded_quotes if in_string else closers:
            if allowed(closer):
                return closer
        moves = self._value_moves if self._is_json and not in_string else self._text_moves
        open_moves = []
        for number, move in enumerate(moves):
            if allowed(move):
                if any(allowed(move + closer) for closer in [*closers, [self._tokenizer.eos_token]]):
                    return move
                open_moves.append(number)
        if not open_moves:
            return []
        least_used = min(open_moves, key=uses.__getitem__)
        uses[least_used] += 1
        return moves[least_used]

    def _spelled(self, texts: list[bytes]) -> list[list[int]]:
        """Leaves out what the vocabulary cannot spell."""
        spellings = [self._tokenizer.tokenize_bytes(text) for text in texts]
        return [ids for ids, text in zip(spellings, texts, strict=True) if self._tokenizer.decode_bytes(ids) == text]
