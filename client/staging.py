"""Files that appear together and whole, or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self

from promptmill.client.errors import BadInput


def temporary_name(path: Path) -> Path:
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.partial")


def cannot_write(name: object, error: Exception) -> BadInput:
    return BadInput(f"Cannot write {name}: {getattr(error, 'strerror', None) or error}.")


class Staging:
    """Holds files under temporary names, and gives them their own only if its `with` block ends without an error."""

    def __init__(self) -> None:
        self._temporaries: dict[Path, Path] = {}
        self._stale: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                try:
                    self._publish()
                except KeyboardInterrupt:  # a replaced file cannot be brought back, so the others follow it
                    self._publish()
                    raise
        finally:
            for temporary in self._temporaries.values():
                temporary.unlink(missing_ok=True)

    @contextmanager
    def open(self, path: Path) -> Iterator[IO[bytes]]:
        """A symbolic link is followed, and an old file's permissions are kept."""
        path = path.resolve()
        temporary = self._temporaries[path] = temporary_name(path)
        try:
            with temporary.open("xb") as stream:
                if path.exists():
                    temporary.chmod(path.stat().st_mode)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
        except OSError as error:
            raise cannot_write(path, error) from None

    def temporary(self, path: Path) -> Path:
        return self._temporaries[path.resolve()]

    def retire(self, path: Path) -> None:
        """The file goes when the new ones come, unless it is one of them."""
        self._stale.append(path)

    def _publish(self) -> None:
        # New names go first: only they can need room in the folder, and only they can be taken back.
        waiting = [path for path, temporary in self._temporaries.items() if temporary.exists()]
        new = [path for path in waiting if not path.exists()]
        try:
            for path in sorted(waiting, key=lambda path: path not in new):
                self._temporaries[path].replace(path)
        except OSError as error:
            for each in new:
                each.unlink(missing_ok=True)
            raise cannot_write(path, error) from None
        for path in self._stale:
            if path.resolve() not in self._temporaries:
                path.unlink(missing_ok=True)
