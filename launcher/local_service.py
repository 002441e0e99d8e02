"""The whole service on this machine: Redis, the API and the workers, under one supervisor."""

import logging
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Self, TextIO

from promptmill.core.data_folder import CELL_USERS_FILE, DATABASE_FILE, LOCK_FILE, LOG_FILE, REDIS_SOCKET
from promptmill.core.errors import SetupError
from promptmill.core.process.locks import lock_file, mark_in_use
from promptmill.core.process.logs import log_handler
from promptmill.core.settings import Settings
from promptmill.launcher import preflight, private_redis
from promptmill.launcher.demand import Demand
from promptmill.launcher.supervisor import Child, Supervisor
from promptmill.ledger import leases, space
from promptmill.ledger.database import UNAVAILABLE, Database, sqlite_location
from promptmill.migrations.folders import upgrade_in_folder
from promptmill.migrations.upgrade import upgrade
from promptmill.models.errors import ModelError
from promptmill.worker import cpus
from promptmill.worker.stages.address import free_loopback_address

LOCK_WAIT_S = 5.0  # for the processes of a service that was just killed to go
FULL_DISK_BYTES = 2**18  # a failed write may leave this much free


class LocalService:
    """A context manager. On entry `url` takes requests, which wait until the API is up; the model may still be loading.

    By default the service is private: a free loopback port, a random `api_key`, and its log in the data folder.
    """

    def __init__(self, settings: Settings, *, public: bool = False, needs_model: bool = True) -> None:
        self._public, self._needs_model = public, needs_model
        if not public:
            settings = settings.replace(host="127.0.0.1", port=0, api_key=secrets.token_urlsafe(24))
        self.settings = settings
        self.api_key = next(iter(settings.api_keys), None)
        self.log_path = settings.data_dir.expanduser().resolve() / LOG_FILE
        self._notices: list[str] = []
        self._shared_fds: list[int] = []
        self._places: list[tuple[list[cpus.Share], int]] = []  # each model has a worker in each, in time slices
        self._workers: dict[str, list[Child]] = {}  # by model, with their stages
        self._demand = Demand(settings)
        self._identities: dict[str, object] = {}  # by model: of its files, when its workers started

    def __enter__(self) -> Self:
        with ExitStack() as self._stack:
            self._start()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    @property
    def ready(self) -> bool:
        """Whether the API has started and every worker has loaded its model."""
        return all(child.was_ready for child in self._supervisor.children)

    @property
    def notices(self) -> list[str]:
        """For the user. A worker's appear once it is ready."""
        found = list(self._notices)
        with suppress(*UNAVAILABLE), self._database.read() as connection:
            found += [notice for worker in leases.live_workers(connection) for notice in worker.notices]
        return list(dict.fromkeys(found))

    def serve(self, models: Iterable[str]) -> None:
        """Starts workers for those that have none yet, and new ones for a private model whose files have changed.

        Requests can name them at once, and wait while they load.
        """
        for model in models:
            settings = self.settings.for_model(model)
            provider = settings.provider_of(model)
            identity = None if self._public or provider else _identity(settings)
            if model in self._workers and identity == self._identities[model]:
                continue
            if provider:
                preflight.check_hosted_model(provider, settings)
            self._stop_workers(model)
            self._identities[model] = identity
            if model != self.settings.model:
                with self._database.write() as connection:
                    leases.expect_model(connection, model)
                self._stack.callback(self._forget_if_never_loaded, model)
            if provider:
                self._start_hosted_worker(model)
                continue
            places = self._places
            if settings.stages > 1 and is_an_encoder(settings):  # it is small, and runs whole on each pipeline's CPUs
                settings = settings.replace(stages=1)
                places = [([cpus.joined(shares)], slices_fd) for shares, slices_fd in places]
            self._workers[model] = [child for place in places for child in self._start_worker(settings, *place)]

    def serve_on_demand(self) -> None:
        """Starts and stops the workers of the hosted models that only requests have named. Call it often."""
        if not self.settings.provider:
            return
        with suppress(*UNAVAILABLE):
            with self._database.read() as connection:
                starting, stopping = self._demand.changes(connection, set(self._workers))
            for model in starting:
                self._start_hosted_worker(model)
            for model in stopping:
                self._stop_workers(model)
                with self._database.write() as connection:
                    leases.forget_model(connection, model)

    def check(self) -> None:
        """Raises if a part cannot start, as when a model is missing. Without any but the default, the rest goes on."""
        failed = next((child for child in self._supervisor.children if child.is_given_up), None)
        if failed is None:
            return
        for model, children in list(self._workers.items()):
            if failed in children and model != self.settings.model:
                self._stop_workers(model)
                self._forget_if_never_loaded(model)
        raise SetupError(failed.trouble)

    def trouble(self) -> str | None:
        """What keeps the workers from going on, as far as it can be seen from here. They keep trying."""
        with suppress(OSError):
            if not self.settings.database_url and shutil.disk_usage(self.log_path.parent).free < FULL_DISK_BYTES:
                return f"The disk that holds {self.log_path.parent} is full."
        workers = (child for children in self._workers.values() for child in children)
        return next((child.trouble for child in workers if child.trouble and child.was_ready), None)

    def wait_until_ready(self) -> None:
        while not self.ready:
            self.check()
            time.sleep(0.02)

    def _start(self) -> None:
        for provider in self.settings.providers.values() if self._public else ():
            preflight.check_hosted_model(provider, None)
        server = None if self.settings.redis_location else private_redis.find_server()
        if self.settings.redis_location:
            preflight.check_redis(self.settings.redis_location)
        elif server is None:
            self._do_without_redis()
        listener = self._stack.enter_context(preflight.listen(self.settings))
        self.url = preflight.url_of(listener)
        if not self.settings.database_url:
            upgrade_in_folder(self.log_path.with_name(DATABASE_FILE), LOCK_WAIT_S)
            self._lock_data_dir()
        self._supervisor = Supervisor(sys.stderr if self._public else self._open_log(), self._take_back_jobs)
        self._open_database(is_ours_alone=not self.settings.database_url and not self.settings.redis_url)
        self._stack.callback(self._supervisor.stop)
        if server:
            self._start_redis(server)
        # The socket stays open here, so that requests wait for a restarted API instead of being refused.
        api = self._start_part("API", self.settings, ["--listen-fd", str(listener.fileno())], listener.fileno())
        api.on_given_up = listener.close  # or those requests would wait for ever
        if not self._public:
            api.stop_signal = signal.SIGKILL  # its one client has finished, and gunicorn would wait for it
        shares, stages = self._shares(), self.settings.stages
        for first in range(0, len(shares), stages):
            slices = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._places.append((shares[first : first + stages], slices.fileno()))
        self._requests_fd = self._stack.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
        self.serve([self.settings.model] if self._needs_model else [])

    def _start_worker(self, settings: Settings, shares: list[cpus.Share], slices_fd: int) -> Iterator[Child]:
        """With a share for each of its stages."""
        head = ["--head", str(free_loopback_address())] if len(shares) > 1 else []
        for number, share in enumerate(shares, 1):
            arguments = ["--cpus", cpus.format_cpus(share.cpus), "--threads", str(share.threads)]
            arguments += [*head, "--layers", f"{number}/{len(shares)}"] if head else []
            if number == 1:
                yield self._start_part("worker", settings, [*arguments, "--turns-fd", str(slices_fd)], slices_fd)
            else:
                yield self._start_part("stage", settings, arguments)

    def _start_hosted_worker(self, model: str) -> None:
        """It mostly waits, so it has no CPUs or time slices of its own."""
        settings, fd = self.settings.for_model(model).replace(stages=1), self._requests_fd
        self._workers[model] = [self._start_part("worker", settings, ["--requests-fd", str(fd)], fd)]

    def _stop_workers(self, model: str) -> None:
        for child in self._workers.pop(model, ()):
            self._supervisor.remove(child)

    def _forget_if_never_loaded(self, model: str) -> None:
        with suppress(*UNAVAILABLE), self._database.write() as connection:
            leases.forget_expected_model(connection, model)

    def _do_without_redis(self) -> None:
        install = f"`{private_redis.install_command()}`"
        if self._public:
            raise SetupError(
                f"No redis-server or valkey-server is on PATH. Run {install}, or set PROMPTMILL_REDIS_URL."
            )
        self.settings = self.settings.replace(workers=1)
        self._notices.append(
            f"Found no Redis, so one worker runs on Celery's in-process transport. To get it: {install}."
        )

    def _shares(self) -> list[cpus.Share]:
        allowed, quota = cpus.allowed_cpus(), cpus.cpu_quota()
        nodes = cpus.topology(allowed)
        shares = cpus.share_out(nodes, quota, self.settings.workers, self.settings.threads)
        if (stages := self.settings.stages) > 1:
            pipelines = self.settings.workers or max(1, len(shares) // stages)
            shares = cpus.share_out(nodes, quota, pipelines * stages, self.settings.threads)
        threads, usable = sum(share.threads for share in shares), min(len(allowed), quota or len(allowed))
        if threads > usable:
            self._notices.append(
                f"{threads} threads share {usable} CPUs, which is slow. "
                "See PROMPTMILL_WORKERS, PROMPTMILL_STAGES and PROMPTMILL_THREADS."
            )
        return shares

    def _open_database(self, is_ours_alone: bool) -> None:
        self._database = Database(self.settings.database_location)
        self._stack.callback(self._database.close)
        if self.settings.cell_database:
            upgrade_in_folder(self.settings.cell_database.expanduser(), LOCK_WAIT_S)
            with closing(Database(sqlite_location(self.settings.cell_database))) as shared:
                upgrade(shared)
            mark_in_use(self._open(self.settings.cell_database.expanduser().with_name(CELL_USERS_FILE)))
        if not upgrade(self._database) and is_ours_alone:
            with suppress(*UNAVAILABLE), self._database.write() as connection:
                leases.end_all(connection)
        if self._public:  # a run's database goes with its folder
            space.make_shrinkable(self._database)

    def _take_back_jobs(self, child: Child) -> None:
        """We saw it die, so its jobs need not wait for its lease to end."""
        with suppress(*UNAVAILABLE), self._database.write() as connection:
            leases.retire_crashed_process(connection, socket.gethostname(), child.process.pid)

    def _lock_data_dir(self) -> None:
        """The children inherit the lock, so it is free only when the last of them has gone."""
        lock = self._open(self.log_path.with_name(LOCK_FILE))
        if not lock_file(lock, LOCK_WAIT_S):
            raise SetupError(f"Another Promptmill is using {self.log_path.parent}. See PROMPTMILL_DATA_DIR.")
        if os.fstat(lock.fileno()).st_nlink:
            self._shared_fds.append(lock.fileno())
        else:  # the folder was removed while we waited
            self._lock_data_dir()

    def _open_log(self) -> TextIO:
        """It also gets what this process says of lost workers, which would otherwise land among a command's output."""
        file = self._open(self.log_path)
        mark_in_use(file)  # with a database elsewhere, nothing else shows that the folder is in use
        logger, handler = logging.getLogger(leases.__name__), log_handler(self.settings, "run", file)
        logger.addHandler(handler)
        self._stack.callback(logger.removeHandler, handler)
        return file

    def _open(self, path: Path) -> TextIO:
        folder = path.parent
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = path.open("a", encoding="utf-8")
        except OSError as error:
            raise SetupError(f"Cannot write to {folder}: {error.strerror}. See PROMPTMILL_DATA_DIR.") from error
        self._stack.push(lambda *_: _close_quietly(file))
        return file

    def _start_redis(self, server: str) -> None:
        socket_path = self.log_path.with_name(REDIS_SOCKET)
        if self.settings.database_url or not private_redis.suits_a_socket(socket_path):
            parent = None if private_redis.suits_a_socket(Path(tempfile.gettempdir(), "x" * 32)) else "/tmp"
            folder = tempfile.TemporaryDirectory(prefix="promptmill-", dir=parent)
            socket_path = Path(self._stack.enter_context(folder), REDIS_SOCKET)
        redis = Child("Redis server", private_redis.server_command(server, socket_path), os.environ, self._shared_fds)
        self._supervisor.add(redis)
        while not private_redis.is_listening(socket_path):
            self.check()
            time.sleep(0.005)
        redis.was_ready = True
        self.settings = self.settings.replace(redis_url=f"unix://{socket_path}")

    def _start_part(self, name: str, settings: Settings, arguments: list[str], *fds: int) -> Child:
        # -P keeps the user's folder off the import path, where a file such as jobs.py could shadow a module.
        command = [sys.executable, "-P", "-m", "promptmill.cli.main", name.lower(), *arguments, "--supervised"]
        environment = {**os.environ, **settings.as_environment()}
        child = Child(name, command, environment, [*self._shared_fds, *fds])
        self._supervisor.add(child)
        return child


def is_an_encoder(settings: Settings) -> bool:
    """False for a model that cannot be opened. Whoever loads it says why."""
    from promptmill.models.encoders.recognition import is_encoder
    from promptmill.models.source import resolve_model

    with suppress(ModelError):
        return not settings.model_class and is_encoder(
            resolve_model(settings.model, settings.revision, settings.cache_dir)
        )
    return False


def _identity(settings: Settings) -> object:
    from promptmill.models.identity import paths_identity

    try:
        return paths_identity(settings)
    except ModelError as error:
        raise SetupError(str(error)) from None


def _close_quietly(file: TextIO) -> None:
    with suppress(OSError):  # the disk may be full
        file.close()
