"""The time and memory of labelling a large table by a learner, beside asking the model about every row.

python -m benchmarks.labels.scale DATA --rows 100000
"""

import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import click

from benchmarks.datasets.memory import peaks_of_run
from benchmarks.labels.runs import accuracy, answer_review, data_argument, read, run, teacher_flags, write


def made_rows(items, count):
    """Distinct texts of the usual length: the first half of one item, and the second of another on its topic."""
    chance, by_category, texts = random.Random(0), defaultdict(list), {}
    for item in items:
        by_category[item["category"]].append(item["text"].split())
    while len(texts) < count:
        category = chance.choice(items)["category"]
        first, second = chance.sample(by_category[category], 2)
        texts[" ".join(first[: len(first) // 2] + second[len(second) // 2 :])] = category
    return [{"text": text, "category": category} for text, category in texts.items()]


@click.command()
@data_argument
@click.option("--rows", default=100_000)
@click.option("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
@click.option("--ask", default=500)
@click.option("--timed-rows", default=100, help="The model's speed on these stands for the whole table's.")
def main(data, rows, model, ask, timed_rows):
    """DATA has news.csv, with the columns text and category."""
    made = made_rows(read(data / "news.csv"), rows + timed_rows)
    teacher = teacher_flags(made, model)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        table, output = write(folder / "table.csv", made[:rows]), folder / "out.csv"
        asked = run(write(folder / "timed.csv", made[rows:]), folder / "asked.csv", *teacher)
        asking_s = asked["timings"]["generating_s"] * rows / timed_rows
        flags, began = [*teacher, "--learn", "text", "--ask", ask, "--review", 200], time.monotonic()
        peaks = peaks_of_run(list(map(str, ["run", table, "-o", output, "--data-dir", "data", *flags])), folder)
        learning_s = time.monotonic() - began
        click.echo(f"{rows} rows: {learning_s:.0f} s, {accuracy(read(output)):.1%} right; peak MiB {dict(peaks)}")
        click.echo(f"asking about every row: {asking_s:.0f} s, which is {asking_s / learning_s:.1f} times as long")
        known, began = answer_review({"files": {"review": f"{output}.review.csv"}}), time.monotonic()
        (step,) = run(table, output, *flags, *known)["steps"]
        click.echo(f"with 200 more answers: {time.monotonic() - began:.0f} s, {step['generated']} cells made anew")


if __name__ == "__main__":
    main()
