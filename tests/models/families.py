"""Tiny random models that transformers builds and saves. No size is a multiple of a kernel's tile."""

from copy import deepcopy

import torch
import transformers

from tests.tiny_models import write_tiny_tokenizer

PADDED_VOCAB = 277
_SIZES = {
    "hidden_size": 72,
    "intermediate_size": 101,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 24,
    "max_position_embeddings": 512,
}
_GPT2_SIZES = {"n_embd": 72, "n_head": 3, "n_layer": 2, "n_positions": 512}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LINEAR_ROPE = {"rope_type": "linear", "factor": 4.0}
_GEMMA = {
    "sliding_window": 19,
    "layer_types": ["sliding_attention", "full_attention"],
    "query_pre_attn_scalar": 40,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
        "full_attention": {**LINEAR_ROPE, "rope_theta": 7000.0},
    },
}
_UPPER_WINDOW = {"use_sliding_window": True, "sliding_window": 21, "max_window_layers": 1}
_GRANITE = {"embedding_multiplier": 3, "residual_multiplier": 0.4, "attention_multiplier": 0.1, "logits_scaling": 2.5}
_GRANITE4 = {**_GRANITE, "layer_types": ["attention"] * 2, "shared_intermediate_size": 53, "mamba_n_heads": 4}
_EXPERTS = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 37}
_QWEN35 = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 22,
    "linear_value_head_dim": 70,
    "rope_parameters": {"rope_type": "default", "rope_theta": 900.0, "partial_rotary_factor": 0.25},
}
_LFM = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
_LFM3 = {"num_hidden_layers": 4, "layer_types": ["conv", "sliding_attention", "full_attention", "conv"]}
_GEMMA4 = {"sliding_window": 19, "global_head_dim": 40, "layer_types": ["sliding_attention", "full_attention"]}
YARN_ROPE = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 64}
SHORT_TOKENS = 43
LONG_ROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.5,
    "short_factor": [1.0, 1.1, 1.3],
    "long_factor": [1.5, 4.0, 9.0],
}

FAMILIES = {
    "llama3": ("llama", {"rope_parameters": {**LLAMA3_ROPE, "rope_theta": 5000.0}, "tie_word_embeddings": True}),
    "llama-biased": ("llama", {"mlp_bias": True, "attention_bias": True, "rope_parameters": LINEAR_ROPE}),
    "mistral": ("mistral", {"sliding_window": 23}),
    "mistral-unwindowed": ("mistral", {"sliding_window": None, "hidden_act": "gelu"}),
    "qwen2": ("qwen2", _UPPER_WINDOW),
    "qwen3": ("qwen3", {"attention_bias": True, **_UPPER_WINDOW}),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 17}),
    "gemma3": ("gemma3_text", _GEMMA),
    "gemma3-capped": ("gemma3_text", {**_GEMMA, "final_logit_softcapping": 2.0}),
    "llama-yarn": ("llama", {"rope_parameters": YARN_ROPE}),
    "granite": ("granite", {**_GRANITE, "attention_bias": True, "mlp_bias": True}),
    "granite-moe": ("granitemoe", {**_GRANITE, "num_local_experts": 7, "num_experts_per_tok": 3}),
    "granite4": ("granitemoehybrid", {**_GRANITE4, "num_local_experts": 0, "position_embedding_type": "rope"}),
    "granite4-moe": ("granitemoehybrid", {**_GRANITE4, "num_local_experts": 5, "position_embedding_type": "nope"}),
    "qwen3-moe": ("qwen3_moe", {**_EXPERTS, "norm_topk_prob": True, "use_sliding_window": True, "sliding_window": 21}),
    "qwen3-moe-partly": (
        "qwen3_moe",
        {**_EXPERTS, "num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
    ),
    "qwen3.5": ("qwen3_5_text", {**_QWEN35, "attention_bias": True}),
    "qwen3.5-moe": ("qwen3_5_moe_text", {**_QWEN35, **_EXPERTS, "shared_expert_intermediate_size": 45}),
    "lfm2": ("lfm2", {**_LFM, "conv_bias": True, "block_multiple_of": 7, "block_ffn_dim_multiplier": 1.5}),
    "lfm2-moe": ("lfm2_moe", {**_LFM, **_EXPERTS, "num_dense_layers": 1, "routed_scaling_factor": 1.5}),
    "lfm3": ("lfm3", {**_LFM3, "sliding_window": 19}),
    "lfm3-plain": ("lfm3", {**_LFM3, "use_sandwich_norm": False, "use_attention_gate": False, "conv_L_cache": 20}),
    "gemma4": (
        "gemma4_text",
        {
            **_GEMMA4,
            "num_hidden_layers": 5,
            "layer_types": ["sliding_attention", "sliding_attention", "full_attention", *_GEMMA4["layer_types"]],
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 13,
            "vocab_size_per_layer_input": PADDED_VOCAB,
            "final_logit_softcapping": 3.0,
        },
    ),
    "gemma4-moe": (
        "gemma4_text",
        {
            **_GEMMA4,
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "enable_moe_block": True,
            "num_experts": 7,
            "top_k_experts": 3,
            "moe_intermediate_size": 37,
        },
    ),
    "gemma4-unified": ("gemma4_unified_text", {**_GEMMA4, "attention_k_eq_v": True, "num_global_key_value_heads": 1}),
    "phi3": ("phi3", {"sliding_window": 23, "partial_rotary_factor": 0.75}),
    "phi3-longrope": (
        "phi3",
        {"head_dim": 12, "rope_parameters": LONG_ROPE, "original_max_position_embeddings": SHORT_TOKENS},
    ),
    "ministral3": (
        "ministral3",
        {"rope_parameters": {**YARN_ROPE, "mscale": 1.0, "mscale_all_dim": 0.5, "llama_4_scaling_beta": 0.3}},
    ),
    "gpt2": ("gpt2", {"n_inner": 101}),
    "gpt2-rescaled": (
        "gpt2",
        {"scale_attn_by_inverse_layer_idx": True, "activation_function": "relu", "tie_word_embeddings": False},
    ),
}


def configured(model_type, **fields):
    tokens = {"vocab_size": PADDED_VOCAB, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
    return transformers.AutoConfig.for_model(model_type, **tokens | deepcopy(fields))  # it changes them


def sized(model_type, **changes):
    return configured(model_type, **(_GPT2_SIZES if model_type == "gpt2" else _SIZES) | changes)


def write_model(folder, config, auto_class=transformers.AutoModelForCausalLM, **saving):
    """Returns the model. The library's own initial weights are too small, and its biases zero, to show a fault."""
    torch.manual_seed(0)
    model = auto_class.from_config(config, experts_implementation="eager").eval()
    with torch.no_grad():
        for tensor in model.parameters():
            if tensor.ndim > 1:
                tensor.normal_(0, tensor.shape[-1] ** -0.5)
            else:
                tensor += torch.randn_like(tensor) / 5
        for name, tensor in model.named_buffers():
            if name.endswith(("expert_bias", "layer_scalar")):
                tensor += torch.randn_like(tensor) / 10
        for name, tensor in model.named_parameters():
            if name.endswith("A_log"):
                tensor -= 4  # or a state would be forgotten within a token or two
            if name.endswith("q_norm.weight") and "gemma4" in config.model_type:
                tensor /= 5  # Gemma 4 does not scale its scores, and so has learnt small gains
    model.save_pretrained(folder, **saving)
    write_tiny_tokenizer(folder)
    return model


@torch.inference_mode()
def reference_logits(model, token_ids):
    return model(input_ids=torch.tensor([token_ids])).logits[0].numpy()


def reference_greedy(model, prompt, count, vocab_size):
    token_ids = list(prompt)
    for _ in range(count):
        token_ids.append(int(reference_logits(model, token_ids)[-1, :vocab_size].argmax()))
    return token_ids[len(prompt) :]
