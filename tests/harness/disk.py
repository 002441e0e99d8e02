"""A small file system that can be filled."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path


class Disk:
    """Mounting takes root. Without it this is a plain folder, and `can_fill` is false."""

    def __init__(self):
        self.path = Path(tempfile.mkdtemp(prefix="promptmill-disk-"))
        mount = ["mount", "-t", "tmpfs", "-o", "size=400m,mode=755", "tmpfs", self.path]
        self.can_fill = subprocess.run(mount, capture_output=True).returncode == 0

    @contextmanager
    def full(self):
        assert self.can_fill
        ballast = self.path / "ballast"
        with suppress(OSError), ballast.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(2**20))
        try:
            yield
        finally:
            ballast.unlink()

    def close(self):
        if self.can_fill:
            subprocess.run(["umount", "--lazy", self.path], check=True)
        shutil.rmtree(self.path)
