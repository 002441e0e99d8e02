"""Mistral: Llama, optionally with a sliding window in every layer."""

from promptmill.models.architectures.llama import Llama
from promptmill.models.architectures.windows import configured_windows, layer_types
from promptmill.models.source import ModelSource


class Mistral(Llama):
    config_defaults = {"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096}

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        slides = ["sliding_window" in self.config] * self.layer_count
        self.windows = configured_windows(self.config, layer_types(self.config, slides))
