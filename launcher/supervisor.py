"""Runs child processes, restarts them when they die, and leaves none behind."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, TextIO

from promptmill.core.process.logs import READY, write_line

POLL_S = 0.25
STOP_S = 7.0
FAILED_STARTS = 3  # before a child that has never been ready is given up
SHORT_LIFE_S = 3.0
LONGEST_PAUSE_S = 5.0
FROZEN_S = 30.0  # a stopped process may hold SQLite's lock
USER_ERROR = "Error: "  # how click begins one
# The guard leads the child's process group and reads a pipe from us. However we end, the pipe closes.
_GUARD = ["/bin/sh", "-c", "read line; kill -s KILL 0"]


class Child:
    def __init__(
        self, name: str, command: Sequence[str], environment: Mapping[str, str], fds: Sequence[int] = ()
    ) -> None:
        self.name = name
        self.was_ready = False  # in any of its lives
        self.trouble: str | None = None  # why its last start failed, in one line
        self.is_given_up = False
        self.stop_signal = signal.SIGTERM
        self.on_given_up: Callable[[], None] = lambda: None
        self._command = command
        self._environment = environment
        self._fds = fds
        self._stopped_at: float | None = None

    def start(self, output: TextIO) -> None:
        self.started_at, self.is_ready, self.last_line = time.monotonic(), False, ""
        self._guard = subprocess.Popen(
            _GUARD, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
        )
        self.process = subprocess.Popen(
            self._command,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=self._fds,
            process_group=self._guard.pid,
            text=True,
            errors="replace",
        )
        self._copier = threading.Thread(target=self._copy, args=(self.process.stdout, output), daemon=True)
        self._copier.start()

    def has_ended(self) -> bool:
        """Also ends a child that has been frozen for too long."""
        if self.process.returncode is None:
            pid, status = os.waitpid(self.process.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if pid and (os.WIFSTOPPED(status) or os.WIFCONTINUED(status)):
                self._stopped_at = time.monotonic() if os.WIFSTOPPED(status) else None
            elif pid:
                self.process.returncode = os.waitstatus_to_exitcode(status)
            elif self._stopped_at and time.monotonic() - self._stopped_at > FROZEN_S:
                self.process.kill()
        return self.process.returncode is not None

    def clear_away(self) -> None:
        """End the child's whole process group."""
        if self._guard.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        self.process.wait()
        self._copier.join(1)
        self._stopped_at = None

    def cause_of_death(self) -> str:
        code = self.process.returncode
        if code >= 0:
            return f"exited with status {code}"
        return f"was ended by signal {-code}" + (" (SIGKILL; is memory short?)" if code == -signal.SIGKILL else "")

    def _copy(self, source: IO[str], output: TextIO) -> None:
        with source:
            for line in source:
                self.last_line = line.strip() or self.last_line
                if READY in line:
                    self.was_ready, self.is_ready, self.trouble = True, True, None
                if self.was_ready or not line.startswith(USER_ERROR):  # that one is raised by whoever checks
                    with suppress(OSError, ValueError):
                        write_line(output, line.removesuffix("\n"))


class Supervisor:
    def __init__(self, output: TextIO, on_death: Callable[[Child], None]) -> None:
        self.children: list[Child] = []
        self._output = output
        self._on_death = on_death
        self._stopping = threading.Event()
        self._watchers: dict[Child, threading.Thread] = {}

    def add(self, child: Child) -> None:
        child.start(self._output)
        self.children.append(child)
        self._watchers[child] = threading.Thread(target=self._keep_alive, args=(child,), daemon=True)
        self._watchers[child].start()

    def remove(self, child: Child) -> None:
        child.is_given_up = True
        self._watchers.pop(child).join()
        self.children.remove(child)
        child.clear_away()
        self._on_death(child)

    def stop(self) -> None:
        """The first child, which the others may need, is asked last."""
        self._stopping.set()
        for watcher in self._watchers.values():
            watcher.join()
        deadline = time.monotonic() + STOP_S
        try:
            for group in (self.children[1:], self.children[:1]):
                for child in group:
                    child.process.send_signal(child.stop_signal)
                    child.process.send_signal(signal.SIGCONT)
                for child in group:
                    with suppress(subprocess.TimeoutExpired):
                        child.process.wait(max(0.0, deadline - time.monotonic()))
        finally:
            for child in self.children:
                child.clear_away()

    def _keep_alive(self, child: Child) -> None:
        deaths, pause_s = 0, 0.0
        while not (self._stopping.wait(POLL_S) or child.is_given_up):
            if not child.has_ended():
                continue
            child.clear_away()
            self._on_death(child)
            deaths += 1
            if was_refused := child.last_line.startswith(USER_ERROR):
                child.trouble = child.last_line.removeprefix(USER_ERROR)
            elif not child.is_ready:
                child.trouble = f"The {child.name} cannot start: it {child.cause_of_death()}. {child.last_line}".strip()
            if not child.was_ready and (was_refused or deaths >= FAILED_STARTS):
                child.is_given_up = True
                child.on_given_up()
                return
            with suppress(OSError):
                write_line(self._output, f"The {child.name} {child.cause_of_death()}; starting it again.")
            if time.monotonic() - child.started_at > SHORT_LIFE_S:
                pause_s = 0.0
            if not self._stopping.wait(pause_s):
                pause_s = min(2 * pause_s + POLL_S, LONGEST_PAUSE_S)
                child.start(self._output)
