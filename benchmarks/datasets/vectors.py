"""`promptmill run --embed` to Parquet against the bare encoder, and then `distinct` by meaning on the stored vectors.

python -m benchmarks.datasets.vectors [--rows N] [--only-embed]

The texts are about 50 tokens of random words, so nearly every row is kept, which is the most work for `distinct`.
"""

import json
import random
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import psutil
from tokenizers import Tokenizer

from benchmarks.service.common import conclude
from benchmarks.service.embeddings import TARGET_SHARE, bare_s
from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.core.settings import Settings
from promptmill.models.source import resolve_model
from tests.harness.processes import PROMPTMILL, environment

WORDS, BARE_TEXTS, MOST_MB = 48, 4096, 2000
RECIPE = {"steps": [{"distinct": {"column": "text", "meaning": True}}]}


def random_texts(settings, count, seed):
    path = resolve_model(settings.model, None, settings.cache_dir).path("tokenizer.json")
    words = sorted(word for word in Tokenizer.from_file(str(path)).get_vocab() if word.isalpha() and word.isascii())
    chance = random.Random(seed)
    return (" ".join(chance.choices(words, k=WORDS)) for _ in range(count))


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


@click.command(help=__doc__)
@click.option("--rows", default=100_000)
@click.option("--only-embed", is_flag=True)
def main(rows, only_embed):
    settings, peaks_mb = Settings(model=DEFAULT_ENCODER), []
    threads = psutil.cpu_count(logical=True)
    bare_rate = BARE_TEXTS / bare_s(settings, threads, list(random_texts(settings, BARE_TEXTS, 0)))
    print(f"The bare encoder: {bare_rate:,.0f} texts/s on {threads} threads")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in (rows // 10, rows):
            with (folder / "rows.txt").open("w") as file:
                file.writelines(f"{text}\n" for text in random_texts(settings, count, count))
            embed_s, peak_mb, _ = run(folder, "--embed", "text", "-o", "out.parquet")
            share = count / embed_s / bare_rate
            peaks_mb.append(peak_mb)
            print(f"Embedding {count:,} rows: {embed_s:.1f} s, {share:.0%} of that speed, {peak_mb:,.0f} MB")
        goals = {f"{TARGET_SHARE:.0%} of the engine's speed": share >= TARGET_SHARE}
        goals["flat memory"] = peaks_mb[1] <= 1.25 * peaks_mb[0]
        if not only_embed:
            (folder / "distinct.yaml").write_text(json.dumps(RECIPE))
            seconds, peak_mb, manifest = run(folder, "--recipe", "distinct.yaml", "-o", "out.jsonl")
            (step,) = manifest["steps"]
            print(
                f"distinct kept {step['rows_out']:,}, of {step['reused']:,} stored: {seconds:.1f} s, {peak_mb:,.0f} MB"
            )
            goals |= {"distinct is quicker than embedding": seconds < embed_s, "under 2 GB": peak_mb < MOST_MB}
    conclude(goals)


if __name__ == "__main__":
    main()
