"""BERT's tokenizer reads each word by itself, so a word that has come before need not be read again.

Reading takes a thirtieth of a small encoder's time, and looking up a tenth of that.
"""

from collections.abc import Callable
from itertools import chain, filterfalse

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
    """Several threads may use it at once."""

    def __init__(self, encode: Encode) -> None:
        self._encode, self._known = encode, dict[str, list[int]]()

    def encode(self, texts: list[str]) -> list[list[int]]:
        if len(self._known) > _MOST_WORDS:
            self._known = {}  # not cleared, since another thread may be reading it
        known, words = self._known, [text.split(" ") for text in texts]
        unknown = list(set(filterfalse(known.__contains__, chain.from_iterable(words))))
        new = dict(zip(unknown, self._encode(unknown), strict=True))
        known.update({word: ids for word, ids in new.items() if len(word) <= _LONGEST_WORD_CHARS})
        return [[token for word in own for token in (new[word] if word in new else known[word])] for own in words]
