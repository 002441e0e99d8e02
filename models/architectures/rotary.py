"""The rotary positions that a configuration asks for."""

import math

import numpy as np

from promptmill.core.portable_math import log, power
from promptmill.models.architectures.windows import FULL, SLIDING
from promptmill.models.config import MOST_TOKENS, Config
from promptmill.models.errors import ModelError
from promptmill.models.ops.angles import Rotation
from promptmill.models.ops.interface import Tensor

_KINDS = ("default", "linear", "llama3", "yarn", "longrope", "proportional", "by_channel")


def plain_frequencies(theta: float, head_width: int) -> Tensor:
    if head_width % 2 or not head_width:
        raise ModelError(f"The model's heads turn {head_width} channels, and rotary positions need an even number.")
    exponents = np.arange(0, head_width, 2, dtype=np.float32) / np.float32(head_width)
    return np.reciprocal(np.array([power(theta, exponent) for exponent in exponents.tolist()], np.float32))


def rope_section(config: Config) -> Config:
    """transformers 4 writes `rope_theta` and `rope_scaling`; transformers 5 writes `rope_parameters`."""
    rope = config.section("rope_scaling" if config.fields.get("rope_scaling") else "rope_parameters")
    return rope.over({name: config.fields[name] for name in ("rope_theta", "partial_rotary_factor") if name in config})


def configured_frequencies(config: Config, head_width: int, may_be_partial: bool = False) -> Tensor | Rotation:
    return scaled_frequencies(
        config, rope_section(config), config.positive("rope_theta", 1e4), head_width, may_be_partial
    )


def rope_of_layer_type(config: Config, layer_type: str) -> Config:
    config.one_of("partial_rotary_factor", 1)
    config.one_of("rope_scaling", None)
    by_type = config.section("rope_parameters")
    if layer_type not in by_type:
        raise config.error("rope_parameters", f"lacks `{layer_type}`")
    return by_type.section(layer_type)


def scaled_frequencies(
    config: Config, rope: Config, default_theta: float, head_width: int, may_be_partial: bool = False
) -> Tensor | Rotation:
    """Only some families turn a part of each head. In the others transformers ignores the setting, or fails."""
    for layer_type in (FULL, SLIDING):
        rope.one_of(layer_type, None)
    kind = rope.one_of("rope_type" if "rope_type" in rope else "type", *_KINDS)
    if not (may_be_partial or kind == "proportional"):
        rope.one_of("partial_rotary_factor", 1)
    if (share := rope.positive("partial_rotary_factor", 1)) > 1:
        raise rope.error("partial_rotary_factor", "is more than 1")
    theta, turned = rope.positive("rope_theta", default_theta), int(head_width * share)
    frequencies = plain_frequencies(theta, head_width if kind == "proportional" else turned)
    match kind:
        case "linear":
            frequencies /= np.float32(rope.positive("factor"))
        case "llama3":
            frequencies = _llama3(frequencies, rope)
        case "proportional":
            frequencies[turned // 2 :] = 0
            frequencies /= np.float32(rope.positive("factor", 1))
        case "by_channel":  # how a GGUF file gives "llama3" and "proportional"
            frequencies /= np.array(rope.positives("factors", len(frequencies)), np.float32)
        case "yarn":
            return _yarn(frequencies, config, rope, theta, head_width)
        case "longrope":
            return _longrope(frequencies, config, rope, head_width)
    return frequencies if 2 * len(frequencies) == head_width else Rotation(tuple(frequencies.tolist()), head_width)


def _llama3(frequencies: Tensor, rope: Config) -> Tensor:
    """Slows the channels that turned only a few times within the training context, and leaves the fast ones."""
    few, many = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    turns = rope.size("original_max_position_embeddings", most=MOST_TOKENS) * frequencies / (2 * np.pi)
    kept = np.clip((turns - few) / (many - few), 0, 1) if many > few else turns > few
    scaled: Tensor = (kept * frequencies + (1 - kept) * frequencies / rope.positive("factor")).astype(np.float32)
    return scaled


def _yarn(frequencies: Tensor, config: Config, rope: Config, theta: float, head_width: int) -> Rotation:
    """Like `_llama3`, but it blends by a channel's number, and makes the turned channels a little larger."""
    trained_tokens, factor = _stretch(config, rope)
    if theta <= 1:
        raise rope.error("rope_theta", "must be more than 1")

    def channel_with(turns: float) -> float:
        return len(frequencies) * log(trained_tokens / (2 * math.pi * turns)) / log(theta)

    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * log(max(factor, 1))

    first, last = channel_with(rope.number("beta_fast", 0) or 32), channel_with(rope.number("beta_slow", 0) or 1)
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * len(frequencies) - 1)
    slowed = np.clip((np.arange(len(frequencies)) - first) / (last - first or 0.001), 0, 1)
    above, below = rope.number("mscale", 0), rope.number("mscale_all_dim", 0)
    amplitude = rope.positive("attention_factor", gain(above) / gain(below) if above and below else gain(1))
    return Rotation(tuple((frequencies * (slowed / factor + 1 - slowed)).tolist()), head_width, amplitude)


def _longrope(frequencies: Tensor, config: Config, rope: Config, head_width: int) -> Rotation:
    """Each channel is slowed by a factor of its own, from one list for short texts and another for long ones."""
    trained_tokens, factor = _stretch(config, rope)
    short, long = (frequencies / rope.positives(name, len(frequencies)) for name in ("short_factor", "long_factor"))
    amplitude = rope.positive("attention_factor", math.sqrt(1 + log(max(factor, 1)) / log(trained_tokens)))
    return Rotation(tuple(short), head_width, amplitude, short_tokens=trained_tokens, long_frequencies=tuple(long))


def _stretch(config: Config, rope: Config) -> tuple[int, float]:
    """The context in training, and how many times longer it has been made."""
    name, context_tokens = (
        "original_max_position_embeddings",
        config.size("max_position_embeddings", 2048, most=MOST_TOKENS),
    )
    trained_tokens = (config if name in config else rope).size(name, context_tokens, least=2, most=MOST_TOKENS)
    return trained_tokens, rope.positive("factor", context_tokens / trained_tokens)
