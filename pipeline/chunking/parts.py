"""The parts of a document that a piece is made of, and how each divides: into sentences, lines or rows."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Literal, NamedTuple

import sentencex

Kind = Literal["heading", "prose", "code", "table", "sentence", "line", "fragment"]

_WINDOW_CHARS = 2**13  # the sentence splitter sees no more at once, which keeps a huge paragraph linear
_MOST_INDENT_CHARS = 256
_LINE = re.compile(r"[^\r\n]+")
_FIRST_INK = re.compile(r"\S")
_LETTER = re.compile(r"[^\W\d_]")
_BORDER = re.compile(r"[ \t>]*(?:(?:`{3,}|~{3,})[^`\s]*|[-=+|: ]{3,})\s*")
_GRID_BORDER = re.compile(r"[ \t]*\+[-=+]+\+\s*")


class Part(NamedTuple):
    """A stretch of the text, without the blank lines around it."""

    kind: Kind
    start: int
    end: int
    header: str = ""  # of the table that this is, or is a later row of
    level: int = 0  # of a heading, from 1
    title: str | None = None


def trimmed(text: str, start: int, end: int) -> tuple[int, int] | None:
    """The first line keeps its indent."""
    if not (ink := _FIRST_INK.search(text, start, end)):
        return None
    line_start = max(start, text.rfind("\n", start, ink.start()) + 1, text.rfind("\r", start, ink.start()) + 1)
    while text[end - 1].isspace():
        end -= 1
    indent = text[line_start : ink.start()]
    return ink.start() if indent == " " or len(indent) > _MOST_INDENT_CHARS or indent.strip(" \t") else line_start, end


def divided(text: str, part: Part) -> Iterator[Part] | None:
    """None for a part that is already as small as the document's own structure makes it."""
    if part.kind == "prose":
        return _sentences(text, part)
    return _lines(text, part) if part.kind in ("code", "table") else None


def _sentences(text: str, part: Part) -> Iterator[Part]:
    start = part.start
    for end in chain(_sentence_starts(text, part), [part.end]):
        is_bare_number = end < part.end and end - start < 16 and not _LETTER.search(text, start, end)
        if not is_bare_number and (span := trimmed(text, start, end)):
            yield Part("sentence", *span)
            start = end


def _sentence_starts(text: str, part: Part) -> Iterator[int]:
    at = part.start
    while at < part.end:
        end = min(at + _WINDOW_CHARS, part.end)
        unwrapped = text[at:end].replace("\n", " ").replace("\r", " ").replace("\f", " ")
        found = sentencex.get_sentence_boundaries("en", unwrapped)
        starts = [at + sentence["start_index"] for sentence in found[1:]]
        yield from starts
        at = starts[-1] if starts and end < part.end and starts[-1] > at else end


def _lines(text: str, part: Part) -> Iterator[Part]:
    """A fence or a rule stays with its neighbour, and a table's header with the first row."""
    is_grid = part.kind == "table" and text[part.start : part.end].lstrip().startswith("+")
    start, header, above = part.start, "", ""
    has_content = False
    for line in _LINE.finditer(text, part.start + len(part.header), part.end):
        if line[0].isspace():
            continue
        if not _BORDER.fullmatch(line[0]):
            if has_content and (not is_grid or _GRID_BORDER.fullmatch(above)):
                if span := trimmed(text, start, line.start()):
                    yield Part("line", *span, header)
                start, header = line.start(), part.header
            has_content = True
        above = line[0]
    if span := trimmed(text, start, part.end):
        yield Part("line", *span, header)
