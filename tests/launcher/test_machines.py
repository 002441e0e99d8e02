"""`api` and `worker` processes that share nothing but Redis and Postgres, both behind a password and TLS."""

import shutil
from contextlib import ExitStack, closing

import pytest

from promptmill.ledger.database import Database
from tests.harness.client import Client
from tests.harness.network import HUB_ADDRESS, can_make_networks, private_network, self_signed
from tests.harness.processes import PROMPTMILL, Brake, Process, environment, promptmill
from tests.harness.servers import PASSWORD, PostgresServer, RedisServer
from tests.harness.service import SMALL, api_url
from tests.harness.trial import STREAMED, Trial, damage
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.skipif(not can_make_networks(), reason="needs root and iproute2, for network namespaces")

API_KEY = "the-key-to-the-service"


class Cluster:
    def __init__(self, folder, model, stack):
        self._folder, self._stack, self.brake = folder, stack, Brake(folder)
        self._add_machine = stack.enter_context(private_network())
        certificate = self_signed(folder, HUB_ADDRESS)
        redis = RedisServer(folder, HUB_ADDRESS, certificate)
        stack.callback(redis.kill)
        postgres = PostgresServer(HUB_ADDRESS, certificate)
        stack.callback(postgres.remove)
        self.settings = {"redis_url": redis.url, "database_url": postgres.new_database(), "model": model}
        self.processes = []
        machine = self._add_machine()
        api = self._start(machine, "api", host=machine.address, api_key=API_KEY)
        self.client = Client(api_url(api), API_KEY)
        stack.callback(self.client.http.close)
        self.database = stack.enter_context(closing(Database(self.settings["database_url"])))

    def add_worker(self, **settings):
        machine = self._add_machine()
        worker = self._start(machine, "worker", max_batch=8, **SMALL, **settings)
        worker.machine = machine
        worker.id = worker.wait_for(lambda: self.worker_ids().get(worker.pid), "the worker to register")
        return worker

    def worker_ids(self):
        return {worker["pid"]: worker["id"] for worker in self.client.workers()}

    def _start(self, machine, command, **settings):
        home = self._folder / machine.address
        settings = {**self.settings, "data_dir": home, "cache_dir": home, "log_level": "debug", **settings}
        log_path = self._folder / f"{machine.address}.log"
        variables = environment(**settings) | self.brake.variables
        self.processes.append(Process([*machine.prefix, *PROMPTMILL, command], log_path, env=variables))
        self._stack.callback(self.processes[-1].kill)
        return self.processes[-1]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, tiny_model):
    with ExitStack() as stack:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), tiny_model, stack)
        cluster.first = cluster.add_worker()
        yield cluster


def test_workers_join_leave_and_are_cut_off_in_mid_batch(cluster):
    undisturbed = Trial(cluster.client, cluster.database).results()
    cluster.brake.apply()
    first, trial = cluster.first, Trial(cluster.client, cluster.database)
    wait_until(trial.running_rows, "rows to be running")
    first.machine.cut_off()
    second = cluster.add_worker()
    wait_until(lambda: second.id in trial.running_rows(), "the new worker to take rows")
    assert second.stop() == 0
    assert second.id not in trial.running_rows()
    wait_until(lambda: not trial.running_rows(), "the lease of the worker that is cut off to end")
    assert not trial.has_ended()
    cluster.brake.release()
    first.machine.reconnect()
    assert damage(trial.results(), undisturbed) == {}
    assert cluster.worker_ids() == {first.pid: first.id}


def test_each_model_has_its_own_workers(cluster, tiny_model, tmp_path):
    other_model = str(shutil.copytree(tiny_model, tmp_path / "other-model"))
    assert cluster.client.http.post("/v1/jobs", json={"model": other_model, "prompt": "a"}).status_code == 404
    other = cluster.add_worker(model=other_model)
    for model, worker in [(other_model, other), (str(tiny_model), cluster.first)] * 3:
        assert cluster.client.generate(model=model, prompt="a", max_tokens=1)["worker"] == worker.id
    batch_id = cluster.client.submit_batch([{"model": other_model, "prompt": "a", "max_tokens": 1}] * 20)
    assert cluster.client.batch_result(batch_id)["request_counts"]["completed"] == 20
    assert other.stop() == 0


@pytest.mark.parametrize(("setting", "advice"), [("redis_url", "--redis-url"), ("database_url", "Cannot open")])
@pytest.mark.parametrize("fault", ["password", "certificate"])
def test_a_wrong_password_or_certificate_is_one_clear_line(cluster, tmp_path, setting, advice, fault):
    url = cluster.settings[setting]
    if fault == "password":
        url = url.replace("w0rd", "wr0ng")
    else:
        url = f"{url.rpartition('=')[0]}={self_signed(tmp_path, HUB_ADDRESS).path}"
    ended = promptmill("worker", settings={**cluster.settings, setting: url})
    [line] = ended.stderr.splitlines()
    assert ended.returncode == 1
    assert advice in line
    assert fault in line
    assert "w0rd" not in line
    assert "wr0ng" not in line


def test_keys_passwords_and_prompts_stay_out_of_the_logs(cluster):
    secret = "a confidential prompt"
    done = cluster.client.generate(prompt=secret, max_tokens=2)
    failed = cluster.client.generate(prompt=secret * 10_000)
    assert (done["status"], failed["status"]) == ("completed", "failed")
    cluster.first.wait_for_log(done["id"], failed["id"])
    logs = "".join(process.log for process in cluster.processes)
    assert [text for text in (secret, STREAMED["prompt"], API_KEY, PASSWORD, "w0rd") if text in logs] == []
