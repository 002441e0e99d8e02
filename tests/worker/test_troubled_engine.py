import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.harness.ledger import read_rows
from tests.harness.processes import TROUBLES


@pytest.fixture(autouse=True)
def _troubles(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", TROUBLES, prepend=os.pathsep)


def test_a_row_that_crashes_its_worker_fails_alone(start_service):
    service = start_service()
    prompts = ["a", "b", "crash", "c", "d", "e"]
    batch_id = service.submit_batch([{"prompt": prompt, "max_tokens": 50, "ignore_eos": True} for prompt in prompts])
    batch = service.batch_result(batch_id)
    rows = read_rows(service.database, batch_id)
    assert [row.state for row in rows] == ["completed", "completed", "failed", "completed", "completed", "completed"]
    assert rows[2].error["code"] == "worker_crashed"
    assert "while running nothing else" in str(service.file_lines(batch["error_file_id"]))
    assert f"{rows[2].id} runs alone" in service.log


@pytest.mark.parametrize("trouble", ["hang_once", "panic_once"])
def test_a_stuck_engine_is_restarted(start_service, trouble):
    service = start_service(stall_timeout_s=1)
    [stuck] = service.workers()
    job = service.generate(prompt=trouble, max_tokens=2)
    assert job["status"] == "completed"
    assert job["worker"] != stuck["id"]
    assert f"in {trouble}" in service.log


def test_a_step_longer_than_the_lease_on_a_busy_machine_keeps_it(start_service):
    service = start_service()
    [worker] = service.workers()
    with ExitStack() as stack:
        for _ in range(3):
            rival = stack.enter_context(subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]))
            stack.callback(rival.kill)
            os.sched_setaffinity(rival.pid, worker["cpus"])
        job = service.generate(prompt="take_long", max_tokens=2, ignore_eos=True)
    assert (job["status"], job["attempt"]) == ("completed", 1)
    assert job["timings"]["total_s"] > 4


def test_a_first_grammar_that_holds_the_gil_past_the_lease_keeps_it(start_service):
    service = start_service()
    job = service.generate(prompt="index_slowly", regex="a", max_tokens=2)
    assert (job["status"], job["attempt"]) == ("completed", 1)
    assert "died" not in service.log
