"""The language model of a checkpoint that also reads images or sound."""

from functools import cached_property

from promptmill.models.architectures.llama import Llama
from promptmill.models.checkpoint import NON_TEXT_PARTS, Checkpoint
from promptmill.models.config import Config
from promptmill.models.readers.weight_files import read_weights
from promptmill.models.source import ModelSource


def text_weights(source: ModelSource) -> Checkpoint:
    weights = read_weights(source).renamed(lambda name: name.replace("language_model.", "", 1))
    weights.ignore(*(f"*{part}.*" for part in NON_TEXT_PARTS), "mtp.*")  # the last drafts tokens, and changes none
    return weights


class TextPart(Llama):
    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        whole = source.config()
        whole.one_of("quantization_config", None)
        self.tied |= whole.flag("tie_word_embeddings", whole.fields["model_type"] == "mistral3")

    @cached_property
    def config(self) -> Config:
        return self.source.config().section("text_config").over(self.config_defaults)

    @cached_property
    def weights(self) -> Checkpoint:
        return text_weights(self.source)


def text_part(family: type[Llama]) -> type[Llama]:
    return type(family.__name__, (TextPart, family), {})
