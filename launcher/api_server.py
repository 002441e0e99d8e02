"""Runs the Flask app under gunicorn, with a thread for every stream."""

import gc
import logging
import os
import resource
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication

from promptmill.api.app import create_app
from promptmill.core.process.logs import say_ready
from promptmill.core.process.troubles import Trouble
from promptmill.core.settings import Settings
from promptmill.launcher.preflight import url_of
from promptmill.ledger.database import UNAVAILABLE, Database, describe
from promptmill.queueing.dispatch import RECOVER_S, Dispatcher

# A thread that holds the database's write lock needs the GIL back after each row. At Python's default of 5 ms, one
# that parses a large file beside it would stretch that write past the workers' leases.
SWITCH_INTERVAL_S = 0.0005
SPARE_THREADS = 32  # for short requests, when every stream is taken
GRACEFUL_S = 1  # streams would go on for ever, and their clients can resume


class ApiServer(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: Settings, listener: socket.socket) -> None:
        self._settings = settings
        self._url = url_of(listener)
        self._fd = listener.detach()
        super().__init__()

    def run(self) -> None:
        with suppress(ValueError, OSError):  # the usual 1,024 open files are too few for the streams
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 16 * self._settings.max_streams)), hard))
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        super().run()

    def load_config(self) -> None:
        threads = self._settings.max_streams + SPARE_THREADS
        options: dict[str, Any] = {
            "bind": f"fd://{self._fd}",
            "worker_class": "gthread",
            "threads": threads,
            "worker_connections": 4 * threads,
            "keepalive": 75,  # longer than clients and proxies keep theirs, so they never write to a closed one
            "timeout": 60,
            "graceful_timeout": GRACEFUL_S,
            "loglevel": "warning",
            "worker_tmp_dir": "/dev/shm" if os.access(Path("/dev/shm"), os.W_OK) else None,
            "control_socket_disable": True,
            "worker_exit": self._on_exit,
        }
        for name in options.keys() & self.cfg.settings.keys():
            self.cfg.set(name, options[name])

    def load(self) -> Flask:
        """Called after the fork, so no thread or connection crosses it."""
        logging.getLogger("gunicorn.error").handlers = logging.root.handlers
        app = create_app(self._settings)
        threading.Thread(target=self._recover, name="recovery", daemon=True).start()
        gc.freeze()  # full collections then skip the libraries' objects
        say_ready("The API", self._url)
        return app

    def _recover(self) -> None:
        """Workers do this too, but there may be none left."""
        dispatcher = Dispatcher(Database(self._settings.database_location), self._settings.redis_location)
        trouble = Trouble("recovery_failed", "Lost jobs cannot be requeued")
        while True:
            time.sleep(RECOVER_S)
            try:
                dispatcher.recover()
            except UNAVAILABLE as error:
                trouble.note(describe(error))
            except Exception as error:
                trouble.note(type(error).__name__, error)

    def _on_exit(self, arbiter: Any, worker: Any) -> None:
        if worker.pid == os.getpid() and worker.booted:
            os._exit(os.EX_OK)  # Python would wait for the streams' threads
