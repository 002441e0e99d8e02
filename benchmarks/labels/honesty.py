"""Whether a learner's margin and its certificate hold as often as stated, on made-up vectors whose labels are known.

python -m benchmarks.labels.honesty --runs 200
"""

from typing import NamedTuple

import click
import numpy as np

from promptmill.pipeline.learning.certificate import confidence_cut, sample_size
from promptmill.pipeline.learning.choosing import Pool
from promptmill.pipeline.learning.examples import Example
from promptmill.pipeline.learning.learner import fit, unit
from promptmill.pipeline.learning.study import study

DIMENSIONS = 32
AGREEMENT = 0.9
ROUNDS = 3
CASES = {
    "even labels": {"shares": [0.25] * 4},
    "rare labels": {"shares": [0.7, 0.2, 0.06, 0.02, 0.01, 0.005, 0.005]},
    "many duplicates": {"shares": [0.25] * 4, "copies": True},
    "sorted file": {"shares": [0.5, 0.3, 0.15, 0.05], "is_sorted": True},
}


class World:
    """A cloud of texts for each label. With `copies`, the commonest text fills a tenth of the rows."""

    def __init__(self, seed, shares, rows, noise=2.2, copies=False, is_sorted=False):
        chance = np.random.default_rng(seed)
        answers = chance.choice(len(shares), rows, p=shares)
        vectors = chance.normal(size=(len(shares), DIMENSIONS))[answers] + chance.normal(0, noise, (rows, DIMENSIONS))
        popularity = 1 / np.arange(1, rows + 1)
        texts = chance.choice(rows, rows, p=popularity / popularity.sum()) if copies else np.arange(rows)
        texts = texts[np.argsort(answers[texts])] if is_sorted else texts
        self.labels = [f"label {number}" for number in range(len(shares))]
        self.keys, self.answers, self.vectors = [f"key-{text}" for text in texts], answers[texts], unit(vectors[texts])

    def label_of(self, row):
        return self.labels[self.answers[row]]

    def vectors_of(self, rows):
        return self.vectors[rows]


class Run(NamedTuple):
    is_inside_margin: bool
    error: float  # of the reported accuracy
    margin: float
    agreement: float  # once the unsure rows have been asked
    share_asked: float


def one_run(case, seed, rows, answers):
    world = World(seed, rows=rows, **CASES[case])
    pool, examples, taught, learner = Pool(world.keys, seed), [], [], None
    for _ in range(ROUNDS):
        for row, drawn in pool.choose(answers // ROUNDS, world.vectors_of, {e.key for e in examples}, learner):
            examples.append(Example(world.keys[row], world.label_of(row), drawn == "random"))
            taught.append(row)
        learner = fit(world.labels, examples, world.vectors[taught])
    learner, figures = study(world.labels, examples, world.vectors[taught])
    probabilities, answered = learner.probabilities(world.vectors), {example.key for example in examples}
    is_right, confidence = probabilities.argmax(axis=1) == world.answers, probabilities.max(axis=1)
    is_open = np.array([key not in answered for key in world.keys])  # the rows that the learner labels
    error, margin = figures["accuracy"]["accuracy"] - is_right[is_open].mean(), figures["accuracy"]["margin"]
    sample = pool.fresh_sample(sample_size(AGREEMENT), answered)
    is_asked = confidence <= confidence_cut(zip(confidence[sample], is_right[sample], strict=True), AGREEMENT)
    agreement = float((is_right | is_asked)[is_open].mean())
    return Run(bool(abs(error) <= margin), error, margin, agreement, is_asked[is_open].mean())


@click.command()
@click.option("--runs", default=200, help="In all; the cases take turns.")
@click.option("--rows", default=20_000)
@click.option("--answers", default=450)
def main(runs, rows, answers):
    found = {case: [one_run(case, seed, rows, answers) for seed in range(n, runs, 4)] for n, case in enumerate(CASES)}
    found["all"] = [run for own in found.values() for run in own]
    click.echo(f"{'':16} runs  inside margin  mean error  mean margin  certificate held  rows asked")
    for case, own in found.items():
        inside, error, margin, _, asked = np.mean(own, axis=0)
        held = np.mean([run.agreement >= AGREEMENT for run in own])
        click.echo(f"{case:16} {len(own):4} {inside:14.1%} {error:+11.1%} {margin:12.1%} {held:17.1%} {asked:11.1%}")


if __name__ == "__main__":
    main()
