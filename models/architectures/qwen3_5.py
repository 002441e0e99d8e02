"""Qwen3.5: most layers mix tokens by a convolution and the gated delta rule, and every few by gated attention."""

import math
from functools import cached_property

import numpy as np

from promptmill.core.portable_math import exp_each
from promptmill.models.architectures.feed_forward import (
    expert_counts,
    feed_forward,
    mixture,
    separate_matrices,
    stored_experts,
)
from promptmill.models.architectures.llama import OffsetNorms, Positioning, gated_attention
from promptmill.models.architectures.multimodal import text_weights
from promptmill.models.architectures.qwen3 import normed_positioning
from promptmill.models.architectures.rotary import configured_frequencies
from promptmill.models.architectures.windows import FULL
from promptmill.models.checkpoint import Checkpoint
from promptmill.models.ops.angles import Rotation
from promptmill.models.ops.interface import Linear, Ops, Routing, Tensor
from promptmill.models.source import ModelSource
from promptmill.models.weight import Weight

_DELTA = "linear_attention"
_LENGTH_EPSILON = 1e-6  # added to the squared length of each query and key


class Qwen35(OffsetNorms):
    why_not_in_stages = "its layers keep a recurrent state"
    config_defaults = {
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 32768,
        "partial_rotary_factor": 0.25,
    }

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        config = self.config
        interval = config.size("full_attention_interval", 4)
        usual = [_DELTA if (index + 1) % interval else FULL for index in range(self.layer_count)]
        self.layer_types = config.per_layer("layer_types", usual, FULL, _DELTA)
        config.one_of("attn_output_gate", True)

    @cached_property
    def weights(self) -> Checkpoint:
        return text_weights(self.source)  # a checkpoint without vision may still have the names of one with it

    def attention(self, ops: Ops, index: int) -> Linear:
        if self.layer_types[index] == _DELTA:
            return self._delta_net(ops, f"model.layers.{index}.linear_attn.")
        at = f"model.layers.{index}.self_attn.q_proj."
        bias = self._half_of_each_head(1, at + "bias").floats() if self.qkv_bias else None
        gate = ops.linear(self._half_of_each_head(1, at + "weight", self.width), bias=bias, activation="sigmoid")
        return gated_attention(self, ops, index, gate)

    def _delta_net(self, ops: Ops, at: str) -> Linear:
        config = self.config
        heads = config.size("linear_num_value_heads", 32)
        key_heads = config.divisor("linear_num_key_heads", of=heads, default=16)
        key_width, value_width = config.size("linear_key_head_dim", 128), config.size("linear_value_head_dim", 128)
        all_keys, all_values = key_heads * key_width, heads * value_width
        channels = 2 * all_keys + all_values

        project = ops.linear(self.weight(at + "in_proj_qkv.weight", channels, self.width))
        taps = self.weight(at + "conv1d.weight", channels, 1, config.size("linear_conv_kernel_dim", 4))
        convolve = ops.convolution(taps.floats()[:, 0].T, self.activation)
        # Keys get length 1, and queries length key_width ** -0.5.
        query_norm, key_norm = (
            ops.norm(np.full(key_width, 1 / divisor, np.float32), _LENGTH_EPSILON / key_width)
            for divisor in (key_width, math.sqrt(key_width))
        )
        control = ops.precise_linear(*(self.weight(f"{at}in_proj_{name}.weight", heads, self.width) for name in "ba"))
        step_bias = self.weights.vector(at + "dt_bias", heads)
        rates = exp_each(self.weights.vector(at + "A_log", heads)).astype(np.float32)
        recall = ops.delta_rule(rates, key_width, value_width)
        norm = ops.norm(self.weights.vector(at + "norm.weight", value_width), self.epsilon)
        gate = ops.linear(self.weight(at + "in_proj_z.weight", all_values, self.width), activation="silu")
        merge = ops.linear(self.weight(at + "out_proj.weight", self.width, all_values))

        def forward(x: Tensor, residual: Tensor | None = None) -> Tensor:
            queries, keys, values = np.split(convolve(project(x)), [all_keys, 2 * all_keys], axis=1)
            strengths, steps = np.split(control(x), 2, axis=1)
            recalled = recall(query_norm(queries), key_norm(keys), values, strengths, ops.add(steps, step_bias))
            return merge(ops.multiply(norm(recalled), gate(x)), residual)

        return forward

    def positioning(self, ops: Ops, index: int) -> Positioning:
        return normed_positioning(self, ops, index)

    def layer_frequencies(self, index: int) -> Tensor | Rotation:
        """The three axes of `mrope_section` differ only within images."""
        return configured_frequencies(self.config, self.head_width, may_be_partial=True)

    def weight(self, name: str, *shape: int) -> Weight:
        return self._half_of_each_head(0, name, *shape[1:]) if ".q_proj." in name else super().weight(name, *shape)

    def _half_of_each_head(self, half: int, name: str, *inputs: int) -> Weight:
        """`q_proj` gives each head's query, and then its gate."""
        both, shape = self.weights.take(name, 2 * self.query_width, *inputs), (self.query_width, *inputs)
        rows = np.arange(2 * self.query_width).reshape(-1, 2, self.head_width)[:, half].ravel()
        return both.derived(f"half{half}", shape, lambda values: values[rows])


class Qwen35Moe(Qwen35):
    config_defaults = {
        **Qwen35.config_defaults,
        "num_key_value_heads": 2,
        "intermediate_size": 1,  # no layer has it
        "num_experts": 256,
        "num_experts_per_tok": 8,
    }

    def mlp(self, ops: Ops, index: int) -> Linear:
        config, at = self.config, f"model.layers.{index}.mlp."
        shared_width = config.size("shared_expert_intermediate_size", 512)
        shared = feed_forward(self, ops, separate_matrices(self, at + "shared_expert.", shared_width))
        share = ops.precise_linear(self.weight(at + "shared_expert_gate.weight", 1, self.width), activation="sigmoid")
        count, chosen = expert_counts(config, "num_experts", "num_experts_per_tok")
        experts = stored_experts(self, at + "experts.", count, config.size("moe_intermediate_size", 512))
        routed = mixture(self, ops, at + "gate.weight", experts, Routing(chosen))
        return lambda x, residual=None: ops.add(ops.multiply(shared(x), share(x)), routed(x, residual))
