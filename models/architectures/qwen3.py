"""Qwen3: Qwen2 with a norm on each query and key head, in place of the biases."""

from promptmill.models.architectures.llama import Llama, Positioning
from promptmill.models.architectures.qwen2 import Qwen2
from promptmill.models.ops.interface import Ops
from promptmill.models.source import ModelSource


class Qwen3(Qwen2):
    config_defaults = {**Qwen2.config_defaults, "head_dim": 128}

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        self.qkv_bias = self.output_bias = self.config.flag("attention_bias", False)

    def positioning(self, ops: Ops, index: int) -> Positioning:
        return normed_positioning(self, ops, index)


def normed_positioning(model: Llama, ops: Ops, index: int) -> Positioning:
    query_norm = model.norm(ops, f"model.layers.{index}.self_attn.q_norm", model.head_width)
    key_norm = model.norm(ops, f"model.layers.{index}.self_attn.k_norm", model.head_width)
    rotate, edge = ops.rotary(model.frequencies[index]), model.query_width
    return lambda both: (rotate(query_norm(both[:, :edge])), rotate(key_norm(both[:, edge:])))
