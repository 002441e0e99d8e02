"""Cuts a document into pieces of at most so many tokens."""

from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

_MOST_CHARS_PER_TOKEN = 64  # a longer text is too long, and need not be tokenized to see that
_SCRAP_SHARE = 0.25
_BREAK_TOKENS = 4  # room for the line breaks between two pieces


class Piece(NamedTuple):
    text: str
    heading: str | None = None
    page: int | None = None  # from 1


def method() -> list[str]:
    """All in this module and its libraries that decides the pieces, which are cached under it."""
    return [version("semantic-text-splitter")]


def pieces_of(
    text: str, path: str | None, most_tokens: int, overlap_tokens: int, count_tokens: Callable[[str], int]
) -> list[Piece]:
    """`path` is the document's, if the row has one."""
    if len(text.encode()) < most_tokens:  # a token has a byte or more, apart from a leading space
        return [Piece(text.strip())]
    return [Piece(text[start:end]) for start, end in _spans(text, most_tokens, overlap_tokens, count_tokens)]


def _spans(
    text: str, most_tokens: int, overlap_tokens: int, count_tokens: Callable[[str], int]
) -> list[tuple[int, int]]:
    from semantic_text_splitter import MarkdownSplitter

    def size(piece: str) -> int:
        return len(piece) if len(piece) > _MOST_CHARS_PER_TOKEN * most_tokens else count_tokens(piece)

    def cut(start: int, end: int, tokens: int, overlap: int = 0) -> list[tuple[int, int]]:
        # Given the tokenizer itself, the library would hold the GIL for a whole document.
        pieces = MarkdownSplitter.from_callback(size, tokens, overlap).chunk_indices(text[start:end])
        return [(start + offset, start + offset + len(piece)) for offset, piece in pieces]

    # The library makes a piece of a long section's heading alone. Such a scrap takes in what follows it.
    spans: list[tuple[int, int]] = []
    for start, end in cut(0, len(text), most_tokens, overlap_tokens):
        scrap = text[slice(*spans[-1])] if spans else ""
        ends_section = text[start] == "#" and not scrap.startswith("#")
        if scrap and not ends_section and (scrap_tokens := size(scrap)) < _SCRAP_SHARE * most_tokens:
            first, *others = cut(start, end, most_tokens - scrap_tokens - _BREAK_TOKENS)
            if size(text[spans[-1][0] : first[1]]) <= most_tokens:
                spans[-1] = spans[-1][0], first[1]
                start = others[0][0] if others else end
        if start < end:
            spans.append((start, end))
    return spans
