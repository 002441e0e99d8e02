"""A learner's accuracy beside that of the model that taught it, on rows that it was not taught with.

python -m benchmarks.labels.teacher DATA
"""

import random
import tempfile
from pathlib import Path

import click

from benchmarks.labels.runs import accuracy, data_argument, read, run, teacher_flags, write
from promptmill.pipeline.labels.accuracy import margin


@click.command()
@data_argument
@click.option("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
@click.option("--ask", default=400)
@click.option("--rows", default=5000, help="To choose from.")
@click.option("--test-rows", default=2000, help="With 500, chance moves the gap by 1.5 points.")
def main(data, model, ask, rows, test_rows):
    """DATA has news.csv, with the columns text and category."""
    drawn = random.Random(0).sample(read(data / "news.csv"), rows + test_rows)
    teacher = teacher_flags(drawn, model)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        train, test = write(folder / "train.csv", drawn[:rows]), write(folder / "test.csv", drawn[rows:])
        taught = run(train, folder / "taught.csv", *teacher, "--learn", "text", "--ask", ask)
        learner = ["--learn", "text", "--learner", taught["files"]["learner"]]
        for name, flags in (("the model", teacher), (f"the learner, from {ask} of its answers", learner)):
            run(test, folder / "out.csv", *flags)
            share = accuracy(read(folder / "out.csv"))
            click.echo(f"{name}: {share:.1%} ± {margin(share, test_rows):.1%}")


if __name__ == "__main__":
    main()
