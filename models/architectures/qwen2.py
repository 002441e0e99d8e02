"""Qwen2 and Qwen2.5: Llama with biases on queries, keys and values, and optionally a window in the upper layers."""

from promptmill.models.architectures.llama import Llama
from promptmill.models.architectures.windows import configured_windows, has_window, layer_types
from promptmill.models.source import ModelSource


class Qwen2(Llama):
    config_defaults = {"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096}

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        config = self.config
        self.qkv_bias, self.output_bias = True, False
        config.one_of("dual_chunk_attention_config", None)
        if has_window(config):
            first = config.size("max_window_layers", 28, least=0)
            slides = [index >= first for index in range(self.layer_count)]
            self.windows = configured_windows(config, layer_types(config, slides))
