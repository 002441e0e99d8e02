"""A dry run's forecast against the run itself. Leave the machine otherwise idle.

python -m benchmarks.datasets.forecast {essays,labels} [--rows N]
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from promptmill.files.writer import write_rows
from tests.harness.processes import PROMPTMILL, environment
from tests.harness.service import SMOL_MODEL

EXAMPLES = Path(__file__).parents[2] / "examples"
ASKS = ("In one sentence, describe", "Write a paragraph on", "List three facts about", "Write a short story about")
# Rows and flags. Essays are mostly generation, of very different lengths; labels are mostly reading the prompt.
WORKLOADS = {
    "essays": (1500, ["--max-tokens", "256", "--temperature", "0.7"]),
    "labels": (
        10000,
        ["--choices", "positive,negative", "--system", "Say whether the reviews are positive or negative."],
    ),
}


def prompts(workload: str, rows: int) -> list[str]:
    """Sorted by length, so that the first rows are unlike the rest."""
    chance = random.Random(0)
    topics = [line.split(",")[0] for line in (EXAMPLES / "topics.csv").read_text().splitlines()[1:]]
    reviews = [line.split('"')[1] for line in (EXAMPLES / "reviews.csv").read_text().splitlines()[1:]]
    if workload == "essays":
        made = [f"{chance.choice(ASKS)} {' and '.join(chance.sample(topics, 2))}." for _ in range(rows)]
    else:
        made = [" ".join(chance.sample(reviews, chance.randint(2, 12))) for _ in range(rows)]
    return sorted(made, key=len)


def timed_run(folder: Path, *flags: str) -> tuple[dict[str, Any], float]:
    command = [*PROMPTMILL, "run", "in.jsonl", "-o", "out.jsonl", "--json", "--model", SMOL_MODEL, *flags]
    started_at = time.monotonic()
    printed = subprocess.check_output(command, cwd=folder, env=environment(data_dir=folder / "data"))
    return json.loads(printed), time.monotonic() - started_at


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--rows", type=int)
    options = parser.parse_args()
    rows, flags = WORKLOADS[options.workload]
    with tempfile.TemporaryDirectory() as name:
        with Path(name, "in.jsonl").open("wb") as stream:
            write_rows(stream, "jsonl", ({"prompt": text} for text in prompts(options.workload, options.rows or rows)))
        report, dry_run_s = timed_run(Path(name), *flags, "--dry-run")
        expected = report["forecast"]
        print(f"The dry run took {dry_run_s:.0f} s and forecast {expected}", flush=True)
        manifest, run_s = timed_run(Path(name), *flags)
    print(f"The run took {run_s:.0f} s for {manifest['counts']['completion_tokens']:,} tokens.")
    print(f"Forecast error: {expected['seconds'] / run_s - 1:+.1%}")


if __name__ == "__main__":
    main()
