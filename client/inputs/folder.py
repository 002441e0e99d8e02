"""A folder of documents as a file of rows."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from promptmill.client.errors import BadInput
from promptmill.client.reporting import Reporter, counted
from promptmill.core.validation import printable
from promptmill.files.records import MAX_ROW_CHARS, InputError, Reading
from promptmill.files.text import NOT_TEXT, has_undecoded_bytes, text_lines
from promptmill.files.writer import json_line

FILENAME = "folder.jsonl"  # not the folder's own name, so that a run can resume after the folder has moved
_SUFFIXES = (".md", ".txt", ".rst")


def pack_folder(folder: Path, target: Path, encoding: str | None, skip_invalid: bool, reporter: Reporter) -> None:
    """Writes a row with `path` and `text` for each document, in path order."""
    left_out, faults = Counter[str](), []
    with target.open("wb") as rows:
        for path in sorted(_entries(folder), key=Path.as_posix):
            name, reading = printable(path.relative_to(folder).as_posix()), Reading(encoding=encoding)
            try:
                kind = _other_kind(path)
                if not kind and (text := _text(path, reading)).strip():
                    rows.write(json_line({"path": name, "text": text}))
                else:
                    left_out[kind or "empty"] += 1
            except InputError as error:
                faults.append(f"{name}: {error}")
            for notice in reading.notices:
                reporter.note(f"{name}: {notice}")
        has_rows = rows.tell() > 0
    if left_out:
        kinds = ", ".join(f"{number:,} {kind}" for kind, number in left_out.most_common(8))
        reporter.note(
            f"Only .md, .txt and .rst files are read. Left out: {counted(left_out.total(), 'file')} ({kinds})."
        )
    for fault in faults:
        reporter.say(fault)
    if faults and not skip_invalid:
        raise BadInput(f"{folder} has {counted(len(faults), 'bad file')}. Fix that, or set `dataset.skip_invalid`.")
    if not has_rows:
        raise BadInput(f"{folder} has no .md, .txt or .rst file with text in it.")


def _entries(folder: Path) -> Iterator[Path]:
    """Files, and the folders that are not entered: hidden ones, and links, which could go round in a circle."""
    pending = [folder]
    while pending:
        for path in pending.pop().iterdir():
            if path.is_dir() and not path.is_symlink() and not path.name.startswith("."):
                pending.append(path)
            else:
                yield path


def _other_kind(path: Path) -> str | None:
    if path.name.startswith("."):
        return "hidden"
    if not path.is_file():
        return "linked or special"
    if path.name.endswith(".card.md"):  # written beside an output, it would change the next run's input
        return "dataset card"
    return None if path.suffix.lower() in _SUFFIXES else printable(path.suffix.lower()) or "without an extension"


def _text(path: Path, reading: Reading) -> str:
    text = bytearray()
    try:
        with path.open("rb") as stream:
            for number, line in enumerate(text_lines(stream, reading), 1):
                if has_undecoded_bytes(line) or "\x00" in line:
                    raise InputError(f"line {number} {NOT_TEXT}")
                text += line.encode()
                if len(text) > MAX_ROW_CHARS // 2:  # which leaves room for JSON's escapes
                    raise InputError(f"it is longer than the limit of {MAX_ROW_CHARS >> 21} MiB; split it")
    except OSError as error:
        raise InputError(os.strerror(error.errno or 0)) from None
    return text.decode().replace("\r\n", "\n")
