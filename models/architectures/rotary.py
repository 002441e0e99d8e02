"""The rotary frequencies that a configuration asks for."""

import numpy as np

from promptmill.models.config import Config
from promptmill.models.errors import ModelError
from promptmill.models.ops.interface import Tensor


def plain_frequencies(theta: float, head_width: int) -> Tensor:
    if head_width % 2 or not head_width:
        raise ModelError(f"The model's heads are {head_width} wide, and rotary positions need an even width.")
    exponents = np.arange(0, head_width, 2, dtype=np.float32) / np.float32(head_width)
    return np.reciprocal(theta ** exponents.astype(np.float64), dtype=np.float32)


def configured_frequencies(config: Config, head_width: int) -> Tensor:
    """transformers 4 writes `rope_theta` and `rope_scaling`; transformers 5 writes `rope_parameters`."""
    config.one_of("partial_rotary_factor", 1)
    rope = config.section("rope_scaling" if config.fields.get("rope_scaling") else "rope_parameters")
    return scaled_frequencies(rope, config.positive("rope_theta", 10000), head_width)


def scaled_frequencies(rope: Config, default_theta: float, head_width: int) -> Tensor:
    rope.one_of("partial_rotary_factor", 1)
    for layer_type in ("full_attention", "sliding_attention"):
        rope.one_of(layer_type, None)
    frequencies = plain_frequencies(rope.positive("rope_theta", default_theta), head_width)
    match rope.one_of("rope_type" if "rope_type" in rope else "type", "default", "linear", "llama3"):
        case "linear":
            return frequencies / np.float32(rope.positive("factor"))
        case "llama3":
            return _llama3(frequencies, rope)
    return frequencies


def _llama3(frequencies: Tensor, rope: Config) -> Tensor:
    """Slows the channels that turned only a few times within the training context, and leaves the fast ones."""
    few, many = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    turns = rope.size("original_max_position_embeddings") * frequencies / (2 * np.pi)
    kept = np.clip((turns - few) / (many - few), 0, 1) if many > few else turns > few
    scaled: Tensor = (kept * frequencies + (1 - kept) * frequencies / rope.positive("factor")).astype(np.float32)
    return scaled
