"""Works out where an answer that breaks its schema should have gone another way."""

import random
from collections.abc import Collection
from functools import cache

from llguidance import LLMatcher, LLTokenizer

from promptmill.core.schemas.faults import Fault

_OPEN_ENDED_BYTES = 20  # with so many to choose from, the model is writing freely, not picking from a list
_SEPARATOR = b", "


@cache
def _bytes_tokenizer() -> LLTokenizer:
    return LLTokenizer("byte")


class MisstepFinder:
    """Follows the grammar byte by byte, so that what it finds does not depend on how the text was cut into tokens."""

    def __init__(self, grammar: str) -> None:
        self._start = LLMatcher(_bytes_tokenizer(), grammar, log_level=0)

    def misstep(self, text: bytes, fault: Fault, fixed_bytes: int, ruled_out: Collection[bytes]) -> bytes | None:
        """A beginning of the text to rule out, such that the grammar still has a way on.

        The first `fixed_bytes` cannot change. None if nothing can be done after them.
        """
        matcher = self._start.deep_copy()
        comma = fault.start - len(_SEPARATOR)
        if fault.is_repeat and comma >= fixed_bytes and text[: comma + 1] not in ruled_out:
            # Whoever repeats an item has run out of them.
            matcher.consume_tokens(list(text[:comma]))
            if any(matcher.validate_tokens([bracket]) for bracket in b"]}"):
                return text[: comma + 1]
            matcher = self._start.deep_copy()
        start = max(fault.start, fixed_bytes)
        matcher.consume_tokens(list(text[:start]))
        listed, open_ended = list[bytes](), list[bytes]()
        for index in range(start, fault.end):
            allowed = int.from_bytes(matcher.compute_bitmask(), "little") & (1 << 256) - 1
            tried = {
                misstep[-1] for misstep in ruled_out if len(misstep) == index + 1 and text.startswith(misstep[:-1])
            }
            others = allowed.bit_count() - len(tried | {text[index]})
            if others > 0 and text[index] not in tried:
                (open_ended if allowed.bit_count() >= _OPEN_ENDED_BYTES else listed).append(text[: index + 1])
            matcher.consume_token(text[index])
        if text[fault.start] in b"[{" and not fault.is_repeat and listed:
            # Which of its keys, items or listed values is to blame is not known.
            return random.Random(len(ruled_out)).choice(listed)
        return open_ended[0] if open_ended else listed[-1] if listed else None
