"""Peak memory of calibrating and reporting, when every row has a known label. No model or database takes part.

python -m benchmarks.labels.memory
"""

import resource
import time
from functools import partial

import click
import numpy as np

from benchmarks.service.common import conclude
from promptmill.pipeline.labels.labeller import Labeller, Weighed
from promptmill.pipeline.labels.spec import LabelSpec

LABELS = [f"label {number}" for number in range(10)]


def made_up_rows(count):
    chance = np.random.default_rng(0)
    for line in range(count):
        logprobs = chance.normal(-8, 1, len(LABELS)) - np.arange(len(LABELS))
        logprobs[line % len(LABELS)] += 2
        yield Weighed(f"line {line}", {"known": LABELS[line % len(LABELS)]}, logprobs.tolist())


def peak_mib(count):
    began = time.process_time()
    Labeller(LabelSpec(labels=LABELS, gold="known", calibrate=True), partial(made_up_rows, count)).report()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    click.echo(f"{count:,} rows: {peak:.0f} MiB, {time.process_time() - began:.0f} CPU seconds")
    return peak


if __name__ == "__main__":
    conclude({"memory is flat": peak_mib(100_000) * 1.1 > peak_mib(1_000_000)})
