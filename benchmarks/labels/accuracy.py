"""Accuracy on a sample of a labelled CSV file: plain, calibrated, and fitted on known rows. The model runs once.

python -m benchmarks.labels.accuracy banking77-test.csv --rows 154 -- --model HuggingFaceTB/SmolLM2-1.7B-Instruct
"""

import csv
import json
import random
import subprocess
from pathlib import Path

import click

from promptmill.pipeline.labels.accuracy import margin
from tests.harness.processes import PROMPTMILL

OPTIONS_FIRST = "Options: OPTIONS\n\nText: {{ text }}\n\nWhich option fits the text? Reply with one option only."
OPTIONS_LAST = "{{ text }}\n\nQuestion: What is this text about?\nOptions: OPTIONS\nReply with one option only."


def sample(path, label_count, rows):
    """The labels, with spaces for underscores, and rows that have one of them."""
    chance = random.Random(0)
    with path.open(newline="", encoding="utf-8") as stream:
        _, *found = ((text, label.replace("_", " ")) for text, label in csv.reader(stream))
    labels = sorted({label for _, label in found})
    labels = sorted(chance.sample(labels, label_count or len(labels)))
    return labels, chance.sample([row for row in found if row[1] in labels], rows)


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.argument("run_flags", nargs=-1)
@click.option("--labels", "label_count", type=int, help="Draw this many of the file's labels.")
@click.option("--rows", default=200)
@click.option("--options-last", is_flag=True, help="As /v1/decisions words it. Rows then share less.")
@click.option("--folder", type=Path, default="accuracy", help="For the sample and its output.")
def main(path, run_flags, label_count, rows, options_last, folder):
    """PATH has a header, and then a text and its label on each line."""
    labels, drawn = sample(path, label_count, rows)
    folder.mkdir(exist_ok=True)
    source, output = folder / f"{len(labels)}-labels.jsonl", folder / f"{len(labels)}-labels.out.jsonl"
    source.write_text("".join(json.dumps({"text": text, "known": label}) + "\n" for text, label in drawn))
    template = (OPTIONS_LAST if options_last else OPTIONS_FIRST).replace("OPTIONS", ", ".join(labels))
    command = [
        *PROMPTMILL,
        "run",
        source,
        "-o",
        output,
        "--json",
        "--template",
        template,
        "--labels",
        json.dumps(labels),
    ]

    def report(*flags):
        return json.loads(subprocess.run([*command, *run_flags, *flags], check=True, stdout=subprocess.PIPE).stdout)[
            "labels"
        ]

    fitted = report("--gold", "known", "--calibrate")
    report("--calibrate")  # without known rows, so it reports no accuracy itself
    right = sum(row["output"] == row["known"] for row in map(json.loads, output.read_text().splitlines())) / rows
    gold = fitted["gold"]
    click.echo(f"{len(labels)} labels, {rows} rows, label mass {fitted['mean_label_mass']:.2f}")
    click.echo(f"commonest label: {gold['baseline']['accuracy']:.1%}")
    click.echo(f"calibrated by the mean: {right:.1%} ± {margin(right, rows):.1%}")
    for name, own in (("plain", gold["plain"]), ("fitted on known rows, cross-validated", gold["calibrated"])):
        click.echo(
            f"{name}: {own['accuracy']:.1%} ± {own['margin']:.1%}, calibration error {own['calibration_error']:.1%}"
        )


if __name__ == "__main__":
    main()
