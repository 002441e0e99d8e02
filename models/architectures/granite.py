"""Granite: Llama with multipliers on the embedding, the branches and the logits, and in some models with experts."""

import numpy as np

from promptmill.models.architectures.base import Embedding
from promptmill.models.architectures.feed_forward import (
    expert_counts,
    feed_forward,
    fused_matrices,
    mixture,
    separate_matrices,
    stacked_experts,
    stored_experts,
)
from promptmill.models.architectures.llama import Llama, Positioning
from promptmill.models.architectures.windows import FULL
from promptmill.models.config import Config
from promptmill.models.ops.interface import Layer, Linear, Ops, Routing
from promptmill.models.source import ModelSource

_ATTENTION = ("attention", FULL)


class Granite(Llama):
    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        config = self.config
        self.attention_scale = config.positive("attention_multiplier", 1)
        self.logits_divisor = config.positive("logits_scaling", 1)
        # Dividing the residual stream by the branches' multiplier saves multiplying each branch. Only norms read the
        # stream, and with their epsilon scaled alike they give the same result.
        branch_scale = config.positive("residual_multiplier", 1)
        self.embedding_scale = np.float32(config.positive("embedding_multiplier", 1) / branch_scale)
        self.epsilon /= branch_scale * branch_scale

    def embedding(self, ops: Ops) -> Embedding:
        embed = super().embedding(ops)
        return lambda token_ids, positions: embed(token_ids, positions) * self.embedding_scale

    def norm(self, ops: Ops, name: str, width: int | None = None) -> Layer:
        gain = self.weight(name + ".weight", width or self.width).floats()
        return ops.norm(gain / self.logits_divisor if name == "model.norm" else gain, self.epsilon)


class GraniteMoe(Granite):
    config_defaults = {"num_local_experts": 8, "num_experts_per_tok": 2}

    def mlp(self, ops: Ops, index: int) -> Linear:
        at = f"model.layers.{index}.block_sparse_moe."
        count, chosen = expert_counts(self.config, "num_local_experts", "num_experts_per_tok")
        if (router := at + "router.weight") in self.weights:
            experts = stored_experts(self, at + "experts.", count, self.inner_width)
        else:
            router, stacks = at + "router.layer.weight", (at + "input_linear.weight", at + "output_linear.weight")
            experts = stacked_experts(self, *stacks, count, self.inner_width)
        return mixture(self, ops, router, experts, Routing(chosen))


class Granite4(GraniteMoe):
    """`granitemoehybrid` without Mamba layers. Every token takes a shared feed-forward, beside any experts."""

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        config = self.config
        config.per_layer(_layer_types_name(config), ["mamba"] * self.layer_count, *_ATTENTION)
        self.rotates = config.one_of("position_embedding_type", "nope", "rope") == "rope"

    def mlp(self, ops: Ops, index: int) -> Linear:
        at, inner_width = f"model.layers.{index}.shared_mlp.", self.config.size("shared_intermediate_size", 1024)
        if at + "gate_proj.weight" in self.weights:
            matrices = separate_matrices(self, at, inner_width)
        else:
            gate_and_up = self.weight(at + "input_linear.weight", 2 * inner_width, self.width)
            matrices = fused_matrices(gate_and_up, self.weight(at + "output_linear.weight", self.width, inner_width))
        shared = feed_forward(self, ops, matrices)
        if not self.config.size("num_local_experts", 0, least=0):
            return shared
        experts = super().mlp(ops, index)
        return lambda x, residual=None: experts(x, shared(x, residual))

    def positioning(self, ops: Ops, index: int) -> Positioning:
        if self.rotates:
            return super().positioning(ops, index)
        return lambda both: np.split(both, [self.query_width], axis=1)


def has_mamba_layers(config: Config) -> bool:
    types = config.fields.get(_layer_types_name(config), ["mamba"])
    return isinstance(types, list) and any(kind in ("mamba", "linear_attention") for kind in types)


def _layer_types_name(config: Config) -> str:
    return "layers_block_type" if "layers_block_type" in config else "layer_types"
