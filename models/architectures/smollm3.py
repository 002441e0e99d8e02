"""SmolLM3: Llama in which every few layers have no position encoding."""

import numpy as np

from promptmill.models.architectures.llama import Llama, Positioning
from promptmill.models.architectures.windows import configured_windows, has_window, layer_types
from promptmill.models.ops.interface import Ops
from promptmill.models.source import ModelSource


class SmolLM3(Llama):
    config_defaults = {
        "num_key_value_heads": 4,
        "max_position_embeddings": 32768,
        "rope_theta": 2e6,
        "tie_word_embeddings": True,
    }

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        config, layers = self.config, range(self.layer_count)
        interval = config.size("no_rope_layer_interval", 4)
        # Despite the name, 1 marks a layer that has rotary positions.
        self._rotates = config.per_layer("no_rope_layers", [(index + 1) % interval != 0 for index in layers], 0, 1)
        slides = [has_window(config) and not self._rotates[index] for index in layers]
        self.windows = configured_windows(config, layer_types(config, slides))

    def positioning(self, ops: Ops, index: int) -> Positioning:
        if self._rotates[index]:
            return super().positioning(ops, index)
        return lambda both: np.split(both, [self.query_width], axis=1)
