"""Peak memory of calibrating and reporting, when every row has a known label. No model or database takes part.

python -m benchmarks.labels.memory
"""

import resource
import time

import click
import numpy as np

from benchmarks.service.common import conclude
from promptmill.pipeline.labels.labeller import Labeller
from promptmill.pipeline.labels.tally import LabelTally

LABELS = [f"label {number}" for number in range(10)]


def made_up_rows(count):
    chance = np.random.default_rng(0)
    for line in range(count):
        logprobs = chance.normal(-8, 1, len(LABELS)) - np.arange(len(LABELS))
        logprobs[line % len(LABELS)] += 2
        yield logprobs.tolist(), {"known": LABELS[line % len(LABELS)]}


def peak_mib(count):
    began = time.process_time()
    labeller, tally = Labeller(LABELS, "labels", "known"), LabelTally(LABELS, False, "known", None)
    labeller.calibrate(made_up_rows(count))
    for weights, cells in made_up_rows(count):
        tally.add(labeller.note(labeller.verdict(weights, cells), weights, cells, "a row"))
    assert tally.summary()["gold"]["known_rows"] == count
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    click.echo(f"{count:,} rows: {peak:.0f} MiB, {time.process_time() - began:.0f} CPU seconds")
    return peak


if __name__ == "__main__":
    conclude({"memory is flat": peak_mib(100_000) * 1.1 > peak_mib(1_000_000)})
