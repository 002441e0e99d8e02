"""Undoes what llama.cpp's converter does to tensors: their names, orders, stacks and shifts."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from promptmill.core.portable_math import log_each
from promptmill.models.bfloat16 import as_floats
from promptmill.models.blocks import GROUP_INPUTS, KEPT_FORMATS, in_groups, kind_of
from promptmill.models.errors import ModelError
from promptmill.models.gguf.configs import Fields
from promptmill.models.gguf.header import Header
from promptmill.models.gguf.names import original_name
from promptmill.models.weight import Weight

Order = NDArray[np.intp]
_NAME = re.compile(r"(?:blk\.([0-9]{1,9})\.)?(.*?)(\.weight|\.bias|\.scale|)", re.DOTALL)
_IN_CONFIG = ("rope_freqs", "rope_factors_long", "rope_factors_short")
_WITH_PAIRED_CHANNELS = ("llama", "mistral3", "smollm3", "granite", "granitemoe")


def original_weights(header: Header, config: Fields) -> list[Weight]:
    """A tensor that is not understood keeps its name, and the architecture then refuses it."""
    originals, undoing, blocks = [], _Undoing(header, config), header.own.size("block_count")
    for stored in header.tensors.values():
        match = _NAME.fullmatch(stored.name)
        assert match
        layer, kind, suffix = match.groups()
        is_for_drafts = layer and config["num_hidden_layers"] <= int(layer) < blocks
        if kind in _IN_CONFIG or is_for_drafts:
            continue
        for own_kind, part in undoing.unfused(kind, stored):
            name, weight = original_name(config["model_type"], layer, own_kind, suffix), undoing.undone(own_kind, part)
            if name and own_kind.endswith("_exps") and len(weight.shape) == 3:
                undoing.require_rows(weight, config.get("num_experts", 0))
                for index in range(weight.shape[0]):
                    expert = weight.derived(str(index), weight.shape[1:], itemgetter(index))
                    originals.append(replace(expert, name=name.format(index)))
            else:
                originals.append(replace(weight, name=name or stored.name))
    return originals


class _Undoing:
    def __init__(self, header: Header, config: Fields) -> None:
        self._architecture, self._origin, self._config = header.architecture, header.fields.origin, config

    def unfused(self, kind: str, weight: Weight) -> Iterator[tuple[str, Weight]]:
        config, rows = self._config, weight.shape[0]
        if kind == "ffn_gate_up_exps" and len(weight.shape) == 3:
            half = weight.shape[1] // 2
            for name, columns in {"ffn_gate_exps": slice(half), "ffn_up_exps": slice(half, None)}.items():
                shape = (rows, len(range(weight.shape[1])[columns]), weight.shape[2])
                yield name, weight.derived(name, shape, itemgetter((slice(None), columns)))
            return
        is_delta = self._architecture.startswith("qwen35") and (kind != "attn_qkv" or rows == self._delta_channels())
        if kind == "ssm_beta_alpha":
            sizes = {"ssm_beta": rows // 2, "ssm_alpha": rows // 2}
        elif kind == "attn_qkv_gate" and is_delta:
            sizes = {"attn_qkv": self._delta_channels(), "attn_gate": self._delta_channels() - self._delta_keys()}
        elif kind == "attn_qkv" and not is_delta and self._architecture not in ("phi3", "gpt2"):
            queries = config["num_attention_heads"] * (2 if self._architecture.startswith("qwen35") else 1)
            keys = config["num_key_value_heads"]
            head_width = rows // (queries + 2 * keys)
            sizes = {"attn_q": queries * head_width, "attn_k": keys * head_width, "attn_v": keys * head_width}
        else:
            yield kind, weight
            return
        self.require_rows(weight, sum(sizes.values()))
        first = 0
        for name, count in sizes.items():
            yield name, weight.rows(first, count)
            first += count

    def undone(self, kind: str, weight: Weight) -> Weight:
        if self._architecture in _WITH_PAIRED_CHANNELS and kind in ("attn_q", "attn_k"):
            heads = self._config["num_attention_heads" if kind == "attn_q" else "num_key_value_heads"]
            self.require_rows(weight, heads * (self._config["head_dim"] // 2 * 2))
            # llama.cpp turns neighbouring channels together, and transformers those half a head apart.
            return _in_row_order(weight, np.arange(weight.shape[0]).reshape(heads, -1, 2).swapaxes(1, 2).ravel())
        if self._architecture.startswith("qwen35"):
            weight = self._with_grouped_heads(kind, weight)
        if self._architecture.startswith(("gemma3", "qwen35")) and kind.endswith("norm") and kind != "ssm_norm":
            return _computed(weight, lambda gains: gains - 1)
        if kind == "ssm_a":
            return _computed(weight, _log_of_rates)
        if kind in ("ssm_conv1d", "shortconv.conv") and len(weight.shape) == 2:
            return weight.derived("taps", (weight.shape[0], 1, weight.shape[1]), lambda taps: taps[:, None])
        if kind == "ffn_gate_inp_shexp" and len(weight.shape) == 1:
            return weight.derived("row", (1, *weight.shape), lambda row: row[None])
        if self._architecture == "gpt2" and kind in ("attn_qkv", "attn_output", "ffn_up", "ffn_down"):
            return weight.transposed()  # the architecture turns it back
        return weight

    def require_rows(self, weight: Weight, rows: int) -> None:
        if weight.shape[0] != rows:
            raise ModelError(f"{self._origin} gives {weight.name} {weight.shape[0]} rows, and its sizes imply {rows}.")

    def _with_grouped_heads(self, kind: str, weight: Weight) -> Weight:
        """llama.cpp deals the value heads out to the key heads in turn, and transformers in runs."""
        heads, key_heads = self._config["linear_num_value_heads"], self._config["linear_num_key_heads"]
        if kind in ("ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt"):
            first, head_width = 0, 1
        elif kind in ("attn_qkv", "ssm_conv1d", "attn_gate", "ssm_out"):
            first = self._delta_keys() if kind in ("attn_qkv", "ssm_conv1d") else 0
            head_width = self._config["linear_value_head_dim"]
        else:
            return weight
        self.require_rows(weight.transposed() if kind == "ssm_out" else weight, first + heads * head_width)
        if heads == key_heads:
            return weight
        values = np.arange(heads * head_width).reshape(heads // key_heads, key_heads, -1).swapaxes(0, 1).ravel()
        if kind == "ssm_out":
            return _in_column_order(weight, values, head_width % GROUP_INPUTS == 0)
        return _in_row_order(weight, np.concatenate([np.arange(first), first + values]))

    def _delta_keys(self) -> int:
        """The channels of the queries and the keys."""
        return int(2 * self._config["linear_num_key_heads"] * self._config["linear_key_head_dim"])

    def _delta_channels(self) -> int:
        return self._delta_keys() + int(self._config["linear_num_value_heads"] * self._config["linear_value_head_dim"])


def _in_row_order(weight: Weight, order: Order) -> Weight:
    return weight.derived("ordered", weight.shape, itemgetter(order))


def _in_column_order(weight: Weight, order: Order, moves_whole_groups: bool) -> Weight:
    def reorder(stored: NDArray[Any]) -> NDArray[Any]:
        if moves_whole_groups and kind_of(stored) in KEPT_FORMATS:
            return in_groups(stored)[..., order[::GROUP_INPUTS] // GROUP_INPUTS]
        return as_floats(stored)[..., order]

    ordered = weight.derived("ordered", weight.shape, reorder)
    return ordered if moves_whole_groups else ordered.without_levels()


def _log_of_rates(negated: NDArray[np.float32]) -> NDArray[np.float32]:
    limits = np.finfo(np.float32)
    return log_each((-negated).clip(limits.tiny, limits.max)).astype(np.float32)


def _computed(weight: Weight, change: Callable[[NDArray[np.float32]], NDArray[Any]]) -> Weight:
    return Weight(weight.name, weight.shape, lambda: change(weight.floats()))
