"""A folder of documents, or a single one, as a file of rows."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from promptmill.client.errors import BadInput
from promptmill.client.reporting import Reporter, counted
from promptmill.core.engine_settings import EngineSettings
from promptmill.core.validation import printable
from promptmill.files.documents.document import KINDS_IN_WORDS, Kind, kind_of, require_converter, suffix_of
from promptmill.files.documents.reader import DocumentReader
from promptmill.files.records import InputError
from promptmill.files.writer import json_line

FILENAME = "folder.jsonl"  # not the folder's own name, so that a run can resume after the folder has moved
_OWN_OUTPUTS = (".card.md", ".report.html")  # written beside an output, they would change the next run's input


def holds_documents(path: Path, input_format: str | None, *, is_chunked: bool = False) -> bool:
    """A plain text file alone has a row on each line, unless a recipe cuts its `text` into chunks."""
    if path.is_dir():
        return True
    kind = None if input_format or not path.is_file() else kind_of(path.name)
    return kind is not None and (is_chunked or suffix_of(path.name) not in (".txt", ""))


def pack_documents(
    source: Path,
    target: Path,
    encoding: str | None,
    skip_invalid: bool,
    reporter: Reporter,
    cache_dir: Path | None = None,
) -> None:
    """Writes a row with `path` and `text` for each document, in path order.

    A client that has no settings, as that of a running service, gives no `cache_dir`.
    """
    documents, left_out = _documents(source)
    notices, faults = [], []
    usual = os.environ.get("PROMPTMILL_CACHE_DIR") or EngineSettings.model_fields["cache_dir"].default
    cache_dir = cache_dir or Path(usual)
    with target.open("wb") as rows, DocumentReader(cache_dir, encoding) as reader, reporter.progress() as show:
        for done, (name, path, kind) in enumerate(documents):
            show(done, len(documents), "reading documents")
            try:
                with path.open("rb") as stream:
                    document = reader.read(stream, kind)
            except (InputError, OSError) as error:
                faults.append(f"{name}: {os.strerror(error.errno or 0) if isinstance(error, OSError) else error}")
                continue
            notices += [f"{name}: {notice}" for notice in document.notices]
            if document.text.strip():
                rows.write(json_line({"path": name, "text": document.text}))
            else:
                left_out["empty"] += 1
                notices += [f"{name}: It has no text."] if kind != "text" else []
        has_rows = rows.tell() > 0
    for notice in notices:
        reporter.note(notice)
    if left_out and source.is_dir():
        kinds = ", ".join(f"{number:,} {kind}" for kind, number in left_out.most_common(8))
        reporter.note(
            f"A document is a {KINDS_IN_WORDS} file. Left out: {counted(left_out.total(), 'file')} ({kinds})."
        )
    if faults and not source.is_dir():
        raise BadInput(f"{faults[0]}.")
    for fault in faults:
        reporter.say(fault)
    if faults and not skip_invalid:
        raise BadInput(f"{source} has {counted(len(faults), 'bad file')}. Fix that, or set `dataset.skip_invalid`.")
    if not has_rows:
        raise BadInput(f"{source} has no {f'{KINDS_IN_WORDS} file with text in it' if source.is_dir() else 'text'}.")


def _documents(source: Path) -> tuple[list[tuple[str, Path, Kind]], Counter[str]]:
    """Each with its name and kind, and a count of the other files."""
    documents, left_out = [], Counter[str]()
    is_folder = source.is_dir()
    for path in sorted(_entries(source), key=Path.as_posix) if is_folder else [source]:
        if (reason := is_folder and _reason_to_pass(path)) or not (kind := kind_of(path.name)):
            left_out[reason or printable(suffix_of(path.name)) or "without an extension"] += 1
            continue
        name = printable(path.relative_to(source if is_folder else source.parent).as_posix())
        try:
            require_converter(name, kind)
        except InputError as error:  # no bad file, since skipping it would lose a good document
            raise BadInput(error.message) from None
        documents.append((name, path, kind))
    return documents, left_out


def _entries(folder: Path) -> Iterator[Path]:
    """Files, and the folders that are not entered: hidden ones, and links, which could go round in a circle."""
    pending = [folder]
    while pending:
        for path in pending.pop().iterdir():
            if path.is_dir() and not path.is_symlink() and not path.name.startswith("."):
                pending.append(path)
            else:
                yield path


def _reason_to_pass(path: Path) -> str | None:
    if path.name.startswith((".", "~$")):  # the second is Word's mark on an open file
        return "hidden"
    if not path.is_file():
        return "linked or special"
    return "dataset card or report" if path.name.endswith(_OWN_OUTPUTS) else None
