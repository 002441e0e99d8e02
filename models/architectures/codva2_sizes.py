"""The sizes of a CodVa-2 model, from a configuration file or, without one, from the shapes of its tensors."""

from dataclasses import dataclass

from promptmill.models.checkpoint import Checkpoint
from promptmill.models.config import MOST_LAYERS, MOST_WIDTH, Config
from promptmill.models.errors import ModelError

_POSITIONS = 2048


@dataclass(frozen=True)
class Sizes:
    vocab: int
    positions: int
    width: int
    layers: int
    head_width: int
    pairs: int  # of query heads
    groups: int  # of two key heads and one value head
    wide_width: int
    deep_width: int
    deep_layers: int
    gate_width: int

    def __post_init__(self) -> None:
        if not self.groups or not self.pairs or self.pairs % self.groups:
            raise ModelError(f"The model's {self.pairs} query pairs do not divide into {self.groups} key groups.")


def configured_sizes(config: Config, weights: Checkpoint) -> Sizes:
    """The defaults are those of the published model."""
    width, heads = config.size("d_model", 896, most=MOST_WIDTH), config.size("n_heads", 14)
    return Sizes(
        vocab=config.size("vocab_size", weights.length("embed.weight")),
        positions=config.size("max_len", _POSITIONS),
        width=width,
        layers=config.size("n_layers", 18, most=MOST_LAYERS),
        head_width=width // heads,
        pairs=heads // 2,
        groups=max(1, config.size("n_kv_heads", 2) // 2),
        wide_width=_rounded_up(int(width * config.positive("pattern_mult", 2.5)), 256),
        deep_width=_rounded_up(int(width * config.positive("reason_mult", 0.75)), 64),
        deep_layers=config.size("reason_depth", 2, least=0, most=MOST_LAYERS),
        gate_width=config.size("gate_hidden", 64),
    )


def sizes_of_tensors(weights: Checkpoint) -> Sizes:
    head_width = weights.length("blocks.0.attn.q_norm.w")
    return Sizes(
        vocab=weights.length("embed.weight"),
        positions=weights.length("rope_cos") if "rope_cos" in weights else _POSITIONS,
        width=weights.length("embed.weight", axis=1),
        layers=len({name.split(".")[1] for name in weights if name.startswith("blocks.")}),
        head_width=head_width,
        pairs=weights.length("blocks.0.attn.wq.weight") // (2 * head_width),
        groups=weights.length("blocks.0.attn.wv.weight") // head_width,
        wide_width=weights.length("blocks.0.ffn.pat_gate.weight"),
        deep_width=weights.length("blocks.0.ffn.reason.0.weight"),
        deep_layers=sum(name.startswith("blocks.0.ffn.reason.") for name in weights) - 1,
        gate_width=weights.length("importance.net.0.weight"),
    )


def _rounded_up(value: int, multiple: int) -> int:
    return value + -value % multiple
