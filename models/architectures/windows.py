"""Which layers attend through a sliding window."""

from promptmill.models.config import MOST_TOKENS, Config

FULL, SLIDING = "full_attention", "sliding_attention"


def layer_types(config: Config, slides_by_default: list[bool]) -> list[str]:
    return config.per_layer("layer_types", [SLIDING if slides else FULL for slides in slides_by_default], FULL, SLIDING)


def configured_windows(config: Config, types: list[str]) -> list[int]:
    return [config.size("sliding_window", most=MOST_TOKENS) if layer_type == SLIDING else 0 for layer_type in types]


def has_window(config: Config) -> bool:
    return config.flag("use_sliding_window", False) and "sliding_window" in config
