"""Merges a PEFT LoRA adapter into a model's weights, each as it is read."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from promptmill.models.bfloat16 import as_floats
from promptmill.models.checkpoint import NON_TEXT_PARTS
from promptmill.models.config import Config
from promptmill.models.errors import ModelError
from promptmill.models.ops.interface import Tensor
from promptmill.models.weight import Weight

_HEAD = "lm_head.weight"
_EMBEDDINGS = ("embed_tokens.weight", "wte.weight")
_ROWS_AT_ONCE = 1024
_FLOAT64_BITS = 53
_FACTOR = re.compile(r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(?:\.weight)?")
# Other ways to begin take a part out of the base weights, which the adapter then does not hold.
_PLAIN_BEGINNINGS = (True, False, "gaussian", "eva", "orthogonal")
# Any other setting that is switched on is a variant whose arithmetic is not implemented.
_UNDERSTOOD = {
    *("peft_type", "peft_version", "task_type", "auto_mapping", "base_model_name_or_path", "revision", "r", "bias"),
    *("inference_mode", "lora_alpha", "lora_dropout", "alpha_pattern", "rank_pattern", "use_rslora", "use_dora"),
    *("target_modules", "exclude_modules", "modules_to_save", "layers_to_transform", "layers_pattern", "eva_config"),
    *("fan_in_fan_out", "init_lora_weights", "megatron_core", "qalora_group_size", "ensure_weight_tying"),
    *("loftq_config", "target_modules_to_tie", "modules_to_tie"),
}


def require_mergeable(config: Config) -> None:
    config.one_of("peft_type", "LORA")
    config.one_of("task_type", "CAUSAL_LM")
    config.one_of("init_lora_weights", *_PLAIN_BEGINNINGS)
    for name, value in config.fields.items():
        if value and name not in _UNDERSTOOD:
            raise config.error(name, "cannot be merged here; merge the adapter with PEFT, and run the result")


def merged(base: Iterable[Weight], adapter: Iterable[Weight], config: Config) -> list[Weight]:
    weights = {_key(weight.name): weight for weight in base}
    factors: defaultdict[str, dict[str, Weight]] = defaultdict(dict)
    whole = {}  # modules that were trained in full, and biases
    for weight in adapter:
        name = weight.name.removeprefix("base_model.model.")
        if _key(name).partition(".")[0] in NON_TEXT_PARTS:  # the base may name them otherwise, or lack them
            continue
        if match := _FACTOR.fullmatch(name):
            factors[match[1]][match[2]] = weight
        else:
            whole[_key(name.replace(".base_layer.", "."))] = weight

    changed = {*whole, *(_key(f"{module}.weight") for module in factors)}
    if not changed:
        raise ModelError(f"{config.origin} belongs to an adapter without tensors for text, which would change nothing.")
    embedding = next((weights[name] for name in _EMBEDDINGS if name in weights), None)
    if embedding and _HEAD not in weights and not changed.isdisjoint([_HEAD, *_EMBEDDINGS]):
        weights[_HEAD] = replace(embedding, name=_HEAD)  # tied in the base, but the adapter trained them apart

    def target(key: str) -> Weight:
        if key not in weights:
            raise ModelError(f"{config.origin} is for another model: this one has no tensor {key}.")
        return weights[key]

    for key, weight in whole.items():
        _require_shape(weight, target(key).shape, config)
        weights[key] = replace(weight, name=weights[key].name)
    # PEFT saves the flag as the last adapted layer had it, so an adapted head hides that GPT-2's others are turned.
    first = weights.get("h.0.attn.c_attn.weight")
    has_inputs_first = config.flag("fan_in_fan_out", False) or bool(first and first.shape[0] < first.shape[-1])
    for module, own in factors.items():
        key = _key(f"{module}.weight")
        weights[key] = _adapted(target(key), module, own, config, has_inputs_first and key != _HEAD)
    return list(weights.values())


def is_merged_embedding(weight: Weight) -> bool:
    """Such a table is in no file that workers could share, so each holds it in float32."""
    return _key(weight.name) in _EMBEDDINGS and isinstance(weight.read, partial) and weight.read.func is _merge


def _key(name: str) -> str:
    """PEFT names a tensor as the loaded module does, which puts other wrappers around it than the checkpoint."""
    name = name.replace("self_attn.gate_proj.", "self_attn.g_proj.")  # LFM3's is renamed as it is loaded
    return re.sub(r"^((model|language_model|transformer)\.)+", "", name)


def _adapted(weight: Weight, module: str, factors: dict[str, Weight], config: Config, is_transposed: bool) -> Weight:
    is_embedding, is_dora = "embedding_A" in factors, config.flag("use_dora", False)
    expected = ["embedding_A", "embedding_B"] if is_embedding else ["A", "B", *["magnitude_vector"] * is_dora]
    if sorted(factors) != expected or len(weight.shape) != 2:
        raise ModelError(f"{module} in {config.origin} cannot be merged: it has lora_{', lora_'.join(factors)}.")
    outputs, inputs = weight.shape[::-1] if is_transposed or is_embedding else weight.shape
    rank = max(1, factors[expected[0]].shape[0])
    for name, shape in zip(expected, [(rank, inputs), (outputs, rank), (outputs,)], strict=False):
        _require_shape(factors[name], shape, config)
    scale = _alpha(module, config) / (math.sqrt(rank) if config.flag("use_rslora", False) else rank)
    parts = [factors[name] for name in expected]
    if is_embedding:  # its factors are turned instead, as quantised blocks can be read only by rows
        parts, is_transposed = [part.transposed() for part in reversed(parts)], False
    merge = partial(_merge, weight, is_transposed, scale, *parts)
    return replace(weight, read=merge).without_levels()


def _merge(
    weight: Weight, is_transposed: bool, scale: float, down: Weight, up: Weight, lengths: Weight | None = None
) -> Tensor:
    stored, result = weight.read(), np.empty(weight.shape, np.float32)
    source, target = (stored.T, result.T) if is_transposed else (stored, result)
    right, left = _on_grid(down.floats().T.astype(np.float64) * scale).T, _on_grid(up.floats().astype(np.float64))
    for first in range(0, len(source), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        values = as_floats(source[rows]) + left[rows] @ right
        if lengths:
            values *= lengths.floats()[rows, None] / np.sqrt(np.square(values).sum(axis=1, keepdims=True))
        target[rows] = values
    return result


def _on_grid(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rounds each row so that the product of two is exact in float64, in whichever order a BLAS adds it up.

    At a rank of 256, 22 bits of the row's largest number are left.
    """
    bits = (_FLOAT64_BITS - (rows.shape[1] - 1).bit_length()) // 2
    steps = np.ldexp(1.0, np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1] - bits)
    rounded: NDArray[np.float64] = np.rint(rows / steps) * steps
    return rounded


def _alpha(module: str, config: Config) -> float:
    patterns = config.section("alpha_pattern")
    for pattern in patterns.fields:
        try:
            if re.fullmatch(rf"(.*\.)?({pattern})", module):
                return patterns.number(pattern)
        except re.error:
            raise config.error("alpha_pattern", "has a key that is no regular expression") from None
    return config.number("lora_alpha")


def _require_shape(weight: Weight, shape: tuple[int, ...], config: Config) -> None:
    if weight.shape != shape:
        raise ModelError(
            f"{config.origin} is for another model or vocabulary: its tensor {weight.name} has shape "
            f"{list(weight.shape)}, not {list(shape)}."
        )
