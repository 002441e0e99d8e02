"""Accuracy on BANKING77's test set, from answers to review files of its training set, and from random rows.

python -m benchmarks.labels.review_loop DATA
"""

import random
import tempfile
from pathlib import Path

import click

from benchmarks.labels.runs import accuracy, answer_review, data_argument, read, run, write

LEARN = ("--learn", "text")


@click.command()
@data_argument
@click.option("--name", default="banking77", help="DATA has NAME-train.csv and NAME-test.csv, with text and category.")
@click.option("--review", default=200, help="Rows in each review file.")
@click.option("--answers", multiple=True, type=int, default=(400, 1000), help="Measure after this many.")
def main(data, name, review, answers):
    train, test = data / f"{name}-train.csv", data / f"{name}-test.csv"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)

        def tested(manifest):
            run(test, folder / "test.csv", *LEARN, "--learner", manifest["files"]["learner"])
            own = manifest["labels"]["learning"]["figures"]["accuracy"]
            return f"{accuracy(read(folder / 'test.csv')):.1%} (reported {own['accuracy']:.1%} ± {own['margin']:.1%})"

        def from_rows(rows):
            return tested(run(write(folder / "drawn.csv", rows), folder / "gold.csv", *LEARN, "--gold", "category"))

        known, rows = [], read(train)
        for given in range(0, max(answers) + 1, review):
            manifest = run(train, folder / "loop.csv", *LEARN, "--review", review, *known)
            if given in answers:
                drawn = random.Random(0).sample(rows, given)
                click.echo(f"{given} answers: review loop {tested(manifest)}, random rows {from_rows(drawn)}")
            known += answer_review(manifest)
        click.echo(f"all {len(rows)} answers: {from_rows(rows)}")


if __name__ == "__main__":
    main()
