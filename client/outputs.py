"""Where a dataset goes: checked before the work, and written so that no reader ever sees half a file."""

import gzip
import json
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from promptmill.client.connection import Client, Object, batch_path
from promptmill.client.errors import BadInput
from promptmill.client.reporting import Reporter
from promptmill.files.records import InputError, require_extra
from promptmill.pipeline.planning import file_sha256

_TYPED_BYTES = 10 * 2**20
_MANIFEST, _REJECTED, _PARTIAL, _CARD = "manifest.json", "rejected.jsonl", "partial.jsonl", "card.md"


@dataclass(frozen=True)
class Output:
    path: Path | None  # None is standard output
    file_format: str
    chat: bool
    schema_columns: bool
    drop_cut_off: bool = False

    @property
    def is_file(self) -> bool:
        """Not a pipe or a device such as /dev/null, which is written in place and gets no files beside it."""
        return self.path is not None and (self.path.is_file() or not self.path.exists())

    def beside(self, ending: str) -> Path:
        """The whole name is kept, so that out.csv and out.jsonl do not share a manifest."""
        return Path(f"{self.path}.{ending}")


def check_output(output: Output, inputs: list[str]) -> None:
    """`inputs` are the files that it must not replace; - is standard input."""
    try:
        require_extra(output.file_format)
        if output.path and output.is_file:
            for target in (output.path, *map(output.beside, (_MANIFEST, _REJECTED, _PARTIAL, _CARD))):
                _check_writable(target, inputs)
    except (OSError, InputError) as error:
        raise _cannot_write(output.path or "to standard output", error) from None


def _check_writable(path: Path, inputs: list[str]) -> None:
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    if path.exists():
        if any(_is_same_file(path, name) for name in inputs):
            raise InputError(f"that would overwrite the input {path}")
        if path.is_dir() or not os.access(path, os.W_OK):
            raise InputError(f"{path} is read-only or a folder")
    probe = _temporary_name(path.resolve())
    probe.touch(exist_ok=False)
    probe.unlink()


def _is_same_file(path: Path, input_name: str) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(0) if input_name == "-" else Path(input_name).stat())
    except (OSError, ValueError):
        return False


def _temporary_name(path: Path) -> Path:
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.partial")


def _cannot_write(name: object, error: Exception) -> BadInput:
    return BadInput(f"Cannot write {name}: {getattr(error, 'strerror', None) or error}.")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all. A symbolic link is followed, and an old file's permissions are kept."""
    path = path.resolve()
    temporary = _temporary_name(path)
    try:
        with temporary.open("xb") as stream:
            if path.exists():
                temporary.chmod(path.stat().st_mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    except OSError as error:
        raise _cannot_write(path, error) from None
    finally:
        temporary.unlink(missing_ok=True)


def save(client: Client, manifest: Object, output: Output) -> dict[str, str]:
    """Writes the dataset, the rows left out of it and the manifest. Returns the files by those roles."""
    export = f"{batch_path(manifest['batch_id'])}/export"
    query = {"format": output.file_format, "rows": "chat" if output.chat else "dataset"}
    dropping = {"drop_cut_off": True} if output.drop_cut_off else {}
    _spare_the_input(manifest, output)
    with opened(output) as sink:
        client.download(export, sink, **query, **dropping, schema_columns=output.schema_columns)
    cut_off = manifest["counts"]["cut_off"] + manifest["counts"]["closed_early"]
    if output.chat and cut_off and not ("target" in manifest["counts"] or "steps" in manifest):
        fate = "are left out" if dropping else "teach a model to stop short; `export.drop_cut_off` leaves them out"
        client.reporter.say(f"Warning: conversations whose answer reached the token limit ({cut_off:,}) {fate}.")
    if not output.is_file:
        return {}
    _warn_of_late_errors(manifest, output, client.reporter)
    output.beside(_PARTIAL).unlink(missing_ok=True)
    written = {"output": str(output.path)}
    rejected = output.beside(_REJECTED)
    if manifest["rejected"] or (output.chat and manifest["counts"]["failed"]) or (dropping and cut_off):
        with replacing(rejected) as stream:
            client.download(export, stream, rows="rejected", **dropping)
        written["rejected"] = str(rejected)
    else:
        rejected.unlink(missing_ok=True)  # an earlier run's would pass for this one's
    if "steps" in manifest:
        with replacing(output.beside(_CARD)) as stream:
            client.download(f"{batch_path(manifest['batch_id'])}/card", stream)
        written["card"] = str(output.beside(_CARD))
    with replacing(output.beside(_MANIFEST)) as stream:
        stream.write(json.dumps(manifest, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")
    return written | {"manifest": str(output.beside(_MANIFEST))}


def _spare_the_input(manifest: Object, output: Output) -> None:
    """`results` is not told where the input is, so it is known by its content."""
    with suppress(OSError):  # there is usually no such file yet
        if output.path and output.is_file and file_sha256(output.path) == manifest["input"].get("sha256"):
            raise _cannot_write(output.path, InputError("that would overwrite the batch's input"))


def _warn_of_late_errors(manifest: Object, output: Output, reporter: Reporter) -> None:
    has_errors = manifest["counts"]["failed"] and "accepted" not in manifest["counts"] and not output.chat
    if has_errors and output.file_format == "jsonl" and output.path and output.path.stat().st_size > _TYPED_BYTES:
        reporter.note(
            f"datasets.load_dataset takes the type of `error` from a JSONL file's first {_TYPED_BYTES >> 20} MiB, and"
            " stops if no row failed there. The same command with a .parquet output gives a file that always loads."
        )


def save_partial(client: Client, batch_id: str, output: Output) -> Path:
    """Under another name, so that it is never taken for the whole dataset."""
    with replacing(output.beside(_PARTIAL)) as stream:
        client.download(f"{batch_path(batch_id)}/export", stream)
    return output.beside(_PARTIAL)


@contextmanager
def opened(output: Output) -> Iterator[IO[bytes]]:
    if output.path is None or not output.is_file:
        try:
            with output.path.open("wb") if output.path else nullcontext(sys.stdout.buffer) as stream:
                yield stream
                stream.flush()
        except BrokenPipeError:
            raise  # the reader has had enough, as `head` does
        except OSError as error:
            raise _cannot_write(output.path or "to standard output", error) from None
    elif output.path.suffix.lower() == ".gz":
        with replacing(output.path) as file, gzip.GzipFile("", "wb", fileobj=file, mtime=0) as packed:
            yield cast(IO[bytes], packed)
    else:
        with replacing(output.path) as file:
            yield file
