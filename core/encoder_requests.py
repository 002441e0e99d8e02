"""What a job asks of an encoder. It carries many texts, as a ledger row for each would cost as much as encoding it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from promptmill.core.fields import FilledText, Strict

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TEXTS = 2048  # as OpenAI allows

TooLong = Literal["refuse", "truncate", "windows"]  # windows: the result is made from pieces that cover the text
InputType = Literal["query", "document"]


class EncoderRequest(Strict):
    """Any string is accepted as a text, so that the worker can fail a bad one alone."""

    model: FilledText | None = None
    texts: list[str] = Field(min_length=1, max_length=MAX_TEXTS)
    too_long: TooLong = "refuse"
    all_or_nothing: bool = False  # the first bad text fails the job, with `texts[INDEX]` as its `param`

    @property
    def seed(self) -> None:
        return None


class VectorsRequest(EncoderRequest):
    kind: Literal["vectors"]
    input_type: InputType | None = None  # chooses among the model's own prompts
    dimensions: int | None = None  # what the client expects


class ScoresRequest(EncoderRequest):
    kind: Literal["scores"]
    pairs: list[str] | None = None  # the second text of each

    @model_validator(mode="after")
    def _pairs_every_text(self) -> Self:
        if self.pairs is not None and len(self.pairs) != len(self.texts):
            raise ValueError(f"there are {len(self.texts):,} `texts` and {len(self.pairs):,} `pairs`")
        return self
