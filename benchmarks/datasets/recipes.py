"""What recipes cost: the engine's speed against one flat batch, a rerun from the cache, and memory.

python -m benchmarks.datasets.recipes speed|cached|memory
"""

import json
import random
import time
from collections import Counter, defaultdict
from pathlib import Path

import click
import yaml

from benchmarks.datasets.memory import FEW_ROWS, peaks_of_run, write
from benchmarks.service.common import conclude, running_service, workspace
from promptmill.models.ops.interface import PAGE_TOKENS
from tests.harness.ledger import read_rows
from tests.harness.paths import ROOT
from tests.harness.processes import promptmill
from tests.harness.service import SMOL_MODEL

PASSAGE_WORDS = 110
OWN_PROMPT_TOKENS = 24  # more than the first step's prompt and the end of the chat template take


@click.group(help=__doc__)
def main():
    pass


def passages(count):
    words, chance = (ROOT / "tests/worker/engine/texts/prose.txt").read_text().split(), random.Random(0)
    for number in range(count):
        start = chance.randrange(len(words) - PASSAGE_WORDS)
        yield {"passage": f"Passage {number}. {' '.join(words[start : start + PASSAGE_WORDS])}"}


def finished_jobs(service, batch_id):
    """With the seconds from the first one's start to the last one's end."""
    assert service.batch_result(batch_id, 3600)["status"] == "completed"
    jobs = read_rows(service.database, batch_id)
    return jobs, max(job.finished_at for job in jobs) - min(job.started_at for job in jobs)


def context_of(job):
    return job.request["prompt"].partition("\n\n")[0]


@main.command()
@click.option("--model", default=SMOL_MODEL)
@click.option("--rows", default=256)
@click.option("--threads", default=2)
def speed(model, rows, threads):
    """Four steps, three of them over one context; then the same requests as one batch, on a fresh service."""
    context = {"context": "{{ passage }}"}
    steps = [
        {"into": "question", "prompt": "Ask one question about this text.", "max_tokens": 20, **context},
        {"into": "answer", "prompt": "{{ question }}", "max_tokens": 32, **context},
        {"into": "check", "prompt": "Is this right? {{ answer }}", "max_tokens": 12, **context},
        {"into": "title", "prompt": "Give this a title: {{ answer }}", "max_tokens": 12},
    ]
    recipe = {"defaults": {"temperature": 0.8}, "steps": [{"generate": step} for step in steps]}
    settings = {"model": model, "threads": threads, "kv_memory": "2GiB", "cache_dir": "~/.cache/promptmill"}
    with running_service("sqlite", **settings) as service:
        jobs, recipe_s = finished_jobs(service, service.submit_recipe(recipe, passages(rows)))
    with running_service("sqlite", **settings) as service:
        jobs = sorted(jobs, key=context_of)  # which lets the flat batch share every context
        bodies = [
            {"messages": [{"role": "user", "content": job.request["prompt"]}]}
            | {name: job.request[name] for name in ("max_tokens", "temperature", "seed")}
            for job in jobs
        ]
        flat_jobs, flat_s = finished_jobs(service, service.submit_batch(bodies, "/v1/chat/completions"))
    assert [job.outcome["choices"] for job in jobs] == [job.outcome["choices"] for job in flat_jobs]

    usages = defaultdict(list)
    for job in jobs:
        if job.fields["step"] != "generate title":
            usages[context_of(job)].append(job.outcome["usage"])
    computed = Counter()
    for group in usages.values():
        context_tokens = min(usage["prompt_tokens"] for usage in group) - OWN_PROMPT_TOKENS
        computed[sum(usage["cached_tokens"] < context_tokens - PAGE_TOKENS for usage in group)] += 1
    share, once = flat_s / recipe_s, computed[1] / len(usages)
    print(f"{len(jobs):,} cells: {recipe_s:.1f} s as a recipe, {flat_s:.1f} s as one batch ({share:.0%} of its speed)")
    print(f"{once:.0%} of {len(usages):,} contexts were computed once")
    conclude({"90% of the flat speed": share >= 0.9, "90% of contexts computed once": once >= 0.9})


def arguments_for(folder, model, steps):
    (folder / "recipe.yaml").write_text(yaml.safe_dump({"defaults": {"max_tokens": 1}, "steps": steps}))
    files = [folder / "in.csv", "--recipe", folder / "recipe.yaml", "-o", folder / "out.jsonl"]
    return ["run", *map(str, files), "--model", str(model), "--threads", "1", "--data-dir", str(folder / "data")]


@main.command()
@click.option("--cells", default=100_000)
@click.option("--keep", type=Path, help="A folder for the cache, so that a second call need not fill it again.")
def cached(cells, keep):
    """The whole of `promptmill run`, for four steps whose cells a tiny model has all generated before."""
    earlier = {"a": "topic", "b": "a", "c": "b", "d": "c"}
    steps = [{"generate": {"into": into, "prompt": f"{{{{ id }}}} {{{{ {read} }}}}"}} for into, read in earlier.items()]
    with workspace() as (folder, model):
        if keep:
            folder, model = keep, keep / "model" if (keep / "model").exists() else model.rename(keep / "model")
        # A few spare rows, since the tiny model may answer with a NUL, which no later prompt can hold.
        write(folder / "in.csv", cells * 101 // 100 // len(steps))
        written = set()
        for _ in range(2):
            began = time.monotonic()
            ended = promptmill(*arguments_for(folder, model, steps), "--json", timeout=3600)
            seconds, reused = time.monotonic() - began, sum(s["reused"] for s in json.loads(ended.stdout)["steps"])
            print(f"{reused:,} cells reused: {seconds:.1f} s", flush=True)
            written.add((folder / "out.jsonl").read_bytes())
            if reused >= cells:
                break
    conclude(
        {"the same bytes": len(written) == 1, "enough cells reused": reused >= cells, "under a minute": seconds < 60}
    )


@main.command()
@click.option("--rows", default=1_000_000)
def memory(rows):
    """Peak memory of each process with 10,000 rows and with many. A tiny model answers one row in a thousand."""
    steps = [
        {"sample": {"columns": {"score": {"min": 0.0, "max": 1.0}}}},
        {"generate": {"into": "answer", "prompt": "{{ topic }}", "when": "score < 0.001"}},
        {"pick": {"group": "id", "by": "score"}},
    ]
    peaks = []
    for count in (FEW_ROWS, rows):
        with workspace() as (folder, model):
            write(folder / "in.csv", count)
            peaks.append(peaks_of_run([*arguments_for(folder, model, steps), "--kv-memory", "16MiB"], folder))
            with (folder / "out.jsonl").open() as lines:
                assert sum(1 for _ in lines) == count
    few, many = peaks
    for kind in few:
        print(f"{kind}: {few[kind]} MiB, then {many[kind]} MiB ({many[kind] / few[kind]:.2f}x)")
    # The API's caches and buffers are not yet full at 10,000 rows. `--rows 250000` shows where they level off.
    conclude({"all processes together within 10%": many.total() <= 1.1 * few.total()})


if __name__ == "__main__":
    main()
