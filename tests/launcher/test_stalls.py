"""Real processes that cannot go on, and what the user is told."""

import signal
from contextlib import ExitStack, closing

import psutil
import pytest

from tests.api.helpers import ApiAlone
from tests.harness.disk import Disk
from tests.harness.processes import PROMPTMILL, Process, environment
from tests.harness.service import SMALL
from tests.harness.waiting import wait_until
from tests.tiny_models import CHAT_TEMPLATE, write_tiny_tokenizer

ROW = {"prompt": "Hello", "max_tokens": 20, "ignore_eos": True}


def stall_with(code, api, batch_id):
    def found():
        stall = api.batch(batch_id)["stall"]
        return stall and stall["code"] == code and stall["message"]

    return wait_until(found, code, every_s=0.2)


def test_the_commands_say_that_redis_is_away_and_the_batch_goes_on_when_it_is_back(
    start_service, redis_server, offline, tmp_path
):
    service = start_service(redis_url=redis_server.url)
    redis_server.kill()
    batch_id = service.submit_batch([ROW] * 3)
    waiting = Process([*PROMPTMILL, "results", batch_id, "--wait", "--server", service.url], tmp_path / "results.log")
    try:
        assert "Redis is away" in stall_with("redis_unavailable", service, batch_id)
        assert "waiting: Redis is away" in offline("status", batch_id, "--server", service.url).stdout
        waiting.wait_for_log("Note: Redis is away")
        redis_server.start()
        assert waiting.popen.wait(60) == 0
    finally:
        waiting.kill()
    assert service.batch(batch_id)["stall"] is None


def test_a_full_disk_is_named_and_loses_no_row(start_service):
    with closing(Disk()) as disk:
        if not disk.can_fill:
            pytest.skip("Mounting a small disk takes root.")
        service = start_service(data_dir=disk.path / "data")
        worker = psutil.Process(service.workers()[0]["pid"])
        with service.database.write():
            worker.suspend()
        batch_id = service.submit_batch([ROW] * 50)
        wait_until(lambda: service.batch(batch_id)["status"] == "in_progress")
        with disk.full():
            worker.resume()
            assert "full" in stall_with("database_unavailable", service, batch_id)
        assert service.batch_result(batch_id)["request_counts"] == {"total": 50, "completed": 50, "failed": 0}

        rows = [{"text": f"{number:01000}"} for number in range(8000)]

        def stalled_or_ended():
            batch = service.batch(batch_id)
            return batch if batch["stall"] or batch["status"] == "completed" else None

        for _ in range(5):  # a batch may end before the disk is full
            batch_id = service.submit_recipe({"steps": [{"keep": "text is defined"}]}, rows)
            wait_until(lambda own=batch_id: service.batch(own)["status"] != "validating", every_s=0.005)
            with disk.full():
                stall = wait_until(stalled_or_ended, "the cause")["stall"]
            if stall:
                break
        assert "full" in stall["message"]
        assert service.file_lines(service.batch_result(batch_id)["output_file_id"]) == rows
        service.close()


def test_a_worker_with_another_template_is_kept_out_and_one_with_another_kernel_goes_on(
    tiny_model, redis_server, tmp_path
):
    def start_worker(**own):
        variables = environment(**shared, **SMALL, max_batch=1, **own)
        worker = Process([*PROMPTMILL, "worker"], tmp_path / "worker.log", env=variables)
        stack.callback(worker.kill)
        return worker

    shared = {"model": str(tiny_model), "data_dir": tmp_path, "redis_url": redis_server.url}
    write_tiny_tokenizer(tmp_path / "other", chat_template=f"Be brief.{CHAT_TEMPLATE}")
    with ExitStack() as stack:
        api = stack.enter_context(closing(ApiAlone(tmp_path, **shared)))
        batch_id = api.submit_batch([ROW | {"max_tokens": 2000}] * 200)
        first = start_worker()
        first.wait_for(lambda: api.batch(batch_id)["request_counts"]["completed"], "a row")
        kernel = api.workers()[0]["kernel"]
        first.stop(signal.SIGTERM)
        before = api.batch(batch_id)

        other = start_worker(tokenizer=tmp_path / "other")
        other.wait_for(api.workers, "the other worker")
        assert f"with tokenizer {before['tokenizer']}, but" in stall_with("no_worker", api, batch_id)
        assert (api.batch(batch_id)["request_counts"], before["notices"]) == (before["request_counts"], [])
        other.stop()

        if kernel != "plain":
            start_worker(kernel="plain")
            manifest = f"/v1/batches/{batch_id}/manifest"
            wait_until(lambda: api.get(manifest)["kernel"] == f"{kernel}, plain", "its first row", every_s=0.1)
            assert api.batch(batch_id)["notices"] == []
