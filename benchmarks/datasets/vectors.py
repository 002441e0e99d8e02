"""`promptmill run --embed` to Parquet against the bare encoder, and then `distinct` by meaning on the stored vectors.

python -m benchmarks.datasets.vectors [--rows N] [--only-embed] [--distinct-rows N]

The texts are about 50 tokens of random words, so nearly every row is kept, which is the most work for `distinct`.
With --distinct-rows, `distinct` gets that many other texts, whose vectors are put in the cache without the hour that a
million would take. They are drawn from a normal distribution with the mean and the covariance of the embedded ones.
"""

import json
import random
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import click
import numpy as np
import psutil
import pyarrow.parquet as pq
from tokenizers import Tokenizer

from benchmarks.service.common import conclude
from benchmarks.service.embeddings import TARGET_SHARE, bare_s
from promptmill.batches.kinds.recipe.pins import deciding
from promptmill.batches.kinds.recipe.texts import keying
from promptmill.core.data_folder import DATABASE_FILE
from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.core.settings import Settings
from promptmill.ledger import cells
from promptmill.ledger.database import Database
from promptmill.models.source import resolve_model
from tests.harness.processes import PROMPTMILL, environment

WORDS, BARE_TEXTS, REAL_VECTORS, MOST_MB = 48, 4096, 4000, 2000
RECIPE = {"steps": [{"distinct": {"column": "text", "meaning": True}}]}


def random_texts(settings, count, seed):
    path = resolve_model(settings.model, None, settings.cache_dir).path("tokenizer.json")
    words = sorted(word for word in Tokenizer.from_file(str(path)).get_vocab() if word.isalpha() and word.isascii())
    chance = random.Random(seed)
    return (" ".join(chance.choices(words, k=WORDS)) for _ in range(count))


def write_texts(folder, settings, count, seed):
    with (folder / "rows.txt").open("w") as file:
        file.writelines(f"{text}\n" for text in random_texts(settings, count, seed))


def run(folder, *arguments):
    """Its seconds, the peak megabytes of all its processes together, and its manifest."""
    command = [*PROMPTMILL, "run", "rows.txt", "--json", *arguments]
    began, peak_mb = time.perf_counter(), 0
    with psutil.Popen(
        command, cwd=folder, env=environment(data_dir=folder / "data"), stdout=subprocess.PIPE
    ) as process:
        while True:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak_mb = max(peak_mb, sum(one.memory_info().rss for one in family) / 1e6)
            with suppress(subprocess.TimeoutExpired):
                printed, _ = process.communicate(timeout=0.5)
                break
    assert process.returncode == 0
    return time.perf_counter() - began, peak_mb, json.loads(printed)


def store_drawn_vectors(folder, pin):
    """For the lines of rows.txt."""
    real = next(pq.ParquetFile(folder / "out.parquet").iter_batches(REAL_VECTORS, columns=["embedding"]))[0]
    real, chance = np.stack(real.to_numpy(zero_copy_only=False)), np.random.default_rng(0)
    mean, spread = real.mean(axis=0), np.linalg.qr(real - real.mean(axis=0), "r") / len(real) ** 0.5
    key_of, database = keying(deciding(pin), "vectors"), Database(folder / "data" / DATABASE_FILE)
    with (folder / "rows.txt").open() as lines, closing(database):
        keys = iter(sorted(key_of(line.strip(), None) for line in lines))
        while group := list(islice(keys, 5000)):
            drawn = mean + chance.standard_normal((len(group), len(spread)), np.float32) @ spread
            drawn = (drawn / np.linalg.norm(drawn, axis=1, keepdims=True)).astype("<f4")
            new = zip(group, drawn, strict=True)
            with database.write() as connection:
                cells.add(connection, [cells.StoredCell(key, 0, 0, [WORDS, False], own.tobytes()) for key, own in new])


@click.command(help=__doc__)
@click.option("--rows", default=100_000)
@click.option("--only-embed", is_flag=True)
@click.option("--distinct-rows", type=int)
def main(rows, only_embed, distinct_rows):
    settings, peaks_mb = Settings(model=DEFAULT_ENCODER), []
    threads = psutil.cpu_count(logical=True)
    bare_rate = BARE_TEXTS / bare_s(settings, threads, list(random_texts(settings, BARE_TEXTS, 0)))
    print(f"The bare encoder: {bare_rate:,.0f} texts/s on {threads} threads")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in (rows // 10, rows):
            write_texts(folder, settings, count, count)
            embed_s, peak_mb, manifest = run(folder, "--embed", "text", "-o", "out.parquet")
            share = count / embed_s / bare_rate
            peaks_mb.append(peak_mb)
            print(f"Embedding {count:,} rows: {embed_s:.1f} s, {share:.0%} of that speed, {peak_mb:,.0f} MB")
        goals = {f"{TARGET_SHARE:.0%} of the engine's speed": share >= TARGET_SHARE}
        goals["flat memory"] = peaks_mb[1] <= 1.25 * peaks_mb[0]
        if distinct_rows:
            write_texts(folder, settings, distinct_rows, "drawn")
            store_drawn_vectors(folder, *manifest["models"])
            embed_s *= distinct_rows / rows
        if not only_embed:
            (folder / "distinct.yaml").write_text(json.dumps(RECIPE))
            seconds, peak_mb, manifest = run(folder, "--recipe", "distinct.yaml", "-o", "out.jsonl")
            (step,) = manifest["steps"]
            assert not step["generated"]
            print(
                f"distinct kept {step['rows_out']:,}, of {step['reused']:,} stored: {seconds:.1f} s, {peak_mb:,.0f} MB"
            )
            goals |= {"distinct is quicker than embedding": seconds < embed_s, "under 2 GB": peak_mb < MOST_MB}
    conclude(goals)


if __name__ == "__main__":
    main()
