"""A real pipeline, over gloo, whose stages are threads: a process for each would spend seconds importing torch."""

from concurrent.futures import Future
from contextlib import closing, contextmanager
from threading import Semaphore, Thread

from promptmill.core.settings import Settings
from promptmill.worker.stages.address import free_loopback_address
from promptmill.worker.stages.head import load_head
from promptmill.worker.stages.stage import Stage
from tests.harness.waiting import DEADLINE_S


def settings_for(model, **changes):
    return Settings(**{"model": str(model), "threads": 1, **changes})


def in_thread(action, *arguments):
    future = Future()

    def run():
        try:
            future.set_result(action(*arguments))
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def start_stage(address, settings, layers, on_progress=lambda: None, on_joined=lambda: None):
    return in_thread(Stage(settings, layers).serve, address, on_joined, on_progress)


@contextmanager
def pipeline(model, layers=("1/2", "2/2"), on_stages=None, **settings):
    """Yields the head's engine. `on_stages` are settings that the head does not share."""
    address, settings = free_loopback_address(), settings_for(model, stages=len(layers), **settings)
    stage_settings, joined = settings.replace(**on_stages or {}), Semaphore(0)
    stages = [start_stage(address, stage_settings, part, on_joined=joined.release) for part in layers[1:]]
    with closing(load_head(settings, layers[0], address)) as engine:
        # A stage whose head closes during the handshake would try to join again, instead of returning.
        assert all(joined.acquire(timeout=DEADLINE_S) for _ in stages)
        yield engine
    for stage in stages:
        stage.result(DEADLINE_S)
