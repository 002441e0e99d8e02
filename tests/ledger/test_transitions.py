import random
from dataclasses import replace

import pytest
from sqlalchemy import true

from promptmill.core.records import ENDED_STATES, job_error
from promptmill.ledger import leases, transitions
from promptmill.ledger.tables import workers
from promptmill.ledger.transitions import Ending
from tests.harness.ledger import (
    add_batch,
    add_job,
    age,
    assert_counts_add_up,
    claim,
    completion,
    outlast_leases,
    read_job,
    read_rows,
    row_ids,
    write,
)


def test_a_second_delivery_claims_nothing(database):
    job_id = add_job(database)
    assert [job.attempt for job in claim(database, [job_id])] == [1]
    assert claim(database, [job_id], "w2") == []


def test_a_superseded_attempt_cannot_store_its_outcome(database):
    job_id = add_job(database)
    [stale] = claim(database, [job_id])
    outlast_leases(database)
    assert write(database, transitions.finish, [completion(stale, "stale")]) == []
    [fresh] = claim(database, [job_id], "w2")
    endings = [completion(stale, "stale"), completion(fresh, "fresh"), completion(fresh, "again")]
    assert write(database, transitions.finish, endings) == [endings[1]]
    assert read_job(database, job_id).outcome["choices"][0]["text"] == "fresh"


@pytest.mark.parametrize("cancelled_first", [True, False])
def test_a_job_cancelled_during_a_rescue_does_not_run_again(database, cancelled_first):
    job_id = add_job(database)
    claim(database, [job_id])
    steps = [lambda: write(database, transitions.cancel, job_id), lambda: outlast_leases(database)]
    for step in steps if cancelled_first else reversed(steps):
        step()
    assert claim(database, [job_id], "w2") == []
    assert read_job(database, job_id).state == "cancelled"


def test_a_database_outage_costs_the_living_no_lease(database):
    job_id = add_job(database)
    claim(database, [job_id])
    age(database, workers.c.lease_expires_at, 3600)
    leases.reap(database)
    leases.reap(database)
    claim(database, [])
    age(database, workers.c.missed_at, 3600)
    leases.reap(database)
    assert read_job(database, job_id).state == "running"


def test_only_the_job_that_ran_alone_is_failed_for_crashes(database):
    batch_id = add_batch(database, 3)
    job_ids = row_ids(database, batch_id)
    for crash in range(transitions.CRASHES_BEFORE_FAILING):
        alone = crash >= transitions.CRASHES_BEFORE_RUNNING_ALONE
        claim(database, job_ids, lone_job_id=job_ids[1] if alone else None)
        outlast_leases(database)
    outcomes = [(row.state, row.error_code) for row in read_rows(database, batch_id)]
    assert outcomes == [("pending", None), ("failed", "worker_crashed"), ("pending", None)]


def test_a_clean_stop_blames_no_job(database):
    job_id = add_job(database)
    claim(database, [job_id])
    write(database, leases.retire, "w1", crashed=False)
    job = read_job(database, job_id)
    assert (job.state, job.crashes) == ("pending", 0)


def test_no_output_can_break_a_commit(database):
    odd = "nul \x00 surrogate \ud800"
    first, second = claim(database, row_ids(database, add_batch(database, 2)))
    finished = completion(first, odd)
    finished.outcome["choices"][0]["logprobs"] = [{"logprob": float("nan")}, {"logprob": float("-inf")}]
    write(database, transitions.finish, [finished, Ending(second.id, 1, "failed", error=job_error(odd, odd))])
    choice = read_job(database, first.id).outcome["choices"][0]
    assert (choice["text"], choice["logprobs"]) == (odd, [{"logprob": None}] * 2)
    assert read_job(database, second.id).error["message"] == odd


@pytest.mark.parametrize("seed", range(2))
def test_any_order_of_events_gives_each_row_one_outcome(database, seed):
    chance = random.Random(seed)
    batch_id = add_batch(database, 60)
    job_ids, claims, ended = row_ids(database, batch_id), [], {}

    def finish():
        endings = [completion(job) for job in chance.sample(claims, min(len(claims), 4))]
        failure = {"state": "failed", "outcome": None, "error": job_error("no", "no")}
        write(database, transitions.finish, [chance.choice([e, e, replace(e, **failure)]) for e in endings])

    def retry():
        write(database, transitions.retry_rows, batch_id, 0, 10**6)
        for job_id in [job_id for job_id, row in ended.items() if row.state != "completed"]:
            del ended[job_id]

    events = {
        lambda: claims.extend(claim(database, chance.sample(job_ids, 5), chance.choice("ab"))): 8,
        finish: 8,
        lambda: write(database, transitions.cancel, chance.choice(job_ids)): 3,
        lambda: write(database, leases.retire, chance.choice("ab"), crashed=chance.random() < 0.5): 3,
        lambda: write(database, transitions.recall, true()): 1,
        lambda: write(database, transitions.end_rows, batch_id, "cancelled", None, running=True, limit=2): 1,
        retry: 1,
    }
    for event in chance.choices(list(events), list(events.values()), k=100):
        event()
        assert_counts_add_up(database, batch_id)
        for row in read_rows(database, batch_id):
            if row.state in ENDED_STATES or row.id in ended:
                assert ended.setdefault(row.id, row) == row
    assert any(row.state == "completed" for row in ended.values())
