"""Finds a short way to finish an answer that has to follow a grammar."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from llguidance import LLMatcher

from promptmill.core.schemas.compiled import MAX_ANSWER_DEPTH
from promptmill.worker.engine.answers.structured.json_text import is_in_string, open_brackets
from promptmill.worker.engine.answers.structured.tokens import Tokens

_MOST_CHOICES = 2000
_MOST_GUESSES = 300  # choices that are not known to lead anywhere
_GUESSES_BETWEEN_TAILS = 4
_MOST_TRIED_TOKENS = 4_000_000  # every other job waits for a search
_PADDINGS = [2**power for power in range(12)]  # for a string below its minLength
_LONGEST_PADDING = 2**17
_JSON_VALUES = [b"null", b"0", b'""', b"false", b"[]", b"{}"]
_LIKELY_BYTES = b"01.a@A-: \n"

Uses = defaultdict[int, Counter[int]]  # of each move, by the start of the array or object that it was made in


class SearchTooLong(Exception):
    pass


class _Trials:
    """Asks a matcher what it would take, within a budget."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher, self._tokens_left = matcher, _MOST_TRIED_TOKENS

    def takes(self, tokens: list[int]) -> bool:
        self._tokens_left -= len(tokens)
        if self._tokens_left < 0:
            raise SearchTooLong
        return self._matcher.validate_tokens(tokens) == len(tokens)


class Closer:
    """A greedy search: take forced text, else text that closes something, else the move that was used least.

    The result is valid, and short rather than shortest. llguidance does not expose its states, so there is no
    exact search.
    """

    def __init__(
        self, tokens: Tokens, is_json: bool, examples: list[str], literals: Iterable[str] = (), min_length: int = 0
    ) -> None:
        """`examples` are texts that the grammar's patterns match, and `literals` are words in those patterns."""
        self._tokenizer, self._decode = tokens.tokenizer, tokens.decode
        self._is_json = is_json
        single_bytes = [bytes([byte]) for byte in dict.fromkeys([*_LIKELY_BYTES, *range(33, 256), *range(33)])]
        self._text_moves = self._spelled([literal.encode() for literal in literals] + single_bytes)
        self._value_moves = self._spelled(_JSON_VALUES + single_bytes)
        self._encode = tokens.encode
        self._tails = sorted(
            {text[start:] for text in examples for start in range(len(text))}, key=lambda t: (len(t), t)
        )
        self._quote = self._spelled([b'"'])
        paddings = _PADDINGS + [min_length] * (_PADDINGS[-1] < min_length <= _LONGEST_PADDING)
        self._padded_quotes = self._spelled([b" " * count + b'"' for count in paddings] if is_json else [])
        self._brackets = self._spelled([b"}", b"]", b","] if is_json else [])

    def find(self, matcher: LLMatcher, written: bytes, ruled_out: Collection[bytes]) -> list[int] | None:
        """Tokens that complete the answer without its starting with any of `ruled_out`. The matcher does not move."""
        text = bytearray(written)
        opening_bytes, taken = len(text), list[int]()
        uses: Uses = defaultdict(Counter)
        trials = _Trials(matcher)
        try:
            for _ in range(_MOST_CHOICES):
                if matcher.is_accepting():
                    break
                forced = matcher.compute_ff_bytes()
                move = self._tokenizer.tokenize_bytes(forced) if forced else self._choose(trials, text, uses, ruled_out)
                if not move or not trials.takes(move):
                    break
                matcher.consume_tokens(move)
                taken += move
                text += self._decode(move)
            is_complete = matcher.is_accepting()
        finally:
            matcher.rollback(len(taken))
        if not is_complete:
            return None
        merged = self._tokenizer.tokenize_bytes(bytes(text[opening_bytes:]))
        return merged if self._decode(merged) == text[opening_bytes:] else taken

    def _choose(self, trials: _Trials, text: bytearray, uses: Uses, ruled_out: Collection[bytes]) -> list[int]:
        ahead = tuple(
            misstep[len(text) :] for misstep in ruled_out if len(misstep) > len(text) and misstep.startswith(text)
        )

        def allowed(tokens: list[int]) -> bool:
            return trials.takes(tokens) and not (ahead and self._decode(tokens).startswith(ahead))

        in_string = self._is_json and is_in_string(text)
        closers = self._quote if in_string else self._brackets
        for closer in closers + self._padded_quotes if in_string else closers:
            if allowed(closer):
                return closer

        def ends(move: list[int]) -> bool:
            if in_string and self._decode(move) == b"\\":  # it would escape the quote
                return False
            return any(allowed(move + closer) for closer in [*closers, [self._tokenizer.eos_token]])

        moves = self._value_moves if self._is_json and not in_string else self._text_moves
        open_moves = []
        for number, move in enumerate(moves):
            if allowed(move):
                if ends(move):
                    return move
                open_moves.append(number)
        if not open_moves or (tries := sum(map(Counter.total, uses.values()))) > _MOST_GUESSES:
            return []
        # From most places in a pattern, the right tail of an example leads to its end.
        if moves is self._text_moves and tries % _GUESSES_BETWEEN_TAILS == 0:
            firsts = {self._decode(moves[number])[:1] for number in open_moves}
            tails = (self._encode(tail) for tail in self._tails if tail[0].encode()[:1] in firsts)
            if found := next((tail for tail in tails if allowed(tail) and ends(tail)), None):
                return found
        # Only the moves that led here count. One that finished an earlier object was no step in a loop.
        starts = [-1, *(open_brackets(text) if self._is_json else ())]
        if len(starts) > MAX_ANSWER_DEPTH:
            return []
        least_used = min(open_moves, key=sum((uses[start] for start in starts), Counter[int]()).__getitem__)
        uses[starts[-1]][least_used] += 1
        return moves[least_used]

    def _spelled(self, texts: list[bytes]) -> list[list[int]]:
        """Leaves out what the vocabulary cannot spell."""
        spellings = [self._tokenizer.tokenize_bytes(text) for text in texts]
        return [ids for ids, text in zip(spellings, texts, strict=True) if self._decode(ids) == text]
