"""What a new review asks for."""

from typing import Any, Self

from pydantic import Field, model_validator

from promptmill.core.decisions import Scale, scale_labels
from promptmill.core.fields import FilledText, Labels, Seed, Strict
from promptmill.core.records import Json
from promptmill.pipeline.dataset import DatasetSpec, InputSpec

MAX_NAME_CHARS = 512


class ReviewSpec(InputSpec):
    """The fields of a dataset that learns from people alone."""

    learn: FilledText = Field(description="The column of texts, or a template.")
    labels: Labels | None = Field(None, description="The answers to choose from.")
    scale: Scale | None = Field(None, description="In place of `labels`, such as 1-5.")
    gold: FilledText | None = Field(None, description="A column in which some rows have their answer already.")
    known: list[FilledText] = Field([], max_length=100, description="Review files whose answers it begins with.")
    encoder: FilledText | None = Field(None, description="The embedding model. Defaults to the service's.")
    seed: Seed | None = Field(None, description="Fixes which rows are drawn.")

    @model_validator(mode="after")
    def _has_labels(self) -> Self:
        if bool(self.labels) == bool(self.scale):
            raise ValueError("give either `labels` or `scale`")
        return self


class ReviewRequest(Strict):
    input_file_id: FilledText = Field(description="The uploaded table.")
    dataset: ReviewSpec = Field(description="What to label, and with which labels.")
    name: FilledText | None = Field(None, max_length=MAX_NAME_CHARS, description="Defaults to the file's.")


def labels_of(dataset: Json) -> list[str]:
    labels: list[str] = dataset.get("labels") or scale_labels(dataset["scale"])
    return labels


def as_dataset(dataset: Json) -> dict[str, Any]:
    """Of a run that would choose rows from the same table, which therefore reads it in the same way."""
    return dataset | {"review": 1}


def spec_of(dataset: Json) -> DatasetSpec:
    return DatasetSpec.model_validate(as_dataset(dataset))
