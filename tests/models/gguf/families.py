"""The tiny models, without the settings that a GGUF file has no place for."""

from tests.models.families import FAMILIES, YARN_ROPE, sized, write_model
from tests.models.running import edit_config

_NO_WINDOW = {"use_sliding_window": False}
_GRANITE = {"head_dim": 12}
_GEMMA3 = {
    "query_pre_attn_scalar": 24,
    "num_hidden_layers": 6,
    "layer_types": [*["sliding_attention"] * 5, "full_attention"],
}
_CHANGES = {
    "llama3": {},
    "llama-biased": {},
    "llama-yarn": {},
    "mistral": {"sliding_window": None},
    "qwen2": _NO_WINDOW,
    "qwen3": _NO_WINDOW,
    "smollm3": _NO_WINDOW,
    "gemma3": _GEMMA3,
    "gemma3-capped": _GEMMA3,
    "granite": _GRANITE,
    "granite-moe": _GRANITE,
    "granite4": {**_GRANITE, "num_experts_per_tok": 0},
    "granite4-moe": {**_GRANITE, "position_embedding_type": "rope"},
    "qwen3-moe": _NO_WINDOW,
    "qwen3.5": {},
    "qwen3.5-moe": {},
    "lfm2": {"conv_bias": False},
    "lfm2-moe": {"routed_scaling_factor": 1.0},
    "lfm3": {},
    "lfm3-plain": {},
    "gemma4": {},
    "gemma4-moe": {},
    "phi3": {"head_dim": 12, "partial_rotary_factor": 0.5},
    "phi3-longrope": {},
    "ministral3": {"rope_parameters": {**YARN_ROPE, "mscale": 1.0, "mscale_all_dim": 0.5, "llama_4_scaling_beta": 0.3}},
    "gpt2": {},
}
NAMES = [*_CHANGES, "llama-biased-fused", "qwen3.5-moe-fused"]


def write_convertible(folder, name, **more):
    name = name.removesuffix("-fused")
    model_type, changes = FAMILIES[name]
    model = write_model(folder, sized(model_type, **changes | _CHANGES[name] | more))
    if model_type == "gpt2":
        edit_config(folder, n_ctx=512)
    if model_type == "gemma4_text":  # as published, and as the converter's transformers reads it
        own = {key: value for key, value in changes.items() if "global" in key}
        edit_config(folder, without=["per_layer_config"], **own)
    if model_type == "granitemoehybrid":  # as published
        edit_config(folder, layer_types=["attention"] * 2)
    return model
