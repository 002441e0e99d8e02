"""Where packed weights are kept. It imports nothing heavy, so that a command can look before it starts a worker."""

from pathlib import Path


def packed_folder(cache_dir: Path) -> Path:
    return cache_dir.expanduser() / "weights"


def has_been_packed(cache_dir: Path, commit: str, precision: str) -> bool:
    checksums = packed_folder(cache_dir).glob(f"{commit}-{precision}-*.checksum")
    return any(checksum.with_suffix(".weights").is_file() for checksum in checksums)
