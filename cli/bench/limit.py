"""The limit of this machine: the weight products that a workload needs, at the cores' peak of 8-bit multiply-adds."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

from promptmill.cli.bench.drive import Reading
from promptmill.core.engine_settings import EngineSettings
from promptmill.models import _kernels
from promptmill.models.architectures.base import Transformer
from promptmill.models.encoders.encoder import load_encoder
from promptmill.models.ops.interface import Activation, Expert, Layer, Linear, Mixture, Routing, Tensor
from promptmill.models.ops.native import NativeOps
from promptmill.models.packed_folder import packed_folder
from promptmill.models.source import resolve_model
from promptmill.models.weight import Weight

_PEAK_TRIES = 10  # anything else that runs can only lower one


@dataclass(frozen=True)
class Products:
    """Multiply-adds for one token."""

    every_token: int
    for_logits: int  # the last layer and the head, which the other tokens of a prompt nearly skip

    def of(self, reading: Reading) -> int:
        fed_tokens = reading.computed_prompt_tokens + reading.generated_tokens - reading.rows
        return fed_tokens * self.every_token + reading.generated_tokens * self.for_logits


@dataclass(frozen=True)
class EncoderProducts:
    every_token: int

    def of(self, reading: Reading) -> int:
        return reading.computed_prompt_tokens * self.every_token


def count_encoder_products(settings: EngineSettings) -> EncoderProducts:
    source = resolve_model(settings.model, settings.revision, settings.cache_dir)
    encoder = load_encoder(source, settings.precision, settings.kernel, 1, packed_folder(settings.cache_dir))
    return EncoderProducts(encoder.multiply_adds_per_token)


def count_products(model: Transformer) -> Products:
    ops = _CountingOps("int8", "plain", 1, Path(), model.source.identity)  # never prepared, so it packs nothing
    model.embedding(ops)
    for index in range(model.layer_count):
        before_last_layer = ops.multiply_adds
        model.layer(ops, index)
    model.head(ops)
    return Products(before_last_layer, ops.multiply_adds - before_last_layer)


def measure_peak(kernel: str, threads: int) -> float:
    """Multiply-adds a second, in a loop of nothing but the kernel's 8-bit dot product."""
    cpu = _kernels.Cpu(kernel, threads)
    return max(cpu.peak_multiply_adds_per_s() for _ in range(_PEAK_TRIES))


class _CountingOps(NativeOps):
    multiply_adds = 0

    def linear(self, *matrices: Weight, bias: Tensor | None = None, activation: Activation = "identity") -> Linear:
        self._count(matrices)
        return super().linear(*matrices, bias=bias, activation=activation)

    def precise_linear(
        self, *matrices: Weight, bias: Tensor | None = None, activation: Activation = "identity"
    ) -> Linear:
        self._count(matrices)
        return super().precise_linear(*matrices, bias=bias, activation=activation)

    def gated_linear(self, gate: Weight, up: Weight, activation: Activation, bias: Tensor | None = None) -> Layer:
        self._count([gate, up])
        return super().gated_linear(gate, up, activation, bias)

    def experts(self, experts: Sequence[Expert], routing: Routing, activation: Activation) -> Mixture:
        self._count(experts[0] * routing.chosen)
        return super().experts(experts, routing, activation)

    def _count(self, matrices: Sequence[Weight]) -> None:
        self.multiply_adds += sum(prod(matrix.shape) for matrix in matrices)
