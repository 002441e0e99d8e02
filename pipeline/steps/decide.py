"""`decide`: a label or a probability in a new column."""

from collections.abc import Generator, Iterator
from functools import partial
from typing import Any, Self

from pydantic import Field, model_validator

from promptmill.core.decisions import YES_NO, Scale, is_bare_label, scale_labels
from promptmill.core.fields import FilledText, Labels
from promptmill.core.outcomes import DecisionOutcome
from promptmill.core.requests import PROMPT_SETTINGS, Sampling, ThinkingSetting
from promptmill.files.records import column_key
from promptmill.pipeline.cells import Answer, Cell
from promptmill.pipeline.dataset import DEFAULT_MAX_TOKENS
from promptmill.pipeline.labels.labeller import Kind, Labeller, output_of, shortened
from promptmill.pipeline.labels.report import LOW_MASS
from promptmill.pipeline.labels.tally import LabelTally
from promptmill.pipeline.learning.review_file import KNOWN
from promptmill.pipeline.learning.tally import Decided, LearningTally
from promptmill.pipeline.learning.teacher import Teacher
from promptmill.pipeline.other_files import FileUse
from promptmill.pipeline.prompts import Prompt
from promptmill.pipeline.rows import BAD_ROW, MISSING_VALUE, Cells, Rejection, Row
from promptmill.pipeline.steps.asking import USUAL_DETAILS, Seeds, safely
from promptmill.pipeline.steps.base import (
    Context,
    Needed,
    Operation,
    Run,
    TableOperation,
    Use,
    Wait,
    are_skipped,
    skip,
)
from promptmill.pipeline.steps.encoding import text_uses
from promptmill.pipeline.steps.learning import Learn, Learning, LearnOrText
from promptmill.pipeline.steps.testing import Testable
from promptmill.pipeline.tables import Table
from promptmill.pipeline.templates.columns import RowError

_SHAPE_A_THOUGHT = (
    *("max_tokens", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty"),
    *("frequency_penalty", "penalty_add", "penalty_decay"),
)

_OF_EVERY_ANSWER = ("details", "beside")
_OF_A_PROMPT = ("model", "system", "calibrate", "thinking", "raw", "settings_from_columns", "tests")


class Decide(Testable):
    """Puts the probability of yes in a new column; or the likeliest label; or the expected score."""

    labels: Labels | None = Field(None, description="`into` gets the likeliest, and INTO_confidence its probability.")
    scale: Scale | None = Field(None, description="Such as 1-5. `into` gets the expected score.")
    gold: FilledText | None = Field(None, description="A column of known answers. They win, and measure the accuracy.")
    calibrate: bool = Field(False, description="Remove the model's bias between labels, once it has seen every row.")
    probabilities: bool = Field(False, description="Add a column INTO_p_LABEL for each label.")
    learn: LearnOrText | None = Field(
        None, description="Label by a learner on vectors, which needs only a few answers."
    )
    thinking: ThinkingSetting | None = Field(None, description="Reason first: on, or for at most this many tokens.")

    _DETAILS = ("label_mass", *USUAL_DETAILS, "reasoning")

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if self.labels and self.scale:
            raise ValueError("give `labels` or `scale`, not both")
        if self.tests and self.calibrate:
            raise ValueError("give `tests` or `calibrate`, not both; `gold` measures a judge that is calibrated")
        return self

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        if not self.learn:
            return self
        if message := self.learn.contradiction(has_prompt=self.has_prompt, has_gold=bool(self.gold)):
            raise ValueError(message)
        if unused := [name for name in _OF_EVERY_ANSWER if getattr(self, name)]:
            raise ValueError(f"`{unused[0]}` does not go with `learn`, since most rows never reach the model")
        if not self.has_prompt and (unused := [name for name in _OF_A_PROMPT if getattr(self, name)]):
            raise ValueError(f"`{unused[0]}` needs a prompt; without one, `learn` uses no language model")
        if self.gold and column_key(self.gold) in (
            column_key(use.column or "") for use in text_uses("", self.learn.text)
        ):
            raise ValueError("`learn` reads the column of `gold`, so it would be shown the answers")
        if self.probabilities and self.has_open_labels:
            raise ValueError("`probabilities` needs `labels` or `scale`")
        return self

    @property
    def needs_prompt(self) -> bool:
        return not self.learn

    @property
    def has_open_labels(self) -> bool:
        """They are then those of the known answers, or of the learner's file."""
        return not (self.labels or self.scale or self.has_prompt)

    @property
    def kind(self) -> Kind:
        return "scale" if self.scale else "yes_no" if self.is_yes_no else "labels"

    @property
    def label_list(self) -> list[str]:
        return self.labels or (scale_labels(self.scale) if self.scale else YES_NO)

    @property
    def is_yes_no(self) -> bool:
        return not (self.labels or self.scale or self.has_open_labels)

    def labeller(self) -> Labeller:
        return Labeller(self.label_list, self.kind, self.gold)

    def settings(self, defaults: dict[str, Any]) -> Cells:
        settings = {name: defaults[name] for name in PROMPT_SETTINGS if name in defaults}
        settings |= {} if self.thinking is None else {"thinking": self.thinking}
        if Sampling.model_construct(**settings).asks_for_reasoning:
            settings |= {"max_tokens": DEFAULT_MAX_TOKENS} | {n: defaults[n] for n in _SHAPE_A_THOUGHT if n in defaults}
        return settings | {"questions": [{"labels": self.label_list}]}

    def further_columns(self) -> list[str]:
        return [
            *["confidence"] * bool(self.learn or not self.is_yes_no),
            *["by"] * bool(self.learn),
            *["label_mass"] * ("label_mass" in self.details),
            *(f"p_{label}" for label in self.label_list if self.probabilities),
            *["guess"] * bool(self.gold and not self.learn),
            *(name for name in USUAL_DETAILS if name in self.details),
            *["reasoning"] * (self.thinking not in (None, "off", 0) and not self.learn),
        ]

    def reads(self) -> Iterator[Use]:
        yield from super().reads()
        if self.gold:
            yield Use("gold", self.gold)
        if self.learn:
            yield from text_uses("learn.text", self.learn.text)

    def other_files(self) -> Iterator[FileUse]:
        return filter(None, [*self.learn.known_files, self.learn.learner_file] if self.learn else [])

    def asks(self, default_model: str) -> list[str]:
        return super().asks(default_model) if self.has_prompt else []

    def encoders(self, default_encoder: str) -> list[Needed]:
        own = self.learn and self.learn.model
        return [Needed(own or default_encoder, "vectors", "learn.model" if own else None)] if self.learn else []

    def rows_made(self) -> int:
        return 1

    def values_of(self, column: str) -> list[Any] | None:
        return self.labels if column == self.into else None

    def report(self, state: dict[str, Any] | None) -> LabelTally | LearningTally:
        if self.learn:
            return LearningTally(self.gold, state)
        return LabelTally(self.label_list, bool(self.scale), self.gold, state)

    def operations(self, context: Context) -> list[Operation]:
        if self.learn:
            return self._learning(self.learn, context)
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

    def _learning(self, spec: Learn, context: Context) -> list[Operation]:
        prompts, model, labels = self.prompts(context), self.model or context.model, self.label_list
        applies, columns = self._applies(context, prompts), [str(use.column) for use in self.writes()]
        needed = [use.column for use in text_uses("", spec.text) if use.column and not use.is_optional]
        limit = context.limit(lambda row: safely(applies, row))
        labeller = Labeller(labels, self.kind, KNOWN)
        new_teacher = partial(Teacher, model, prompts, labeller, context.seed, self.calibrate)
        own_labels = None if self.has_open_labels else labels
        learning = Learning(spec, context, own_labels, self.kind, self.gold, new_teacher if self.has_prompt else None)
        learning.is_trial = bool(limit)

        def fail(row: Row, failure: Rejection) -> None:
            if self.keep_failed:
                row.note(failure)
            else:
                row.rejection = failure

        def admit(row: Row) -> Run:
            try:
                if (does_apply := applies(row)) is None:
                    row.note(MISSING_VALUE)
                if does_apply and not are_skipped(row, needed):
                    learning.admit(row)
            except RowError as error:
                fail(row, Rejection(BAD_ROW, str(error)))
            yield row

        def learn(table: Table) -> Run:
            if self.tests and labeller.correction is None:  # as after a kill
                yield from self._trial(context, labeller)()
            yield from learning.learn(table)

        def label(row: Row) -> Run:
            try:
                found = yield from learning.decide(row)
            except RowError as error:
                found = Rejection(BAD_ROW, str(error))
            if isinstance(found, Rejection):
                fail(row, found)
            if found is None or isinstance(found, Rejection):
                yield skip(row, columns)
                return
            decision, by = found
            row.note(Decided(decision.label, by))
            cells = {"confidence": decision.confidence, "by": by}
            if self.probabilities:
                cells |= {f"p_{own}": p for own, p in zip(decision.labels, decision.probabilities, strict=True)}
            if not decision.mass:
                row.note("no_confidence")
                cells = {"by": by}
            row.cells[self.into] = shortened(output_of(decision, learning.kind))
            row.cells |= {column: shortened(cells.get(name)) for name, column in self._columns_by_name.items()}
            yield row

        return [*self._testing(context, labeller), *limit, admit, TableOperation(learn), label]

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
