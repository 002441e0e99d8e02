"""A head and a stage in network namespaces of their own, with nothing but each other to restart them."""

from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from promptmill.core.process.logs import READY
from promptmill.ledger.database import Database
from promptmill.migrations.upgrade import upgrade
from tests.harness.client import Client
from tests.harness.network import HUB_ADDRESS, can_make_networks, private_network, self_signed
from tests.harness.processes import PROMPTMILL, Brake, Process, environment
from tests.harness.servers import RedisServer
from tests.harness.service import SMALL, api_url
from tests.harness.trial import Trial, damage
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.skipif(not can_make_networks(), reason="needs root and iproute2, for network namespaces")

LISTEN = "0A"  # the state, as /proc/net/tcp writes it


class Cluster:
    def __init__(self, folder, model, stack):
        self._folder, self._stack, self.brake = folder, stack, Brake(folder)
        add_machine = stack.enter_context(private_network())
        redis = RedisServer(folder, HUB_ADDRESS, self_signed(folder, HUB_ADDRESS))
        stack.callback(redis.kill)
        self._settings = {"model": model, "redis_url": redis.url, "database_url": f"sqlite:///{folder}/db", **SMALL}
        self.database = stack.enter_context(closing(Database(self._settings["database_url"])))
        upgrade(self.database)
        self.head_machine, self.stage_machine = add_machine(), add_machine()
        address = ["--head", self.head_machine.address]
        self.stage = self._start(self.stage_machine.prefix, "stage", "--layers", "1", *address)
        self.head = self._start(self.head_machine.prefix, "worker", "--stages", "2", "--layers", "0", *address)
        self.client = Client(api_url(self._start([], "api")))
        stack.callback(self.client.http.close)

    def trial_under_way(self):
        self.brake.apply()
        trial = Trial(self.client, self.database)
        self.head.wait_for(trial.running_rows, "rows to be running")
        return trial

    def _start(self, prefix, command, *arguments):
        variables = environment(**self._settings, cache_dir=self._folder / command) | self.brake.variables
        process = Process([*prefix, *PROMPTMILL, command, *arguments], self._folder / f"{command}.log", env=variables)
        self._stack.callback(process.kill)
        return process


@pytest.fixture(scope="module")
def unsplit(service):
    return Trial(service, service.database).results()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, tiny_model, unsplit):
    """`unsplit` comes first, because its service cannot be reached from the private network."""
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("pipeline"), tiny_model, stack)


def test_each_listens_only_on_its_own_address(cluster):
    for process, machine in [(cluster.head, cluster.head_machine), (cluster.stage, cluster.stage_machine)]:
        process.wait_for_log(READY)
        tables = "".join(Path(f"/proc/{process.pid}/net/{table}").read_text() for table in ("tcp", "tcp6"))
        listening = {row[1].partition(":")[0] for row in map(str.split, tables.splitlines()) if row[3] == LISTEN}
        assert listening == {bytes(map(int, machine.address.split(".")))[::-1].hex().upper()}


def test_nothing_is_lost_when_the_stage_is_killed(cluster, unsplit):
    trial = cluster.trial_under_way()
    cluster.stage.kill()
    cluster.brake.release()
    cluster.stage.start()
    cluster.head.wait_for_log("took back job_", "the connection to the stage with layer 1")
    assert damage(trial.results(), unsplit) == {}


def test_nothing_is_lost_when_the_stage_falls_silent(cluster, unsplit):
    trial = cluster.trial_under_way()
    cluster.stage_machine.cut_off()
    cluster.brake.release()
    wait_until(lambda: not trial.running_rows(), "the rows to be requeued")
    cluster.head.wait_for_log("was silent for")
    assert not trial.has_ended()
    cluster.stage_machine.reconnect()
    assert damage(trial.results(), unsplit) == {}
    assert "Traceback" not in cluster.head.log + cluster.stage.log
    assert (cluster.stage.stop(), cluster.head.stop()) == (0, 0)
