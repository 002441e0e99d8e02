"""Where packed weights are kept. It imports nothing heavy, so that a command can look before it starts a worker."""

import fcntl
import re
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

_NAME = re.compile(r"(?P<identity>[0-9a-f+]+)-(?P<precision>\w+)-v\d+-[0-9a-f]{12}\.(weights|checksum|partial)")


@dataclass
class PackedModel:
    """One model's files in one precision: several if it ran in stages, or was packed by several versions."""

    identity: str
    precision: str
    paths: list[Path]
    size_bytes: int
    used_at: float

    def hold(self, stack: ExitStack) -> bool:
        """Whether nobody is packing or using them. Until `stack` closes, nobody can begin to."""
        guards = {path.with_suffix(ending) for path in self.paths for ending in (".lock", ".weights")}
        for guard in guards:
            try:
                fcntl.flock(stack.enter_context(guard.open("rb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            except OSError:
                continue
        return True


def packed_folder(cache_dir: Path) -> Path:
    return cache_dir.expanduser() / "weights"


def has_been_packed(cache_dir: Path, commit: str, precision: str) -> bool:
    checksums = packed_folder(cache_dir).glob(f"{commit}-{precision}-*.checksum")
    return any(checksum.with_suffix(".weights").is_file() for checksum in checksums)


def packed_models(cache_dir: Path) -> list[PackedModel]:
    """Without the empty lock files: if one were removed, two workers could pack into the same file."""
    groups = defaultdict(list)
    for path in packed_folder(cache_dir).glob("*"):
        if name := _NAME.fullmatch(path.name):
            with suppress(FileNotFoundError):
                groups[name["identity"], name["precision"]].append((path, path.lstat()))
    return [
        PackedModel(
            *key,
            paths=[path for path, _ in files],
            size_bytes=sum(state.st_size for _, state in files),
            used_at=max(state.st_mtime for _, state in files),
        )
        for key, files in groups.items()
    ]
