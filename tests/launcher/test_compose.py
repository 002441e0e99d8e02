"""docker-compose.yml's own commands, variables and health checks, run as plain processes."""

import os
import re
import sys
from contextlib import ExitStack
from subprocess import run

import yaml

from tests.harness.client import Client
from tests.harness.paths import ROOT
from tests.harness.processes import PROMPTMILL, Process, free_port
from tests.harness.waiting import wait_until

COMPOSE_FILE = ROOT / "docker-compose.yml"


def read_services(variables, addresses):
    text = re.sub(
        r"\$\{(\w+)(?::-([^}]*)|:\?[^}]*)?\}",
        lambda found: variables[found[1]] if found[2] is None else variables.get(found[1], found[2]),
        COMPOSE_FILE.read_text(),
    )
    for in_compose, here in addresses.items():
        assert in_compose in text
        text = text.replace(in_compose, here)
    return yaml.safe_load(text)["services"]


def is_healthy(service):
    _, program, *arguments = service["healthcheck"]["test"]
    command = [*{"promptmill": PROMPTMILL, "python": [sys.executable]}[program], *arguments]
    return run(command, env=os.environ | service["environment"], capture_output=True).returncode == 0


def test_the_compose_services_work_together(tmp_path, tiny_model, postgres_server):
    port, redis_port = free_port(), free_port()
    variables = {"PROMPTMILL_API_KEY": "key", "POSTGRES_PASSWORD": "pg", "REDIS_PASSWORD": "secret"}
    addresses = {
        "postgresql://promptmill:pg@postgres/promptmill": postgres_server.new_database(),
        "redis:6379": f"127.0.0.1:{redis_port}",
        "[redis-server,": f"[redis-server, --bind, 127.0.0.1, --port, {redis_port},",
        "0.0.0.0": "127.0.0.1",
        "8000": str(port),
    }
    services = read_services({**variables, "PROMPTMILL_MODEL": str(tiny_model)}, addresses)
    cpusets = {name: service["cpuset"] for name, service in services.items() if "cpuset" in service}
    assert cpusets == {"worker-1": 0, "worker-2": 1}

    with ExitStack() as stack:

        def start(name, *program):
            command, variables = [*program, *services[name]["command"]], services[name]["environment"]
            process = Process(command, tmp_path / f"{name}.log", env=os.environ | variables, cwd=tmp_path)
            stack.callback(process.kill)
            return process

        start("redis")
        assert start("migrate", *PROMPTMILL).popen.wait() == 0
        assert not is_healthy(services["worker-1"])
        parts = {name: start(name, *PROMPTMILL) for name in ("api", *cpusets)}
        parts["api"].wait_for(lambda: is_healthy(services["api"]), "the API")
        client = Client(f"http://127.0.0.1:{port}", "key")
        wait_until(lambda: len(client.workers()) == 2, "the workers")
        assert is_healthy(services["worker-1"])
        assert client.generate(prompt="hello", max_tokens=2)["status"] == "completed"
        assert [part.stop() for part in parts.values()] == [0, 0, 0]
