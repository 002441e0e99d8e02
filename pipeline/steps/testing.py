"""The `tests` of a `decide` step, which a judge must pass before any other work."""

from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from promptmill.core.fields import JsonObject, Strict, Text
from promptmill.core.outcomes import DecisionOutcome
from promptmill.core.validation import shown
from promptmill.files.records import InputError
from promptmill.pipeline.cells import Answer, Cell
from promptmill.pipeline.labels.gold import Gold
from promptmill.pipeline.labels.labeller import Labeller
from promptmill.pipeline.labels.trial import Tested, TrialReport, trial_of
from promptmill.pipeline.prompts import Prompts
from promptmill.pipeline.rows import seed_of
from promptmill.pipeline.steps.asking import Asking
from promptmill.pipeline.steps.base import Context, RowOperation, Run, once
from promptmill.pipeline.templates.columns import RowError

MAX_TESTS = 200
_SHOWN_SCORES = 24


class KnownRow(Strict):
    model_config = ConfigDict(serialize_by_alias=True)

    row: JsonObject = Field(description="The cells that the prompt reads.")
    known: Text | bool | int = Field(alias="is", description="The right answer.")


class Testable(Asking):
    tests: Annotated[list[KnownRow], Field(max_length=MAX_TESTS)] = Field(
        [], description="Rows with known answers. A judge that fails them stops the run; for yes or no they set 0.5."
    )
    min_accuracy: float = Field(0.8, ge=0, le=1, description="What the judge must reach on its `tests`.")

    def labeller(self) -> Labeller:
        raise NotImplementedError

    @model_validator(mode="after")
    def _has_usable_tests(self) -> Self:
        if not (self.tests and self.has_prompt):  # the step's own check refuses tests without a prompt
            return self
        if len(set(self._known_labels())) < 2:
            raise ValueError("`tests` need rows with different answers, for the judge to tell apart")
        prompts = Prompts(self, self.settings({}))
        for number, test in enumerate(self.tests, 1):
            try:
                prompts.make(test.row)
            except RowError as error:
                raise ValueError(f"in test {number}, {error.message}") from None
        return self

    def _known_labels(self) -> list[str]:
        labeller, found = self.labeller(), []
        gold = Gold("is", labeller.labels)
        for number, test in enumerate(self.tests, 1):
            if (index := gold.number_of(str(test.known))) is None:
                raise ValueError(f"test {number} `is` {shown(test.known)}, which is none of the step's labels")
            found.append(labeller.labels[index])
        return found

    def _testing(self, context: Context, labeller: Labeller) -> list[RowOperation]:
        if not self.tests:
            return []
        context.before_models(testing := once(self._trial(context, labeller)))
        return [testing]  # here too, since after a kill the flow may go on behind a table

    def _trial(self, context: Context, labeller: Labeller) -> Callable[[], Run]:
        """It gives the labeller its correction."""
        model, prompts = self.model or context.model, self.prompts(context)

        def test() -> Run:
            try:
                asked = [prompts.make(own.row) for own in self.tests]
            except RowError as error:  # the input's decimal commas may make a difference
                raise InputError(f"a test of `decide {self.into}` cannot be run: {error.message}") from None
            cells = [Cell(model, own.request | {"seed": seed_of(context.seed, own.shown)}) for own in asked]
            answers: list[Answer] = yield cells
            tested = []
            for number, (known, answer) in enumerate(zip(self._known_labels(), answers, strict=True), 1):
                if answer.error or not isinstance(answer.outcome, DecisionOutcome):
                    cause = answer.error["message"] if answer.error else "it got no answer"
                    raise InputError(f"test {number} of `decide {self.into}` failed: {cause}")
                tested.append(Tested(known, *answer.outcome.label_logprobs))
            report, labeller.correction = trial_of(labeller.kind, labeller.labels, tested)
            if report["accuracy"] < self.min_accuracy:
                raise InputError(self._refusal(model, report))
            context.note_trial(report)

        return test

    def _refusal(self, model: str, report: TrialReport) -> str:
        by_label = defaultdict[str, list[str]](list)
        for score in report["scores"][:_SHOWN_SCORES]:
            by_label[score["known"]].append(given if isinstance(given := score["given"], str) else f"{given:.3g}")
        scores = "; ".join(f"where {label} is right, {', '.join(given)}" for label, given in by_label.items())
        return (
            f"the judge of `decide {self.into}`, {model}, cannot tell its tests apart. Its accuracy is "
            f"{report['accuracy']:.0%}, and `min_accuracy` is {self.min_accuracy:.0%}. It gave, {scores}. "
            "Give the step a larger `model` or a clearer prompt"
        )
