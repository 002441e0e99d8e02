"""What transformers calls the tensors that llama.cpp has renamed."""

_LLAMA = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate_inp": "mlp.gate",
}


def _feed_forward(
    ending: str, at: str, names: tuple[str, ...] = ("gate_proj", "up_proj", "down_proj")
) -> dict[str, str]:
    return {f"ffn_{part}{ending}": f"{at}.{name}" for part, name in zip(("gate", "up", "down"), names, strict=True)}


_LLAMA |= _feed_forward("", "mlp") | _feed_forward("_exps", "mlp.experts.{}")
_QWEN35 = {
    "post_attention_norm": "post_attention_layernorm",
    "attn_qkv": "linear_attn.in_proj_qkv",
    "attn_gate": "linear_attn.in_proj_z",
    "ssm_alpha": "linear_attn.in_proj_a",
    "ssm_beta": "linear_attn.in_proj_b",
    "ssm_a": "linear_attn.A_log",
    "ssm_dt.bias": "linear_attn.dt_bias",
    "ssm_conv1d": "linear_attn.conv1d",
    "ssm_norm": "linear_attn.norm",
    "ssm_out": "linear_attn.out_proj",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    **_feed_forward("_shexp", "mlp.shared_expert"),
}
_GEMMA = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
    "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
    "post_ffw_norm_1": "post_feedforward_layernorm_1",
    "post_ffw_norm_2": "post_feedforward_layernorm_2",
    "layer_output_scale.weight": "layer_scalar",
    "per_layer_token_embd": "model.embed_tokens_per_layer",
    "per_layer_model_proj": "model.per_layer_model_projection",
    "per_layer_proj_norm": "model.per_layer_projection_norm",
    "inp_gate": "per_layer_input_gate",
    "proj": "per_layer_projection",
    "post_norm": "post_per_layer_input_norm",
    "ffn_gate_inp": "router.proj",
    "ffn_gate_inp.scale": "router.scale",
    "ffn_down_exps.scale": "router.per_expert_scale",
    **_feed_forward("_exps", "experts.{}"),
}
_GRANITE = {
    "ffn_gate_inp": "block_sparse_moe.router",
    **_feed_forward("_exps", "block_sparse_moe.experts.{}"),
    **_feed_forward("_shexp", "shared_mlp"),
}
_LFM = {
    "token_embd_norm": "model.embedding_norm",
    "output_norm": "model.embedding_norm",
    "attn_norm": "operator_norm",
    "ffn_norm": "ffn_norm",
    **{f"shortconv.{part}": f"conv.{part}" for part in ("conv", "in_proj", "out_proj")},
    **_feed_forward("", "feed_forward", ("w1", "w3", "w2")),
}
_LFM2 = {
    **_LFM,
    **{f"attn_{part}_norm": f"self_attn.{part}_layernorm" for part in "qk"},
    "attn_output": "self_attn.out_proj",
    "ffn_gate_inp": "feed_forward.gate",
    "exp_probs_b.bias": "feed_forward.expert_bias",
    **_feed_forward("_exps", "feed_forward.experts.{}", ("w1", "w3", "w2")),
}
_LFM3 = {
    **_LFM,
    "post_attention_norm": "post_operator_norm",
    "post_ffw_norm": "post_ffn_norm",
    "attn_gate": "self_attn.g_proj",
}
_GPT2 = {
    "token_embd": "wte",
    "position_embd": "wpe",
    "output_norm": "ln_f",
    "attn_norm": "ln_1",
    "attn_qkv": "attn.c_attn",
    "attn_output": "attn.c_proj",
    "ffn_norm": "ln_2",
    "ffn_up": "mlp.c_fc",
    "ffn_down": "mlp.c_proj",
}
# Where a family differs from Llama. A key with a suffix stands for a whole name.
_BY_MODEL_TYPE = {
    **dict.fromkeys(["qwen3_5_text", "qwen3_5_moe_text"], _QWEN35),
    **dict.fromkeys(["gemma3_text", "gemma4_text"], _GEMMA),
    **dict.fromkeys(["granitemoe", "granitemoehybrid"], _GRANITE),
    **dict.fromkeys(["lfm2", "lfm2_moe"], _LFM2),
    "lfm3": _LFM3,
    "phi3": {"attn_qkv": "self_attn.qkv_proj", "ffn_up": "mlp.gate_up_proj"},
    "gpt2": _GPT2,
}


def original_name(model_type: str, layer: str | None, kind: str, suffix: str) -> str | None:
    """The name of a stack of experts has {} in place of their number."""
    own = _BY_MODEL_TYPE.get(model_type, {})
    if kind + suffix in own:
        name = own[kind + suffix]
    elif stem := own.get(kind, _LLAMA.get(kind)):
        name = stem + suffix
    else:
        return None
    return name if layer is None else f"{'h' if model_type == 'gpt2' else 'model.layers'}.{layer}.{name}"
