"""Writes a tiny model's folder as a GGUF file, in the way of llama.cpp's converter."""

import json
import re
import zlib

import gguf
import numpy as np
from safetensors.numpy import load_file

ARCHITECTURES = {
    "llama": "llama",
    "granitemoe": "granitemoe",
    "gemma3_text": "gemma3",
    "qwen3_moe": "qwen3moe",
    "qwen3_5_text": "qwen35",
}
_KEYS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.sliding_window": "sliding_window",
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "expert_count": "num_local_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
}


def write_gguf(folder, path, kind="F32", keys=None, edit=dict, **writing):
    """Matrices get the type `kind`, or what it gives for their names. `edit` may change the tensors."""
    config = json.loads((folder / "config.json").read_text())
    architecture = ARCHITECTURES[config["model_type"]]
    writer = gguf.GGUFWriter(path, architecture, **writing)
    own = {f"{architecture}.{key}": value for key, value in _sizes(config).items()}
    for key, value in (own | _tokenizer(folder, config["vocab_size"]) | (keys or {})).items():
        if value is not None:
            is_count = type(value) is int and 0 <= value < 2**32  # llama.cpp takes these only unsigned
            types = gguf.GGUFValueType
            writer.add_key_value(key, value, types.UINT32 if is_count else types.get_type(value))
    for name, values in edit(_tensors(folder, config, architecture)).items():
        is_matrix = values.ndim > 1 and not re.search("gate_inp|conv1d", name)
        own_kind = gguf.GGMLQuantizationType[(kind(name) if callable(kind) else kind) if is_matrix else "F32"]
        writer.add_tensor(name, quantised(values, own_kind, zlib.crc32(name.encode())), raw_dtype=own_kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def quantised(values, kind, seed=0):
    """The gguf package cannot make K-quants, so those get random levels, at scales that suit 256 inputs."""
    scales = {"Q4_K": (slice(0, 4), [2.1e-4, 1.57e-3]), "Q6_K": (slice(208, 210), [3.3e-5])}
    if kind.name not in scales:
        return gguf.quantize(np.ascontiguousarray(values), kind)
    shape = (*values.shape[:-1], values.shape[-1] // 256, gguf.GGML_QUANT_SIZES[kind][1])
    blocks = np.random.default_rng(seed).integers(0, 256, shape, np.uint8)
    place, own = scales[kind.name]
    blocks[..., place] = np.array(own, np.float16).view(np.uint8)
    return blocks.reshape(*values.shape[:-1], -1)


def _sizes(config):
    sizes = {key: config.get(field) for key, field in _KEYS.items()}
    sizes["expert_count"] = sizes["expert_count"] or config.get("num_experts")
    ropes = config.get("rope_parameters", {})
    rope = ropes.get("full_attention", ropes)
    sizes["rope.freq_base"] = rope.get("rope_theta")
    sizes["rope.freq_base_swa"] = ropes.get("sliding_attention", {}).get("rope_theta")
    if rope.get("rope_type") in ("linear", "yarn"):
        sizes["rope.scaling.type"], sizes["rope.scaling.factor"] = rope["rope_type"], rope["factor"]
        sizes["rope.scaling.original_context_length"] = rope.get("original_max_position_embeddings")
    if "linear_value_head_dim" in config:
        sizes["ssm.inner_size"] = config["linear_value_head_dim"] * config["linear_num_value_heads"]
        sizes["rope.dimension_count"] = int(config["head_dim"] * rope["partial_rotary_factor"])
    return sizes


def tokenizer_keys(description, rows, pre="gpt-2"):
    """From the contents of a byte-level tokenizer.json."""
    added = {token["id"]: token for token in description["added_tokens"]}
    pieces = {i: piece for piece, i in description["model"]["vocab"].items()}
    pieces |= {i: token["content"] for i, token in added.items()}
    types = dict.fromkeys(pieces, 1) | {i: 3 if token["special"] else 4 for i, token in added.items()}
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in description["model"]["merges"]]
    lists = {
        "tokens": [pieces.get(i, f"[PAD{i}]") for i in range(rows)],
        "token_type": [types.get(i, 5) for i in range(rows)],
    }
    return {f"tokenizer.ggml.{k}": v for k, v in {"model": "gpt2", "pre": pre, "merges": merges, **lists}.items()}


def _tokenizer(folder, rows):
    keys = tokenizer_keys(json.loads((folder / "tokenizer.json").read_text()), rows)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    for name in ("bos", "eos"):
        keys[f"tokenizer.ggml.{name}_token_id"] = keys["tokenizer.ggml.tokens"].index(settings[f"{name}_token"])
    return keys | {"tokenizer.chat_template": settings["chat_template"]}


def _tensors(folder, config, architecture):
    family = next(member for member, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, tensors = gguf.get_tensor_name_map(family, config["num_hidden_layers"]), {}
    for name, values in _with_stacked_experts(load_file(folder / "model.safetensors")):
        if architecture in ("llama", "granitemoe") and (turned := re.search("([qk])_proj", name)):
            heads = config["num_attention_heads" if turned[1] == "q" else "num_key_value_heads"]
            values = values.reshape(heads, 2, -1, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        if "linear_attn" in name:
            name, values = name.replace("dt_bias", "dt_proj.bias"), _for_delta_rule(name, values, config)
        elif architecture in ("gemma3", "qwen35") and name.endswith("norm.weight"):
            values = values + 1
        name = name.replace("language_model.", "")
        tensors[names.get_name(name, try_suffixes=(".weight", ".bias")) or name] = values
    if (rope := config.get("rope_parameters", {})).get("rope_type") == "llama3":
        frequencies = rope["rope_theta"] ** -np.linspace(0, 1, config["head_dim"] // 2, endpoint=False)
        turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        tensors["rope_freqs.weight"] = (1 / (kept + (1 - kept) / rope["factor"])).astype(np.float32)
    return tensors


def _with_stacked_experts(tensors):
    stacks = {}
    for name, values in sorted(tensors.items()):
        if name.endswith("input_linear.weight"):
            layer = name.split(".")[2]
            for part, half in zip(("gate", "up"), np.split(values, 2, axis=1), strict=True):
                yield f"blk.{layer}.ffn_{part}_exps.weight", half
        elif re.search(r"experts\.\d\.", name):
            stacks.setdefault(re.sub(r"experts\.\d\.", "experts.", name), []).append(values)
        else:
            yield name, values
    yield from ((name, np.stack(experts)) for name, experts in stacks.items())


def _for_delta_rule(name, values, config):
    heads, key_heads = config["linear_num_value_heads"], config["linear_num_key_heads"]
    if "norm" in name:
        return values
    values = -np.exp(values) if "A_log" in name else values.squeeze()
    values = values.T if "out_proj" in name else values
    keys, own = np.split(values, [2 * key_heads * config["linear_key_head_dim"] * bool(re.search("qkv|conv", name))])
    values = np.concatenate([keys, own.reshape(key_heads, heads // key_heads, -1).swapaxes(0, 1).reshape(own.shape)])
    return values.T if "out_proj" in name else values
