import gc
import tracemalloc
from collections import namedtuple

import numpy as np
import pytest

from promptmill.core.outcomes import RequestError
from promptmill.core.validation import validate
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.labels import calibration
from promptmill.pipeline.labels.accuracy import margin
from promptmill.pipeline.labels.gold import Gold
from promptmill.pipeline.labels.labeller import shortened
from promptmill.pipeline.steps.decide import Decide

Weighed = namedtuple("Weighed", "place fields label_logprobs")


def simulated(rows, labels, skill, bias, shares=None, seed=0):
    """Rows from a model that adds `skill` to the right label's log weight, and leans to the first label by `bias`."""
    chance = np.random.default_rng(seed)
    for line in range(rows):
        answer, logprobs = chance.choice(len(labels), p=shares), chance.normal(-12, 1, len(labels))
        logprobs[answer] += skill
        logprobs[0] += bias
        yield Weighed(f"line {line}", {"known": labels[answer]}, logprobs.tolist())


class labeller:
    """What `decide` does with its answers."""

    def __init__(self, rows, **fields):
        self._rows, self._step = rows if callable(rows) else lambda: rows, Decide(into="d", prompt="?", **fields)
        self._labeller = self._step.labeller()
        if self._step.calibrate:
            self._labeller.calibrate((row.label_logprobs, row.fields) for row in self._rows())

    def decide(self, weights):
        return self._labeller.verdict(weights, {}).decision

    def report(self):
        tally = self._step.report(None)
        for place, cells, weights in self._rows():
            tally.add(self._labeller.note(self._labeller.verdict(weights, cells), weights, cells, place))
        return self._step.report(tally.state()).summary()


def test_the_report_of_a_worked_example():
    given = [("a", 0.8, "a"), ("a", 0.6, "b"), ("b", 0.9, " B "), ("a", 0.7, "A"), ("b", 0.6, None), ("b", 0.6, "c")]
    rows = [
        Weighed(
            f"line {line}",
            {"Known": known},
            np.log(np.array([sure, 1 - sure][:: 1 if label == "a" else -1]) / 2).tolist(),
        )
        for line, (label, sure, known) in enumerate(given, 2)
    ]
    own = labeller(rows, labels=["a", "b"], gold="known")
    first = own.decide(rows[0].label_logprobs)
    assert [*map(shortened, (first.label, first.mass, *first.probabilities))] == ["a", 0.5, 0.8, 0.2]
    gold = own.report()["gold"]
    assert own.report()["counts"] == {"a": 2, "b": 4}
    assert (gold["known_rows"], gold["unmatched_lines"]) == (4, ['line 7: "c"'])
    assert (gold["plain"]["accuracy"], gold["baseline"]["accuracy"], gold["calibrated"]) == (0.75, 0.5, None)
    assert gold["plain"]["calibration_error"] == pytest.approx((0.2 + 0.6 + 0.1 + 0.3) / 4)
    assert gold["by_label"]["a"] == {"known_rows": 2, "precision": 2 / 3, "recall": 1}
    assert gold["confusions"] == [{"known": "b", "given": "a", "rows": 1}]


def test_a_scale_gives_the_expected_score():
    weights = np.log([0.1, 0.2, 0.2]).tolist()
    own = labeller([Weighed("line 1", {"stars": -1.0}, weights)], scale="-1-1", gold="stars")
    assert own.decide(weights).expected_score == pytest.approx(0.2)
    assert own.report()["gold"]["plain"]["mean_absolute_error"] == pytest.approx(1.2)


def test_margins_are_wilsons():
    assert margin(0.5, 100) == pytest.approx(0.0962, abs=1e-4)
    assert margin(1, 10) == pytest.approx(0.2775, abs=1e-4)


def test_the_mean_is_subtracted_without_known_rows():
    labels = list("abcd")
    rows = list(simulated(200, labels, skill=3, bias=8))
    shares = np.array([row.label_logprobs for row in rows])
    expected = np.exp(shares - shares.mean(0))
    own = labeller(rows, labels=labels, calibrate=True)
    found = [own.decide(row.label_logprobs).probabilities for row in rows]
    np.testing.assert_allclose(found, expected / expected.sum(1, keepdims=True))
    assert not any("took" in warning for warning in own.report()["warnings"])
    assert any('"a" took' in warning for warning in labeller(rows, labels=labels).report()["warnings"])


def test_known_rows_find_the_true_probabilities_of_an_uneven_file():
    labels, shares = list("abc"), np.array([0.1, 0.1, 0.8])
    rows = list(simulated(2000, labels, skill=2, bias=5, shares=shares))
    own = labeller(rows, labels=labels, gold="known", calibrate=True)
    truth = np.exp(2 * (np.array([row.label_logprobs for row in rows]) - [5, 0, 0])) * shares  # by Bayes' rule
    found = np.array([own.decide(row.label_logprobs).probabilities for row in rows])
    assert np.abs(found - truth / truth.sum(1, keepdims=True)).mean() < 0.01
    gold = own.report()["gold"]
    assert gold["calibrated"]["calibration_error"] < 0.03 < 0.5 < gold["plain"]["calibration_error"]


def test_accuracy_is_not_that_of_the_rows_that_were_fitted():
    labels = [f"label {number}" for number in range(40)]
    rows = list(simulated(15, labels, skill=0, bias=0)) * 20  # copies must not vouch for one another
    own = labeller(rows, labels=labels, gold="known", calibrate=True)
    fitted = np.mean([own.decide(row.label_logprobs).label == row.fields["known"] for row in rows])
    assert own.report()["gold"]["calibrated"]["accuracy"] < fitted - 0.1


def test_memory_does_not_grow_with_the_known_rows(monkeypatch):
    monkeypatch.setattr(calibration, "MOST_FITTED_CELLS", 300)

    def peak_bytes(rows):
        fields = {"labels": list("abc"), "gold": "known", "calibrate": True}
        gc.collect()  # it empties Python's free lists, which then fill up within 2,500 rows
        tracemalloc.start()
        report = labeller(lambda: simulated(rows, "abc", skill=3, bias=5), **fields).report()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert report["gold"]["known_rows"] == rows
        assert report["gold"]["calibrated"]["accuracy"] > 0.9
        return peak

    peak_bytes(200)  # the first fit imports its libraries
    assert peak_bytes(2500) * 1.5 > peak_bytes(7500)


@pytest.mark.parametrize(
    ("cell", "label"),
    [
        (" Card  Arrival\u00a0", "card_arrival"),
        ("CARD-ARRIVAL", "card_arrival"),
        (True, "true"),
        (4.0, "4"),
        ("4,0", "4"),
        ("-4", None),
        ("4,000", None),
        ("STRASSE", "Straße"),
        ("us", "us"),
        ("US", "US"),
        ("Us", None),
    ],
)
def test_known_labels_as_people_type_them(cell, label):
    labels = ["card_arrival", "true", "4", "Straße", "us", "US"]
    gold = Gold("Known label", labels)
    assert gold.number_of(gold.cell({"known_label": cell})) == (label and labels.index(label))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"labels": ["a"]}, "at least 2"),
        ({"labels": ["a", "a"]}, "more than once"),
        ({"labels": ["a", " "]}, "blank"),
        ({"scale": "5-1"}, "lower one first"),
        ({"scale": "0-1000"}, "1,001 levels"),
        ({"scale": "1-5", "labels": ["a", "b"]}, "not both"),
        ({"gold": "known"}, "needs `labels`"),
        ({"choices": ["a"], "calibrate": True}, "needs `labels`"),
        ({"scale": "1-5", "choices": ["a"]}, "`choices` cannot"),
        ({"scale": "1-5", "samples": 2}, "`samples` cannot"),
        ({"scale": "1-5", "target": 2}, "`target`"),
    ],
)
def test_specs_that_make_no_sense(fields, cause):
    with pytest.raises(RequestError, match=cause):
        validate(DatasetSpec, fields)
