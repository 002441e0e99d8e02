"""A Redis for one service alone: on a Unix socket, and without persistence, since SQL has everything."""

import os
import platform
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

LONGEST_SOCKET_PATH = 100  # bytes; the kernel's limit is 104 or 108
_FROM_CONDA = "conda install -c conda-forge redis-server"


def find_server() -> str | None:
    beside_python = str(Path(sys.executable).parent)  # a virtual environment need not be on PATH
    found = (
        shutil.which(name, path=path) for path in (None, beside_python) for name in ("redis-server", "valkey-server")
    )
    return next(filter(None, found), None)


def install_command() -> str:
    """For this system. A conda environment's own comes first, since it needs no root."""
    if Path(sys.prefix, "conda-meta").is_dir():
        return _FROM_CONDA
    for tool, command in {
        "brew": "brew install redis",
        "apt-get": "sudo apt-get update && sudo apt-get install -y redis-server",  # a container has no package lists
        "dnf": f"sudo dnf install -y {'redis' if _predates_valkey() else 'valkey'}",
        "pacman": "sudo pacman -S valkey",
        "zypper": "sudo zypper install -y redis",
    }.items():
        if shutil.which(tool):
            return command.replace("sudo ", "") if os.geteuid() == 0 else command
    return _FROM_CONDA


def _predates_valkey() -> bool:
    with suppress(OSError):
        return platform.freedesktop_os_release().get("PLATFORM_ID") in ("platform:el8", "platform:el9")
    return False


def server_command(server: str, socket_path: Path) -> list[str]:
    options = {
        "port": "0",
        "unixsocket": str(socket_path),
        "unixsocketperm": "700",
        "dir": str(socket_path.parent),
        "save": "",
        "maxmemory": "512mb",
        "maxmemory-policy": "noeviction",
        "hz": "2",  # its housekeeping, which would be a sixth of an idle service's CPU time
        "loglevel": "warning",
        "logfile": "/dev/null",  # its advice on kernel settings concerns persistence, which is off
    }
    return [server, *(part for name, value in options.items() for part in (f"--{name}", value))]


def suits_a_socket(path: Path) -> bool:
    """Short enough, and the same when written in a URL."""
    text = str(path)
    return len(text) <= LONGEST_SOCKET_PATH and text.isascii() and not set(text) & set(" %?#;@[]")


def is_listening(socket_path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(socket_path)) == 0
