import os
from pathlib import Path

PathName = str | os.PathLike[str]


def user_path(name: PathName) -> Path:
    """Unlike Path.expanduser, takes `~out.csv` for a file's name."""
    return Path(os.path.expanduser(name))  # noqa: PTH111
