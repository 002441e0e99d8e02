"""BERT's tokenizer reads each word by itself, so a word that has come before need not be read again.

Reading takes a thirtieth of a small encoder's time, and looking up a tenth of that.
"""

from array import array
from collections.abc import Callable, Iterable
from typing import cast

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

Encode = Callable[[list[str]], list[list[int]]]

_MOST_WORDS = 2**16
_LONGEST_WORD_CHARS = 40


def reads_words_alone(tokenizer: Tokenizer) -> bool:
    """Whether nothing on one side of a space can change a token on the other."""
    added = (token.content for token in tokenizer.get_added_tokens_decoder().values())
    return (
        isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
        and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and isinstance(tokenizer.model, models.WordPiece)
        and all("!" <= character <= "~" for content in added for character in content)
    )


class KnownWords:
    """Several threads may use it at once.

    The layers push it out of the CPU's caches, so a word is looked up only once, and its ids are one object.
    """

    def __init__(self, encode: Encode) -> None:
        self._encode, self._known = encode, dict[str, bytes]()

    def encode(self, texts: list[str]) -> list[list[int]]:
        if len(self._known) > _MOST_WORDS:
            self._known = {}  # not cleared, since another thread may be reading it
        known, words = self._known, [text.split(" ") for text in texts]
        found = [list(map(known.get, own)) for own in words]
        unknown = {word for own, ids in zip(words, found, strict=True) if None in ids for word in _lacking(own, ids)}
        new = {word: array("i", ids).tobytes() for word, ids in zip(unknown, self._encode([*unknown]), strict=True)}
        known.update({word: ids for word, ids in new.items() if len(word) <= _LONGEST_WORD_CHARS})
        filled = (map(new.get, own, ids) for own, ids in zip(words, found, strict=True))
        return [array("i", b"".join(cast(Iterable[bytes], ids))).tolist() for ids in filled]


def _lacking(words: list[str], found: list[bytes | None]) -> Iterable[str]:
    return (word for word, ids in zip(words, found, strict=True) if ids is None)
