"""Writes tiny random models. It does not import torch, so tests of the service start quickly."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
THINKING_TEMPLATES = {
    "switched": CHAT_TEMPLATE + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}",  # as Qwen3's
    "opened": CHAT_TEMPLATE + "<think>\n",  # as QwQ's
    "unprompted": CHAT_TEMPLATE,
}
MERGES = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("i", "n"), ("Ġ", "a"), ("e", "r"), ('"', ":"), ('"', ","), ("Ġ", '"')]


def write_tiny_tokenizer(folder, chat_template=CHAT_TEMPLATE):
    """A byte-level tokenizer with a few merges. Returns its size."""
    pieces = [*SPECIAL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet()), *(a + b for a, b in MERGES)]
    tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, MERGES))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "chat_template": chat_template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return len(pieces)


def write_tiny_llama(folder, seed=0, chat_template=CHAT_TEMPLATE, **changes):
    """`changes` are fields of config.json. The model writes random bytes, and ends about once in 270 tokens."""
    folder = Path(folder)
    config = {
        "model_type": "llama",
        "vocab_size": write_tiny_tokenizer(folder, chat_template),
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
        "eos_token_id": SPECIAL_TOKENS.index("<|im_end|>"),
        **changes,
    }
    (folder / "config.json").write_text(json.dumps(config))
    random = np.random.default_rng(seed)
    tensors = {
        name: (random.normal(0, shape[-1] ** -0.5, shape) + (len(shape) == 1)).astype(np.float32)
        for name, shape in _llama_shapes(config).items()
    }
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def write_tiny_thinker(folder, template):
    """A tiny Llama with tokens for <think> and </think>, and one of THINKING_TEMPLATES."""
    size = write_tiny_tokenizer(folder) + 2
    path = str(write_tiny_llama(folder, chat_template=THINKING_TEMPLATES[template], vocab_size=size) / "tokenizer.json")
    tokenizer = Tokenizer.from_file(path)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.save(path)
    return folder


def _llama_shapes(config):
    width, inner, vocab = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    head_width = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = config["num_attention_heads"] * head_width, config["num_key_value_heads"] * head_width
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {"model.embed_tokens.weight": (vocab, width), "model.norm.weight": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (vocab, width)
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}.weight": shape for name, shape in layer.items()}
    return shapes
