"""The files of a model on this machine, and the hash that stands for its commit."""

import hashlib
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from promptmill.models.errors import ModelError

WEIGHTS_FILE = re.compile(r"\.(safetensors|pt|pth|ckpt|bin|h5)$")
_TEXT_FILE = re.compile(r"(config|token|template|vocab|merges|index).*\.(json|jinja|model|txt)$|\.py$")
_OTHER_FILE = re.compile(r"\.(model|tiktoken|jinja)$|(^|/)modules\.json$", re.IGNORECASE)
_SETTLED_S = 2  # a file's times can be this coarse, so a later write may not show in them


def files_in(folder: Path) -> tuple[str, ...]:
    relative = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return tuple(sorted(path.as_posix() for path in relative if not path.parts[0].startswith(".")))


def with_text_files_beside(file: Path) -> tuple[str, ...]:
    beside = (path.name for path in file.parent.iterdir() if path.is_file() and path.suffix != ".py")
    return tuple(sorted({file.name, *filter(_TEXT_FILE.search, beside)}))


def model_files(files: tuple[str, ...]) -> tuple[str, ...]:
    """Of a folder's files, those that can have a part in an answer."""
    return tuple(file for file in files if any(kind.search(file) for kind in (WEIGHTS_FILE, _TEXT_FILE, _OTHER_FILE)))


def hash_of_files(folder: Path, files: tuple[str, ...], cache_dir: Path, check: Callable[[], object] = bool) -> str:
    """Equal folders on different machines get equal hashes. Reading gigabytes is slow, so the answer is kept,
    and `check` may first refuse the files."""
    paths = {file: folder / file for file in files}
    states = [(str(path.resolve()), (stat := path.stat()).st_size, stat.st_ctime_ns) for path in paths.values()]
    memo = cache_dir / "folders" / hashlib.sha256(repr((list(paths), states)).encode()).hexdigest()
    with suppress(OSError):
        if len(known := memo.read_text()) == 40:
            return known
    check()
    is_settled = all(time.time() - changed_ns / 1e9 > _SETTLED_S for *_, changed_ns in states)
    total = hashlib.sha256()
    for file, path in paths.items():
        try:
            with path.open("rb") as contents:
                total.update(file.encode() + hashlib.file_digest(contents, "sha256").digest())
        except OSError as error:
            raise ModelError(f"{path} cannot be read: {error.strerror}.") from None
    commit = total.hexdigest()[:40]
    if is_settled:
        with suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(commit)
    return commit
