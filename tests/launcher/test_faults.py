"""Each fault once, on each database. benchmarks/service/faults.py piles them up at random."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

import pytest

from tests.harness import faults
from tests.harness.ledger import read_rows
from tests.harness.trial import ROWS, EmbeddingTrial, damage
from tests.harness.waiting import wait_until

MOST_STRIKES = 12  # a fault can land between two pieces of work


@pytest.fixture(scope="module")
def rigs(tmp_path_factory, tiny_model):
    with ExitStack() as stack:
        rigs = {
            kind: stack.enter_context(closing(faults.Rig(tmp_path_factory.mktemp(kind), tiny_model, kind)))
            for kind in ("sqlite", "postgres")
        }
        assert rigs["sqlite"].undisturbed == rigs["postgres"].undisturbed
        assert (
            len({text for _, text in rigs["sqlite"].undisturbed[: ROWS + 2]}) == ROWS + 1
        )  # the stream equals its job
        assert {"output_file_id 1", "error_file_id 3"} <= dict(rigs["sqlite"].undisturbed).keys()
        yield rigs


def suffer(rig, fault):
    for _ in range(MOST_STRIKES):
        rig.wait_until_whole()
        trial = rig.begin()
        wait_until(lambda trial=trial: trial.running_rows() or trial.has_ended(), "rows to be running")
        struck_at = time.time()
        disturbed = faults.strike(rig, fault, random.Random(fault.__name__))
        harm = damage(trial.results(), rig.undisturbed)
        if fault in faults.FORCE_A_RERUN:
            disturbed = any(row.attempt > 1 for row in read_rows(rig.service.database, trial.batch_id))
        recipe_jobs = trial.recipe_jobs()
        met_recipe = min(job.started_at for job in recipe_jobs) < struck_at < max(job.created_at for job in recipe_jobs)
        if (disturbed and met_recipe) or harm:
            return harm
    pytest.fail("the fault disturbed no work")


@pytest.mark.parametrize("fault", faults.FAULTS, ids=lambda fault: fault.__name__)
def test_nothing_is_lost_doubled_or_changed(rigs, fault):
    with ThreadPoolExecutor() as pool:  # both databases at once, as most of the time goes on waiting
        runs = {kind: pool.submit(suffer, rig, fault) for kind, rig in rigs.items() if faults.can_suffer(rig, fault)}
    if not runs:
        pytest.skip("needs the right to mount a file system")
    assert {kind: run.result() for kind, run in runs.items()} == {kind: {} for kind in runs}


def test_a_recipe_that_loses_its_coordinator_after_writing_rows_goes_on_from_there(rigs):
    def suffer_late(rig):
        for _ in range(MOST_STRIKES):
            rig.wait_until_whole()
            trial = rig.begin()
            recipe = partial(rig.service.batch, trial.recipe_id)
            wait_until(lambda recipe=recipe: recipe()["recipe"]["rejected"], "the recipe to write a row")
            struck_at = time.time()
            faults.strike(rig, faults.kill_the_api, random.Random(0))
            harm = damage(trial.results(), rig.undisturbed)
            if harm or recipe()["finalizing_at"] > struck_at + 1:
                return harm
        pytest.fail("the recipe ended before each strike")

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(suffer_late, rigs.values())) == [{}, {}]


def test_a_kill_inside_a_table_step_loses_and_doubles_no_row(rigs):
    """Rows end only while `pick` gives them out, so a recipe with some ended rows is inside it."""
    rows = [{"team": n % 4000, "score": n * 7919 % 12_007} for n in range(12_000)]
    best = [max(rows[team::4000], key=lambda row: row["score"]) for team in range(4000)]

    def written_despite_a_kill(rig):
        for _ in range(MOST_STRIKES):
            rig.wait_until_whole()
            batch_id = rig.service.submit_recipe({"steps": [{"pick": {"group": "team", "by": "score"}}]}, rows)
            recipe = partial(rig.service.batch, batch_id)
            wait_until(lambda recipe=recipe: (recipe()["recipe"] or {}).get("rejected"), "a row to end", every_s=0.005)
            struck_at = time.time()
            faults.strike(rig, faults.kill_the_api, random.Random(0))
            batch = rig.service.batch_result(batch_id)
            if batch["finalizing_at"] > struck_at + 1:
                return [rig.service.file_lines(batch[name]) for name in ("output_file_id", "error_file_id")]
        pytest.fail("the recipe ended before each strike")

    with ThreadPoolExecutor() as pool:
        for written, rejected in pool.map(written_despite_a_kill, rigs.values()):
            assert sorted(written, key=lambda row: row["team"]) == best
            assert len({row["score"] for row in rejected}) == len(rejected) == 8000


def test_a_batch_of_embeddings_loses_and_changes_no_vector(tmp_path, tiny_encoder):
    with closing(faults.Rig(tmp_path, tiny_encoder, "postgres", EmbeddingTrial)) as rig:
        assert len({body for _, body in rig.undisturbed}) == ROWS
        for _ in range(MOST_STRIKES):
            trial = rig.begin()
            wait_until(lambda trial=trial: trial.running_rows() or trial.has_ended(), "rows to run", every_s=0.005)
            for fault in (faults.kill_all_workers, faults.kill_redis):
                faults.strike(rig, fault, random.Random(0))
            assert damage(trial.results(), rig.undisturbed) == {}
            if any(row.attempt > 1 for row in read_rows(rig.service.database, trial.batch_id)):
                return
    pytest.fail("the faults disturbed no work")
