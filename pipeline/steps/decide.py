"""`decide`: a label or a probability in a new column."""

from collections.abc import Generator, Iterator
from typing import Any, Self

from pydantic import Field, model_validator

from promptmill.core.decisions import YES_NO, Scale, is_bare_label, scale_labels
from promptmill.core.fields import Labels
from promptmill.core.outcomes import DecisionOutcome
from promptmill.core.requests import PROMPT_SETTINGS, Sampling, ThinkingSetting
from promptmill.pipeline.cells import Answer, Cell
from promptmill.pipeline.dataset import DEFAULT_MAX_TOKENS
from promptmill.pipeline.labels.labeller import Labeller, shortened
from promptmill.pipeline.labels.report import LOW_MASS
from promptmill.pipeline.labels.tally import LabelTally
from promptmill.pipeline.prompts import Prompt
from promptmill.pipeline.rows import Cells, Rejection, Row
from promptmill.pipeline.steps.asking import USUAL_DETAILS, Seeds
from promptmill.pipeline.steps.base import Context, Name, Operation, Run, TableOperation, Use, Wait
from promptmill.pipeline.steps.testing import Testable
from promptmill.pipeline.tables import Table

_SHAPE_A_THOUGHT = (
    *("max_tokens", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty"),
    *("frequency_penalty", "penalty_add", "penalty_decay"),
)


class Decide(Testable):
    """Puts the probability of yes in a new column; or the likeliest label; or the expected score."""

    labels: Labels | None = Field(None, description="`into` gets the likeliest, and INTO_confidence its probability.")
    scale: Scale | None = Field(None, description="Such as 1-5. `into` gets the expected score.")
    gold: Name | None = Field(None, description="A column of known answers. They win, and measure the accuracy.")
    calibrate: bool = Field(False, description="Remove the model's bias between labels, once it has seen every row.")
    probabilities: bool = Field(False, description="Add a column INTO_p_LABEL for each label.")
    thinking: ThinkingSetting | None = Field(None, description="Reason first: on, or for at most this many tokens.")

    _DETAILS = ("label_mass", *USUAL_DETAILS, "reasoning")

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if self.labels and self.scale:
            raise ValueError("give `labels` or `scale`, not both")
        if self.tests and self.calibrate:
            raise ValueError("give `tests` or `calibrate`, not both; `gold` measures a judge that is calibrated")
        return self

    @property
    def label_list(self) -> list[str]:
        return self.labels or (scale_labels(self.scale) if self.scale else YES_NO)

    @property
    def is_yes_no(self) -> bool:
        return not (self.labels or self.scale)

    def labeller(self) -> Labeller:
        return Labeller(self.label_list, "labels" if self.labels else "scale" if self.scale else "yes_no", self.gold)

    def settings(self, defaults: dict[str, Any]) -> Cells:
        settings = {name: defaults[name] for name in PROMPT_SETTINGS if name in defaults}
        settings |= {} if self.thinking is None else {"thinking": self.thinking}
        if Sampling.model_construct(**settings).asks_for_reasoning:
            settings |= {"max_tokens": DEFAULT_MAX_TOKENS} | {n: defaults[n] for n in _SHAPE_A_THOUGHT if n in defaults}
        return settings | {"questions": [{"labels": self.label_list}]}

    def further_columns(self) -> list[str]:
        return [
            *["confidence"] * (not self.is_yes_no),
            *["label_mass"] * ("label_mass" in self.details),
            *(f"p_{label}" for label in self.label_list if self.probabilities),
            *["guess"] * bool(self.gold),
            *(name for name in USUAL_DETAILS if name in self.details),
            *["reasoning"] * (self.thinking not in (None, "off", 0)),
        ]

    def reads(self) -> Iterator[Use]:
        yield from super().reads()
        if self.gold:
            yield Use("gold", self.gold)

    def rows_made(self) -> int:
        return 1

    def values_of(self, column: str) -> list[Any] | None:
        return self.labels if column == self.into else None

    def report(self, state: dict[str, Any] | None) -> LabelTally:
        return LabelTally(self.label_list, bool(self.scale), self.gold, state)

    def operations(self, context: Context) -> list[Operation]:
        model, weighed, labeller = self.model or context.model, f"weights of {self.into}", self.labeller()

        def ask(row: Row, prompt: Prompt, seeds: Seeds) -> Generator[Cell | Wait, Any, Rejection | None]:
            request = prompt.request | {"seed": seeds(0)}
            answer: Answer = yield Cell(model, request)
            self._fill_details(row, request, answer)
            if answer.error or not isinstance(answer.outcome, DecisionOutcome):
                return self._failure(answer)
            (weights,) = answer.outcome.label_logprobs
            self._keep_conversation(row, request, answer.outcome, "")
            if self.calibrate:
                row.private = row.private | {weighed: weights}
            else:
                self._label(row, labeller, weights)
            return None

        def calibrate(table: Table) -> Run:
            labeller.calibrate((row.private[weighed], row.cells) for row in table if weighed in row.private)
            for row in table:
                if weighed in row.private:
                    self._label(row, labeller, row.private.pop(weighed))
                yield row

        calibrating = [TableOperation(calibrate)] if self.calibrate else []
        return [*self._testing(context, labeller), *self._asking(context, self.prompts(context), ask), *calibrating]

    def _pass_unanswered(self, row: Row) -> None:
        if self.gold and (known := (labeller := self.labeller()).known_label(row.cells)):
            row.cells |= {self.into: labeller.known_output(known)}
            row.cells |= {} if self.is_yes_no else {self.column("confidence"): 1.0}

    def _label(self, row: Row, labeller: Labeller, weights: list[float]) -> None:
        verdict = labeller.verdict(weights, row.cells)
        row.note(labeller.note(verdict, weights, row.cells, f"line {row.origin.line}" if row.origin else "a row"))
        if verdict.decision.mass < LOW_MASS:
            row.note("low_mass")
        found = {"confidence": verdict.confidence, "label_mass": verdict.decision.mass, "guess": verdict.guess}
        if self.probabilities:
            found |= {f"p_{label}": p for label, p in zip(labeller.labels, verdict.decision.probabilities, strict=True)}
        if is_bare_label(weights):
            row.note("no_confidence")
            found = {"guess": verdict.guess} | ({"confidence": 1.0} if verdict.known else {})
        cells = {column: found[name] for name, column in self._columns_by_name.items() if name in found}
        cells[self.into] = verdict.output
        # The last digits of a fit vary with the machine.
        row.cells |= (
            {n: shortened(cell) for n, cell in cells.items()}
            if self.probabilities or self.calibrate or self.tests
            else cells
        )
        self._end_conversation(row, verdict.label)
