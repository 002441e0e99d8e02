"""Qwen3 with experts in place of the feed-forward, in all layers or in some."""

from promptmill.models.architectures.feed_forward import expert_counts, mixture, stored_experts
from promptmill.models.architectures.llama import Llama, Positioning
from promptmill.models.architectures.qwen3 import normed_positioning
from promptmill.models.architectures.windows import SLIDING, configured_windows, has_window
from promptmill.models.ops.interface import Linear, Ops, Routing
from promptmill.models.source import ModelSource


class Qwen3Moe(Llama):
    config_defaults = {
        "num_key_value_heads": 4,
        "max_position_embeddings": 32768,
        "sliding_window": 4096,
        "num_experts": 128,
        "num_experts_per_tok": 8,
    }

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        self.config.one_of("dual_chunk_attention_config", None)
        if has_window(self.config):
            self.windows = configured_windows(self.config, [SLIDING] * self.layer_count)

    def mlp(self, ops: Ops, index: int) -> Linear:
        config, at = self.config, f"model.layers.{index}.mlp."
        count_name = "num_local_experts" if "num_local_experts" in config else "num_experts"
        is_dense = index in config.indices("mlp_only_layers", []) or (index + 1) % config.size("decoder_sparse_step", 1)
        if is_dense or not config.size(count_name, least=0):
            return super().mlp(ops, index)
        count, chosen = expert_counts(config, count_name, "num_experts_per_tok")
        experts = stored_experts(self, at + "experts.", count, config.size("moe_intermediate_size", 768))
        routing = Routing(chosen, normalised=config.flag("norm_topk_prob", False))
        return mixture(self, ops, at + "gate.weight", experts, routing)

    def positioning(self, ops: Ops, index: int) -> Positioning:
        return normed_positioning(self, ops, index)
