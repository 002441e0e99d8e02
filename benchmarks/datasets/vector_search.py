"""The search of `distinct` by meaning alone, on more vectors than there is time to embed.

python -m benchmarks.datasets.vector_search FILE COLUMN [--rows N] [--threshold X]

It embeds the column, and draws the vectors from a normal distribution with the mean and the covariance of those.
Real vectors form clusters, which leave more pairs to compare in full, but also fewer rows to keep.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as in the API

import resource
import time

import click
import numpy as np

import promptmill
from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.pipeline.dataset import DEFAULT_MEANING
from promptmill.pipeline.vector_search import VectorSearch, as_codes

BLOCK_ROWS, REAL_ROWS = 1000, 4000


@click.command(help=__doc__)
@click.argument("file")
@click.argument("column")
@click.option("--rows", default=1_000_000)
@click.option("--threshold", default=DEFAULT_MEANING)
def main(file, column, rows, threshold):
    with promptmill.start(DEFAULT_ENCODER) as mill:
        real = np.stack([row["embedding"] for row in mill.embed(file, column, input={"limit": REAL_ROWS})])
    mean, spread = real.mean(axis=0), np.linalg.qr(real - real.mean(axis=0), "r") / len(real) ** 0.5
    search, chance, kept, seconds, cpu_s = VectorSearch(threshold), np.random.default_rng(0), 0, 0, 0
    for first in range(0, rows, BLOCK_ROWS):
        vectors = mean + chance.standard_normal((min(BLOCK_ROWS, rows - first), len(spread)), np.float32) @ spread
        began, cpu_began = time.perf_counter(), time.process_time()
        search.search(queries := search.queries(as_codes(vectors)))
        for query in queries:
            if not search.nearest(query):
                search.add(query)
                kept += 1
        seconds, cpu_s = seconds + time.perf_counter() - began, cpu_s + time.process_time() - cpu_began
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(f"Kept {kept:,} of {rows:,} in {seconds:.1f} s ({cpu_s:.1f} s of CPU), with {peak_mb:,.0f} MB")


if __name__ == "__main__":
    main()
