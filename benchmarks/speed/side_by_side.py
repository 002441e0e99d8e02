"""Measures engines in turn. It prints each reading, then the medians and how much faster the first engine is.

Each engine starts once and idles between its turns. Each round has new prompts, and every engine finds the shared
instruction in its prefix cache. Timings drift, so only the ratios of one run mean anything.

An engine may have settings of its own: "int8 max_batch=128", "llama.cpp flash-attn=off", "baseline speculate=8" or
"openvino KV_CACHE_PRECISION=f16". Promptmill's others come from PROMPTMILL_* variables. embeddings.py does the same for
encoders.

    python -m benchmarks.speed.side_by_side --engines int8 openvino llama.cpp --workloads dataset=32 single
"""

import argparse
import itertools
import os
import statistics
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.speed import bare_engine, peers
from benchmarks.speed.peers import Measure, Options
from promptmill.cli.bench.drive import fresh_service
from promptmill.cli.bench.workloads import WORKLOADS, Body, Workload
from promptmill.core.settings import Settings

Start = Callable[[Options], AbstractContextManager[Measure]]
PEER_OPTIONS = {"openvino": peers.OPENVINO_OPTIONS, "llama.cpp": peers.LLAMA_CPP_OPTIONS}


def engines(settings: Settings, folder: Path, baseline: Path) -> dict[str, Start]:
    threads = settings.threads or len(os.sched_getaffinity(0))

    @contextmanager
    def service(options: Options, **changes: Any) -> Iterator[Measure]:
        with fresh_service(own := settings.replace(**changes, **options)) as client:
            yield peers.through_service(client, own.model)

    @contextmanager
    def bare(options: Options) -> Iterator[Measure]:
        yield lambda work: bare_engine.tokens_per_s(settings.replace(**options), work.bodies(), work.one_at_a_time)

    return {
        "openvino": partial(peers.openvino, folder, settings.model, threads),
        "openvino-avx2": partial(peers.openvino, folder, settings.model, threads, avx2_only=True),
        "llama.cpp": partial(peers.llama_cpp, folder, settings.model, threads),
        "llama.cpp-Q4_K_M": partial(peers.llama_cpp, folder, settings.model, threads, kind="Q4_K_M"),
        "baseline": partial(peers.release, baseline, settings.model),
        **{precision: partial(service, precision=precision) for precision in ("int8", "int4", "bf16")},
        "Q4_K_M": partial(service, model=str(peers.gguf_file(folder, settings.model, "Q4_K_M"))),
        "bare": bare,
    }


class Field:
    """The engines that have been started. One that has other settings for another workload starts again for it."""

    def __init__(self, starts: dict[str, Start], stack: ExitStack) -> None:
        self._starts = starts
        self._stack = stack
        self._running: dict[str, tuple[Options, Measure, ExitStack]] = {}

    def ready(self, engine: str, workload_name: str) -> Measure:
        name, *pairs = engine.split()
        best = PEER_OPTIONS.get(name.partition("-")[0], {})
        options = best.get("", {}) | best.get(workload_name, {}) | dict(pair.split("=") for pair in pairs)
        if engine in self._running and self._running[engine][0] != options:
            self._running.pop(engine)[2].close()
        if engine not in self._running:
            own = self._stack.enter_context(ExitStack())
            self._running[engine] = options, own.enter_context(self._starts[name](options)), own
        return self._running[engine][1]


def is_peer(engine: str) -> bool:
    return engine.startswith((*PEER_OPTIONS, "onnxruntime"))


def edition(workload: Workload, number: int) -> Workload:
    """Rows of which no cache holds anything: other texts, or the same behind a number if they share an instruction."""
    is_shared = peers.instruction_of(workload) is not None

    def body(rng: Random, row: int) -> Body:
        if not is_shared:
            return workload.body(Random(f"{number}/{row}"), row)
        plain = workload.body(rng, row)
        first, *others = plain["messages"]
        return plain | {"messages": [first | {"content": f"{number}. {first['content']}"}, *others]}

    return replace(workload, body=body)


def run_rounds(name: str, measures: dict[str, Measure], rounds: list[Workload], least_share: float) -> dict[str, float]:
    rates: dict[str, list[float]] = {engine: [] for engine in measures}
    for number, workload in enumerate(rounds, 1):
        for engine, measure in measures.items():
            rates[engine].append(rate := measure(workload))
            print(f"  {name}, round {number}: {engine} {rate:.2f}", flush=True)
        least = least_share * max((rates[engine][0] for engine in rates if is_peer(engine)), default=0)
        measures = {engine: own for engine, own in measures.items() if not is_peer(engine) or rates[engine][0] >= least}

    medians = {engine: statistics.median(own) for engine, own in rates.items()}
    first, width = next(iter(medians)), max(map(len, medians))
    print(f"{name}, {rounds[0].rows} rows: {rounds[0].unit} a second, and {first} ÷ each")
    for engine, median in medians.items():
        each = " ".join(f"{rate:.2f}" for rate in rates[engine])
        dropped = ", then dropped as a slower peer" if len(rates[engine]) < len(rounds) else ""
        print(f"{engine:<{width}}{median:10.2f}{medians[first] / median:7.2f}x  ({each}{dropped})", flush=True)
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    names = list(engines(Settings(), Path(), Path()))
    parser.add_argument("--peers", type=Path, default=Path("peers"), help="the folder of install_peers.sh")
    parser.add_argument("--baseline", type=Path, help="the promptmill command of another release: engine `baseline`")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--engines", nargs="+", default=["int8", "openvino", "llama.cpp"], help=", ".join(names))
    parser.add_argument(
        "--workloads", nargs="+", default=["dataset", "distinct", "label", "long", "single"], metavar="NAME[=ROWS]"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=int, help="in each workload that names no number, in place of its usual one")
    parser.add_argument(
        "--drop-below", type=float, default=0, metavar="SHARE", help="of the fastest peer: a peer's only round"
    )
    arguments = parser.parse_args()
    chosen = dict(item.partition("=")[::2] for item in arguments.workloads)
    engine_names = {engine.split()[0] for engine in arguments.engines}
    if unknown := (engine_names - set(names)) | (chosen.keys() - WORKLOADS.keys()):
        parser.error(f"no such engine or workload: {', '.join(sorted(unknown))}")
    if any(WORKLOADS[name].embeds for name in chosen):
        parser.error("encoders have other peers: see python -m benchmarks.speed.embeddings")
    if "baseline" in engine_names and not arguments.baseline:
        parser.error("the engine `baseline` needs --baseline")

    numbers = itertools.count(10)
    with ExitStack() as stack:
        field = Field(engines(Settings(model=arguments.model), arguments.peers.resolve(), arguments.baseline), stack)
        for name, rows in chosen.items():
            workload = WORKLOADS[name].with_rows(int(rows) if rows else arguments.rows)
            measures = {engine: field.ready(engine, name) for engine in arguments.engines}
            rounds = [edition(workload, next(numbers)) for _ in range(arguments.rounds)]
            run_rounds(name, measures, rounds, arguments.drop_below)


if __name__ == "__main__":
    main()
