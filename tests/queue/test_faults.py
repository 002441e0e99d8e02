"""Each fault once, on each database. benchmarks/faults.py piles them up at random."""

import random
from contextlib import closing

import pytest

from tests.harness.faults import FAULTS, Rig, can_suffer
from tests.harness.trial import ROWS, damage
from tests.harness.waiting import wait_until


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def rig(request, tmp_path_factory, tiny_model):
    with closing(Rig(tmp_path_factory.mktemp("rig"), tiny_model, request.param)) as rig:
        assert len({text for _, text in rig.undisturbed}) == ROWS + 1  # only the stream's text equals another
        yield rig


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_nothing_is_lost_doubled_or_changed(rig, fault):
    if not can_suffer(rig, fault):
        pytest.skip("needs Postgres, or the right to mount a file system")
    rig.wait_until_whole()
    trial = rig.begin()
    wait_until(trial.running_rows, "rows to be running")
    fault(rig, random.Random(fault.__name__))
    rig.wait_until_whole()
    assert damage(trial.results(), rig.undisturbed) == {}
