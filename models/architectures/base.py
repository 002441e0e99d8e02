"""What an architecture supplies."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from promptmill.models.checkpoint import Checkpoint
from promptmill.models.config import Config
from promptmill.models.ops.interface import Indices, Layer, Ops, Tensor
from promptmill.models.readers.safetensors_files import read_safetensors
from promptmill.models.source import ModelSource
from promptmill.models.text_format import TextFormat, read_text_format
from promptmill.models.weight import Weight

Embedding = Callable[[Indices, Indices], Tensor]  # from token ids and positions


class Architecture(ABC):
    """The constructor reads sizes only. Weights are read when the parts are built."""

    vocab_size: int
    context_tokens: int

    def __init__(self, source: ModelSource) -> None:
        self.source = source

    @cached_property
    def config(self) -> Config:
        return Config(self.source.json("config.json"), f"config.json of {self.source.name}")

    @cached_property
    def weights(self) -> Checkpoint:
        return read_safetensors(self.source)

    def text_format(self, tokenizer: ModelSource | None) -> TextFormat:
        """`tokenizer` is the one that the user named in place of the model's own."""
        return read_text_format(tokenizer or self.source)


class Transformer(Architecture):
    """A decoder whose only state is the KV cache. Its parts are built one by one, so a stage can build just its own."""

    width: int
    layer_count: int

    @abstractmethod
    def embedding(self, ops: Ops) -> Embedding:
        """It runs in NumPy, so it may only look up, add and multiply: the rest is not the same in every batch."""

    @abstractmethod
    def layer(self, ops: Ops, index: int) -> Layer: ...

    @abstractmethod
    def head(self, ops: Ops) -> Layer:
        """From the last layer's output to logits."""


def lookup(ops: Ops, table: Weight) -> Callable[[Indices], Tensor]:
    rows = table.read()
    ops.resident.append(rows)
    return lambda indices: rows[indices].astype(np.float32)
