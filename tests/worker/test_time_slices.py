"""The locks belong to processes, so each side of a test is one."""

import math
import multiprocessing
import tempfile

import pytest

from promptmill.worker import time_slices
from promptmill.worker.time_slices import TimeSlices


class Side:
    def __init__(self, fd):
        self._pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(target=self._obey, args=(fd, theirs), daemon=True)
        self.process.start()

    def __call__(self, order):
        self._pipe.send(order)
        return self._pipe.recv()

    @staticmethod
    def _obey(fd, pipe):
        own = TimeSlices(fd)
        orders = {"bulk": lambda: own.may_step(lambda: False), "urgent": lambda: own.may_step(lambda: True)}
        while order := pipe.recv():
            pipe.send((orders.get(order) or getattr(own, order))())


@pytest.fixture
def sides(monkeypatch):
    started = []

    def start(long_slice_s):
        monkeypatch.setattr(time_slices, "SHORT_SLICE_S", 0)
        monkeypatch.setattr(time_slices, "LONG_SLICE_S", long_slice_s)
        started.extend(Side(file.fileno()) for _ in range(2))
        return started

    with tempfile.TemporaryFile() as file:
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
