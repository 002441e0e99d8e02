"""Finds labels in a hosted model's answer, and among the tokens that it nearly wrote."""

import math
import re

from promptmill.worker.engine.hosted.replies import Token

_DECORATION = " \t\r\n*_`\"'“([#"
_LEAST_SHARE = 1e-12


class Labels:
    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._plain = [_plain(name) or name for name in names]

    def are_named_in(self, prompt: str) -> bool:
        prompt = prompt.casefold()
        return all(re.search(rf"(?<!\w){re.escape(name.casefold())}(?!\w)", prompt) for name in self.names)

    def beginning(self, text: str) -> int | None:
        """The number of the longest label that the text begins with. Letter case only settles a tie."""
        plain = _plain(text) or text
        found = [number for number, label in enumerate(self._plain) if _begins_with(plain, label)]
        return max(found, key=lambda n: (len(self._plain[n]), self.names[n] in text), default=None)

    def weights(self, tokens: list[Token]) -> list[float] | None:
        """The log-probability of each label, as the answer's tokens and their rivals show it. None if they show none.

        Only the answer itself can be followed to its end, so a rival counts for the label that it begins to spell.
        """
        shares, text, reach, lowest = [0.0] * len(self.names), "", 1.0, 1.0
        for token in tokens:
            for rival in token.top_logprobs or ():
                lowest = min(lowest, share := reach * math.exp(rival.logprob))
                if rival.token != token.token:
                    for number in (begun := self._begun_by(text + rival.token)):
                        shares[number] += share / len(begun)
            text, reach = text + token.token, reach * math.exp(token.logprob)
            if not self._longer_than(text):
                break
        if (own := self.beginning(text)) is not None:
            shares[own] += reach
        if not (any(shares) and tokens[0].top_logprobs):
            return None
        # A label that is not among the rivals is less likely than any of them.
        unseen = min(lowest, 1 - math.fsum(shares), *filter(None, shares)) / (1 + shares.count(0))
        return [math.log(min(1, max(share or unseen, _LEAST_SHARE))) for share in shares]

    def _begun_by(self, text: str) -> list[int]:
        if (number := self.beginning(text)) is not None:
            return [number]
        return self._longer_than(text) if _plain(text) else []

    def _longer_than(self, text: str) -> list[int]:
        plain = _plain(text)
        return [number for number, label in enumerate(self._plain) if label.startswith(plain) and label != plain]


def _plain(text: str) -> str:
    return text.lstrip(_DECORATION).casefold()


def _begins_with(text: str, label: str) -> bool:
    """As a word of its own: "nothing" does not begin with "no", nor "10" with "1"."""
    following = text[len(label) : len(label) + 1]
    return text.startswith(label) and not (following.isalnum() and following.isascii() and label[-1].isalnum())
