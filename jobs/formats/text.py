"""Bytes to lines of text: gzip, byte order marks, encodings and line ends."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from typing import Any, Protocol

from promptmill.jobs.formats.records import MAX_ROW_CHARS, InputError, Reading

GZIP_MAGIC = b"\x1f\x8b"
GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)
NOT_TEXT = "holds bytes that are not UTF-8 text; repair them, or name the file's encoding with --encoding"

_BYTE_ORDER_MARKS = (  # UTF-32 first: its little-endian mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_VALID_MULTIBYTE = re.compile("[^\x00-\x7f\udc80-\udcff]")
# What Cyrillic, East Asian, DOS and old Mac text looks like when it is read as Windows-1252.
_NOT_WESTERN = re.compile("[À-ÿ¡-ª¬-º¼-¿]{4}|[\ufffdƒ]|[a-z][ŽŠŒŸ‚ˆ‡‰]")


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class _Rewound(io.RawIOBase):
    """A stream whose first bytes have been looked at, and which need not be seekable."""

    def __init__(self, stream: Readable) -> None:
        self._stream = stream
        self.head = b""
        while len(self.head) < 512 and (chunk := stream.read(512)):
            self.head += chunk

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.head or self._stream.read(len(buffer))
        data, self.head = data[: len(buffer)], data[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)


def has_undecoded_bytes(text: str) -> bool:
    return not text.isascii() and _SURROGATE.search(text) is not None


def text_pieces(stream: Readable, reading: Reading, max_chars: int) -> Iterator[str]:
    """Lines with their ends, the long ones in pieces. Bytes that fit no encoding stay as surrogates."""
    encoding = reading.encoding
    try:
        raw = _Rewound(stream)
        if raw.head.startswith(GZIP_MAGIC):
            raw = _Rewound(gzip.GzipFile(fileobj=io.BufferedReader(raw)))
        encoding = _evident_encoding(raw.head) or encoding
        errors = "surrogateescape" if encoding in (None, "utf-8") else "strict"
        text = io.TextIOWrapper(io.BufferedReader(raw, 2**16), encoding or "utf-8", errors, newline="")
        pieces = iter(lambda: text.readline(max_chars), "")
        yield from pieces if encoding else _with_windows_1252(pieces, reading)
    except GZIP_ERRORS as error:
        raise InputError(f"the gzip data is damaged or cut short: {error}") from None
    except UnicodeError as error:
        raise InputError(f"the file is not valid {encoding}; name its encoding with --encoding ({error})") from None


def text_lines(stream: Readable, reading: Reading) -> Iterator[str]:
    for number, line in enumerate(text_pieces(stream, reading, MAX_ROW_CHARS + 1), 1):
        if len(line) > MAX_ROW_CHARS:
            raise InputError(f"line {number} is longer than the limit of {MAX_ROW_CHARS:,} characters")
        yield line.removeprefix("\ufeff")  # on any line, since files get concatenated


def _evident_encoding(head: bytes) -> str | None:
    if head.startswith(codecs.BOM_UTF8):
        return "utf-8"
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    # UTF-16 without a mark: every other byte of Latin text is zero.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(1, len(head) // 4) and min(even, odd) <= len(head) // 32:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _with_windows_1252(pieces: Iterator[str], reading: Reading) -> Iterator[str]:
    """Reads what is not UTF-8 as Windows-1252, unless the file has already shown itself to be UTF-8."""
    is_utf8 = False
    for piece in pieces:
        if is_utf8 or piece.isascii():
            yield piece
        elif not has_undecoded_bytes(piece):
            is_utf8 = True
            yield piece
        else:
            western = piece.encode("utf-8", "surrogateescape").decode("cp1252", "replace")
            # A stray pair of Windows-1252 bytes can be valid UTF-8 by chance; most of a line cannot.
            mostly_utf8 = len(_VALID_MULTIBYTE.findall(piece)) >= len(_SURROGATE.findall(piece))
            if mostly_utf8 or _NOT_WESTERN.search(western):
                yield piece
            else:
                reading.notice("The file is not UTF-8 and was read as Windows-1252; --encoding names another.")
                yield western
