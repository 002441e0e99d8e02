"""LFM2: Qwen3 in which most layers have a short, gated convolution in place of attention. Some models have experts."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from promptmill.models.architectures.feed_forward import expert_counts, mixture, stored_experts
from promptmill.models.architectures.llama import Llama, Positioning
from promptmill.models.architectures.qwen3 import normed_positioning
from promptmill.models.architectures.windows import FULL
from promptmill.models.ops.interface import Linear, Ops, Routing, Tensor
from promptmill.models.source import ModelSource
from promptmill.models.weight import Weight

CONVOLUTION = "conv"


class Lfm(Llama):
    """What all the generations share."""

    why_not_in_stages = "its layers keep a recurrent state"
    config_defaults = {
        "num_key_value_heads": 8,
        "max_position_embeddings": 128000,
        "rope_theta": 1e6,
        "tie_word_embeddings": True,
        "conv_L_cache": 3,
    }
    names_by_llamas: ClassVar[dict[str, str]] = {
        "input_layernorm": "operator_norm",
        "post_attention_layernorm": "ffn_norm",
        "mlp.gate_proj": "feed_forward.w1",
        "mlp.up_proj": "feed_forward.w3",
        "mlp.down_proj": "feed_forward.w2",
        "model.norm": "model.embedding_norm",
    }

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        self.epsilon = self.config.number("norm_eps", 1e-5)
        self.tied = self.config.flag("tie_embedding", self.tied)

    @cached_property
    def layer_types(self) -> list[str]:
        layers = range(self.layer_count)
        attending = self.config.indices("full_attn_idxs", list(layers))
        usual = [FULL if index in attending else CONVOLUTION for index in layers]
        return self.config.per_layer("layer_types", usual, FULL, CONVOLUTION)

    def attention(self, ops: Ops, index: int) -> Linear:
        if self.layer_types[index] != CONVOLUTION:
            return super().attention(ops, index)
        at, width, has_bias = f"model.layers.{index}.conv.", self.width, self.config.flag("conv_bias", False)
        project = self._linear(ops, {at + "in_proj": 3 * width}, width, has_bias)
        taps = self.weight(at + "conv.weight", width, 1, self.config.size("conv_L_cache"))
        convolve = ops.convolution(taps.floats()[:, 0].T)
        bias = self.weights.vector(at + "conv.bias", width) if has_bias else None
        merge = self._linear(ops, {at + "out_proj": width}, width, has_bias)

        def forward(x: Tensor, residual: Tensor | None = None) -> Tensor:
            gate_before, gate_after, inputs = np.split(project(x), 3, axis=1)
            mixed = convolve(ops.multiply(gate_before, inputs))
            return merge(ops.multiply(gate_after, mixed if bias is None else ops.add(mixed, bias)), residual)

        return forward

    def positioning(self, ops: Ops, index: int) -> Positioning:
        return normed_positioning(self, ops, index)

    def weight(self, name: str, *shape: int) -> Weight:
        for llamas, own in self.names_by_llamas.items():
            name = name.replace(llamas, own)
        return super().weight(name, *shape)


class Lfm2(Lfm):
    config_defaults = {**Lfm.config_defaults, "intermediate_size": 12288, "block_ffn_dim_multiplier": 1.0}
    names_by_llamas = {**Lfm.names_by_llamas, ".o_proj": ".out_proj", "q_norm": "q_layernorm", "k_norm": "k_layernorm"}

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        config = self.config
        self.inner_width = config.size("block_ff_dim", self.inner_width)
        if config.flag("block_auto_adjust_ff_dim", True):
            self.inner_width = 2 * self.inner_width // 3
            if "block_ffn_dim_multiplier" in config:
                self.inner_width = int(config.positive("block_ffn_dim_multiplier") * min(self.inner_width, 2**53))
                self.inner_width += -self.inner_width % config.size("block_multiple_of", 256)


class Lfm2Moe(Lfm):
    config_defaults = {**Lfm.config_defaults, "num_experts": 32, "num_experts_per_tok": 4}
    names_by_llamas = Lfm2.names_by_llamas

    def mlp(self, ops: Ops, index: int) -> Linear:
        config, at = self.config, f"model.layers.{index}.feed_forward."
        if index < config.size("num_dense_layers", 2, least=0):
            return super().mlp(ops, index)
        count, chosen = expert_counts(config, "num_experts", "num_experts_per_tok")
        inner_width = config.size("moe_intermediate_size", 1792)
        experts = stored_experts(self, at + "experts.", count, inner_width, ("w1", "w3", "w2"))
        routing = Routing(
            chosen,
            sigmoid=True,
            normalised=config.flag("norm_topk_prob", True),
            epsilon=1e-6,
            bias=self.weights.vector(at + "expert_bias", count) if config.flag("use_expert_bias", True) else None,
            scales=np.full(count, config.positive("routed_scaling_factor", 1), np.float32),
        )
        return mixture(self, ops, at + "gate.weight", experts, routing)
