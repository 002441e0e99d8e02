"""One one-thread worker against two one-thread stages, through the whole service: speed, and memory for weights.

A machine's speed drifts, so the two sides take turns and each pair gives one ratio. It needs Linux and two CPUs.
"""

import statistics
from collections import defaultdict
from typing import NamedTuple

import click
import psutil

from benchmarks.service.common import conclude
from promptmill.cli.bench.drive import fresh_service, run_workload
from promptmill.cli.bench.workloads import WORKLOADS
from promptmill.core.settings import Settings
from tests.harness.service import SMOL_MODEL

SPEED_UP = 1.5
MOST_SHARE = 0.6  # of the unsplit worker's weights, in either of two stages
MIB = 2**20


class Memory(NamedTuple):
    """Resident bytes of one process."""

    packed_weights: int
    embedding: int  # the rows of the checkpoint's table that were looked up, and their neighbours
    total: int

    def __str__(self):
        return ", ".join(f"{name.replace('_', ' ')} {size / MIB:.0f} MiB" for name, size in self._asdict().items())


def memory_of(process):
    by_kind = defaultdict(int)
    for mapping in process.memory_maps():
        is_checkpoint = "/blobs/" in mapping.path or mapping.path.endswith(".safetensors")
        by_kind["packed" if mapping.path.endswith(".weights") else "checkpoint" if is_checkpoint else ""] += mapping.rss
    return Memory(by_kind["packed"], by_kind["checkpoint"], sum(by_kind.values()))


def measure(model, stages):
    """Tokens a second, and the memory of each process that holds layers once the workload has run."""
    with fresh_service(Settings(model=model, workers=1, threads=1, stages=stages)) as client:
        reading = run_workload(client, model, WORKLOADS["dataset"])
        holders = [child for child in psutil.Process().children() if {"worker", "stage"} & set(child.cmdline())]
        return reading.tokens_per_s, [memory_of(process) for process in holders]


@click.command(help=__doc__)
@click.option("--model", default=SMOL_MODEL, show_default=True)
@click.option("--pairs", default=3, show_default=True)
def main(model, pairs):
    ratios = []
    for pair in range(pairs):
        readings = {stages: measure(model, stages) for stages in ((2, 1) if pair % 2 else (1, 2))}
        (alone, [whole]), (split, parts) = readings[1], readings[2]
        ratios.append(split / alone)
        print(f"one worker {alone:.0f} tokens/s, two stages {split:.0f} tokens/s: {ratios[-1]:.2f}x", flush=True)
    ratio, shares = statistics.median(ratios), [part.packed_weights / whole.packed_weights for part in parts]
    print(f"median {ratio:.2f}x\none worker: {whole}")
    for number, (part, share) in enumerate(zip(parts, shares, strict=True), 1):
        print(f"stage {number}: {part}; {share:.0%} of the packed weights")
    conclude({f"{SPEED_UP}x": ratio >= SPEED_UP, f"at most {MOST_SHARE:.0%} each": max(shares) <= MOST_SHARE})


if __name__ == "__main__":
    main()
