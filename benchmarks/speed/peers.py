"""Starts what Promptmill is compared with: the peers that install_peers.sh has installed, or another release."""

import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import httpx

from promptmill.cli.bench.drive import as_completions, run_workload
from promptmill.cli.bench.workloads import WARM_UP, Body, Workload
from promptmill.client.connection import Client

Options = dict[str, str | int]
Measure = Callable[[Workload], float]  # generated tokens a second

_HAS_BF16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
_BF16_CACHE: Options = {"cache-type-k": "bf16", "cache-type-v": "bf16"} if _HAS_BF16 else {}
# The fastest that were found: for every workload under "", and then for each.
OPENVINO_OPTIONS: dict[str, Options] = {
    "": {"cache_size": 4, "enable_prefix_caching": 1, "max_num_seqs": 64, "max_num_batched_tokens": 512},
}
LLAMA_CPP_OPTIONS: dict[str, Options] = {
    "": {"parallel": 1, "kv-unified-per-slot": 512, "cache-ram": 0},
    "dataset": {"parallel": 32, **_BF16_CACHE},
    "distinct": {"parallel": 32, **_BF16_CACHE},
    "label": {"flash-attn": "off" if _HAS_BF16 else "on", **_BF16_CACHE},
    "long": {"kv-unified-per-slot": 2304, "ubatch-size": 128},
    "single": {} if _HAS_BF16 else {"flash-attn": "off"},
}


def instruction_of(workload: Workload) -> Body | None:
    """The system message, if the rows share it."""
    first, second = (body["messages"][0] for body in workload.with_rows(2).bodies())
    return first if first == second else None


def warm_up_for(workload: Workload) -> Body:
    """It has the instruction that the rows share, if they do. The peers share no prefix among rows that arrive
    together, so with a cold cache they would compute it again and again, as they would not over a night's run."""
    messages = [instruction_of(workload) or WARM_UP["messages"][0], *WARM_UP["messages"][1:]]
    return WARM_UP | {"messages": messages, "temperature": 0, "max_tokens": 2}


def through_service(client: Client, model: str) -> Measure:
    def measure(workload: Workload) -> float:
        run_workload(client, model, replace(workload, rows=1, body=lambda *_: warm_up_for(workload)))
        return run_workload(client, model, workload).tokens_per_s

    return measure


@contextmanager
def release(program: Path, model: str, options: Options) -> Iterator[Measure]:
    """`program` is the `promptmill` command of another installation."""
    with tempfile.TemporaryDirectory() as folder:
        flags = _flags({"model": model, "data-dir": folder, **options})
        with _server([str(program), "serve", *flags], "/ready") as client:
            yield through_service(client, model)


@contextmanager
def openvino(folder: Path, model: str, threads: int, options: Options, avx2_only: bool = False) -> Iterator[Measure]:
    script, exported = Path(__file__).with_name("openvino_peer.py"), folder / f"{Path(model).name}.openvino"
    command = [folder / "venv/bin/python", script, exported, f"INFERENCE_NUM_THREADS={threads}"]
    command += [f"{name}={value}" for name, value in options.items()]
    environment = os.environ | ({"ONEDNN_MAX_CPU_ISA": "AVX2"} if avx2_only else {})
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

        def generate(bodies: list[Body]) -> tuple[int, float]:
            print(json.dumps(bodies), file=peer.stdin, flush=True)
            tokens, seconds = peer.stdout.readline().split()
            return int(tokens), float(seconds)

        def measure(workload: Workload) -> float:
            generate([warm_up_for(workload)])
            groups = [[body] for body in workload.bodies()] if workload.one_at_a_time else [workload.bodies()]
            tokens, seconds = map(sum, zip(*map(generate, groups), strict=True))
            return tokens / seconds

        generate([WARM_UP | {"temperature": 0}])  # it would otherwise load during another engine's turn
        yield measure


def gguf_file(folder: Path, model: str, kind: str = "Q8_0") -> Path:
    return folder / f"{Path(model).name}{'' if kind == 'Q8_0' else f'.{kind}'}.gguf"


@contextmanager
def llama_cpp(folder: Path, model: str, threads: int, options: Options, kind: str = "Q8_0") -> Iterator[Measure]:
    flags = _flags({"model": str(gguf_file(folder, model, kind)), "threads": threads, **options})
    slots = int(options["parallel"])

    def measure(workload: Workload) -> float:
        # Each slot has a prefix cache of its own. A request for as many choices copies the prompt into all.
        as_completions(client, [warm_up_for(workload) | {"n": slots}], clients=1)
        return as_completions(client, workload.bodies(), clients=1 if workload.one_at_a_time else slots).tokens_per_s

    with _server([str(folder / "llama.cpp/build/bin/llama-server"), *flags], "/health") as client:
        yield measure


def _flags(options: Options) -> list[str]:
    return [part for name, value in options.items() for part in (f"--{name}", str(value)) if part]


@contextmanager
def _server(command: list[str], ready_path: str) -> Iterator[Client]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen([*command, "--port", str(port)], stdout=log, stderr=log) as server,
    ):
        try:
            while not _answers(url + ready_path):
                if server.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} exited with status {server.returncode}:\n{log.read()}")
                time.sleep(0.1)
            with closing(Client(url, None)) as client:
                yield client
        finally:
            server.terminate()


def _answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False
