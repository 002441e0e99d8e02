"""Which files are documents, and the text of those that need no converter."""

from importlib.util import find_spec
from pathlib import PurePath
from typing import IO, Literal, NamedTuple

from promptmill.files.records import MAX_ROW_CHARS, InputError, OverLimit, Reading
from promptmill.files.text import NOT_TEXT, has_undecoded_bytes, text_lines

Kind = Literal["text", "pdf", "docx", "html"]

MAX_TEXT_BYTES = MAX_ROW_CHARS // 2  # which leaves room for JSON's escapes
KINDS_IN_WORDS = "PDF, DOCX, HTML, .md, .txt or .rst"
# Each converter's distributions, with their modules.
LIBRARIES: dict[Kind, dict[str, str]] = {
    "text": {},
    "pdf": {"liteparse": "liteparse"},
    "docx": {"firecrawl-anydoc": "anydoc"},
    "html": {"markdownify": "markdownify", "beautifulsoup4": "bs4", "lxml": "lxml"},
}
# The console's views/new-batch/folder.js has these too.
_KINDS: dict[str, Kind] = {
    **dict.fromkeys((".md", ".markdown", ".txt", ".rst"), "text"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html"),
    ".pdf": "pdf",
    ".docx": "docx",
}


class Document(NamedTuple):
    text: str
    notices: list[str]


def suffix_of(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix


def kind_of(name: str) -> Kind | None:
    if not suffix_of(name) and name.lower().endswith(".gz"):  # such as changelog.gz
        return "text"
    return _KINDS.get(suffix_of(name))


def require_converter(name: str, kind: Kind) -> None:
    if not all(map(find_spec, LIBRARIES[kind].values())):
        message = f"{name}: {kind.upper()} files need an extra: pip install 'promptmill[documents]'"
        raise InputError(message, code="missing_extra")


def unreadable(reason: str) -> InputError:
    return InputError(reason, code="unreadable_document")


def check_length(text_bytes: int, most_bytes: int = MAX_TEXT_BYTES) -> None:
    if text_bytes > most_bytes:
        raise OverLimit(f"its text is longer than the limit of {most_bytes >> 20} MiB; split it")


def plain_text(stream: IO[bytes], encoding: str | None, most_bytes: int = MAX_TEXT_BYTES) -> Document:
    text, reading = bytearray(), Reading(encoding=encoding)
    for number, line in enumerate(text_lines(stream, reading), 1):
        if has_undecoded_bytes(line) or "\x00" in line:
            raise InputError(f"line {number} {NOT_TEXT}", code="invalid_encoding")
        text += line.encode()
        check_length(len(text), most_bytes)
    return Document(text.decode().replace("\r\n", "\n"), reading.notices)
