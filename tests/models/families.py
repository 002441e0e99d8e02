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

FAMILIES = {
    "llama3": ("llama", {"rope_parameters": {**LLAMA3_ROPE, "rope_theta": 5000.0}, "tie_word_embeddings": True}),
    "llama-biased": ("llama", {"mlp_bias": True, "attention_bias": True, "rope_parameters": LINEAR_ROPE}),
    "mistral": ("mistral", {"sliding_window": 23}),
    "mistral-unwindowed": ("mistral", {"sliding_window": None, "hidden_act": "gelu"}),
    "qwen2": ("qwen2", _UPPER_WINDOW),
    "qwen3": ("qwen3", {"attention_bias": True, **_UPPER_WINDOW}),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 17}),
    "gemma3": ("gemma3_text", _GEMMA),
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


def write_model(folder, config, **saving):
    """Returns the model. The library's own initial weights are too small, and its biases zero, to show a fault."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for tensor in model.parameters():
            if tensor.ndim > 1:
                tensor.normal_(0, tensor.shape[-1] ** -0.5)
            else:
                tensor += torch.randn_like(tensor) / 5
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
