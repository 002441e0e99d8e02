"""What the pipeline itself costs. Leave the machine otherwise idle.

python -m benchmarks.datasets.pipeline one-step|no-model|explode|wide|resume
"""

import json
import statistics
import subprocess
import time
from contextlib import suppress
from itertools import islice

import click
import psutil
import yaml
from sqlalchemy import delete

from benchmarks.datasets.memory import peaks_of_run, write
from benchmarks.service.common import conclude, running_service, stored_rows, workspace
from promptmill.batches.kinds.recipe.pins import deciding, unpinned
from promptmill.cli.bench.workloads import WORKLOADS
from promptmill.core.outcomes import Choice, TextOutcome, Usage, stored_outcome
from promptmill.ledger import cells, leases, tables
from promptmill.pipeline.cells import cell_key
from tests.harness.paths import ROOT
from tests.harness.processes import PROMPTMILL, environment
from tests.harness.service import SMOL_MODEL
from tests.harness.waiting import wait_until


@click.group(help=__doc__)
def main():
    pass


def command_for(folder, source, recipe):
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    return ["run", source, "--recipe", "recipe.yaml", "-o", "out.jsonl", "--data-dir", "data"]


def cpu_s_of(arguments, folder, python=PROMPTMILL[0]):
    """Of the command and every process of its service. `getrusage` would miss those that their parent leaves."""
    command = psutil.Popen(
        [python, *PROMPTMILL[1:], *arguments], cwd=folder, env=environment(), stderr=subprocess.DEVNULL
    )
    spent_s = {}
    while command.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for process in (command, *command.children(recursive=True)):
                spent_s[process.pid] = sum(process.cpu_times()[:2])
        time.sleep(0.25)
    assert command.returncode == 0
    return sum(spent_s.values())


@main.command()
@click.argument("other_python")
@click.argument("workloads", nargs=-1)
@click.option("--rounds", default=3)
@click.option("--rows", default=192)
def one_step(other_python, workloads, rounds, rows):
    """Rows a second of a plain run, against the Promptmill that OTHER_PYTHON has installed."""
    ratios = {}
    for name in workloads or ("dataset", "label"):
        rates = {PROMPTMILL[0]: [], other_python: []}
        for seed in range(rounds):
            for python, own in rates.items():
                with workspace() as (folder, _):
                    bodies = WORKLOADS[name].with_rows(rows).bodies(seed)
                    (folder / "in.jsonl").write_text("".join(json.dumps(body) + "\n" for body in bodies))
                    flags = ["in.jsonl", "-o", "out.jsonl", "--json", "--model", SMOL_MODEL, "--data-dir", "data"]
                    ended = subprocess.run([python, *PROMPTMILL[1:], "run", *flags], cwd=folder, capture_output=True)
                    own.append(rows / json.loads(ended.stdout)["timings"]["generating_s"])
        ours, theirs = rates.values()
        ratios[name] = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
        print(f"{name}: {statistics.median(ours):.1f} and {statistics.median(theirs):.1f} rows/s, {ratios[name]:.1%}")
    conclude({f"97% on {name}": ratio >= 0.97 for name, ratio in ratios.items()})


@main.command()
@click.argument("python", default=PROMPTMILL[0])
@click.option("--rows", default=1_000_000)
def no_model(python, rows):
    """CPU seconds of a whole run of four steps, by the Promptmill that PYTHON has installed."""
    steps = [
        {"sample": {"columns": {"score": {"min": 0.0, "max": 1.0}}}},
        {"set": {"line": "{{ topic }} for {{ audience }}"}},
        {"keep": "score >= 0.1"},
        {"distinct": {"column": "line"}},
    ]
    with workspace() as (folder, _):
        write(folder / "in.csv", rows)
        cpu_s = cpu_s_of(command_for(folder, "in.csv", {"steps": steps}), folder, python)
    print(f"{rows:,} rows: {cpu_s:.1f} CPU s")
    conclude({"120 CPU seconds for a million rows": cpu_s * 10**6 / rows < 120})


@main.command()
def explode():
    """One row with a list of equal items, which `distinct` then rejects."""
    steps = [{"explode": {"column": "items", "into": "item"}}, {"distinct": {"column": "item"}}]
    found = {}
    for items in (1, 50_000, 200_000):
        with workspace() as (folder, _):
            (folder / "in.jsonl").write_text(json.dumps({"items": ["an item"] * items}) + "\n")
            found[items] = cpu_s_of(command_for(folder, "in.jsonl", {"steps": steps}), folder)
            written_mb = sum(path.stat().st_size for path in folder.glob("out.*")) / 1e6
        print(f"{items:,} items: {found[items]:.1f} CPU s, {written_mb:.1f} MB written")
    conclude({"linear": found[200_000] - found[1] < 6 * (found[50_000] - found[1])})


@main.command()
def wide():
    """Peak memory for the pieces of a document of 8 MiB, each of which names the whole of it."""
    steps = [
        {"chunk": {"column": "text", "into": "passage", "tokens": 300}},
        {"set": {"whole": "{{ path }}: {{ text }}"}},
        {"generate": {"into": "q", "prompt": "{{ passage[:10] }}", "max_tokens": 1, "must_finish": False}},
    ]
    prose = (ROOT / "tests/worker/engine/texts/prose.txt").read_bytes() + b"\n\n"
    with workspace() as (folder, _):
        (folder / "docs").mkdir()
        (folder / "docs/long.txt").write_bytes(prose * (8 * 2**20 // len(prose)))
        recipe = {"model": SMOL_MODEL, "steps": steps, "output": {"columns": ["path", "q"]}}
        peaks = peaks_of_run(command_for(folder, "docs", recipe), folder)
    print(", ".join(f"{kind}: {peak} MiB" for kind, peak in peaks.items()))
    conclude({"under 300 MiB beside the model": max(peaks["run"], peaks["api"]) < 300})


@main.command()
@click.option("--rows", default=1_000_000)
def resume(rows):
    """A run from the cache; then one whose last tenth is new, and whose API is killed when it gets there."""
    recipe = {"steps": [{"generate": {"into": "a", "prompt": "{{ n }}", "max_tokens": 1, "temperature": 0}}]}
    with running_service("sqlite") as service:
        keys = fill_cache(service, rows)

        def start():
            return service.submit_recipe(recipe, ({"n": number} for number in range(rows)))

        began = time.monotonic()
        assert service.batch_result(start(), 3600)["recipe"]["steps"][0]["reused"] == rows
        cached_s = time.monotonic() - began
        for first in range(rows * 9 // 10, rows, 500):
            with service.database.write() as connection:
                connection.execute(delete(tables.cells).where(tables.cells.c.key.in_(keys[first : first + 500])))
        batch_id = start()
        wait_until(lambda: stored_rows(service, batch_id), "new work", 3600, every_s=0.2)
        for process in [process for process in service.process.family() if "api" in process.cmdline()]:
            process.kill()
        began, before = time.monotonic(), stored_rows(service, batch_id)
        wait_until(lambda: stored_rows(service, batch_id) > before, "more work", 3600, every_s=0.1)
        resumed_s = time.monotonic() - began
    print(f"From the cache: {cached_s:.1f} s. New work after the kill: {resumed_s:.1f} s ({resumed_s / cached_s:.1%})")
    conclude({"within a tenth": resumed_s <= cached_s / 10})


def fill_cache(service, rows):
    """With made-up answers, since even a tiny model would take many minutes. Returns their keys."""
    with service.database.read() as connection:
        (worker,) = leases.live_workers(connection)
    pin = deciding({name: getattr(worker, name) for name in unpinned("")})
    keys = [cell_key(pin, {"temperature": 0.0, "prompt": str(number), "as_user_turn": True}) for number in range(rows)]
    outcome = stored_outcome(TextOutcome([Choice("a", [1], "length")], Usage(2, 1)))
    stored = (cells.StoredCell(key, 1, 1, outcome) for key in sorted(keys))
    while group := list(islice(stored, 5000)):
        with service.database.write() as connection:
            cells.add(connection, group)
    return keys


if __name__ == "__main__":
    main()
