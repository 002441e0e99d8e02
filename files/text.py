"""Bytes to lines of text: gzip, encodings and line ends."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any

from promptmill.core.fields import SURROGATE
from promptmill.files.records import (
    MAX_ROW_CHARS,
    BadLine,
    InputError,
    OverLimit,
    Reading,
    Record,
    check_unpacked_size,
)

NOT_TEXT = "holds bytes that are not text; repair them, or name the file's encoding with `dataset.encoding`"

# What spreadsheets save. Each further candidate would take some short files for its own.
_WINDOWS_PAGES = (874, 932, 949, *range(1250, 1257))
_ENCODINGS = (*(f"cp{page}" for page in _WINDOWS_PAGES), "big5", "gb18030", "euc-jp", "koi8-r", "mac-roman")
GZIP_MAGIC = b"\x1f\x8b"
_DOS_END_OF_FILE = "\x1a"
_MAX_BLANK_LINES = 1_100_000  # an Excel sheet can be saved with all of its 1,048,576 rows
_SAMPLE_CHARS = 2**18
_WORD = re.compile('[^ \t\r\n,;"]+')


def has_undecoded_bytes(text: str) -> bool:
    return not text.isascii() and SURROGATE.search(text) is not None


def not_text(line: int) -> BadLine:
    return BadLine(line, NOT_TEXT, "invalid_encoding", "dataset.encoding")


def as_text(record: Record, reading: Reading) -> Record | BadLine:
    """No output can hold undecoded bytes or half of a surrogate pair, so an unused field gets U+FFFD for them."""
    fields: dict[str, Any] = {}
    for name, value in record.fields.items():
        written, count = SURROGATE.subn("\ufffd", json.dumps({name: value}, ensure_ascii=False))
        if count and reading.uses(name):
            return not_text(record.line)
        if count:
            place = f"first in {name[:60]!r} on line {record.line}"
            reading.notice(f"What is not text in an unused field, {place}, is written as \ufffd.", topic="not text")
        fields |= json.loads(written)
    return Record(record.line, fields)


class _Raw(io.RawIOBase):
    def __init__(self, stream: Any, packed: "_Raw | None" = None) -> None:
        self._stream, self._packed = stream, packed
        self.read_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = io.BytesIO(self._stream.read(len(buffer))).readinto(buffer)
        self.read_bytes += size
        check_unpacked_size(self.read_bytes, (self._packed or self).read_bytes)
        return size


@contextmanager
def unpacked(stream: Any) -> Iterator["io.BufferedReader[_Raw]"]:
    """The bytes, gzipped or not, of anything that has `read(size)`."""
    source = io.BufferedReader(raw := _Raw(stream), 2**16)
    try:
        if source.peek()[:2] == GZIP_MAGIC:
            source = io.BufferedReader(_Raw(gzip.GzipFile(fileobj=source), raw), 2**16)
        yield source
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"the gzip data is damaged or cut short: {error}") from None


def text_pieces(stream: Any, reading: Reading, max_chars: int) -> Iterator[str]:
    """Lines with their ends, the long ones in pieces. Bytes that do not fit the encoding stay as surrogates."""
    blank_lines_left = _MAX_BLANK_LINES
    for piece in _decoded_pieces(stream, reading, max_chars):
        blank_lines_left += -1 if piece.isspace() else 4
        if blank_lines_left < 0:
            raise OverLimit(f"the file has more than the limit of {_MAX_BLANK_LINES:,} blank lines")
        yield piece


def _decoded_pieces(stream: Any, reading: Reading, max_chars: int) -> Iterator[str]:
    with unpacked(stream) as source:
        marked = _evident_encoding(source.peek()[:512])
        encoding = reading.encoding if marked == "utf-8" else marked
        errors = "surrogatepass" if marked.startswith(("utf-16", "utf-32")) else "surrogateescape"
        text = io.TextIOWrapper(source, encoding or "utf-8", errors, newline="")
        try:
            for piece in (pieces := iter(partial(text.readline, max_chars), "")):
                if encoding or piece.isascii():
                    yield piece
                    continue
                sample = piece + text.read(_SAMPLE_CHARS) + text.readline(max_chars)
                encoding = _detect(sample, reading)
                rest = chain(io.StringIO(sample, newline=""), pieces)
                yield from codecs.iterdecode(map(_as_stored, rest), encoding, "surrogateescape")
        except UnicodeError as error:
            message = f"the file is not valid {encoding}; name its encoding with `dataset.encoding` ({error})"
            raise InputError(message, code="invalid_encoding", param="dataset.encoding") from None


def text_lines(stream: Any, reading: Reading) -> Iterator[str]:
    is_cut = False
    for number, line in enumerate(text_pieces(stream, reading, MAX_ROW_CHARS + 1), 1):
        if is_cut or len(line) > MAX_ROW_CHARS:
            raise OverLimit(f"line {number - is_cut} is longer than the limit of {MAX_ROW_CHARS:,} characters")
        is_cut = line[-1] not in "\r\n"
        if line != _DOS_END_OF_FILE:
            yield line.removeprefix("\ufeff")  # on any line, since files get concatenated


def _as_stored(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _evident_encoding(head: bytes) -> str:
    """UTF-8, unless a byte order mark or zero bytes say otherwise. The library looks at the first character alone."""
    if (encoding := json.detect_encoding(head)) == "utf-8" and head.count(0) > len(head) // 4:
        return json.detect_encoding(head[head.index(0) // 2 * 2 :])
    return encoding


def _detect(sample: str, reading: Reading) -> str:
    telling = (word[0] for word in _WORD.finditer(sample) if not word[0].isascii())  # English would drown them out
    words = list(islice(telling, _SAMPLE_CHARS // 8))
    if sum(map(has_undecoded_bytes, words)) <= 0.75 * len(words):
        return "utf-8"  # even if damaged, which chardet would take for another encoding in every line
    import chardet

    encoding = chardet.detect(_as_stored(" ".join(words)), include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    example = _as_stored(words[0][:40]).decode(encoding, "replace")
    reading.notice(f"The file is not UTF-8; it was read as {encoding} ({example!r}). `dataset.encoding` names another.")
    return encoding
