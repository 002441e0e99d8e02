"""Machines on one switch, as network namespaces. None of them is connected to this machine's own network."""

import ctypes
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.harness.waiting import wait_until

CLONE_NEWNET = 0x40000000
HUB_ADDRESS = "10.77.0.1"


class Certificate(NamedTuple):
    path: Path
    key_path: Path


def self_signed(folder, address):
    made = Certificate(folder / "certificate.pem", folder / "key.pem")
    request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={address}"
    files = ["-addext", f"subjectAltName=IP:{address}", "-out", made.path, "-keyout", made.key_path]
    subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    return made


def can_make_networks():
    tools = all(map(shutil.which, ("ip", "unshare", "nsenter")))
    return tools and subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0


@contextmanager
def private_network():
    """Moves this thread, and what it starts, to the switch's namespace. Yields a function that adds a machine."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as home, ExitStack() as stack:
        assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        stack.callback(libc.setns, home.fileno(), CLONE_NEWNET)
        _ip([], "link set lo up", "link add switch up type bridge", f"address add {HUB_ADDRESS}/24 dev switch")
        machines = []

        def add_machine():
            machines.append(Machine(len(machines) + 2, stack))
            return machines[-1]

        yield add_machine


class Machine:
    """Put `prefix` before a command to run it there."""

    def __init__(self, number, stack):
        self.address = f"{HUB_ADDRESS.rpartition('.')[0]}.{number}"
        self._port = f"port{number}"
        holder = stack.enter_context(subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE))
        wait_until(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "cat\n", "the namespace")
        self.prefix = ["nsenter", "--target", str(holder.pid), "--net"]
        _ip([], f"link add {self._port} up type veth peer name eth0 netns {holder.pid}")
        _ip(self.prefix, "link set lo up", "link set eth0 up", f"address add {self.address}/24 dev eth0")
        self.reconnect()

    def cut_off(self):
        """Its link stays up, and its packets vanish."""
        _ip([], f"link set {self._port} nomaster")

    def reconnect(self):
        _ip([], f"link set {self._port} master switch")


def _ip(prefix, *commands):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)
