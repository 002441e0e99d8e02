"""Prompt lookup: guesses that a sequence goes on as it did the last time that it had the same few tokens."""

_MATCH_TOKENS = (3, 2)


class Drafter:
    def __init__(self, most_tokens: int) -> None:
        self._most_tokens = most_tokens
        self._length = min(2, most_tokens)
        self._follows: dict[tuple[int, ...], int] = {}  # a run of tokens, and the position after it
        self._indexed = 0

    def propose(self, token_ids: list[int], room: int) -> list[int]:
        for end in range(self._indexed, len(token_ids)):
            for length in _MATCH_TOKENS:
                self._follows[tuple(token_ids[max(0, end - length) : end])] = end
        self._indexed = len(token_ids)
        for length in _MATCH_TOKENS:
            if (start := self._follows.get(tuple(token_ids[-length:]))) is not None:
                return token_ids[start : start + min(room, self._length)]
        return []

    def learn(self, proposed: int, accepted: int) -> None:
        """A rejected draft costs time, so drafts grow only while they are accepted."""
        self._length = min(self._most_tokens, 2 * self._length if accepted == proposed else accepted + 1)
