"""Gemma 3: Llama with norms after each branch and on each head, and local layers between the global ones."""

import math
from functools import cached_property

import numpy as np

from promptmill.models.architectures.base import Embedding, configured_activation
from promptmill.models.architectures.llama import OffsetNorms, Positioning, sandwich_layer, soft_capped_head
from promptmill.models.architectures.qwen3 import normed_positioning
from promptmill.models.architectures.rotary import scaled_frequencies
from promptmill.models.architectures.windows import FULL, SLIDING, configured_windows, layer_types
from promptmill.models.ops.angles import Rotation
from promptmill.models.ops.interface import Layer, Ops, Tensor
from promptmill.models.source import ModelSource
from promptmill.models.vocabulary import Vocabulary

NORMS = ("input", "post_attention", "pre_feedforward", "post_feedforward")


class Gemma3(OffsetNorms):
    config_defaults = {
        "vocab_size": 262208,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "hidden_activation": "gelu_pytorch_tanh",
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
        "tie_word_embeddings": True,
    }

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        config = self.config
        self.activation = configured_activation(config, "hidden_activation")
        self.attention_scale = 1 / math.sqrt(config.positive("query_pre_attn_scalar", 256))
        self.windows = configured_windows(config, self._layer_types)
        config.one_of("attn_logit_softcapping", None)  # transformers reads it, and then ignores it
        config.one_of("use_bidirectional_attention", False)
        config.one_of("partial_rotary_factor", 1)

    def vocabulary(self, tokenizer: ModelSource | None) -> Vocabulary:
        """The family shares one tokenizer, whose image token the text-only models have no row for."""
        return super().vocabulary(tokenizer).without_added_tokens_from(self.vocab_size)

    def embedding(self, ops: Ops) -> Embedding:
        embed, scale = super().embedding(ops), np.float32(math.sqrt(self.width))
        return lambda token_ids, positions: embed(token_ids, positions) * scale

    def layer(self, ops: Ops, index: int) -> Layer:
        return sandwich_layer(self, ops, index, [f"{name}_layernorm" for name in NORMS])

    def head(self, ops: Ops) -> Layer:
        return soft_capped_head(self, ops)

    def positioning(self, ops: Ops, index: int) -> Positioning:
        return normed_positioning(self, ops, index)

    def layer_frequencies(self, index: int) -> Tensor | Rotation:
        config, by_type = self.config, self.config.section("rope_parameters")
        by_type.one_of("rope_type", None)  # each type of layer has its own
        if self._layer_types[index] == SLIDING:
            rope, theta = by_type.section(SLIDING), config.positive("rope_local_base_freq", 1e4)
        else:
            rope, theta = by_type.section(FULL), config.positive("rope_theta", 1e6)
            if "rope_scaling" in config:
                rope = config.section("rope_scaling").over(rope.fields)
        return scaled_frequencies(config, rope, theta, self.head_width)

    @cached_property
    def _layer_types(self) -> list[str]:
        period = self.config.size("sliding_window_pattern", 6)
        return layer_types(self.config, [(index + 1) % period != 0 for index in range(self.layer_count)])
