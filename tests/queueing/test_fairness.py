"""Fairness, judged by the order of events. benchmarks/service/fairness.py has the timings."""

from contextlib import closing

import psutil
import pytest

from tests.harness.ledger import read_job, read_rows
from tests.harness.service import Service
from tests.harness.waiting import wait_until

ROW = {"prompt": "hello", "max_tokens": 200, "ignore_eos": True, "temperature": 1.0}


@pytest.fixture(scope="module")
def service(tmp_path_factory, tiny_model):
    with closing(Service(tmp_path_factory.mktemp("fairness"), model=tiny_model, max_batch=16)) as started:
        yield started


def test_a_job_and_a_small_batch_overtake_a_large_batch(service):
    large = service.submit_batch([ROW] * 5000)
    wait_until(lambda: service.batch(large)["request_counts"]["completed"], "the large batch to be under way")
    assert service.generate(**ROW)["status"] == "completed"
    assert service.batch_result(service.submit_batch([ROW] * 5))["request_counts"]["completed"] == 5
    assert service.batch(large)["request_counts"]["completed"] < 2500
    service.post(f"/v1/batches/{large}/cancel")
    assert service.batch_result(large)["status"] == "cancelled"


def test_a_flood_of_jobs_does_not_starve_a_batch(service):
    worker = psutil.Process(service.workers()[0]["pid"])
    with service.database.write():
        worker.suspend()  # so that the flood builds up, however fast the worker is
    flood = [service.submit(**ROW) for _ in range(200)]
    batch_id = service.submit_batch([ROW] * 2)
    wait_until(lambda: len(read_rows(service.database, batch_id)) == 2, "the batch's rows")
    worker.resume()
    service.batch_result(batch_id)
    service.result(flood[-1])
    batch_ended_at = max(row.finished_at for row in read_rows(service.database, batch_id))
    assert batch_ended_at < read_job(service.database, flood[-1]).started_at
