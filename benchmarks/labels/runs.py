"""What the benchmarks of learning share: labelled CSV files, and `promptmill run` on them."""

import csv
import json
import subprocess
from pathlib import Path

import click

from tests.harness.processes import PROMPTMILL

data_argument = click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
NEWS_PROMPT = "{{ text }}\n\nQuestion: What is this news item about?\nOptions: OPTIONS\nReply with one option only."


def read(path):
    with path.open(newline="", encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def write(path, rows):
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def run(source, output, *flags):
    """Gives the manifest. The cache is beside the output."""
    command = [*PROMPTMILL, "run", source, "-o", output, "--json", "--data-dir", output.parent / "data", *flags]
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if ended.returncode:
        raise click.ClickException(ended.stderr)
    return json.loads(ended.stdout)


def answer_review(manifest):
    """As a person would, who is told each row's `category`. Gives the flags that name the file."""
    path = Path(manifest["files"]["review"])
    return ["--known", write(path, [row | {"known": row["category"]} for row in read(path)])]


def accuracy(rows):
    return sum(row["output"] == row["category"] for row in rows) / len(rows)


def teacher_flags(rows, model):
    labels = sorted({row["category"] for row in rows})
    template = NEWS_PROMPT.replace("OPTIONS", ", ".join(labels))
    return ["--model", model, "--labels", ",".join(labels), "--template", template, "--calibrate"]
