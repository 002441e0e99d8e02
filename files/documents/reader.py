"""Reads documents as text. A conversion happens once, and in a process of its own."""

import hashlib
import json
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any, Self

from promptmill.files.documents.document import LIBRARIES, Document, Kind, plain_text, unreadable
from promptmill.files.records import InputError, OverLimit
from promptmill.files.text import unpacked

MAX_FILE_BYTES = 2**28
_REVISION = 2  # raise it with any change in this folder that alters a converted text


def cache_folder(cache_dir: Path) -> Path:
    return cache_dir.expanduser() / "documents"


@dataclass
class DocumentReader:
    cache_dir: Path
    encoding: str | None = None
    most_seconds: float = 120
    most_memory_bytes: int = 2**31
    _process: "subprocess.Popen[bytes] | None" = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def read(self, stream: IO[bytes], kind: Kind) -> Document:
        """Raises InputError, after which the next document can be read."""
        if kind == "text":
            return plain_text(stream, self.encoding)
        with unpacked(stream) as source:
            content = source.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise OverLimit(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB; split it")
        encoding = self.encoding if kind == "html" else None
        key = hashlib.sha256(repr([_REVISION, kind, encoding, *map(version, LIBRARIES[kind])]).encode())
        key.update(content)
        cached = cache_folder(self.cache_dir) / f"{key.hexdigest()}.json"
        with suppress(OSError, ValueError, TypeError):
            return Document(*json.loads(cached.read_bytes()))
        document = self._convert(content, kind, encoding)
        with suppress(OSError):  # a cache that cannot be written only costs time
            _keep(document, cached)
        return document

    def _convert(self, content: bytes, kind: Kind, encoding: str | None) -> Document:
        process = self._process = self._process or self._start()
        assert process.stdin
        assert process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps([kind, encoding, len(content)]).encode() + b"\n")
            process.stdin.write(content)
            process.stdin.flush()
        if not (line := process.stdout.readline()).endswith(b"\n"):
            status = process.wait()
            self._stop()
            if status == -signal.SIGALRM:
                raise OverLimit(f"converting it took longer than the limit of {self.most_seconds:g} s")
            limit = f"{self.most_memory_bytes / 2**30:g} GiB"
            raise unreadable(f"the converter crashed on it, or needed more than the limit of {limit} of memory")
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            raise InputError(reply["error"], code=reply["code"])
        return Document(**reply)

    def _start(self) -> "subprocess.Popen[bytes]":
        # -P: the working folder may be the user's folder of documents, and is no place to import from.
        command = [sys.executable, "-P", "-m", "promptmill.files.documents.converter"]
        limits = [str(self.most_seconds), str(self.most_memory_bytes)]
        pipe = subprocess.PIPE
        return subprocess.Popen([*command, *limits], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)

    def _stop(self) -> None:
        if self._process:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()
            self._process = None


def _keep(document: Document, path: Path) -> None:
    """A file that was cut short is no JSON, so it is converted again."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.write_bytes(json.dumps(document, ensure_ascii=False).encode())
