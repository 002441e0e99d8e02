"""Tokenizes a long text in slices, since the tokenizer takes about 150 bytes for each character that it holds."""

from collections.abc import Callable, Iterator

SLICE_CHARS = 2**17
_CONTEXT_CHARS = 1024  # a token is taken to depend on no text that is further away
_CUTS_TRIED = 64

Encode = Callable[[str], list[int]]


def encode_in_slices(encode: Encode, text: str) -> Iterator[int]:
    """Each slice is read after the end of the last, so that it is not taken for the start of a text."""
    start = 0
    while start < len(text):
        end = _cut_from(encode, text, start + SLICE_CHARS)
        context = text[max(0, start - _CONTEXT_CHARS) : start]
        known, token_ids = encode(context), encode(context + text[start:end])
        yield from token_ids[len(known) :] if token_ids[: len(known)] == known else encode(text[start:end])
        start = end


def _cut_from(encode: Encode, text: str, first: int) -> int:
    """A place where the text that follows changes no token of the text before."""
    for cut in range(first, min(first + _CUTS_TRIED, len(text))):
        before = encode(text[cut - _CONTEXT_CHARS : cut])
        if encode(text[cut - _CONTEXT_CHARS : cut + _CONTEXT_CHARS])[: len(before)] == before:
            return cut
    return first
