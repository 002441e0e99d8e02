"""The fields of a dataset that is labelled or scored."""

from typing import Annotated

from pydantic import Field

from promptmill.core.decisions import Scale, scale_labels
from promptmill.core.fields import FilledText, Labels, OneOrMore, Strict

DEFAULT_ASK = 500
MAX_CHOSEN_ROWS = 20_000


class CalibrationSpec(Strict):
    """How stored weights are read. These change no job, so they can change after the rows have run."""

    gold: FilledText | None = Field(None, description="The column of known labels. They win, and measure the accuracy.")
    calibrate: bool = Field(False, description="Remove the model's bias between labels.")


class LearningSpec(Strict):
    """Where a learner gets its answers."""

    ask: int | None = Field(
        None, ge=2, le=MAX_CHOSEN_ROWS, description=f"The most rows that the model answers. Default: {DEFAULT_ASK}."
    )
    agreement: float | None = Field(
        None, ge=0.5, le=0.995, description="The model also takes unsure rows, to certify this agreement with it."
    )
    review: int | None = Field(
        None, ge=1, le=MAX_CHOSEN_ROWS, description="Write a review file with this many rows for a person to answer."
    )
    known: Annotated[list[FilledText], OneOrMore] = Field(
        [], max_length=100, description="Review files that have been filled in."
    )
    learner: FilledText | None = Field(None, description="Label by this learner file of an earlier run.")

    @property
    def rows_to_ask(self) -> int:
        return self.ask or DEFAULT_ASK

    def contradiction(self, *, has_prompt: bool, has_gold: bool) -> str | None:
        found = {
            "`ask` needs a prompt for the model": self.ask and not has_prompt,
            "`agreement` needs a prompt for the model": self.agreement and not has_prompt,
            "`ask` does not go with `learner`, which learns nothing more": self.ask and self.learner,
            "with `learner`, a prompt is only for `agreement`": self.learner and has_prompt and not self.agreement,
            "`learn` needs answers: give `gold`, `known`, `learner` or a prompt, or `review` to choose rows": not (
                has_prompt or has_gold or self.known or self.learner or self.review
            ),
        }
        return next((message for message, applies in found.items() if applies), None)


class LabelSpec(LearningSpec, CalibrationSpec):
    learn: FilledText | None = Field(None, description="Learn from this column's vectors, and label every row.")
    labels: Labels | None = Field(None, description="Give each row the likeliest of these, and their probabilities.")
    scale: Scale | None = Field(None, description="Give each row its expected score on a scale such as 1-5.")

    @property
    def label_list(self) -> list[str]:
        """Empty for a dataset of text."""
        return scale_labels(self.scale) if self.scale else self.labels or []
