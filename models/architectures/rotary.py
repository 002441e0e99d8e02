"""The rotary frequencies that a configuration asks for."""

import numpy as np

from promptmill.models.config import Config
from promptmill.models.ops.interface import Tensor


def plain_frequencies(theta: float, head_width: int) -> Tensor:
    exponents = np.arange(0, head_width, 2, dtype=np.float32) / np.float32(head_width)
    return np.reciprocal(theta ** exponents.astype(np.float64), dtype=np.float32)


def configured_frequencies(config: Config, head_width: int, default_theta: float = 10000) -> Tensor:
    rope = config.section("rope_scaling" if "rope_scaling" in config.fields else "rope_parameters")
    rope.one_of("type" if "type" in rope.fields else "rope_type", "default")
    for place in (config, rope):
        place.one_of("partial_rotary_factor", 1)
    return plain_frequencies(rope.number("rope_theta", config.number("rope_theta", default_theta)), head_width)
