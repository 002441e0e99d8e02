"""Ministral 3: Mistral with YaRN, and queries that grow a little with each multiple of the training context."""

from dataclasses import replace

from promptmill.models.architectures.llama import Positioning
from promptmill.models.architectures.mistral import Mistral
from promptmill.models.architectures.rotary import rope_section
from promptmill.models.config import MOST_TOKENS
from promptmill.models.ops.interface import Ops, as_rotation


class Ministral3(Mistral):
    config_defaults = {
        "num_key_value_heads": 8,
        "head_dim": 128,
        "max_position_embeddings": 262144,
        "rms_norm_eps": 1e-5,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1e6,
            "factor": 16,
            "original_max_position_embeddings": 16384,
            "attention_factor": 1,
            "llama_4_scaling_beta": 0.1,
        },
    }

    def positioning(self, ops: Ops, index: int) -> Positioning:
        self.config.one_of("layer_types", None)  # transformers would ignore them
        rope, rotation = rope_section(self.config), as_rotation(self.frequencies[index])
        trained_tokens = rope.size("original_max_position_embeddings", self.context_tokens, most=MOST_TOKENS)
        growing = replace(rotation, growth=rope.number("llama_4_scaling_beta", 0), growth_tokens=trained_tokens)
        rotate_queries, rotate_keys, edge = ops.rotary(growing), ops.rotary(rotation), self.query_width
        return lambda both: (rotate_queries(both[:, :edge]), rotate_keys(both[:, edge:]))
