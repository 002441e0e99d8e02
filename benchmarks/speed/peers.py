"""Runs a workload on a peer that install_peers.sh has installed. Each returns generated tokens a second."""

import json
import os
import socket
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx

from promptmill.cli.bench.drive import as_completions
from promptmill.cli.bench.workloads import WARM_UP, Body, Workload
from promptmill.client.connection import Client

_LLAMA_SLOTS = 32


def warm_up_for(workload: Workload) -> Body:
    """It has the instruction that the rows share, if they do. The peers share no prefix among rows that arrive
    together, so with a cold cache they would compute it again and again, as they would not over a night's run."""
    first, second = (body["messages"][0] for body in workload.with_rows(2).bodies())
    messages = [first, *WARM_UP["messages"][1:]] if first == second else WARM_UP["messages"]
    return WARM_UP | {"messages": messages, "temperature": 0}


def openvino(folder: Path, model: str, threads: int, workload: Workload, avx2_only: bool = False) -> float:
    with tempfile.NamedTemporaryFile("w") as requests:
        requests.writelines(json.dumps(body) + "\n" for body in [warm_up_for(workload), *workload.bodies()])
        requests.flush()
        script, exported = Path(__file__).with_name("openvino_peer.py"), folder / f"{Path(model).name}.openvino"
        command = [folder / "venv/bin/python", script, exported, requests.name, f"--threads={threads}"]
        command += ["--max-batch=1"] if workload.one_at_a_time else []
        limits = {"ONEDNN_MAX_CPU_ISA": "AVX2"} if avx2_only else {}
        return float(subprocess.check_output(command, env=os.environ | limits).split()[-1])


def gguf_file(folder: Path, model: str, kind: str = "Q8_0") -> Path:
    return folder / f"{Path(model).name}{'' if kind == 'Q8_0' else f'.{kind}'}.gguf"


def llama_cpp(folder: Path, model: str, threads: int, workload: Workload, kind: str = "Q8_0") -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    slots = 1 if workload.one_at_a_time else min(_LLAMA_SLOTS, workload.rows)
    command = [folder / "llama.cpp/build/bin/llama-server", "--model", gguf_file(folder, model, kind)]
    context_tokens = min(4096 * slots, 1024 * _LLAMA_SLOTS)
    command += map(str, ["--port", port, "--threads", threads, "--parallel", slots, "--ctx-size", context_tokens])
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        url = f"http://127.0.0.1:{port}"
        while not _is_healthy(url):
            if server.poll() is not None:
                raise RuntimeError(f"llama-server exited with status {server.returncode}")
            time.sleep(0.1)
        with closing(Client(url, None)) as client:
            # Each slot has a prefix cache of its own.
            as_completions(client, [warm_up_for(workload) | {"id_slot": slot} for slot in range(slots)], clients=slots)
            return as_completions(client, workload.bodies(), clients=slots).tokens_per_s
    finally:
        server.terminate()
        server.wait()


def _is_healthy(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False).is_success
    return False
