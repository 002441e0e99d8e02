"""Child processes that log to a file and leave nothing behind."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.harness.waiting import wait_until

PROMPTMILL = [sys.executable, "-P", "-m", "promptmill.cli.main"]
TROUBLES = str(Path(__file__).with_name("troubles"))


def environment(**settings):
    """This process's variables, and these Promptmill settings. None leaves one at its default."""
    given = {f"PROMPTMILL_{name.upper()}": "" if value is None else str(value) for name, value in settings.items()}
    return os.environ | given | {"PYTHONDONTWRITEBYTECODE": ""}  # or each process compiles the package again


class Brake:
    """Slows the workers that were started with its `variables`, so that a test can act in mid-run."""

    def __init__(self, folder):
        self._path = folder / "brake"
        self.variables = {"PYTHONPATH": TROUBLES, "BRAKE_FILE": str(self._path)}

    def apply(self, step_s=0.02):
        self._path.write_text(str(step_s))

    def release(self):
        self._path.unlink()


def promptmill(*arguments, settings=None, **options):
    """Run one command to its end."""
    options = {"capture_output": True, "text": True, "timeout": 180, "env": environment(**settings or {})} | options
    return subprocess.run([*PROMPTMILL, *map(str, arguments)], **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process:
    def __init__(self, command, log_path, **options):
        self.log_path = log_path
        self._command = [str(part) for part in command]
        self._options = options
        self.start()

    def start(self):
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self.popen = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT, **self._options
            )
        self.pid = self.popen.pid

    @property
    def log(self):
        """What it has written since it was last started."""
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def wait_for(self, condition, what):
        """Like `wait_until`, but fails at once if the process ends, and shows the log."""

        def met():
            was_running = self.running
            value = condition()
            assert value or was_running, f"{self._command[-1]} ended while waiting for {what}:\n{self.log}"
            return value

        try:
            return wait_until(met, what)
        except TimeoutError as error:
            error.add_note(self.log)
            raise

    def wait_for_log(self, *texts):
        """A line can come well after the event that it tells of."""
        self.wait_for(lambda: all(text in self.log for text in texts), f"{texts} in the log")

    def family(self):
        """The process and its descendants."""
        try:
            process = psutil.Process(self.pid)
            return [process, *process.children(recursive=True)] if self.running else []
        except psutil.NoSuchProcess:
            return []

    def signal_family(self, number):
        _signal(self.family(), number)

    def freeze(self):
        self.signal_family(signal.SIGSTOP)

    def thaw(self):
        self.signal_family(signal.SIGCONT)

    def kill(self):
        family = self.family()
        _signal(family, signal.SIGKILL)
        self.popen.wait()
        wait_until(lambda: not any(map(is_alive, family)), "the killed processes to go")

    def stop(self, number=signal.SIGTERM):
        """Returns the exit status."""
        family = self.family()
        try:
            self.thaw()
            self.popen.send_signal(number)
            return self.popen.wait(30)
        finally:
            _signal(family, signal.SIGKILL)


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
