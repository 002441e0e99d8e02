"""What a labelled dataset's manifest says of its labels, and whether to trust them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from promptmill.core.validation import shown
from promptmill.pipeline.labels.accuracy import Accuracy, Confusion, LabelAccuracy

NEARLY_ALL = 0.9
LOW_MASS = 0.2
_FEWEST_ROWS_TO_WARN = 10
_ROWS_FOR_A_MEAN = 30


class Baseline(TypedDict):
    label: str  # the commonest known answer
    accuracy: float  # of always giving it


class GoldReport(TypedDict):
    column: str
    known_rows: int
    unmatched_rows: int  # their known answer is no label
    unmatched_lines: list[str]  # the first of them
    baseline: Baseline | None  # this and what follows need a known row
    plain: Accuracy | None
    calibrated: Accuracy | None  # cross-validated
    by_label: dict[str, LabelAccuracy]
    confusions: list[Confusion]


class LabelReport(TypedDict):
    counts: dict[str, int]
    mean_label_mass: float | None
    calibration: Literal["mean", "gold"] | None
    gold: GoldReport | None
    warnings: list[str]
    learning: NotRequired[dict[str, Any]]  # of a step that learns; see learning/tally.py


def label_warnings(
    guesses: dict[str, int], mass: float | None, bias_advice: str, calibration: str | None, gold: GoldReport | None
) -> Iterator[str]:
    """`guesses` counts the model's own labels."""
    rows = sum(guesses.values())
    if rows >= _FEWEST_ROWS_TO_WARN and len(guesses) > 1:
        [(label, most)] = Counter(guesses).most_common(1)
        if most >= NEARLY_ALL * rows:
            yield f"{shown(label)} took {most / rows:.0%} of the rows, which may be the model's bias. {bias_advice}"
    if mass is not None and mass < LOW_MASS:
        yield (
            f"The label mass is low, {mass:.1%} on average: the model wanted to answer something else. "
            "List the labels in the prompt, and end it by asking for one of them alone."
        )
    if calibration == "mean" and 0 < rows < max(_ROWS_FOR_A_MEAN, len(guesses)):
        yield f"`dataset.calibrate` took the model's bias from only {rows:,} of its answers: too few to rely on."
    if gold:
        yield from _gold_warnings(gold)


def _gold_warnings(gold: GoldReport) -> Iterator[str]:
    baseline, plain, calibrated = gold["baseline"], gold["plain"], gold["calibrated"]
    if baseline is None or plain is None:
        yield f"No labelled row has a label in the column {shown(gold['column'])}, so no accuracy was measured."
        return
    if calibrated and calibrated["accuracy"] < plain["accuracy"]:
        yield "Accuracy on the known rows is higher without `dataset.calibrate`."
    if (calibrated or plain)["accuracy"] <= baseline["accuracy"] < 1:
        yield f"Always answering {shown(baseline['label'])} would do as well. Try another prompt or a larger model."
