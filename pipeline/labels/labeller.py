"""From a row's raw weights and its known answer to its label. Nothing here runs the model."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from promptmill.core.decisions import YES_NO, Decision, is_bare_label
from promptmill.core.validation import shown
from promptmill.pipeline.labels.calibration import Calibration, Correction
from promptmill.pipeline.labels.gold import Gold
from promptmill.pipeline.labels.tally import Labelled

Kind = Literal["yes_no", "labels", "scale"]

_DIGITS = 6


class Verdict(NamedTuple):
    """A known answer wins. The other fields stay the model's."""

    output: str | float  # the label, the expected score, or the probability of yes
    label: str
    confidence: float
    guess: str | float  # what the output would be without a known answer
    decision: Decision
    known: str | None


class Labeller:
    def __init__(self, labels: list[str], kind: Kind, gold: str | None) -> None:
        self.labels, self.kind = labels, kind
        self._gold = Gold(gold, labels) if gold else None
        self._calibration: Calibration | None = None
        self.correction: Correction | None = None

    def calibrate(self, rows: Iterable[tuple[list[float], dict[str, Any]]]) -> None:
        """On every row's weights and cells, in input order."""
        self._calibration = Calibration(len(self.labels), ((own, self._known_number(cells)) for own, cells in rows))
        self.correction = self._calibration.correction

    def verdict(self, label_logprobs: list[float], cells: dict[str, Any]) -> Verdict:
        decision = self._decide(label_logprobs, self.correction)
        guess = output_of(decision, self.kind)
        if (known := self.known_label(cells)) is None:
            return Verdict(guess, decision.label, decision.confidence, guess, decision, None)
        return Verdict(self.known_output(known), known, 1.0, guess, decision, known)

    def known_label(self, cells: dict[str, Any]) -> str | None:
        return None if (number := self._known_number(cells)) is None else self.labels[number]

    def known_output(self, known: str) -> str | float:
        return output_of(certainly(self.labels, known), self.kind)

    def note(self, verdict: Verdict, label_logprobs: list[float], cells: dict[str, Any], place: str) -> Labelled:
        """What the row adds to the report."""
        mass = None if is_bare_label(label_logprobs) else verdict.decision.mass
        fit, note = self._calibration, Labelled(verdict.decision.label, mass, verdict.known)
        note = note._replace(calibration="gold" if fit.fitted_rows else "mean") if fit else note
        if verdict.known is not None:
            held_out = self._decide(label_logprobs, fit.held_out(label_logprobs)) if fit else None
            return note._replace(
                plain=self._decide(label_logprobs, None) if fit else verdict.decision, held_out=held_out
            )
        cell = self._gold.cell(cells) if self._gold else None
        return note if cell is None else note._replace(unmatched=f"{place}: {shown(cell)}")

    def _known_number(self, cells: dict[str, Any]) -> int | None:
        return self._gold.number_of(self._gold.cell(cells)) if self._gold else None

    def _decide(self, label_logprobs: list[float], correction: Correction | None) -> Decision:
        decision = Decision.of(self.labels, label_logprobs)
        if correction is None or is_bare_label(label_logprobs):
            return decision
        return decision._replace(probabilities=correction.apply(label_logprobs))


def output_of(decision: Decision, kind: Kind) -> str | float:
    if kind == "yes_no":
        return decision.probabilities[YES_NO.index("yes")]
    return decision.expected_score if kind == "scale" else decision.label


def certainly(labels: list[str], known: str) -> Decision:
    return Decision(labels, [float(label == known) for label in labels], 1)


def shortened(value: Any) -> Any:
    """A small probability keeps its digits."""
    return float(f"{value:.{_DIGITS}g}") if isinstance(value, float) else value
