"""Lets a text spell a control token without making one.

The tokenizer finds added tokens wherever they are spelled. So a spelling that is to stay text is marked, and a text
with marks goes to a second tokenizer, which knows the added tokens only under other names.
"""

import re
from collections.abc import Iterable
from typing import Any

from tokenizers import AddedToken, Tokenizer

MARK = "\x00"  # no request can hold it


def any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    """The longest wins, as in the tokenizer."""
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")


def marked(tokens: re.Pattern[str], text: str) -> str:
    return tokens.sub(lambda token: MARK + token[0], text)


def marked_throughout(tokens: re.Pattern[str], value: Any) -> Any:
    """Every string of a JSON value."""
    if isinstance(value, dict):
        return {marked_throughout(tokens, key): marked_throughout(tokens, item) for key, item in value.items()}
    if isinstance(value, list):
        return [marked_throughout(tokens, item) for item in value]
    return _KeepingMarks(marked(tokens, value)) if isinstance(value, str) else value


class _KeepingMarks(str):
    """Some templates print a whole dictionary, which would turn a mark into its escape."""

    def __repr__(self) -> str:
        return re.sub(r"\\(x00|.)", lambda escape: MARK if escape[1] == "x00" else escape[0], super().__repr__())


class MarkedTextEncoder:
    def __init__(self, tokenizer: Tokenizer) -> None:
        added = tokenizer.get_added_tokens_decoder()
        self._tokenizer = Tokenizer(tokenizer.model)  # shares the large part
        for step in ("normalizer", "pre_tokenizer"):
            setattr(self._tokenizer, step, getattr(tokenizer, step))
        self._tokenizer.add_tokens(list(map(_renamed, added.values())))
        self._own_ids = {self._tokenizer.token_to_id(MARK + token.content): [i] for i, token in added.items()}
        self._spellings = re.compile(f"({MARK}?)({any_of(token.content for token in added.values()).pattern})")

    def encode(self, text: str) -> list[int]:
        as_text = {spelling for mark, spelling in self._spellings.findall(text) if mark}
        renamed = self._spellings.sub(lambda found: found[2] if found[1] else MARK + found[2], text)
        # A vocabulary may also list a control token among its ordinary pieces.
        letters = {self._tokenizer.model.token_to_id(token): self._letter_by_letter(token) for token in as_text}
        replacements = letters | self._own_ids
        token_ids = self._tokenizer.encode_batch_fast([renamed], add_special_tokens=False)[0].ids
        return [own for token_id in token_ids for own in replacements.get(token_id, [token_id])]

    def _letter_by_letter(self, spelling: str) -> list[int]:
        return [token.id for letter in spelling for token in self._tokenizer.model.tokenize(letter)]


def _renamed(token: AddedToken) -> AddedToken:
    options = {name: getattr(token, name) for name in ("single_word", "lstrip", "rstrip", "normalized")}
    return AddedToken(MARK + token.content, **options)
