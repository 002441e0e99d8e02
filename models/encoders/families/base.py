"""What a family of encoders supplies."""

from collections.abc import Callable
from typing import Protocol

from promptmill.models.architectures.base import configured_activation
from promptmill.models.checkpoint import Checkpoint
from promptmill.models.config import Config
from promptmill.models.ops.interface import Activation, Indices, Layer, Linear, Ops, Tensor

Embedding = Callable[[Indices, Indices, Indices], Tensor]  # from token ids, positions, and token types of 0 or 1


class Family(Protocol):
    """The constructor reads sizes only. Weights are read when the parts are built."""

    vocab_size: int
    context_tokens: int
    width: int

    @property
    def config(self) -> Config: ...

    @property
    def weights(self) -> Checkpoint: ...

    @property
    def multiply_adds_per_token(self) -> int:
        """In the products with the layers' weights."""

    def embed(self, ops: Ops) -> Embedding:
        """It runs in NumPy, so it may only look up and add."""

    def layers(self, ops: Ops) -> list[Layer]:
        """From the embedding to the rows that are pooled."""

    def classifier(self, ops: Ops, labels: int) -> tuple[str, Layer]:
        """The mode of pooling, and the way from its result to logits."""


def inner_activation(config: Config, name: str) -> Activation:
    """An encoder is narrow, so exact GELU would take a tenth of its time."""
    activation = configured_activation(config.over({name: "gelu"}), name)
    return "rough_gelu" if activation == "gelu" else activation


def precise_dense(
    ops: Ops,
    weights: Checkpoint,
    name: str,
    outputs: int,
    inputs: int,
    activation: Activation = "identity",
    has_bias: bool = True,
) -> Linear:
    """For what runs once for a text: 16 bits cost nothing there, and no mean over tokens evens out its errors."""
    bias = weights.vector(name + ".bias", outputs) if has_bias else None
    return ops.precise_linear(weights.take(name + ".weight", outputs, inputs), bias=bias, activation=activation)
