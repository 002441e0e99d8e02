"""The locks belong to processes, so each side of a test is one."""

import math
import multiprocessing
import os

import pytest

from promptmill.worker import time_slices
from promptmill.worker.time_slices import TimeSlices


class Side:
    def __init__(self, path, long_slice_s):
        self._pipe, theirs = multiprocessing.Pipe()
        # After the engine's tests, this process may be too large to fork.
        context = multiprocessing.get_context("spawn")
        self.process = context.Process(target=self._obey, args=(path, long_slice_s, theirs), daemon=True)
        self.process.start()

    def __call__(self, order):
        self._pipe.send(order)
        return self._pipe.recv()

    @staticmethod
    def _obey(path, long_slice_s, pipe):
        time_slices.SHORT_SLICE_S, time_slices.LONG_SLICE_S = 0, long_slice_s
        own = TimeSlices(os.open(path, os.O_RDWR | os.O_CREAT))
        orders = {"bulk": lambda: own.may_step(lambda: False), "urgent": lambda: own.may_step(lambda: True)}
        while order := pipe.recv():
            pipe.send((orders.get(order) or getattr(own, order))())


@pytest.fixture
def sides(tmp_path):
    started = []

    def start(long_slice_s):
        started.extend(Side(tmp_path / "slices", long_slice_s) for _ in range(2))
        return started

    yield start
    for side in started:
        side.process.kill()
        side.process.join()


def test_a_slice_lasts_until_its_work_or_its_process_ends(sides):
    first, second = sides(long_slice_s=math.inf)
    assert [first("bulk"), second("bulk"), first("bulk")] == [True, False, True]
    assert (first("is_anothers"), second("is_anothers")) == (False, True)
    first("leave")
    assert [second("bulk"), first("bulk")] == [True, False]
    second.process.kill()
    second.process.join()
    assert first("bulk")


def test_a_slice_that_is_over_passes_on_only_if_another_waits(sides):
    first, second = sides(long_slice_s=0)
    assert [first("bulk"), first("bulk"), second("bulk")] == [True, True, False]
    assert [first("bulk"), first("bulk"), second("bulk")] == [False, False, True]
    assert not first("bulk")
    first("leave")
    assert second("bulk")


def test_an_interactive_job_cuts_a_long_slice_short(sides):
    first, second = sides(long_slice_s=math.inf)
    assert [first("bulk"), second("urgent"), first("bulk"), second("urgent")] == [True, False, False, True]
    assert [first("bulk"), second("urgent")] == [False, True]
