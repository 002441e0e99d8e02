import os
import platform
import re
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

from promptmill.core.errors import SetupError
from promptmill.core.settings import Settings
from promptmill.launcher import private_redis
from promptmill.launcher.local_service import LocalService
from promptmill.queueing.broker import TASK_NAME, interactive_queue, make_celery
from tests.harness.client import Client
from tests.harness.processes import is_alive, promptmill
from tests.harness.service import SMALL
from tests.harness.waiting import wait_until

SHORT = {"prompt": "hello", "max_tokens": 3, "ignore_eos": True}


@pytest.fixture
def no_redis(monkeypatch):
    monkeypatch.setattr(private_redis, "find_server", lambda: None)


def refusal(*arguments, **settings):
    ended = promptmill(*arguments, settings=settings)
    assert ended.returncode == 1, ended.stderr
    assert "Traceback" not in ended.stderr
    return ended.stderr.splitlines()[-1]


def test_each_worker_is_pinned_to_cpus_of_its_own(start_service):
    allowed = os.sched_getaffinity(0)
    service = start_service(workers=min(2, len(allowed)))
    pinned = [cpu for worker in service.workers() for cpu in worker["cpus"]]
    assert len(pinned) == len(set(pinned) & allowed)
    for worker in service.workers():
        for thread in psutil.Process(worker["pid"]).threads():
            assert os.sched_getaffinity(thread.id) == set(worker["cpus"])

    family = service.process.family()
    listening = [found for process in family for found in process.net_connections() if found.status == "LISTEN"]
    assert {found.laddr.ip for found in listening} == {"127.0.0.1"}
    service.process.popen.send_signal(signal.SIGINT)
    assert service.process.popen.wait(30) == 0
    assert not any(map(is_alive, family))


def test_the_private_redis_is_restarted_and_goes_with_a_killed_supervisor(start_service):
    service = start_service()
    [redis] = [process for process in service.process.family() if process.name().endswith("-server")]
    redis.kill()
    assert service.generate(**SHORT)["status"] == "completed"
    family = service.process.family()
    service.process.popen.kill()
    wait_until(lambda: not any(map(is_alive, family)), "every process to go")


def test_celery_carries_the_work_and_accepts_only_json(start_service, redis_server, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    service = start_service(redis_url=redis_server.url, wait_for_workers=False)
    with make_celery(redis_server.url, fail_fast=True) as celery:
        celery.send_task(TASK_NAME, (Marker(),), queue=interactive_queue(service.model), serializer="pickle")
    assert service.generate(**SHORT)["status"] == "completed"
    service.process.wait_for_log("application/x-python-serialize")
    assert not (tmp_path / "unpickled").exists()
    assert redis_server.client.info("commandstats")["cmdstat_lpush"]["calls"] >= 2


def test_without_redis_a_private_service_still_works_and_says_so(no_redis, tiny_model, tmp_path):
    with LocalService(Settings(model=str(tiny_model), data_dir=tmp_path, workers=2, **SMALL)) as service:
        service.wait_until_ready()
        client = Client(service.url, service.api_key)
        assert client.generate(**SHORT)["status"] == "completed"
        assert client.batch_result(client.submit_batch([SHORT] * 300))["request_counts"]["completed"] == 300
        assert len(client.workers()) == 1
        assert any("in-process transport" in notice for notice in service.notices)


def test_without_redis_serve_names_the_command_that_installs_it(no_redis, tmp_path):
    command = re.escape(f"`{private_redis.install_command()}`")
    with pytest.raises(SetupError, match=command), LocalService(Settings(data_dir=tmp_path), public=True):
        pass


@pytest.mark.parametrize(
    ("files", "system", "user", "command"),
    [
        (["apt-get"], None, 1000, "sudo apt-get update && sudo apt-get install -y redis-server"),
        (["apt-get"], None, 0, "apt-get update && apt-get install -y redis-server"),
        (["apt-get", "conda-meta/history"], None, 1000, "conda install -c conda-forge redis-server"),
        (["dnf"], "platform:el9", 1000, "sudo dnf install -y redis"),
        (["dnf"], "platform:f42", 1000, "sudo dnf install -y valkey"),
        ([], None, 1000, "conda install -c conda-forge redis-server"),
    ],
)
def test_the_command_that_installs_redis_suits_the_system(monkeypatch, tmp_path, files, system, user, command):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: user)
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: {"PLATFORM_ID": system})
    assert private_redis.install_command() == command


def test_a_model_that_cannot_load_stops_the_service(tmp_path):
    assert str(tmp_path) in refusal("serve", "--model", tmp_path, data_dir=tmp_path / "data", port=0)


@pytest.mark.parametrize("command", ["serve", "api"])
def test_listening_beyond_loopback_needs_a_key(command, tmp_path):
    assert "--api-key" in refusal(command, "--host", "0.0.0.0", data_dir=tmp_path, port=0)


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"127.0.0.1:{port}: Address already in use" in refusal("serve", port=port, data_dir=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "settings", "named"),
    [
        (["serve", "--kv-memory", "lots"], {}, "--kv-memory"),
        (["serve"], {"workers": 0}, "PROMPTMILL_WORKERS"),
        (["worker"], {}, "--redis-url"),
        (["worker", "--cpus", "9999"], {}, "goes beyond this process's CPUs"),
        (["migrate", "--database-url", "mysql://user:secret@127.0.0.1/x"], {}, "--database-url must be"),
        (["migrate", "--data-dir", sys.executable], {}, "Cannot set up the database"),
    ],
)
def test_a_wrong_setting_is_named(arguments, settings, named):
    assert named in refusal(*arguments, **settings)
