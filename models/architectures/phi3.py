"""Phi-3 and Phi-4: Llama with its matrices stored fused, and rotary positions that may cover only a part of a head."""

from promptmill.models.architectures.llama import Llama
from promptmill.models.architectures.rotary import rope_section, scaled_frequencies
from promptmill.models.architectures.windows import SLIDING, configured_windows
from promptmill.models.config import Config
from promptmill.models.ops.angles import Rotation
from promptmill.models.ops.interface import Tensor
from promptmill.models.source import ModelSource
from promptmill.models.weight import Weight


class Phi3(Llama):
    config_defaults = {"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5}

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        self.qkv_bias = self.output_bias = self.mlp_bias = False
        if "sliding_window" in self.config:
            self.windows = configured_windows(self.config, [SLIDING] * self.layer_count)

    def layer_frequencies(self, index: int) -> Tensor | Rotation:
        rope = rope_section(self.config)
        if rope.fields.get("rope_type", rope.fields.get("type")) in ("su", "yarn"):  # LongRoPE's first names
            rope = Config({**rope.fields, "rope_type": "longrope"}, rope.origin)
        return scaled_frequencies(self.config, rope, 1e4, self.head_width, may_be_partial=True)

    def weight(self, name: str, *shape: int) -> Weight:
        queries, keys, inner = self.query_width, self.kv_width, self.inner_width
        fused = {
            "qkv_proj": {"q_proj": 0, "k_proj": queries, "v_proj": queries + keys},
            "gate_up_proj": {"gate_proj": 0, "up_proj": inner},
        }
        part = name.split(".")[-2]
        for (whole, first_rows), rows in zip(fused.items(), (queries + 2 * keys, 2 * inner), strict=True):
            if part in first_rows:
                return super().weight(name.replace(part, whole), rows, self.width).rows(first_rows[part], shape[0])
        return super().weight(name, *shape)
