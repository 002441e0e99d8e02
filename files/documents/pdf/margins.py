"""Finds running heads, running feet and page numbers."""

import re
from collections import Counter
from collections.abc import Hashable

from promptmill.files.documents.pdf.lines import Line, letters_of

_MARGIN_SHARE = 0.15  # of a page's height
_FEWEST_REPEATS = 3
_MOST_LINES = 2  # in one margin
_ROMAN = re.compile(r"\W*(?=[ivx])x{0,3}(ix|iv|v?i{0,3})\W*")


def without_margins(pages: list[list[Line]], heights: list[float], body_size: float) -> list[list[Line]]:
    """Such a line stands apart at a page's edge, and at that height other pages have its words or the next number."""
    for is_top in (True, False) * _MOST_LINES:
        edges = [_edge(lines, height, body_size, is_top) for lines, height in zip(pages, heights, strict=True)]
        marks = [_marks(edge) for edge in edges]
        seen = Counter(mark for own in marks for mark in own)
        fewest = max(2, min(_FEWEST_REPEATS, len(pages) - 1))
        running = [any(seen[mark] >= fewest for mark in own) for own in marks]
        # The others at its height have a say: "Example:" opens some pages, and a short chapter's head has no repeats.
        heads = Counter(_height(edge) for edge, is_running in zip(edges, running, strict=True) if is_running)
        lines_at = Counter(_height(edge) for edge in edges if edge)
        for index, edge in enumerate(edges):
            if not edge:
                continue
            count, all_there = heads[_height(edge)], lines_at[_height(edge)]
            if count >= (all_there / 2 if running[index] else max(5, 0.75 * all_there)):
                pages[index] = [line for line in pages[index] if line not in edge]
    return pages


def _edge(lines: list[Line], page_height: float, body_size: float, is_top: bool) -> list[Line]:
    def depths(line: Line) -> tuple[float, float]:
        return (line.top, line.bottom) if is_top else (page_height - line.bottom, page_height - line.top)

    if not lines:
        return []
    inner = min(depths(line)[1] for line in lines)
    edge = [line for line in lines if depths(line)[0] < inner]
    gap = min((depths(line)[0] - inner for line in lines if depths(line)[0] >= inner), default=None)
    is_plain = all(not line.is_table and line.size <= 1.15 * body_size for line in edge)
    is_bare_number = all(len(line.text) < 8 for line in edge)
    if gap is None:  # the page has nothing else
        stands_apart = is_bare_number or not is_top
    else:
        stands_apart = gap > 0.7 * body_size or all(line.size < body_size for line in edge)
    return edge if is_plain and stands_apart and inner < _MARGIN_SHARE * page_height * (1 + is_bare_number) else []


def _marks(edge: list[Line]) -> set[Hashable]:
    """What a running line has in common with those of other pages. Other numbers make it content."""
    if not edge:
        return set()
    text = " ".join(line.text for line in edge)
    marks: set[Hashable] = {(_height(edge), "roman" if _ROMAN.fullmatch(text) else letters_of(text))}
    for number in re.findall(r"(?<![\d.])\d{1,5}(?![\d.]\d)", text):
        if re.search(rf"^\W*{number}\b|\b{number}\W*$|\b{number} ?(/|\w\w\w?) ?\d+\b|(?i:page) {number}\b", text):
            marks.add((_height(edge), int(number) - edge[0].page))
    return marks


def _height(edge: list[Line]) -> int:
    return round(edge[0].bottom / 4)
