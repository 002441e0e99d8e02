"""Joins lines into Markdown's headings, paragraphs, list items and code."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from promptmill.files.documents.pdf.lines import Line

_HEADING_SCALE = 1.12  # of the body's size
_MOST_HEADING_CHARS = 200
_BULLET = re.compile(r"[•◦▪■‣●○·∙\x88\uf0a7\uf0b7] ?|[-–*] ")
_NUMBER = re.compile(r"\(?(\d{1,2}|[a-z])[.)] ")
_SENTENCE_END = re.compile(r"[.!?:;。！？：][\"'”’)\]⁰¹²³⁴⁵⁶⁷⁸⁹]*$")
_LEADER = re.compile(r"(?: ?\.){5,} ?")
_UNSPACED = re.compile(r"[\u2e80-\u30ff\u3400-\u9fff\uff00-\uffef]")
_WORD = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)*")
_BROKEN_WORD = re.compile(r"([^\W\d_]+)[-\u00ad\u2010]$")
_CONJUNCTIONS = {"and", "or", "und", "oder", "och", "og", "eller"}  # as in "pre- and post-war"
_BROKEN_ADDRESS = re.compile(r"\b(https?:|www\.)(\S*[/_=-])?$")
_REST_OF_ADDRESS = re.compile(r"\S*[/.=_#-]\w")


@dataclass
class _Block:
    kind: Literal["heading", "prose", "code", "table"]
    lines: list[Line]


def body_size(lines: list[Line]) -> float:
    sizes = Counter[float]()
    for line in lines:
        sizes[line.size] += 1 if line.is_monospaced or line.is_table else len(line.text)
    return max(sizes, key=sizes.__getitem__, default=0)


class Layout:
    """What is usual in one document: the size and the spacing of its text, and the spelling of its words."""

    def __init__(self, lines: list[Line]) -> None:
        self._lines = lines
        self._size = body_size(lines) or 1
        body = [line for line in lines if _alike(line.size, self._size) and not line.is_table]
        steps = Counter(
            round((line.top - above.top) / self._size, 1)
            for above, line in pairwise(body)
            if line.top > above.top and not _SENTENCE_END.search(above.text) and not line.is_monospaced
        )
        self._leading = min(2.5, max(steps, key=steps.__getitem__, default=1.2))
        self._has_code = sum(line.is_monospaced for line in lines) < 0.9 * len(lines)
        self._bold_stands_out = 2 * sum(line.is_bold for line in body) < len(body)
        self._words = Counter(word.lower() for line in lines for word in _WORD.findall(line.text))

    def markdown(self) -> str:
        """A form feed ends the last line of each page but the last."""
        blocks = self._blocks()
        sizes = sorted({round(block.lines[0].size) for block in blocks if block.kind == "heading"}, reverse=True)
        written: list[str] = []
        page = 1
        for block in blocks:
            first, last = block.lines[0], block.lines[-1]
            if block.kind == "code":
                text = _code(block.lines)
            elif block.kind == "table":
                text = first.text
            elif block.kind == "heading":
                text = f"{'#' * min(6, 1 + sizes.index(round(first.size)))} {self._joined(block.lines)}"
            else:
                text = self._joined(block.lines)
                text = f"- {text[bullet.end() :]}" if (bullet := _BULLET.match(text)) else text
                text = re.sub(r"^(?=#+ |```|~~~|<|\[[^]]*\]:)", r"\\", text)  # text, though it looks like markup
            written.append("\f" * (first.page - page) + ("\n\n" if written or first.page > 1 else "") + text)
            page = max(page, last.page)
        return "".join(written)

    def _blocks(self) -> list[_Block]:
        blocks: list[_Block] = []
        unfinished: _Block | None = None  # a paragraph can go on after the footnotes
        for line in self._lines:
            if blocks and self._continues(blocks[-1], line):
                blocks[-1].lines.append(line)
            elif unfinished and line.page > unfinished.lines[-1].page and self._continues(unfinished, line):
                unfinished.lines.append(line)
            else:
                blocks.append(_Block(self._kind(line), [line]))
                if line.size > 0.94 * self._size or line.is_table:
                    unfinished = blocks[-1] if blocks[-1].kind == "prose" else None
        for block in blocks:
            text = " ".join(line.text for line in block.lines) if block.kind in ("heading", "prose") else ""
            is_title = len(text) <= _MOST_HEADING_CHARS and _WORD.search(text) and not _LEADER.search(text)
            if block.kind == "heading" and not is_title:
                block.kind = "prose"
            elif block.kind == "prose" and is_title and self._is_bold_title(block.lines, text):
                block.kind = "heading"
        return blocks

    def _kind(self, line: Line) -> Literal["heading", "prose", "code", "table"]:
        if line.is_table:
            return "table"
        if line.size >= _HEADING_SCALE * self._size:
            return "heading"
        return "code" if line.is_monospaced and self._has_code else "prose"

    def _is_bold_title(self, lines: list[Line], text: str) -> bool:
        is_bold = self._bold_stands_out and all(line.is_bold and line.size > 0.94 * self._size for line in lines)
        return is_bold and len(lines) == 1 and not _SENTENCE_END.search(text) and not _BULLET.match(text)

    def _continues(self, block: _Block, line: Line) -> bool:
        above, kind = block.lines[-1], self._kind(line)
        step = (line.top - above.top) / max(line.size, above.size, 1)
        is_below = line.page == above.page and step > 0.5 and line.left < above.right and above.left < line.right
        if "table" in (kind, block.kind) or _LEADER.search(above.text):
            return False
        if block.kind == "code":
            return kind == "code" and line.page == above.page and 0 < step < 2.6
        if block.kind == "heading":
            return kind == "heading" and _alike(line.size, above.size) and is_below and step < 1.6
        is_open = not _SENTENCE_END.search(above.text)
        if kind == "code":  # a paragraph's last line can be all in the font of code
            return is_open and is_below and step < self._leading + 0.15 and abs(line.left - above.left) < 1
        if kind != "prose" or not _alike(line.size, above.size) or _BULLET.match(line.text):
            return False
        if not is_below:  # in the next column, or on the next page
            goes_on = line.text[0].islower() or _UNSPACED.match(line.text) or _BROKEN_WORD.search(above.text)
            return is_open and bool(goes_on) and (line.page > above.page or step < 0) and not _NUMBER.match(line.text)
        return self._continues_below(block, line, step, is_open)

    def _continues_below(self, block: _Block, line: Line, step: float, is_open: bool) -> bool:
        """`step` is the distance from the line above, in font sizes. That line `is_open` if it ends no sentence."""
        first, above = block.lines[0], block.lines[-1]
        if step > self._leading + 0.15:  # an abstract or a quotation can have a spacing of its own
            own_step = (block.lines[1].top - first.top) / max(first.size, 1) if block.lines[1:] else None
            goes_on = is_open and line.text[0].islower() and above.right - above.left > 20 * above.size
            if step > 2.1 or not (goes_on if own_step is None else abs(step - own_step) < 0.1):
                return False
        room = max(line.right, first.right) - above.right
        next_word = 1 if _UNSPACED.match(line.text) else len(line.text.partition(" ")[0])
        ended_early = room > (0.6 * next_word + 2) * line.size
        if _NUMBER.match(line.text) and (ended_early or not is_open or _NUMBER.match(first.text)):
            return False
        is_indented = line.left - above.left > 0.8 * line.size and len(block.lines) > 1
        return not (ended_early and not line.text[0].islower()) and not (is_indented and not is_open)

    def _joined(self, lines: list[Line]) -> str:
        written = [lines[0].text]
        for above, line in pairwise(lines):
            text, space = line.text, " "
            front, back = _BROKEN_WORD.search(above.text), _WORD.match(text)
            if front and back and (back[0] not in _CONJUNCTIONS or self._words[front[1].lower() + back[0]]):
                space = ""
                if not _BROKEN_ADDRESS.search(above.text) and not self._is_compound(front[1], back[0]):
                    written[-1] = written[-1][:-1]
            elif _needs_no_space(above.text, text):
                space = ""
            if line.page > above.page:  # the mark goes after the word that the page's end broke
                word, _, text = ("", "", text) if space else text.partition(" ")
                written.append(word + "\f" * (line.page - above.page) + (f"\n{text}" if text else ""))
            else:
                written.append(space + text)
        return _LEADER.sub(" … ", "".join(written))

    def _is_compound(self, front: str, back: str) -> bool:
        """Whether a hyphen at a line's end is part of the word. The document's other lines tell."""
        if front[-1].islower() and back[0].isupper():
            return True
        front, back = front.lower(), back.lower()
        if self._words[f"{front}-{back}"] or self._words[front + back]:
            return self._words[f"{front}-{back}"] > self._words[front + back]
        return min(len(front), len(back)) > 3 and min(self._words[front], self._words[back]) > 2


def _alike(size: float, other: float) -> bool:
    return abs(size - other) <= 0.06 * other


def _needs_no_space(above: str, below: str) -> bool:
    is_address = _BROKEN_ADDRESS.search(above) and _REST_OF_ADDRESS.match(below)
    return bool(is_address or (_UNSPACED.match(below) and _UNSPACED.match(above[-1])))


def _code(lines: list[Line]) -> str:
    left = min(line.left for line in lines)
    text = "\n".join(" " * min(80, round((line.left - left) / (0.55 * line.size or 1))) + line.text for line in lines)
    fence = "~~~~" if "```" in text else "```"
    return f"{fence}\n{text}\n{fence}"
