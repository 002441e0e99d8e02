"""Measures Promptmill and its peers in turn, and prints medians and their ratio to the first engine named.

Settings come from PROMPTMILL_* variables. Timings drift, so only the ratios of one run mean anything.

    python -m benchmarks.speed.side_by_side --peers FOLDER --engines openvino llama.cpp int8 bf16 bare
"""

import argparse
import json
import os
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.speed import bare_engine, peers
from promptmill.cli.bench.drive import fresh_service, run_workload
from promptmill.cli.bench.workloads import WORKLOADS, Workload
from promptmill.jobs.core.settings import Settings

Measure = Callable[[Workload], float]


def engines(settings: Settings, folder: Path) -> dict[str, Measure]:
    threads = settings.threads or len(os.sched_getaffinity(0))

    def service(workload: Workload, **changes: Any) -> float:
        with fresh_service(own := settings.replace(**changes)) as client:
            return run_workload(client, own.model, workload).tokens_per_s

    def bare(workload: Workload, **changes: Any) -> float:
        return bare_engine.tokens_per_s(settings.replace(**changes), workload.bodies(), workload.one_at_a_time)

    return {
        "openvino": partial(peers.openvino, folder, settings.model, threads),
        "openvino-avx2": partial(peers.openvino, folder, settings.model, threads, avx2_only=True),
        "llama.cpp": partial(peers.llama_cpp, folder, settings.model, threads),
        "llama.cpp-Q4_K_M": partial(peers.llama_cpp, folder, settings.model, threads, kind="Q4_K_M"),
        "int8": service,
        "int4": partial(service, precision="int4"),
        "Q4_K_M": partial(service, model=str(peers.gguf_file(folder, settings.model, "Q4_K_M"))),
        "bf16": partial(service, precision="bf16"),
        **{kernel: partial(service, kernel=kernel) for kernel in ("avx512", "avx2")},
        "speculate": partial(service, speculate=8),
        "one-thread-workers": partial(service, workers=threads, threads=1),
        "bare": bare,
        **{f"batch-{rows}": partial(service, max_batch=rows) for rows in (32, 64, 96, 128, 192)},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, default=Path("peers"), help="the folder of install_peers.sh")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument(
        "--engines", nargs="+", default=["openvino", "llama.cpp", "int8"], choices=engines(Settings(), Path())
    )
    parser.add_argument("--workloads", nargs="+", default=["dataset", "distinct", "single"], choices=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=int, help="in each workload, in place of its usual number")
    parser.add_argument("--json", type=Path, help="also write the medians here, for chart.py")
    arguments = parser.parse_args()
    measures = engines(Settings(model=arguments.model), arguments.peers.resolve())

    medians: dict[str, dict[str, float]] = {}
    for name in arguments.workloads:
        workload = WORKLOADS[name].with_rows(arguments.rows)
        rounds = [[measures[engine](workload) for engine in arguments.engines] for _ in range(arguments.rounds)]
        rates = dict(zip(arguments.engines, zip(*rounds, strict=True), strict=True))
        medians[name] = {engine: statistics.median(own) for engine, own in rates.items()}
        for engine, median in medians[name].items():
            ratio, each = median / medians[name][arguments.engines[0]], " ".join(f"{r:.1f}" for r in rates[engine])
            print(f"{name:<9}{engine:<19}{median:8.1f} {workload.unit}/s  {ratio:5.2f}x  ({each})", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(medians))


if __name__ == "__main__":
    main()
