"""The config.json that a GGUF file stands for. What the file has no key for is as llama.cpp assumes it."""

import math
from collections.abc import Callable
from typing import Any

from promptmill.models.config import MOST_LAYERS, MOST_TOKENS, MOST_WIDTH
from promptmill.models.errors import ModelError
from promptmill.models.gguf.header import Header

Fields = dict[str, Any]
_FULL, _SLIDING = "full_attention", "sliding_attention"
_MOST_EXPERTS = 2**12
_GEMMA3_27B_LAYERS = 62


def read_config(header: Header) -> Fields:
    if header.architecture not in _FAMILIES:
        problem = f"is not built in (built in: {', '.join(_FAMILIES)})"
        raise header.fields.error("general.architecture", problem)
    if header.fields.fields.get("general.type", "model") != "model":
        raise header.fields.error("general.type", "is not a model")
    model_type, own_fields = _FAMILIES[header.architecture]
    file = _File(header)
    return {"model_type": model_type, **_common(file), **own_fields(file)}


class _File:
    def __init__(self, header: Header) -> None:
        self.header = header
        self.keys = keys = header.own
        blocks = keys.size("block_count", most=MOST_LAYERS)
        self.layers = range(blocks - keys.size("nextn_predict_layers", 0, least=0, most=blocks - 1))  # they only draft
        self.width, self.heads = self.size("embedding_length"), self.size("attention.head_count")
        self.head_width = self.size("attention.key_length", self.width // self.heads)
        self.kv_heads = self.each("attention.head_count_kv", self.heads)

    def size(self, key: str, default: int | None = None) -> int:
        return self.keys.size(key, default, most=MOST_WIDTH)

    def each(self, key: str, default: int | None = None) -> list[int]:
        """A number or a flag for each layer, whether the file has a list or one value for all."""
        values = self.keys.fields.get(key)
        if not isinstance(values, list):
            return [self.keys.size(key, default, least=0, most=MOST_WIDTH)] * len(self.layers)
        if len(values) < len(self.layers) or not all(isinstance(v, int) and 0 <= v <= MOST_WIDTH for v in values):
            raise self.keys.error(key, f"must list a number up to {MOST_WIDTH} for each layer")
        return list(map(int, values[: len(self.layers)]))

    def window(self) -> int | None:
        return self.keys.size("attention.sliding_window", 0, least=0, most=MOST_TOKENS) or None

    def slides(self, period: int) -> list[bool]:
        key = "attention.sliding_window_pattern"
        if isinstance(self.keys.fields.get(key), list):
            return list(map(bool, self.each(key)))
        return [self.window() is not None and (index + 1) % self.size(key, period) != 0 for index in self.layers]

    def has(self, index: int, tensor: str) -> bool:
        return f"blk.{index}.{tensor}.weight" in self.header.tensors

    def optional(self, **keys_by_field: str) -> Fields:
        return {field: self.keys.number(key) for field, key in keys_by_field.items() if self.keys.number(key, 0)}

    def factors(self, tensor: str) -> list[float]:
        if self.header.length(f"{tensor}.weight") > MOST_WIDTH:
            raise ModelError(f"{self.keys.origin} has more {tensor} than any head has channels.")
        return list(self.header.tensors[f"{tensor}.weight"].floats().tolist())


def _common(file: _File) -> Fields:
    header, keys = file.header, file.keys
    keys.one_of("attention.causal", True)
    keys.one_of("pooling_type", 0)
    return {
        "vocab_size": header.length("token_embd.weight"),
        "max_position_embeddings": keys.size("context_length", most=MOST_TOKENS),
        "hidden_size": file.width,
        "num_hidden_layers": len(file.layers),
        "intermediate_size": file.each("feed_forward_length", 1)[0] or 1,  # a model with experts may have none
        "num_attention_heads": file.heads,
        "num_key_value_heads": max(file.kv_heads),
        "head_dim": file.head_width,
        "rms_norm_eps": keys.number("attention.layer_norm_rms_epsilon", 1e-5),
        "tie_word_embeddings": "output.weight" not in header.tensors,
        "attention_bias": header.has("attn_output.bias"),
        "mlp_bias": header.has("ffn_down.bias"),
        "rope_parameters": _rope(file),
        "sliding_window": file.window(),
    }


def _rope(file: _File) -> Fields:
    keys, tensors = file.keys, file.header.tensors
    rope: Fields = {"rope_theta": keys.positive("rope.freq_base", 1e4)}
    if (turned := file.size("rope.dimension_count", file.head_width)) != file.head_width:
        rope["partial_rotary_factor"] = (turned + 0.5) / file.head_width  # its product gets rounded down
    if "rope.scaling.original_context_length" in keys:
        rope["original_max_position_embeddings"] = keys.size("rope.scaling.original_context_length")
    kind = keys.one_of("rope.scaling.type", "linear", "none", "yarn", "longrope")
    factor = 1 if kind == "none" else keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 0)) or 1
    if "rope_factors_long.weight" in tensors:
        lists = {f"{length}_factor": file.factors(f"rope_factors_{length}") for length in ("short", "long")}
        return rope | lists | {"rope_type": "longrope"} | file.optional(attention_factor="rope.scaling.attn_factor")
    keys.one_of("rope.scaling.attn_factor", 1)
    if "rope_freqs.weight" in tensors:
        keys.one_of("rope.scaling.type", "linear", "none")
        return rope | {"rope_type": "by_channel", "factors": [factor * own for own in file.factors("rope_freqs")]}
    if kind != "yarn":
        return rope | {"rope_type": "linear", "factor": factor}
    settings = file.optional(
        beta_fast="rope.scaling.yarn_beta_fast",
        beta_slow="rope.scaling.yarn_beta_slow",
        attention_factor="rope.scaling.yarn_attn_factor",
        mscale_all_dim="rope.scaling.yarn_log_multiplier",
        llama_4_scaling_beta="attention.temperature_scale",
    )
    truncates = keys.flag("rope.scaling.yarn_truncate", True)
    return rope | settings | {"rope_type": "yarn", "factor": factor, "mscale": 1, "truncate": truncates}


def _experts(file: _File) -> Fields:
    count = file.keys.size("expert_count", most=_MOST_EXPERTS)
    return {
        "num_experts": count,
        "num_experts_per_tok": file.keys.size("expert_used_count", most=count),
        "moe_intermediate_size": file.each("expert_feed_forward_length", 1)[0],
        "norm_topk_prob": file.keys.flag("expert_weights_norm", True),
    }


def _dense(file: _File) -> Fields:
    file.keys.one_of("expert_count", 0)
    return {}


def _qwen35(file: _File) -> Fields:
    heads = file.size("ssm.time_step_rank")
    return {
        "layer_types": ["linear_attention" if file.has(index, "ssm_out") else _FULL for index in file.layers],
        "partial_rotary_factor": 1,
        "linear_num_value_heads": heads,
        "linear_num_key_heads": file.keys.divisor("ssm.group_count", of=heads),
        "linear_key_head_dim": file.size("ssm.state_size"),
        "linear_value_head_dim": file.size("ssm.inner_size") // heads,
        "linear_conv_kernel_dim": file.size("ssm.conv_kernel"),
    }


def _qwen35_moe(file: _File) -> Fields:
    shared = {"shared_expert_intermediate_size": file.size("expert_shared_feed_forward_length")}
    return _qwen35(file) | _experts(file) | shared


def _smollm3(file: _File) -> Fields:
    return {"no_rope_layers": file.each("attention.rope_pattern")} if "attention.rope_pattern" in file.keys else {}


def _with_windows(file: _File) -> Fields:
    local = {"rope_theta": file.keys.positive("rope.freq_base_swa", 1e4)}
    return {
        "layer_types": [_SLIDING if slides else _FULL for slides in file.slides(period=6)],
        "rope_parameters": {_FULL: _rope(file), _SLIDING: local},
        **file.optional(final_logit_softcapping="final_logit_softcapping"),
    }


def _gemma3(file: _File) -> Fields:
    is_largest = len(file.layers) == _GEMMA3_27B_LAYERS
    return _with_windows(file) | {"query_pre_attn_scalar": file.width // file.heads if is_largest else file.head_width}


def _gemma4(file: _File) -> Fields:
    slides, inner_widths = file.slides(period=6), file.each("feed_forward_length")
    local_width, input_width = (
        file.size("attention.key_length_swa"),
        file.each("embedding_length_per_layer_input", 0)[0],
    )
    file.keys.one_of("rope.dimension_count_swa", local_width)
    first_global = slides.index(False) if False in slides else 0
    fields = _with_windows(file) | {
        "per_layer_config": {
            str(index): {"head_dim": local_width if slides[index] else file.head_width, "num_key_value_heads": heads}
            for index, heads in enumerate(file.kv_heads)
        },
        "attention_k_eq_v": file.has(first_global, "attn_k") and not file.has(first_global, "attn_v"),
        "num_kv_shared_layers": file.keys.size("attention.shared_kv_layers", 0, least=0),
        "use_double_wide_mlp": inner_widths[-1] != inner_widths[0],
        "hidden_size_per_layer_input": input_width,
        "vocab_size_per_layer_input": file.header.length("per_layer_token_embd.weight") if input_width else None,
    }
    if not file.header.has("ffn_gate_inp.weight"):
        return fields
    experts = _experts(file)
    return fields | experts | {"enable_moe_block": True, "top_k_experts": experts["num_experts_per_tok"]}


def _granite(file: _File) -> Fields:
    """Granite 4 without Mamba layers is filed under the older names, and only its tensors tell it apart."""
    fields: Fields = {"attention_multiplier": 1 / math.sqrt(file.head_width)} | file.optional(
        attention_multiplier="attention.scale",
        embedding_multiplier="embedding_scale",
        residual_multiplier="residual_scale",
        logits_scaling="logit_scale",
    )
    if file.header.has("ffn_gate_inp.weight"):
        experts = _experts(file)
        fields |= experts | {"model_type": "granitemoe", "num_local_experts": experts["num_experts"]}
    else:  # the key may hold the width of experts that the model does not have
        fields["intermediate_size"] = file.header.length("blk.0.ffn_up.weight")
    if not file.header.has("ffn_up_shexp.weight"):
        file.keys.one_of("rope.scaling.finetuned", True)
        return fields
    return fields | {
        "model_type": "granitemoehybrid",
        "layer_types": [_FULL for _ in file.layers],
        "shared_intermediate_size": file.size("expert_shared_feed_forward_length"),
        "position_embedding_type": "rope" if file.keys.flag("rope.scaling.finetuned", True) else "nope",
    }


def _lfm(file: _File) -> Fields:
    return {
        "layer_types": [_FULL if heads else "conv" for heads in file.kv_heads],
        "norm_eps": file.keys.number("attention.layer_norm_rms_epsilon"),
        "conv_L_cache": file.size("shortconv.l_cache"),
        "block_auto_adjust_ff_dim": False,
    }


def _lfm2(file: _File) -> Fields:
    file.keys.one_of("attention.sliding_window", 0)
    return _lfm(file)


def _lfm2_moe(file: _File) -> Fields:
    own = {
        "num_dense_layers": file.keys.size("leading_dense_block_count", 0, least=0),
        "use_expert_bias": file.header.has("exp_probs_b.bias"),
    }
    return _lfm2(file) | _experts(file) | own | file.optional(routed_scaling_factor="expert_weights_scale")


def _lfm3(file: _File) -> Fields:
    windows = _with_windows(file)
    own = {
        "layer_types": [kind if n else "conv" for kind, n in zip(windows["layer_types"], file.kv_heads, strict=True)],
        "use_sandwich_norm": file.header.has("post_ffw_norm.weight"),
        "use_attention_gate": file.header.has("attn_gate.weight"),
    }
    return _lfm(file) | windows | own


def _phi3(file: _File) -> Fields:
    return {"original_max_position_embeddings": file.keys.size("rope.scaling.original_context_length", 4096)}


def _gpt2(file: _File) -> Fields:
    return {
        "n_positions": file.header.length("position_embd.weight"),
        "n_embd": file.width,
        "n_layer": len(file.layers),
        "n_head": file.heads,
        "n_inner": file.header.length("blk.0.ffn_up.weight"),
        "layer_norm_epsilon": file.keys.number("attention.layer_norm_epsilon"),
    }


_FAMILIES: dict[str, tuple[str, Callable[[_File], Fields]]] = {
    "llama": ("llama", _dense),
    "mistral3": ("ministral3", _dense),
    "qwen2": ("qwen2", _dense),
    "qwen3": ("qwen3", _dense),
    "qwen3moe": ("qwen3_moe", _experts),
    "qwen35": ("qwen3_5_text", _qwen35),
    "qwen35moe": ("qwen3_5_moe_text", _qwen35_moe),
    "smollm3": ("smollm3", _smollm3),
    "gemma3": ("gemma3_text", _gemma3),
    "gemma4": ("gemma4_text", _gemma4),
    "granite": ("granite", _granite),
    "granitemoe": ("granite", _granite),
    "lfm2": ("lfm2", _lfm2),
    "lfm2moe": ("lfm2_moe", _lfm2_moe),
    "lfm3": ("lfm3", _lfm3),
    "phi3": ("phi3", _phi3),
    "gpt2": ("gpt2", _gpt2),
}
