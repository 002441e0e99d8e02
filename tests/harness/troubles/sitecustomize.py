"""With this folder on PYTHONPATH, a worker's real engine misbehaves while it runs a job with one of these prompts.

While the file that BRAKE_FILE names exists, each step also waits for the seconds in it.
"""

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def hang_once():
    marker = Path(os.environ["PROMPTMILL_DATA_DIR"], "has-hung")
    if not marker.exists():
        marker.touch()
        sum(range(10**15))  # never lets go of the GIL


def panic_once():
    marker = Path(os.environ["PROMPTMILL_DATA_DIR"], "has-panicked")
    if not marker.exists():
        marker.touch()
        raise BaseException  # as a Rust library's panic is


def take_long():
    from promptmill.ledger.leases import GRACE_S, LEASE_S

    deadline = time.monotonic() + LEASE_S + 2 * GRACE_S
    while time.monotonic() < deadline:
        pass


def index_slowly():
    from promptmill.ledger.leases import GRACE_S, LEASE_S

    ctypes.PyDLL(None).sleep(int(2 * LEASE_S + 2 * GRACE_S))  # PyDLL keeps the GIL


def make_trouble():
    from promptmill.worker.engine.engine import LanguageEngine
    from promptmill.worker.engine.interface import Started

    troubles = {trouble.__name__: trouble for trouble in (crash, hang_once, panic_once, take_long)}
    prepare, step, due = LanguageEngine.prepare, LanguageEngine.step, {}

    def troubled_prepare(engine, task):
        due[task.job_id] = troubles.get(task.request.prompt)
        if task.request.prompt == index_slowly.__name__:
            index_slowly()
        return prepare(engine, task)

    def troubled_step(engine):
        with suppress(KeyError, FileNotFoundError):
            time.sleep(float(Path(os.environ["BRAKE_FILE"]).read_text() or 0))
        events = step(engine)
        for event in events:
            if isinstance(event, Started) and (trouble := due.pop(event.job_id, None)):
                trouble()
        return events

    LanguageEngine.prepare, LanguageEngine.step = troubled_prepare, troubled_step


if "worker" in sys.orig_argv:
    make_trouble()
