"""`decide`: a label or a probability in a new column."""

from collections.abc import Iterator
from typing import Self

from pydantic import Field, model_validator

from promptmill.core.decisions import YES_NO, Decision, Scale, scale_labels
from promptmill.core.fields import Labels
from promptmill.core.requests import PROMPT_SETTINGS
from promptmill.pipeline.labels.report import LOW_MASS
from promptmill.pipeline.rows import Cells, Row
from promptmill.pipeline.steps.asking import Asking
from promptmill.pipeline.steps.base import (
    Stage,
    Surroundings,
    Use,
)


class Decide(Asking):
    """Puts the probability of yes in a new column; or the likeliest label; or the expected score."""

    labels: Labels | None = Field(None, description="`into` gets the likeliest, and INTO_confidence its probability.")
    scale: Scale | None = Field(None, description="Such as 1-5. `into` gets the expected score.")

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if self.labels and self.scale:
            raise ValueError("give `labels` or `scale`, not both")
        return self

    def writes(self) -> Iterator[Use]:
        yield Use("into", self.into)
        if self.labels or self.scale:
            yield Use("into", f"{self.into}_confidence")

    def stages(self, around: Surroundings) -> list[Stage]:
        labels = self.labels or (scale_labels(self.scale) if self.scale else YES_NO)
        settings = {name: around.defaults[name] for name in PROMPT_SETTINGS if name in around.defaults}
        settings["questions"] = [{"labels": list(labels)}]
        cell_for = self._cell_maker(around)

        def judge(row: Row, answer: Cells, _: bool) -> None:
            decision = Decision.of(labels, answer["label_logprobs"])
            if self.labels or self.scale:
                row.cells[self.into] = decision.label if self.labels else decision.expected_score
                row.cells[f"{self.into}_confidence"] = decision.confidence
            else:
                row.cells[self.into] = decision.probabilities[0]
            if decision.mass < LOW_MASS:
                row.remark("low_mass")

        return [*self._dry_run_gate(around), self._asking(lambda row: cell_for(row, settings), judge)]
