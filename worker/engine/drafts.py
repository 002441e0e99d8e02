"""Prompt lookup: guesses that a sequence goes on as it did the last time that it had the same few tokens."""

from typing import NamedTuple

_MATCH_TOKENS = 3
_CREDIT_PER_STEP = 0.04


class Drafting(NamedTuple):
    most_tokens: int
    most_sequences: int  # in a step. A larger batch is bound by arithmetic, so drafts would not be nearly free.


def drafting_for(speculate: int | None) -> Drafting:
    """By default only a lone sequence drafts, as its wrong guesses then hold up no other."""
    return Drafting(8, 1) if speculate is None else Drafting(speculate, 4)


class Drafter:
    """A rejected draft costs time, so drafts are made on credit. After the first, a sequence can waste only one for
    each that was accepted, and one for every 25 steps."""

    def __init__(self, most_tokens: int) -> None:
        self._most_tokens = most_tokens
        self._credit = 1.0
        self._follows: dict[tuple[int, ...], int] = {}  # a run of tokens, and the position after it
        self._indexed = _MATCH_TOKENS

    def propose(self, token_ids: list[int], room: int) -> list[int]:
        """The longer the match, the longer the draft."""
        for end in range(self._indexed, len(token_ids)):
            self._follows[tuple(token_ids[end - _MATCH_TOKENS : end])] = end
        self._indexed = max(self._indexed, len(token_ids))
        self._credit += _CREDIT_PER_STEP
        if (start := self._follows.get(tuple(token_ids[-_MATCH_TOKENS:]))) is None:
            return []
        most, matched = min(room, self._most_tokens, int(self._credit)), _MATCH_TOKENS
        while matched < min(start, 2 * most + 1) and token_ids[start - matched - 1] == token_ids[-matched - 1]:
            matched += 1
        return token_ids[start : start + min(most, (matched - 1) // 2)]

    def learn(self, proposed: int, accepted: int) -> None:
        self._credit += accepted - (proposed - accepted)
