"""A GGUF file gives the logits of the model that it was made from, and keeps its quantised values."""

import json
import os
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from promptmill.models.bfloat16 import as_floats
from promptmill.models.blocks import KEPT_FORMATS, block_dtype
from promptmill.models.ops.choice import native_kernels
from promptmill.models.ops.native import NativeOps
from promptmill.models.ops.packing import Matrix, format_of
from promptmill.models.readers.weight_files import read_weights
from promptmill.models.source import resolve_model
from promptmill.models.weight import Weight
from tests.models.families import reference_logits
from tests.models.gguf.families import write_convertible
from tests.models.gguf.writing import quantised, write_gguf
from tests.models.running import engine_for, logits_of, random_ids, relative_error
from tests.models.test_families import MOST_RELATIVE_ERROR
from tests.tiny_models import write_tiny_llama

PROMPT = random_ids(70)
WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4, "head_dim": 64}
WIDE_FAMILIES = {
    "llama3": WIDE,
    "granite-moe": WIDE | {"num_local_experts": 3},  # a token takes all, so rounding cannot change the choice
    "qwen3.5": WIDE | {"linear_num_value_heads": 4, "linear_value_head_dim": 64},
}


@pytest.mark.parametrize(
    "name", ["llama3", "llama-biased", "llama-yarn", "gemma3", "granite-moe", "qwen3-moe", "qwen3.5"]
)
def test_logits_equal_the_originals(tmp_path, name):
    model = write_convertible(tmp_path / name, name)
    logits = logits_of(write_gguf(tmp_path / name, tmp_path / "model.gguf"), PROMPT)
    assert np.abs(logits - reference_logits(model, PROMPT)[:, : logits.shape[1]]).max() < 1e-3


def unpacked(matrix):
    """The weights as the kernels read them."""
    if matrix.format == "int8":  # rotated, so only a product shows them
        ops = NativeOps("int8", "plain", 1, Path(os.devnull), "commit")
        linear = ops.linear(*matrix.parts)
        ops.prepare()
        return linear(np.eye(matrix.parts[0].shape[1], dtype=np.float32)).T
    packed = np.empty(matrix.packed_shape, np.uint8)
    matrix.pack(packed)
    panels, groups = len(packed), matrix.parts[0].shape[1] // 32
    packed = packed.reshape(panels, groups, -1)
    values, grids = np.split(packed, [1024 if matrix.format == "q8" else 512], axis=2)
    quads, grids = values.reshape(panels, groups, 8, -1, 4), grids.copy().view(np.float16).astype(np.float32)
    levels = quads - np.float32(128) if matrix.format == "q8" else np.concatenate([quads & 15, quads >> 4], axis=3)
    grids = grids.reshape(panels, groups, -1, 1, 32, 1)
    weights = levels * grids[:, :, 0] + (grids[:, :, 1] if matrix.format == "q4" else 0)
    return weights.transpose(0, 3, 1, 2, 4).reshape(panels * 32, groups * 32)


@pytest.mark.parametrize(
    ("kind", "format"), [("Q8_0", "q8"), ("Q5_0", "q8"), ("Q4_0", "q4"), ("Q4_1", "q4"), ("Q4_K", "q4")]
)
def test_packing_keeps_the_levels(kind, format):
    ggml_type = gguf.GGMLQuantizationType[kind]
    data = quantised(np.random.default_rng(1).normal(size=(171, 512)).astype(np.float32), ggml_type)
    blocks, expected = (
        data.view(block_dtype(kind, gguf.GGML_QUANT_SIZES[ggml_type][1])),
        gguf.dequantize(data, ggml_type),
    )
    whole = Weight("whole", expected.shape, lambda: blocks, format)
    found = unpacked(Matrix((whole.rows(150, 21), whole.rows(0, 150)), format))[:171]
    most_error = 2**-10 * np.abs(expected).max() if kind == "Q4_K" else 0  # a level is over 60 times as much
    assert np.abs(found - np.roll(expected, 21, axis=0)).max() <= most_error


@pytest.fixture(scope="module", params=WIDE_FAMILIES)
def wide(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    write_convertible(folder, request.param, **WIDE_FAMILIES[request.param])
    return folder


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q4_K", "Q6_K", "Q5_0"])
def test_quantised_files_are_not_rounded_to_4_bits_again(wide, tmp_path, kind):
    path = write_gguf(wide, tmp_path / "model.gguf", kind)
    matrices = [weight for weight in resolve_model(str(path), None, tmp_path).gguf.weights() if weight.format]
    assert len(matrices) > 14
    for precision in ("int8", "int4"):
        assert {format_of(weight, precision) for weight in matrices} == {KEPT_FORMATS.get(kind, "int8")}
    for weight in matrices:
        # Columns can be moved only in floats, unless their groups stand alone.
        assert weight.read().nbytes < 1.1 * np.prod(weight.shape) or ("out_proj" in weight.name and "Q4" not in kind)
        found = unpacked(Matrix((weight,), weight.format))[: weight.shape[0]]
        assert relative_error(found, as_floats(weight.read())) < (0.01 if kind == "Q6_K" else 0.001)
    logits = logits_of(path, PROMPT, "int8")
    assert np.array_equal(logits, logits_of(path, PROMPT, "int4"))
    layers = json.loads((wide / "config.json").read_text())["num_hidden_layers"]
    assert relative_error(logits, logits_of(path, PROMPT)) < MOST_RELATIVE_ERROR["int8"] * layers / 2


def test_quantised_heads_are_put_back_in_order(wide, tmp_path):
    exact, rounded = (logits_of(write_gguf(wide, tmp_path / f"{k}.gguf", k), PROMPT) for k in ("F32", "Q8_0"))
    assert relative_error(rounded, exact) < 0.05


def test_mixed_types_run_on_every_kernel_with_a_notice(tmp_path):
    kinds = {
        "attn_q": "Q4_0",
        "attn_k": "Q4_1",
        "attn_v": "Q5_1",
        "ffn_gate": "Q4_0",
        "ffn_up": "Q8_0",
        "output": "BF16",
    }
    folder = write_tiny_llama(tmp_path / "tiny")
    path = write_gguf(folder, tmp_path / "model.gguf", lambda name: kinds.get(name.split(".")[-2], "F16"))
    exact = logits_of(path, PROMPT)
    for kernel in native_kernels():
        assert relative_error(logits_of(path, PROMPT, "int8", kernel=kernel), exact) < 0.05
    assert relative_error(logits_of(path, PROMPT, "bf16"), exact) < 0.015
    assert "without a kernel (2 in Q5_1). They run in int8" in " ".join(engine_for(path).info.notices)
    assert "without a kernel" not in " ".join(engine_for(path, precision="bf16").info.notices)


def test_an_adapter_merges_into_8_bits(tmp_path):
    folder, adapter, module = write_tiny_llama(tmp_path / "tiny"), tmp_path / "lora", "model.layers.0.self_attn.q_proj"
    adapter.mkdir()
    (adapter / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 2, "lora_alpha": 1}))
    down, up = np.random.default_rng(0).normal(0, 0.5, (2, 2, 64)).astype(np.float32)
    factors = {f"base_model.model.{module}.lora_{name}.weight": v for name, v in (("A", down), ("B", up.T.copy()))}
    save_file(factors, adapter / "adapter_model.safetensors")
    expected = logits_of(folder, PROMPT, adapter=str(adapter))
    assert relative_error(logits_of(folder, PROMPT), expected) > 0.01
    path = write_gguf(folder, tmp_path / "exact.gguf")
    assert relative_error(logits_of(path, PROMPT, adapter=str(adapter)), expected) < 1e-4

    path = write_gguf(folder, tmp_path / "rounded.gguf", "Q4_0")
    weights = read_weights(resolve_model(str(path), None, tmp_path, str(adapter)))
    merged, other = (weights.take(f"{name}.weight", 64, 64) for name in (module, module.replace("0", "1")))
    assert (format_of(merged, "int4"), format_of(other, "int4")) == ("int8", "q4")
    rounded, exact = (logits_of(path, PROMPT, precision, adapter=str(adapter)) for precision in ("int4", "fp32"))
    assert relative_error(rounded, exact) < 0.05
