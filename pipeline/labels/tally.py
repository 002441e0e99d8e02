"""Counts labelled rows as they end. Its memory does not grow with their number, and its state is JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple, Self

from promptmill.core.decisions import Decision
from promptmill.pipeline.labels.accuracy import Confusion, Scorecard
from promptmill.pipeline.labels.report import GoldReport, LabelReport, label_warnings

MAX_UNMATCHED_LINES = 1000
_ADVICE_FOR_CHOICES = "Try `dataset.labels` in place of `dataset.choices`, with `dataset.calibrate`."
_ADVICE_FOR_LABELS = "Try `dataset.calibrate`, and `dataset.gold` to see whether it helps."
_ADVICE_IF_CALIBRATED = "Try another prompt or a larger model."
_NO_CONFIDENCE = (
    "The provider gave no log-probabilities for {rows:,} of the rows. Those have a label and no confidence, "
    "yes or no is 1 or 0, and nothing is calibrated."
)


class Labelled(NamedTuple):
    label: str  # the model's
    mass: float | None
    known: str | None = None
    plain: Decision | None = None  # this and the next are of a known row
    held_out: Decision | None = None  # by a calibration that has not seen the row
    unmatched: str | None = None  # the place and text of a known answer that is no label
    calibration: Literal["mean", "gold"] | None = None


@dataclass
class _Sums:
    counts: dict[str, int]
    guesses: dict[str, int]
    mass: float = 0
    rows_with_mass: int = 0
    calibration: Literal["mean", "gold"] | None = None
    unmatched_rows: int = 0
    unmatched_lines: list[str] = field(default_factory=list)


class LabelTally:
    def __init__(self, labels: list[str], is_scale: bool, gold: str | None, state: dict[str, Any] | None) -> None:
        state = state or {"sums": {"counts": dict.fromkeys(labels, 0), "guesses": dict.fromkeys(labels, 0)}}
        self._gold, self._sums, self._advice = gold, _Sums(**state["sums"]), _ADVICE_FOR_LABELS
        self._plain, self._calibrated = (Scorecard(labels, is_scale, state.get(n)) for n in ("plain", "calibrated"))

    @classmethod
    def of_choices(cls, choices: list[str], state: dict[str, Any] | None) -> Self:
        tally = cls(choices, False, None, state)
        tally._advice = _ADVICE_FOR_CHOICES
        return tally

    def add(self, note: Labelled) -> None:
        sums = self._sums
        sums.counts[note.known or note.label] += 1
        sums.guesses[note.label] += 1
        sums.calibration = note.calibration
        if note.mass is not None:
            sums.mass += note.mass
            sums.rows_with_mass += 1
        if note.unmatched:
            sums.unmatched_rows += 1
            sums.unmatched_lines += [note.unmatched] * (sums.unmatched_rows <= MAX_UNMATCHED_LINES)
        for scorecard, decision in ((self._plain, note.plain), (self._calibrated, note.held_out)):
            if note.known and decision:
                scorecard.add(decision, note.known)

    def state(self) -> dict[str, Any]:
        return {"sums": asdict(self._sums), "plain": self._plain.state(), "calibrated": self._calibrated.state()}

    def summary(self) -> LabelReport:
        sums, gold = self._sums, self._gold_report(self._gold) if self._gold else None
        mass = sums.mass / sums.rows_with_mass if sums.rows_with_mass else None
        advice = _ADVICE_IF_CALIBRATED if sums.calibration else self._advice
        bare_rows = sum(sums.guesses.values()) - sums.rows_with_mass if self._advice == _ADVICE_FOR_LABELS else 0
        bare = [_NO_CONFIDENCE.format(rows=bare_rows)] * bool(bare_rows)
        return {
            "counts": dict(sums.counts),
            "mean_label_mass": mass,
            "calibration": sums.calibration,
            "gold": gold,
            "warnings": [*bare, *label_warnings(sums.guesses, mass, advice, sums.calibration, gold)],
        }

    def _gold_report(self, column: str) -> GoldReport:
        plain, calibrated = self._plain, self._calibrated
        rows, used = plain.known.total(), calibrated if calibrated.known else plain
        [(commonest, commonest_rows)] = plain.known.most_common(1) or [("", 0)]
        return {
            "column": column,
            "known_rows": rows,
            "unmatched_rows": self._sums.unmatched_rows,
            "unmatched_lines": list(self._sums.unmatched_lines),
            "baseline": {"label": commonest, "accuracy": commonest_rows / rows} if rows else None,
            "plain": plain.accuracy() if rows else None,
            "calibrated": calibrated.accuracy() if calibrated.known else None,
            "by_label": used.by_label() if rows else {},
            "confusions": used.confusions(),
        }


def confusion_table(state: dict[str, Any] | None) -> list[Confusion]:
    """Of a tally's known rows, the right ones too."""
    pairs = state["calibrated"]["pairs"] or state["plain"]["pairs"] if state else ()
    return [{"known": known, "given": given, "rows": rows} for known, given, rows in pairs]
