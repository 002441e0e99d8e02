"""Fills pieces with the parts of one section, dividing a part only where it must."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from promptmill.pipeline.chunking.parts import Part, divided, trimmed

_PROBE_CHARS_PER_TOKEN = 6  # more than most text has, so that the first look at a long text settles it
_MOST_CHARS_PER_TOKEN = 64
_MOST_HEADINGS = 6  # a longer run of them is packed as text
_SCRAP_SHARE = 0.25  # a piece with less takes the first sentences of the next paragraph
_MOST_HEADER_SHARE = 0.75  # of a piece; a longer header would multiply the table
# Where a sentence or line that is too long is cut, best first. A long quotation counts as one sentence.
_BREAKS = [re.compile(pattern) for pattern in (r"[.!?][\"'”’)]*\s|[。！？]", r"\n", r"[,;:]\s|[，、；]", r"\s")]


class Span(NamedTuple):
    start: int
    end: int
    header: str = ""  # goes before it


@dataclass
class Packer:
    text: str
    most_tokens: int
    overlap_tokens: int
    count_tokens: Callable[[str], int]

    def fits(self, span: Span) -> bool:
        return self._tokens(span) <= self.most_tokens

    def packed(self, parts: list[Part]) -> Iterator[Span]:
        pending = [iter(parts)]
        repeated: list[Part] = []
        while piece := self._next_piece(pending, repeated):
            yield _span(piece)
            repeated = self._overlap(piece) if self.overlap_tokens else []

    def _next_piece(self, pending: list[Iterator[Part]], repeated: list[Part]) -> list[Part]:
        piece = self._opening(pending, repeated)
        if not piece or (piece[-1].kind == "heading" and len(piece) <= _MOST_HEADINGS):
            return piece
        # Adding up the parts' tokens counts each once. Tokens can merge where they meet, so the sum is checked.
        certain, tokens = len(piece), self._tokens(_span(piece))
        while part := _take(pending):
            more = max(1, self._tokens(Span(piece[-1].end, part.end)))
            if tokens + more <= self.most_tokens:
                piece.append(part)
                tokens += more
            elif part.kind == "prose" and tokens < _SCRAP_SHARE * self.most_tokens:
                pending.append(divided(self.text, part) or iter(()))
            else:
                pending.append(iter([part]))
                break
        while len(piece) > certain and (tokens := self._tokens(_span(piece))) > self.most_tokens:
            kept = max(certain, len(piece) * self.most_tokens // tokens)
            pending.append(iter(piece[kept:]))
            del piece[kept:]
        return piece

    def _opening(self, pending: list[Iterator[Part]], repeated: list[Part]) -> list[Part]:
        """The headings or the overlap, with the first new text after them."""
        piece = list(repeated)
        while part := _take(pending):
            if part.kind == "line" and part.header and not self._has_room_for_header(part):
                part = part._replace(header="")
            if self.fits(_span([*piece[:1], part])):
                piece.append(part)
                if part.kind != "heading" or len(piece) > _MOST_HEADINGS:
                    break
            elif repeated and part.kind in ("code", "table") and self.fits(_span([part])):
                return [part]
            elif smaller := divided(self.text, part):
                pending.append(smaller)
            elif repeated and piece:
                del piece[0]
                pending.append(iter([part]))
            elif piece and (self.fits(_span([part])) or not self._has_room_after(piece, part)):
                pending.append(iter([part]))
                break
            else:
                end = self._cut(piece[0].start if piece else part.start, part)
                if rest := trimmed(self.text, end, part.end):
                    pending.append(iter([Part("fragment", *rest)]))
                if front := trimmed(self.text, part.start, end):
                    return [*piece, Part("fragment", *front)]
        return [] if piece == repeated else piece

    def _has_room_for_header(self, row: Part) -> bool:
        if len(row.header) > _MOST_CHARS_PER_TOKEN * self.most_tokens:
            return False
        header_tokens = self.count_tokens(row.header)
        return header_tokens <= _MOST_HEADER_SHARE * self.most_tokens and self.fits(_span([row]))

    def _has_room_after(self, headings: list[Part], part: Part) -> bool:
        return 2 * self._tokens(Span(headings[0].start, part.start + 1)) <= self.most_tokens

    def _cut(self, start: int, part: Part) -> int:
        """Where to end, inside `part`, a piece that begins at `start`. It takes at least one character."""
        end = min(part.end, part.start + _PROBE_CHARS_PER_TOKEN * self.most_tokens)
        while True:
            end = self._break_before(part.start, end)
            tokens = self.count_tokens(self.text[start:end].rstrip())
            if tokens <= self.most_tokens or end == part.start + 1:
                return end
            end = max(part.start + 1, min(end - 1, start + (end - start) * self.most_tokens // tokens))

    def _break_before(self, start: int, end: int) -> int:
        for pattern in _BREAKS:
            earliest = start if pattern is _BREAKS[-1] else (start + end) // 2
            if ends := [found.end() for found in pattern.finditer(self.text, earliest, end)]:
                return ends[-1]
        # An accent or a vowel sign stays on its letter.
        whole = (at for at in range(end, start, -1) if unicodedata.category(self.text[at : at + 1] or " ")[0] != "M")
        return next(whole, end)

    def _overlap(self, piece: list[Part]) -> list[Part]:
        """The last whole sentences or lines of a piece, but never all of it."""
        shared: list[Part] = []
        for part in reversed(piece):
            for unit in reversed(list(divided(self.text, part) or [part])):
                is_whole = unit.kind in ("sentence", "line") and unit.start > piece[0].start
                if not is_whole or self._tokens(Span(unit.start, piece[-1].end)) > self.overlap_tokens:
                    return shared[::-1]
                shared.append(unit)
        return shared[::-1]

    def _tokens(self, span: Span) -> int:
        """Exact up to `most_tokens`. Of a longer text, only as much is read as shows that."""
        chars = _PROBE_CHARS_PER_TOKEN * self.most_tokens
        while True:
            end = min(span.end, span.start + chars)
            tokens = self.count_tokens(span.header + self.text[span.start : end])
            if end == span.end or tokens > self.most_tokens:
                return tokens
            chars *= 4


def _span(piece: list[Part]) -> Span:
    return Span(piece[0].start, piece[-1].end, piece[0].header if piece[0].kind == "line" else "")


def _take(pending: list[Iterator[Part]]) -> Part | None:
    while pending:
        if part := next(pending[-1], None):
            return part
        pending.pop()
    return None
