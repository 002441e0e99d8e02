"""The fields of a dataset that is labelled or scored."""

from pydantic import Field

from promptmill.core.decisions import Scale, scale_labels
from promptmill.core.fields import FilledText, Labels, Strict


class CalibrationSpec(Strict):
    """How stored weights are read. These change no job, so they can change after the rows have run."""

    gold: FilledText | None = Field(None, description="The column of known labels. They win, and measure the accuracy.")
    calibrate: bool = Field(False, description="Remove the model's bias between labels.")


class LabelSpec(CalibrationSpec):
    labels: Labels | None = Field(None, description="Give each row the likeliest of these, and their probabilities.")
    scale: Scale | None = Field(None, description="Give each row its expected score on a scale such as 1-5.")

    @property
    def label_list(self) -> list[str]:
        """Empty for a dataset of text."""
        return scale_labels(self.scale) if self.scale else self.labels or []
