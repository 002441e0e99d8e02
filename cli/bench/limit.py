"""The limit of this machine: how fast the model would run if it had nothing to do but its weight products."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from promptmill.cli.bench.drive import Reading
from promptmill.jobs.core.engine_settings import EngineSettings
from promptmill.models.architectures.base import Transformer, embedded_width
from promptmill.models.ops.angles import Rotation
from promptmill.models.ops.interface import Activation, Attention, DeltaRule, Layer, Tensor
from promptmill.models.ops.native import NativeOps
from promptmill.models.packed_folder import packed_folder
from promptmill.worker.engine.scheduler import PREFILL_TOKENS

_TIMING_S = 1.0


class _ProductsOnly(NativeOps):
    def norm(self, gain: Tensor, epsilon: float, bias: Tensor | None = None, centered: bool = False) -> Layer:
        return lambda x: x

    def rotary(self, frequencies: Tensor | Rotation) -> Layer:
        return lambda x: x

    def attention(self, kv_heads: int, head_width: int, window: int = 0, scale: float | None = None) -> Attention:
        return lambda queries, keys, values: queries

    def convolution(self, taps: Tensor, activation: Activation = "identity") -> Layer:
        return lambda x: x

    def delta_rule(self, rates: Tensor, key_width: int, value_width: int) -> DeltaRule:
        return lambda queries, keys, values, strengths, steps: values


@dataclass(frozen=True)
class Limit:
    """Tokens a second. Prompt tokens need no output head."""

    alone: float
    batched: float
    prompt: float

    def tokens_per_s(self, reading: Reading, one_at_a_time: bool) -> float:
        decode_s = reading.generated_tokens / (self.alone if one_at_a_time else self.batched)
        return reading.generated_tokens / (decode_s + reading.computed_prompt_tokens / self.prompt)


def measure_limit(model: Transformer, settings: EngineSettings, kernel: str, threads: int) -> Limit:
    ops = _ProductsOnly(settings.precision, kernel, threads, packed_folder(settings.cache_dir), model.source.identity)
    input_width = embedded_width(model.embedding(ops))
    layers = [model.layer(ops, index) for index in range(model.layer_count)]
    head = model.head(ops)
    ops.prepare()

    def rate(parts: list[Layer], rows: int) -> float:
        def each_alone(x: Tensor) -> Tensor:  # without norms, a chain of layers would overflow
            for part in parts:
                result = part(x if part is parts[0] else x[:, : model.width])
            return result

        program = ops.compile(each_alone, input_width, rows)
        x = np.random.default_rng(0).normal(0, 0.1, (rows, input_width)).astype(np.float32)
        return rows / _fastest_s(lambda: program(x))

    return Limit(rate([*layers, head], 1), rate([*layers, head], settings.max_batch), rate(layers, PREFILL_TOKENS))


def _fastest_s(call: Callable[[], object]) -> float:
    times_s: list[float] = []
    while sum(times_s) < _TIMING_S or len(times_s) < 3:
        started = time.perf_counter()
        call()
        times_s.append(time.perf_counter() - started)
    return min(times_s)
