"""What an architecture supplies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from promptmill.models.bfloat16 import as_floats
from promptmill.models.checkpoint import Checkpoint
from promptmill.models.config import Config
from promptmill.models.ops.interface import Activation, Indices, Layer, Ops, Tensor
from promptmill.models.readers.tokenizer_files import read_users_vocabulary, read_vocabulary
from promptmill.models.readers.weight_files import read_weights
from promptmill.models.source import ModelSource
from promptmill.models.text_format import TextFormat, read_text_format
from promptmill.models.vocabulary import Vocabulary
from promptmill.models.weight import Weight

Embedding = Callable[[Indices, Indices], Tensor]  # from token ids and positions

_ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}


class Architecture(ABC):
    """The constructor reads sizes only. Weights are read when the parts are built."""

    config_defaults: ClassVar[Mapping[str, Any]] = {}
    vocab_size: int
    context_tokens: int

    def __init__(self, source: ModelSource) -> None:
        self.source = source
        self.notices: list[str] = []  # for the user, at start-up

    @cached_property
    def config(self) -> Config:
        return self.source.config().over(self.config_defaults)

    @cached_property
    def weights(self) -> Checkpoint:
        return read_weights(self.source)

    def text_format(self, tokenizer: ModelSource | None) -> TextFormat:
        """`tokenizer` is the one that the user named in place of the model's own."""
        return read_text_format(self.source, tokenizer, self.vocabulary(tokenizer))

    def vocabulary(self, tokenizer: ModelSource | None) -> Vocabulary:
        return read_users_vocabulary(tokenizer) if tokenizer else self.own_vocabulary()

    def own_vocabulary(self) -> Vocabulary:
        return read_vocabulary(self.source)


class Transformer(Architecture):
    """A decoder whose state `Ops` keeps. Its parts are built one by one, so a stage can build just its own."""

    width: int
    layer_count: int
    why_not_in_stages: str | None = None  # set it if a layer needs more than the output of the one before

    @abstractmethod
    def embedding(self, ops: Ops) -> Embedding:
        """It runs in NumPy, so it may only look up, add and multiply: the rest is not the same in every batch."""

    @abstractmethod
    def layer(self, ops: Ops, index: int) -> Layer: ...

    @abstractmethod
    def head(self, ops: Ops) -> Layer:
        """From the last layer's output to logits."""


class Feed(NamedTuple):
    """One row's part in a step of a `Stateful` model."""

    state: Any  # None at the start of a text
    token_ids: list[int]
    logit_count: int  # how many of the last tokens need logits


# Gives each feed's next state, and all the logits that were asked for, in order.
Advance = Callable[[list[Feed]], tuple[list[Any], Tensor]]


class Stateful(Architecture):
    """A model that keeps a state of its own for each row, in place of KV pages."""

    needs_torch: ClassVar[bool] = False  # it does not compute through `Ops`
    shares_states: ClassVar[bool] = True  # advancing leaves the old state as it was, so other rows can start from it

    @abstractmethod
    def build(self, ops: Ops) -> Advance: ...

    @abstractmethod
    def state_bytes(self, tokens: int) -> int:
        """The most that a state takes up to this many tokens. It is asked only after `build`."""

    def copy_state(self, state: Any) -> Any:
        """Without `shares_states`, each label of a decision goes on from a copy. None has it read the text again."""
        return None


def lookup(ops: Ops, table: Weight) -> Callable[[Indices], Tensor]:
    rows = table.read()
    ops.resident.append(rows)
    return lambda indices: as_floats(rows[indices])


def embedded_width(embed: Embedding) -> int:
    """Beyond the model's width, an embedding may have further columns, which the first layer takes off."""
    first = np.zeros(1, np.int32)
    return int(embed(first, first).shape[1])


def configured_activation(config: Config, name: str) -> Activation:
    return _ACTIVATIONS[config.one_of(name, *_ACTIVATIONS)]
