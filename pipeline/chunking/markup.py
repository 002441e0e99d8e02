"""Finds a document's headings, paragraphs, code and tables, in Markdown, reStructuredText or plain text."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import PurePath
from typing import NamedTuple

from markdown_it import MarkdownIt

from promptmill.pipeline.chunking.parts import Kind, Part, trimmed

_MARKDOWN_SUFFIXES = {".md", ".markdown", ".mdx", ".pdf", ".docx", ".html", ".htm", ".xhtml"}
_WINDOW_CHARS = 2**16  # the parser's tokens take many times the room of their text
_MOST_TITLE_CHARS = 300  # it is repeated beside each piece

_BLOCKS = MarkdownIt("commonmark").disable(["inline", "text_join"])
_INLINE = MarkdownIt("commonmark")
_KINDS: dict[str, Kind] = {
    "paragraph_open": "prose",
    "heading_open": "prose",  # one in a list or a quotation starts no section
    "list_item_open": "prose",
    "fence": "code",
    "code_block": "code",
    "html_block": "code",
}
_FRONT_MATTER = re.compile(
    r"\ufeff?(?:---[ \t]*\r?\n(?=(?:(?:#.*)?\r?\n)*+[\w\"'-]+(?: [\w-]+)? ?:\s)(?s:.*?)^(?:---|\.\.\.)"
    r"|\+\+\+[ \t]*\r?\n(?s:.*?)^\+\+\+)[ \t]*\r?$",
    re.MULTILINE,
)
_PARAGRAPH = re.compile(r"^[^\S\n]*+\S.*+(?:\n[^\S\n]*+\S.*+)*+", re.MULTILINE)
_UNDERLINED = re.compile(
    r"(?P<over>([!-/:-@\[-`{-~])\2++[ \t\r]*+\n[ \t]*+)?(?P<title>(?=.*?\w)\S.*+)\n"
    r"(?P<under>(?P<mark>[!-/:-@\[-`{-~])(?P=mark)*+)[ \t\r]*+(?:\n|\Z)"
)
_LABELS = re.compile(r"(?:\.\. _.*:\s*)++")
_OPENS_CODE = re.compile(r"\s*+\.\. (?:code|code-block|sourcecode|math|raw|doctest|testcode|parsed-literal)::")
_TABLE_HEADER = re.compile(
    r"^(?=.*\|).++\n(?=.*\|)[ \t>|]*+:?-[-:| \t]*+\r?\n"  # pipes
    r"|\A[ \t]*+\+-[-+]++\s*?\n(?:[ \t]*+(?:\||\+-).*+\n)++[ \t]*+\+=[=+]++[ \t\r]*+\n"  # a grid
    r"|\A[ \t]*+=++ ++=[= ]*+\r?\n(?:(?![ \t]*+=).++\n)++[ \t]*+=[= ]*+\r?\n",  # columns under rules
    re.MULTILINE,
)


class _Start(NamedTuple):
    """A part reaches to the next one's start, so whatever a parser passes over is kept too."""

    at: int
    kind: Kind
    level: int = 0
    title: str | None = None


def parts_of(source: str, path: str | None) -> list[Part]:
    """All the text apart from front matter, in order."""
    text = re.sub(r"\r(?!\n)", "\n", source)
    suffixes = PurePath((path or "").lower()).suffixes
    inner = [suffix for suffix in suffixes if suffix != ".gz"]
    if not suffixes or (inner and inner[-1] in _MARKDOWN_SUFFIXES):
        begin = matter.end() if (matter := _FRONT_MATTER.match(text)) else 0
        starts = _markdown_starts(text, begin)
    else:
        begin, starts = 0, _underlined_starts(text)
    parts: list[Part] = []
    for this, following in pairwise(chain([_Start(begin, "prose")], starts, [_Start(len(text), "prose")])):
        if not (span := trimmed(text, this.at, following.at)):
            continue
        if this.kind == "prose" and (header := _TABLE_HEADER.search(text[slice(*span)])):
            table_start = span[0] + header.start()
            if caption := trimmed(text, span[0], table_start):
                parts.append(Part("prose", *caption))
            parts.append(Part("table", table_start, span[1], source[table_start : span[0] + header.end()]))
        else:
            parts.append(Part(this.kind, *span, level=this.level, title=this.title))
    return parts


def _markdown_starts(text: str, at: int) -> Iterator[_Start]:
    """Parses a window at a time, and goes on from the last block or list item that began in it."""
    window_chars = _WINDOW_CHARS
    while True:
        window = text[at : at + window_chars].replace("\f", " ")
        lines = [at, *(at + found.end() for found in re.finditer("\n", window))]
        starts, resume = [], at
        tokens = _BLOCKS.parse(window)
        for index, token in enumerate(tokens):
            if not token.map:
                continue
            line_start = lines[token.map[0]]
            if token.level == (1 if token.type == "list_item_open" else 0) and line_start < lines[-1]:
                resume = line_start
            if token.type == "heading_open" and token.level == 0:
                starts.append(_Start(line_start, "heading", int(token.tag[1]), _title(tokens[index + 1].content)))
            elif token.type in _KINDS:
                starts.append(_Start(line_start, _KINDS[token.type]))
        if at + window_chars >= len(text):
            yield from starts
            return
        yield from (start for start in starts if start.at < resume)
        at, window_chars = resume, _WINDOW_CHARS if resume > at else 4 * window_chars


def _title(source: str) -> str | None:
    [line] = _INLINE.parseInline(" ".join(source[:_MOST_TITLE_CHARS].split()))
    words = (token.content for token in line.children or () if token.type in ("text", "code_inline"))
    return "".join(words).strip() or None


def _underlined_starts(text: str) -> Iterator[_Start]:
    """reStructuredText, of which plain text uses the blank lines and the underlined titles.

    docutils gives no positions in the text, and would read the files that a directive names.
    """
    levels: dict[tuple[bool, str], int] = {}
    code_indent: int | None = None  # what is indented further than this is code
    in_code = False
    labels_at: int | None = None
    for paragraph in _PARAGRAPH.finditer(text):
        at, body = paragraph.start(), paragraph[0]
        if code_indent is not None and _indent(body) > code_indent:
            if not in_code:
                yield _Start(at, "code")
            in_code = True
            continue
        code_indent, in_code = None, False
        if _LABELS.fullmatch(body):  # they belong to what follows
            labels_at = at if labels_at is None else labels_at
            continue
        at, labels_at = at if labels_at is None else labels_at, None
        if (found := _UNDERLINED.match(body)) and len(found["under"]) >= min(len(found["title"].strip()), 4):
            level = levels.setdefault((bool(found["over"]), found["mark"]), len(levels) + 1)
            yield _Start(at, "heading", level, found["title"].strip()[:_MOST_TITLE_CHARS])
            at, body = paragraph.start() + found.end(), body[found.end() :]
        if _OPENS_CODE.match(body):
            code_indent, in_code = _indent(body), True
        elif body.rstrip().endswith("::") and not body.lstrip().startswith(".. "):
            code_indent = _indent(body.rpartition("\n")[2])
        yield _Start(at, "code" if in_code or body.lstrip().startswith(">>> ") else "prose")


def _indent(lines: str) -> int:
    return len(lines) - len(lines.lstrip(" \t"))
