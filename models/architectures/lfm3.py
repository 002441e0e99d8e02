"""LFM3: LFM2 with norms after each branch, a gate on each head, and a sliding window in some attention layers."""

from functools import cached_property

import numpy as np

from promptmill.models.architectures.lfm2 import CONVOLUTION, Lfm
from promptmill.models.architectures.llama import gated_attention, sandwich_layer
from promptmill.models.architectures.rotary import rope_of_layer_type, scaled_frequencies
from promptmill.models.architectures.windows import FULL, SLIDING, configured_windows
from promptmill.models.config import Config
from promptmill.models.ops.angles import Rotation
from promptmill.models.ops.interface import Layer, Linear, Ops, Tensor
from promptmill.models.source import ModelSource

_NORMS = ("operator_norm", "post_operator_norm", "ffn_norm", "post_ffn_norm")


class Lfm3(Lfm):
    config_defaults = {
        **Lfm.config_defaults,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "conv_L_cache": 7,
        "sliding_window": 256,
        "rope_parameters": {
            SLIDING: {"rope_theta": 1e4},
            FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5},
        },
    }

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        self.epsilon = self.config.number("rms_norm_eps", self.epsilon)
        self.windows = configured_windows(self.config, self.layer_types)

    @cached_property
    def layer_types(self) -> list[str]:
        cycle = (SLIDING, CONVOLUTION, FULL, CONVOLUTION)
        usual = [cycle[index % 4] if index else CONVOLUTION for index in range(self.layer_count)]
        return self.config.per_layer("layer_types", usual, FULL, SLIDING, CONVOLUTION)

    def layer(self, ops: Ops, index: int) -> Layer:
        if not self.config.flag("use_sandwich_norm", True):
            return super().layer(ops, index)
        return sandwich_layer(self, ops, index, _NORMS)

    def attention(self, ops: Ops, index: int) -> Linear:
        if self.layer_types[index] == CONVOLUTION or not self.config.flag("use_attention_gate", True):
            return super().attention(ops, index)
        at = f"model.layers.{index}.self_attn."
        name = at + "g_proj.weight" if at + "g_proj.weight" in self.weights else at + "gate_proj.weight"
        gates = self.weight(name, self.query_width // self.head_width, self.width)
        return gated_attention(self, ops, index, ops.precise_linear(gates, activation="sigmoid"))

    def layer_frequencies(self, index: int) -> Tensor | Rotation:
        if self.layer_types[index] == CONVOLUTION:
            return np.empty(0, np.float32)
        rope = rope_of_layer_type(self.config, self.layer_types[index])
        # The first checkpoints say "default", by which their own code means what transformers calls "proportional".
        if "partial_rotary_factor" in rope and rope.fields.get("rope_type", "default") == "default":
            rope = Config({**rope.fields, "rope_type": "proportional"}, rope.origin)
        return scaled_frequencies(self.config, rope, self.config.positive("rope_theta", 1e6), self.head_width)
