"""Where a dataset goes: checked before the work, and written so that no reader ever sees half a file."""

import gzip
import hashlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import IO, NamedTuple, cast

from promptmill.client.connection import Client, Object, batch_path
from promptmill.client.reporting import Reporter
from promptmill.client.staging import Staging, cannot_write, temporary_name
from promptmill.core.validation import printable
from promptmill.files.records import InputError, require_extra
from promptmill.pipeline.learning.learner_file import ENDING as LEARNER_ENDING
from promptmill.pipeline.split_files import file_name
from promptmill.pipeline.survey import file_sha256

MANIFEST = "manifest.json"
_TYPED_BYTES = 10 * 2**20
_RARE_ROWS = 1000  # more are likely to begin early in the file
REJECTED, _PARTIAL, _CARD = "rejected.jsonl", "partial.jsonl", "card.md"
_REPORT = "report.html"
_ENDINGS = (MANIFEST, _REPORT, REJECTED, _PARTIAL, _CARD)
_NO_MANIFEST = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)  # from reading an old one
_SHAPING = ("file_format", "chat", "schema_columns", "drop_cut_off", "keep_cut_off")


@dataclass(frozen=True)
class Output:
    path: Path | None  # None is standard output
    file_format: str
    chat: bool
    schema_columns: bool
    drop_cut_off: bool = False
    keep_cut_off: bool = False
    report: bool = False
    report_by: str | None = None

    @property
    def flaws_query(self) -> Object:
        """Says which rows with a flawed answer it leaves out."""
        chosen = {"of_chat": self.chat, "drop_cut_off": self.drop_cut_off, "keep_cut_off": self.keep_cut_off}
        return {name: True for name, is_chosen in chosen.items() if is_chosen}

    @property
    def is_file(self) -> bool:
        """Not a pipe or a device such as /dev/null, which is written in place and gets no files beside it."""
        return self.path is not None and _is_file(self.path)

    def beside(self, ending: str) -> Path:
        """The whole name is kept, so that out.csv and out.jsonl do not share a manifest."""
        return Path(f"{self.path}.{ending}")


class _Download(NamedTuple):
    path: Path | None
    file_format: str
    route: str  # under the batch's own
    query: Object


def check_output(output: Output, inputs: list[str]) -> None:
    """`inputs` are the files that it must not replace; - is standard input."""
    try:
        require_extra(output.file_format)
        if output.path and output.is_file:
            for target in (output.path, *map(output.beside, _ENDINGS)):
                _check_writable(target, inputs)
    except (OSError, InputError) as error:
        raise cannot_write(output.path or "to standard output", error) from None


def _check_writable(path: Path, inputs: list[str]) -> None:
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    if path.exists():
        if any(_is_same_file(path, name) for name in inputs):
            raise InputError(f"that would overwrite the input {path}")
        if path.is_dir() or not os.access(path, os.W_OK):
            raise InputError(f"{path} is read-only or a folder")
    probe = temporary_name(path.resolve())
    probe.touch(exist_ok=False)
    probe.unlink()


def _is_same_file(path: Path, input_name: str) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(0) if input_name == "-" else Path(input_name).stat())
    except (OSError, ValueError):
        return False


def save(client: Client, manifest: Object, output: Output) -> dict[str, str]:
    """Writes the dataset and the files beside it, all or none, and returns them by role.

    The manifest gains `outputs`, by which each file is known when it comes back as an input, and `export`, by which
    the same files can be written again.
    """
    if awaits_answers(manifest):
        return save_learned(client, manifest, output)
    downloads = _downloads(manifest, output) | _learned_downloads(client, manifest, output)
    for download in downloads.values():
        if download.path and output.is_file:
            _check_replaceable(download.path, manifest)
    with Staging() as staging:
        for download in downloads.values() if output.is_file else [downloads["output"]]:
            _fetch(client, manifest, download, staging)
        if not output.is_file:
            return {}
        paths = {role: download.path for role, download in downloads.items() if download.path}
        manifest["outputs"] = [
            {"name": path.name, "format": downloads[role].file_format, "sha256": file_sha256(staging.temporary(path))}
            for role, path in paths.items()
        ]
        manifest["export"] = {name: getattr(output, name) for name in _SHAPING}
        paths["manifest"] = output.beside(MANIFEST)
        with staging.open(paths["manifest"]) as stream:
            stream.write(json.dumps(manifest, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")
        for ending in _ENDINGS:
            staging.retire(output.beside(ending))  # an earlier run's would pass for this one's
        for path in _earlier_files(output, manifest, set(paths.values())):
            staging.retire(path)
    if "output" in paths:
        _warn_of_late_errors(manifest, output, client.reporter)
    return {role: str(path) for role, path in paths.items()}


def _downloads(manifest: Object, output: Output) -> dict[str, _Download]:
    """A run's files, by role."""
    rows, flaws = "chat" if output.chat else "dataset", output.flaws_query
    query = {"format": output.file_format, "rows": rows, "schema_columns": output.schema_columns, **flaws}
    downloads = {"output": _Download(output.path, output.file_format, "export", query)}
    of_card = flaws
    if output.path and output.is_file and manifest.get("splits"):
        downloads, of_card = {}, flaws | {"output": printable(output.path.name), "format": output.file_format}
        for split in manifest["splits"]:
            path, own = output.path.with_name(file_name(output.path.name, split["name"])), {"split": split["value"]}
            downloads[f"output {split['name']}"] = _Download(path, output.file_format, "export", query | own)
    if manifest["rejected"] or (output.chat and manifest["counts"]["failed"]):
        downloads["rejected"] = _Download(output.beside(REJECTED), "jsonl", "export", {"rows": "rejected", **flaws})
    if manifest["steps"]:
        downloads["card"] = _Download(output.beside(_CARD), "markdown", "card", of_card)
    if output.report:
        by = {"by": output.report_by} if output.report_by else {}
        downloads["report"] = _Download(output.beside(_REPORT), "html", "report", flaws | by)
    return downloads


def _check_replaceable(path: Path, manifest: Object) -> None:
    """`results` is not told where the input is, so it is known by its content. A split's name is known only now."""
    try:
        _check_writable(path, [])
        if _sha256_if_readable(path) in _hashes_read(manifest):
            raise InputError("that would overwrite the batch's input")
    except (OSError, InputError) as error:
        raise cannot_write(path, error) from None


def _hashes_read(manifest: Object) -> set[str]:
    """Of the input, and of the files that steps name, such as a test set."""
    return {
        file["sha256"] for file in (manifest["input"], *manifest["input"].get("other_files", ())) if "sha256" in file
    }


def _earlier_files(output: Output, manifest: Object, new: set[Path]) -> Iterator[Path]:
    """Those that the last run wrote under this name, such as a split that is gone, if nobody has changed them."""
    with suppress(*_NO_MANIFEST):
        earlier = json.loads(output.beside(MANIFEST).read_bytes())
        name = output.path.name if output.path else ""
        # A manifest that was copied here names another dataset's files.
        own = {name, *(file_name(name, split["name"]) for split in earlier.get("splits", ()))}
        for file in (file for file in earlier["outputs"] if file["name"] in own):
            path = output.beside(MANIFEST).with_name(file["name"])
            is_spare = path not in new and file["sha256"] not in _hashes_read(manifest)
            if is_spare and path.is_file() and file_sha256(path) == file["sha256"]:
                yield path


def save_learned(client: Client, manifest: Object, output: Output) -> dict[str, str]:
    """Only the learners and the review files."""
    downloads = _learned_downloads(client, manifest, output)
    with Staging() as staging:
        for download in downloads.values():
            _fetch(client, manifest, download, staging)
    return {role: str(download.path) for role, download in downloads.items()}


def _fetch(client: Client, manifest: Object, download: _Download, staging: Staging) -> None:
    with _opened(download.path, staging) as sink:
        client.download(f"{batch_path(manifest['batch_id'])}/{download.route}", sink, **download.query)


def _learned_downloads(client: Client, manifest: Object, output: Output) -> dict[str, _Download]:
    learned = {step: own["learning"] for step, own in manifest["labels_by_step"].items() if "learning" in own}
    downloads = {}
    for number, (step, own) in enumerate(learned.items() if output.is_file else (), 1):
        infix = f"{number}." * (len(learned) > 1)
        if own["figures"] and not own["is_from_file"]:
            path = output.beside(f"{infix}{LEARNER_ENDING}")
            downloads[f"{infix}learner"] = _Download(path, "safetensors", "learner", {"step": step})
        if own["review_rows"]:
            path = _review_path(client, manifest, output, step, infix)
            downloads[f"{infix}review"] = _Download(path, "csv", "review", {"step": step})
    return downloads


def _review_path(client: Client, manifest: Object, output: Output, step: str, infix: str) -> Path:
    """The first of review.csv, review-2.csv and so on that holds nobody's work, since any cell may be an answer."""
    client.download(f"{batch_path(manifest['batch_id'])}/review", content := BytesIO(), step=step)
    untouched = {hashlib.sha256(content.getvalue()).hexdigest()}
    with suppress(*_NO_MANIFEST):
        untouched |= {file["sha256"] for file in json.loads(output.beside(MANIFEST).read_bytes())["outputs"]}
    untouched -= _hashes_read(manifest)
    paths = (output.beside(f"{infix}review{f'-{number}' * (number > 1)}.csv") for number in count(1))
    return next(path for path in paths if not path.exists() or _sha256_if_readable(path) in untouched)


def _sha256_if_readable(path: Path) -> str | None:
    return file_sha256(path) if path.is_file() and os.access(path, os.R_OK) else None


def awaits_answers(manifest: Object) -> bool:
    """A step has chosen rows to review, and can label none until they are answered."""
    learned = (own["learning"] for own in manifest["labels_by_step"].values() if "learning" in own)
    return any(own["is_waiting"] for own in learned)


def _warn_of_late_errors(manifest: Object, output: Output, reporter: Reporter) -> None:
    counts = manifest["counts"]
    is_rare = any(
        0 < counts.get(name, 0) < _RARE_ROWS for name in ("failed", "cut_off", "closed_early", "chopped", "empty")
    )
    has_errors = is_rare and "target" not in counts and not output.chat
    if has_errors and output.file_format == "jsonl" and output.path and output.path.stat().st_size > _TYPED_BYTES:
        reporter.note(
            "datasets.load_dataset takes the types of `error` and `flaw` from a JSONL file's first"
            f" {_TYPED_BYTES >> 20} MiB, and stops if they are null there. With a .parquet output, it always loads."
        )


def save_partial(client: Client, batch_id: str, output: Output) -> Path:
    """Under another name, so that it is never taken for the whole dataset."""
    with Staging() as staging, staging.open(output.beside(_PARTIAL)) as stream:
        client.download(f"{batch_path(batch_id)}/export", stream)
    return output.beside(_PARTIAL)


@contextmanager
def opened(output: Output) -> Iterator[IO[bytes]]:
    with Staging() as staging, _opened(output.path, staging) as stream:
        yield stream


@contextmanager
def _opened(path: Path | None, staging: Staging) -> Iterator[IO[bytes]]:
    if path is None or not _is_file(path):
        try:
            with path.open("wb") if path else nullcontext(sys.stdout.buffer) as stream:
                yield stream
                stream.flush()
        except BrokenPipeError:
            raise  # the reader has had enough, as `head` does
        except OSError as error:
            raise cannot_write(path or "to standard output", error) from None
    elif path.suffix.lower() == ".gz":
        with staging.open(path) as file, gzip.GzipFile("", "wb", fileobj=file, mtime=0) as packed:
            yield cast(IO[bytes], packed)
    else:
        with staging.open(path) as file:
            yield file


def _is_file(path: Path) -> bool:
    return path.is_file() or not path.exists()
