"""Several models on the same CPUs, and models that cannot be loaded."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from promptmill.core.errors import SetupError
from promptmill.core.settings import Settings
from promptmill.launcher import private_redis
from promptmill.launcher.local_service import LocalService
from promptmill.worker.time_slices import TimeSlices
from tests.harness.client import Client
from tests.harness.commands import read_lines
from tests.harness.processes import PROMPTMILL, Process, environment
from tests.harness.service import SMALL, api_url
from tests.harness.waiting import wait_until

SHORT = {"prompt": "hello", "max_tokens": 8, "ignore_eos": True, "seed": 1}
LONG = {"prompt": "hello", "max_tokens": 400, "ignore_eos": True}


def text_of(job):
    return job["choices"][0]["text"]


def resident_weight_bytes(worker):
    return sum(region.rss for region in psutil.Process(worker["pid"]).memory_maps() if ".weights" in region.path)


def test_two_models_share_the_cpus_and_the_idle_one_leaves_memory(service, tiny_model, other_tiny_model, tmp_path):
    first, last = str(tiny_model), str(other_tiny_model)
    settings = environment(data_dir=tmp_path, port=0, workers=1, max_batch=2, **SMALL)
    process = Process([*PROMPTMILL, "serve", "--model", first, "--model", last], tmp_path / "log", env=settings)
    try:
        client = Client(api_url(process))
        assert [model["id"] for model in client.get("/v1/models")["data"]] == [last, first]
        assert f"The default model is {last}" in process.log
        alone = text_of(service.generate(**SHORT))
        assert text_of(client.generate(model=first, **SHORT)) == alone != text_of(client.generate(**SHORT))
        assert client.http.post("/v1/jobs", json={"model": "another", **SHORT}).status_code == 404
        workers = {worker["model"]: worker for worker in client.workers()}
        assert workers[first]["cpus"] == workers[last]["cpus"]
        assert resident_weight_bytes(workers[first]) > 0

        endless = client.submit_batch([LONG] * 5000)
        wait_until(lambda: resident_weight_bytes(workers[first]) == 0, "the idle model's weights to go")
        assert text_of(client.generate(model=first, **SHORT)) == alone
        assert client.batch(endless)["status"] == "in_progress"

        client.post(f"/v1/batches/{endless}/cancel")
        with in_a_slice_beside(workers[first]):
            waiting = client.submit(model=first, **SHORT)
            assert client.get(f"/v1/jobs/{waiting}", wait=1)["choices"] == []
        assert text_of(client.result(waiting)) == alone
    finally:
        process.stop()


@contextmanager
def in_a_slice_beside(worker):
    command = psutil.Process(worker["pid"]).cmdline()
    with Path(f"/proc/{worker['pid']}/fd/{command[command.index('--turns-fd') + 1]}").open("r+b") as file:
        slices = TimeSlices(file.fileno())
        wait_until(lambda: slices.may_step(lambda: True), "a time slice")
        yield


def test_a_model_that_cannot_load_is_dropped_and_another_can_be_added(
    tiny_model, other_tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(private_redis, "find_server", lambda: None)  # so each worker has a queue of its own
    (empty := tmp_path / "empty").mkdir()
    with LocalService(Settings(model=str(tiny_model), data_dir=tmp_path, **SMALL)) as service:
        service.serve([str(empty)])
        with pytest.raises(SetupError, match=str(empty)):
            service.wait_until_ready()
        service.serve([str(other_tiny_model)])
        service.wait_until_ready()
        client = Client(service.url, service.api_key)
        models = [model["id"] for model in client.get("/v1/models")["data"]]
        assert models == [str(tiny_model), str(other_tiny_model)]
        batches = [client.submit_batch([{**SHORT, "model": model}] * 100) for model in models]
        assert [client.batch_result(batch)["request_counts"]["completed"] for batch in batches] == [100, 100]


def test_a_run_says_that_its_model_has_gone_and_goes_on_when_it_is_back(folder, write, tiny_model, brake):
    model = shutil.copytree(tiny_model, folder / "model")
    command = ["run", write([{"prompt": "Hi"}] * 40), "-o", "out.jsonl", "--max-tokens", 400, "--ignore-eos"]
    settings = environment(model=model, data_dir=folder / "data", workers=1, max_batch=1, **SMALL)
    brake.apply()
    run = Process([*PROMPTMILL, *command], folder / "run.log", env=settings)
    try:
        logs = lambda: "".join(path.read_text() for path in folder.glob("data/runs/*/service.log"))  # noqa: E731
        run.wait_for(lambda: "threads on CPUs" in logs(), "the worker")
        model.rename(folder / "away")
        next(process for process in run.family() if "worker" in process.cmdline()).kill()
        run.wait_for_log(f"There is no model folder or file {model}")
        brake.release()
        (folder / "away").rename(model)
        assert run.popen.wait(60) == 0, run.log
    finally:
        run.kill()
    assert len(read_lines(folder / "out.jsonl")) == 40


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    service = LocalService(Settings(data_dir=tmp_path))
    assert service.trouble() is None
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=4096))
    assert service.trouble() == f"The disk that holds {tmp_path} is full."
