"""Cuts a document into pieces of at most so many tokens, along its sections."""

from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import NamedTuple

from promptmill.pipeline.chunking.markup import parts_of
from promptmill.pipeline.chunking.packing import Packer, Span
from promptmill.pipeline.chunking.parts import Part

_REVISION = "sections 2"  # raise it with any change in this folder that moves a cut


class Piece(NamedTuple):
    text: str
    heading: str | None = None
    page: int | None = None  # from 1


def method() -> list[str]:
    """All in this folder and its libraries that decides the pieces, which are cached under it."""
    return [_REVISION, version("markdown-it-py"), version("sentencex")]


def pieces_of(
    text: str, path: str | None, most_tokens: int, overlap_tokens: int, count_tokens: Callable[[str], int]
) -> list[Piece]:
    """`path` is the document's, if the row has one. A text that is only front matter has no pieces."""
    has_pages = (path or "").lower().removesuffix(".gz").endswith(".pdf")

    def shown(piece: str) -> str:
        return piece.replace("\f", "") if has_pages else piece  # a form feed ends the last line of each page

    packer = Packer(text, most_tokens, overlap_tokens, lambda piece: count_tokens(shown(piece)))
    pieces, page, counted_to = [], 1, 0
    for span, heading in _spans(parts_of(text, path), packer):
        page += text.count("\f", counted_to, span.start) - text.count("\f", span.start, counted_to)
        counted_to = span.start
        pieces.append(Piece(shown(span.header + text[span.start : span.end]), heading, page if has_pages else None))
    return pieces


def _spans(parts: list[Part], packer: Packer) -> Iterator[tuple[Span, str | None]]:
    """A section that fits is one piece with its subsections. Otherwise each of them starts a piece.

    Neighbouring sections never share one, so an edit moves no cut in the sections after it.
    """
    if parts and packer.fits(whole := Span(parts[0].start, parts[-1].end)):
        yield whole, parts[0].title
        return
    first = at = 0  # the headings from `first` up to `at` have no text of their own, and wait for some
    while at < len(parts):
        top = parts[at]
        own_end, end = _section_end(parts, at, None), _section_end(parts, at, top.level or None)
        has_text = any(parts[index].kind != "heading" for index in range(at, end))
        if has_text and end > own_end and packer.fits(section := Span(parts[first].start, parts[end - 1].end)):
            yield section, top.title
            first = at = end
        elif parts[own_end - 1].kind != "heading" or own_end == len(parts):
            yield from ((span, top.title) for span in packer.packed(parts[first:own_end]))
            first = at = own_end
        else:
            at = own_end


def _section_end(parts: list[Part], at: int, level: int | None) -> int:
    """The index of the next heading of that level or above, or with None of any level."""
    for index in range(at + 1, len(parts)):
        if parts[index].kind == "heading" and (level is None or parts[index].level <= level):
            return index
    return len(parts)
