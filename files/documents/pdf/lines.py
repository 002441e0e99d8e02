"""A page's lines in reading order.

The library finds the columns and the tables. Its headings, code and paragraphs go by the first word of a line, or by
the wrong body font, so its other blocks are taken apart into lines again.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

from liteparse.types import AnnotationRect, LayoutBlock, ParsedPage, TextItem

_MONOSPACED = re.compile(r"mono(?!type)|courier|cursor|consol|menlo|typewriter|(cm|sf|ec)\w{0,2}tt|txtt|MonL", re.I)
_BOLD = re.compile(r"bold|black|heavy|demi|-medi(ital)?$|(cm|sf|ec)(ss)?bx", re.I)
_EMPHASIS = re.compile(r"(?<![\w\\])(\*{1,3})(?=[^\s*])(.{1,500}?)(?<=[^\s*])\1(?!\w)")
_BROKEN_BY_EMPHASIS = re.compile(r"(?<=\w)-\*+ \*+(?=[a-z])")
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass
class Line:
    """Or a whole table. Lengths are in points, from the page's top left corner."""

    text: str
    page: int
    left: float
    right: float
    top: float
    bottom: float
    size: float
    is_bold: bool = False
    is_monospaced: bool = False
    is_table: bool = False


def letters_of(text: str) -> str:
    return "".join(filter(str.isalnum, text))


def lines_of(page: ParsedPage) -> list[Line]:
    blocks = [_Block(block) for block in page.blocks or () if block.kind not in ("rule", "figure")]
    smallest_first = sorted(blocks, key=lambda block: block.box.width * block.box.height)
    strays: list[TextItem] = []
    for item in page.text_items:
        if item.text.strip():
            next((block.items for block in smallest_first if block.holds(item)), strays).append(item)
    lines: list[Line] = []
    for is_mixed, run in groupby(blocks, key=lambda block: block.mixed_columns is not None):
        if is_mixed:
            for parts in zip(*(block.mixed_columns or () for block in run), strict=True):
                lines += [_line(row, page.page_num) for items in parts for row in _rows(items)]
        else:
            lines += [line for block in run for line in block.lines(page.page_num)]
    # Now and then the library puts a line in no block at all.
    letters = "".join(block.letters for block in blocks)
    for row in _rows([item for item in strays if not item.rotation]):
        stray = _line(row, page.page_num)
        if any(len(word) > 3 and word not in letters for word in (_plain(item.text) for item in row)):
            above = (at for at, line in enumerate(lines, 1) if line.top < stray.top and line.left < stray.right)
            lines.insert(max(above, default=0), stray)
    return lines


class _Block:
    def __init__(self, block: LayoutBlock) -> None:
        self.box = block.bbox or AnnotationRect(0, 0, 0, 0)
        self.items: list[TextItem] = []
        rows = [[cell.text for cell in row] for row in (block.header, *(block.rows or ())) if row]
        self._is_table = len(rows) > 1 and max(map(len, rows)) > 1
        parts = [block.marker, block.text, *(block.lines or ()), *(cell for row in rows for cell in row)]
        self._text = _table(rows) if self._is_table else " ".join(filter(None, parts))
        self.letters = _plain(self._text)

    def holds(self, item: TextItem) -> bool:
        x, y = item.x + item.width / 2 - self.box.x, item.y + item.height / 2 - self.box.y
        is_inside = 0 <= x <= self.box.width and 0 <= y <= self.box.height
        return is_inside and (self._is_table or _plain(item.text) in self.letters)

    @cached_property
    def mixed_columns(self) -> tuple[list[TextItem], list[TextItem]] | None:
        """Two columns of prose that were read across, as happens where they take up little of a page."""
        middle, size = self.box.x + self.box.width / 2, _size(self.items)
        left = [item for item in self.items if item.x + item.width < middle + size]
        right = [item for item in self.items if item.x + item.width >= middle + size]
        if not (_is_prose(left, size) and _is_prose(right, size)):
            return None
        gutter = min(item.x for item in right) - max(item.x + item.width for item in left)
        is_complete = sorted(_plain("".join(item.text for item in self.items))) == sorted(self.letters)
        return (left, right) if gutter > 0.6 * size and is_complete else None

    def lines(self, page: int) -> list[Line]:
        box, text = self.box, self._text
        if self._is_table and self.items and not _has_gutter(rows := list(_rows(self.items))):
            lines = [_line(row, page) for row in rows]
            if sorted(_plain("".join(line.text for line in lines))) == sorted(self.letters):
                return lines
        if not self._is_table:
            middle = box.x + box.width / 2
            halves = [[item for item in self.items if (item.x > middle) == is_right] for is_right in (False, True)]
            for columns in ([self.items], halves):  # a paragraph can go on in the next column
                lines = [_line(row, page) for column in columns for row in _rows(column)]
                if _plain("".join(line.text for line in lines)) == self.letters:
                    return lines
            # The text is rotated or runs from right to left, and the library knows its order better.
            text = _EMPHASIS.sub(r"\2", _BROKEN_BY_EMPHASIS.sub("", text)).strip()
        edges = box.x, box.x + box.width, box.y, box.y + box.height
        return [Line(text, page, *edges, _size(self.items), is_table=self._is_table)] if text else []


def _is_prose(items: list[TextItem], size: float) -> bool:
    """Most of its lines are full, and few of them start as a table's cell would."""
    if len(rows := list(_rows(items))) < 3:
        return False
    width = max(item.x + item.width for item in items) - min(item.x for item in items)
    full = sum(sum(item.width for item in row) > 0.7 * width for row in rows)
    capitals = sum(row[0].text.lstrip()[0].isupper() or row[0].text.lstrip()[0].isdigit() for row in rows)
    return width > 12 * size and full >= 0.6 * len(rows) and capitals <= 0.6 * len(rows)


def _has_gutter(rows: list[list[TextItem]]) -> bool:
    """Whether a gap runs down through nearly all rows. Wide spaces make the library see tables in prose."""

    def rows_across(x: float) -> int:
        return sum(any(item.x < x < item.x + item.width + 3 for item in row) for row in rows)

    starts = Counter(round(item.x) for row in rows for item in row[1:])
    return any(rows_across(start - 2) <= 0.2 * len(rows) for start, _ in starts.most_common(50))


def _plain(text: str) -> str:
    return letters_of(text).translate(_SUPERSCRIPTS)


def _table(rows: list[list[str]]) -> str:
    columns = max(map(len, rows))
    cells = [[" ".join(cell.replace("|", r"\|").split()) for cell in row] + [""] * (columns - len(row)) for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (cells[0], ["---"] * columns, *cells[1:]))


def _rows(items: list[TextItem]) -> Iterator[list[TextItem]]:
    row: list[TextItem] = []
    bottom = 0.0
    for item in sorted(items, key=lambda item: item.y + item.height / 2):
        if row and item.y + item.height / 2 > bottom:
            yield sorted(row, key=lambda item: item.x)
            row = []
        bottom = max(bottom if row else 0, item.y + item.height)
        row.append(item)
    if row:
        yield sorted(row, key=lambda item: item.x)


def _line(items: list[TextItem], page: int) -> Line:
    size = _size(items)
    main = min(items, key=lambda item: abs(_size([item]) - size))
    text = ""
    for before, item in pairwise([items[0], *items]):
        is_raised = item.height < 0.85 * main.height and item.y + item.height < main.y + 0.8 * main.height
        gap = item.x - before.x - before.width
        space = " " if gap > 0.12 * size or (before is not item and before.trailing_space_generated) else ""
        text += space + (
            item.text.translate(_SUPERSCRIPTS) if is_raised and item.text.strip().isdecimal() else item.text
        )
    fonts = [item.font_name or "" for item in items]
    return Line(
        " ".join(text.split()),
        page,
        items[0].x,
        items[-1].x + items[-1].width,
        main.y,
        main.y + main.height,
        size,
        is_bold=all(map(_BOLD.search, fonts)),
        is_monospaced=all(map(_MONOSPACED.search, fonts)) and _is_evenly_spaced(items),
    )


def _is_evenly_spaced(items: list[TextItem]) -> bool:
    """An item has the font of its first character, even if it goes on in another."""
    widths = [word.width / len(word.text) for item in items for word in item.words or () if word.text.isalpha()]
    return not widths or max(widths) < 1.15 * min(widths)


def _size(items: list[TextItem]) -> float:
    """That of most characters. Some makers set every font to 1 point, and scale it."""
    sizes = Counter[float]()
    for item in items:
        sizes[round(item.font_size if item.font_size and item.font_size > 2 else item.height, 1)] += len(item.text)
    return max(sizes, key=sizes.__getitem__, default=0)
