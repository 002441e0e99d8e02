"""A worker process: one engine on the main thread, and the threads that serve it."""

import gc
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

from promptmill.core.errors import SetupError
from promptmill.core.ids import new_id
from promptmill.core.process.logs import say_ready
from promptmill.core.process.troubles import Trouble
from promptmill.core.providers import HOSTED, Provider
from promptmill.core.records import Variant
from promptmill.core.settings import Settings
from promptmill.ledger import batches
from promptmill.ledger.database import UNAVAILABLE, Database
from promptmill.models.encoders.recognition import is_encoder
from promptmill.models.errors import ModelError
from promptmill.models.source import resolve_model
from promptmill.worker.consumer import consume
from promptmill.worker.cpus import Share, format_cpus
from promptmill.worker.engine.interface import Engine
from promptmill.worker.engine_loop import EngineLoop
from promptmill.worker.feeder import Feeder
from promptmill.worker.intake import Intake
from promptmill.worker.libraries import deciding_libraries
from promptmill.worker.publisher import Publisher
from promptmill.worker.recorder import Recorder
from promptmill.worker.stages.address import Address
from promptmill.worker.stages.errors import PipelineBroken
from promptmill.worker.time_slices import TimeSlices

SHUTDOWN_S = 5  # then the process ends, and its lease gives the jobs back
HELD_UP_AFTER_S = 8

log = logging.getLogger(__name__)


def open_hosted_engine(provider: Provider, settings: Settings, requests_fd: int | None) -> Engine:
    """`requests_fd` is of the count that a service's hosted workers share."""
    from promptmill.worker.engine.hosted.allowance import Allowance
    from promptmill.worker.engine.hosted.engine import HostedEngine

    most = settings.max_hosted_requests
    return HostedEngine(provider, settings, None if most is None else Allowance(most, requests_fd))


def open_engine(settings: Settings, layers: str | None, head: Address) -> Engine:
    """`layers` and `head` apply to the head of a pipeline."""
    log.info("Loading %s", settings.model)
    # The engines are imported only now that the process is pinned.
    source = resolve_model(settings.model, settings.revision, settings.cache_dir, settings.adapter)
    if not settings.model_class and is_encoder(source):
        if settings.stages > 1:
            raise SetupError(f"PROMPTMILL_STAGES applies to language models, and {source.name} is an encoder.")
        from promptmill.worker.engine.encoding.loading import load_encoder_engine

        # Tokenizing is a fair part of an encoder's work. On one thread it would hold up the kernels' others for longer.
        os.environ |= {"TOKENIZERS_PARALLELISM": "true", "RAYON_NUM_THREADS": str(settings.threads or 1)}
        return load_encoder_engine(source, settings)
    if settings.stages > 1:
        from promptmill.worker.stages.head import load_head  # it imports torch

        return load_head(settings, layers, head)
    from promptmill.worker.engine.loading import load_engine

    return load_engine(settings)


def work(settings: Settings, share: Share, engine: Engine, slices_fd: int | None = None) -> NoReturn:
    """Serve jobs until SIGTERM or SIGINT, or until a part breaks."""
    info, worker_id = engine.info, new_id("worker_")
    variant = Variant(info.model, info.commit, info.precision, info.tokenizer)
    database = Database(settings.database_location, sync_commits=False)
    notices = [*info.notices, *_stranded_batches(database, variant)]
    for notice in notices:
        log.warning("%s", notice)
    identity = {"id": worker_id, "hostname": socket.gethostname(), "pid": os.getpid(), "cpus": share.cpus}

    publisher = Publisher(settings.redis_location)
    libraries = {} if info.kernel == HOSTED else deciding_libraries(info.precision)
    recorder = Recorder(database, {**asdict(info), **identity, "notices": notices, "libraries": libraries}, publisher)
    time_slices = None if slices_fd is None else TimeSlices(slices_fd)
    loop = EngineLoop(engine, recorder, publisher, settings.stall_timeout_s, time_slices)
    feeder = Feeder(database, settings.redis_location, variant, loop, engine)
    intake = Intake(engine, recorder, loop, feeder.hurry)
    held_up = Trouble("worker_held_up", "The worker is slow or stuck, and restarts after PROMPTMILL_STALL_TIMEOUT_S")
    recorder.troubles += [*feeder.troubles, held_up, *getattr(engine, "troubles", ())]

    def on_ready() -> None:
        with suppress(*UNAVAILABLE):  # whoever hears that the worker is ready may at once look for its lease
            for claim in recorder.tick():
                loop.cancel(claim)
        feeder.hurry()
        details = f"in {info.precision} ({info.kernel}), {info.threads} threads on CPUs {format_cpus(share.cpus)}"
        say_ready(f"Worker {worker_id}", f"{info.model} {'at its provider' if info.kernel == HOSTED else details}")

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.stop())
    _start_vital("recorder", lambda: recorder.run(loop.cancel))
    _start_vital("feeder", feeder.run)
    _start_vital("consumer", lambda: consume(settings.redis_location, variant, worker_id, intake.take, on_ready))
    _start_vital("watchdog", lambda: _watch(intake, recorder, held_up, settings.stall_timeout_s))
    if settings.redis_location:
        _start_vital("publisher", publisher.run)

    gc.freeze()  # or each full collection would hold up the engine to look at the libraries' objects again
    crashed = lost_a_stage = False
    try:
        loop.run()
    except PipelineBroken as error:
        log.warning("The pipeline broke: %s", error)
        crashed = lost_a_stage = not loop.was_stopped
    except ModelError as error:
        log.error("%s", error)
        crashed = True
    except BaseException:  # a panic in a Rust library is no Exception
        log.exception("The engine broke")
        crashed = True
    signal.alarm(SHUTDOWN_S)
    recorder.retire(crashed=crashed)
    engine.close()
    if lost_a_stage:
        _start_afresh(loop)
    os._exit(os.EX_SOFTWARE if crashed else os.EX_OK)  # Celery's threads hold nothing that SQL lacks


def _start_afresh(loop: EngineLoop) -> None:
    """Runs the same command in this process's place, so that a pipeline forms again even without a supervisor."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    if not loop.was_stopped:
        signal.alarm(0)
        for path in Path("/dev/fd").iterdir():
            if int(path.name) > sys.stderr.fileno() and not path.is_file():  # gloo's sockets, but not the folder's lock
                with suppress(OSError):
                    os.set_inheritable(int(path.name), False)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _start_vital(name: str, target: Callable[[], None]) -> None:
    """A worker that lives on without one of its threads would hold jobs for ever."""

    def run() -> None:
        try:
            target()
            log.error("The %s thread ended", name)
        except BaseException:
            log.exception("The %s thread broke", name)
        os._exit(os.EX_SOFTWARE)

    threading.Thread(target=run, name=name, daemon=True).start()


def _watch(intake: Intake, recorder: Recorder, held_up: Trouble, timeout_s: float) -> None:
    """Returns when a preparation is stuck. The engine's loop ends a stuck step by itself."""
    while (preparing_s := intake.longest_preparation_s()) < timeout_s:
        if (stepping_s := time.monotonic() - recorder.reported_at) > HELD_UP_AFTER_S:
            held_up.note(f"one step of the model has taken {stepping_s:.0f} s")
        elif preparing_s > HELD_UP_AFTER_S:
            held_up.note(f"tokenizing a job or compiling its constraint has taken {preparing_s:.0f} s")
        time.sleep(min(1, timeout_s / 4))
    log.error("Tokenizing a job has taken over %g s", timeout_s)


def _stranded_batches(database: Database, variant: Variant) -> list[str]:
    with suppress(*UNAVAILABLE), database.read() as connection:
        return [
            f"{batch_id} began on commit {its.commit} in {its.precision} with tokenizer {its.tokenizer or 'unknown'},"
            " and needs another worker than this."
            for batch_id, its in batches.pinned_variants(connection, variant.model).items()
            if its._replace(tokenizer=its.tokenizer or variant.tokenizer) != variant
        ]
    return []
