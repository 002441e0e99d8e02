"""Weight files in every container and dtype, and what is said when they are wrong."""

import argparse
import fractions
import functools
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from promptmill.models.architectures.registry import find_architecture
from promptmill.models.bfloat16 import BFLOAT16, as_floats, bfloat16_bits
from promptmill.models.errors import ModelError
from promptmill.models.source import resolve_model
from promptmill.worker.engine.loading import load_runner, open_model
from tests.models.families import sized, write_model
from tests.models.running import FIXTURES, copy_of, logits_of, random_ids, refusal, settings_for
from tests.tiny_models import write_tiny_llama

PROMPT = random_ids(20)
TENSOR = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def state(tmp_path):
    """The tensors of a model in `tmp_path`, whose weights are yet to be written."""
    file = write_tiny_llama(tmp_path) / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    file.unlink()
    return tensors


def save(state, file):
    (save_file if file.suffix == ".safetensors" else torch.save)(state, file)
    return file


def test_bfloat16_rounds_as_torch_does():
    bits = np.random.default_rng(0).integers(2**32, size=100_000, dtype=np.uint32)
    ties = bits & 0xFFFF0000 | 0x8000
    values = np.concatenate([bits, ties, np.array([0x7F800000, 0x7F800001, 0xFFFFFFFF], np.uint32)]).view(np.float32)
    expected = torch.from_numpy(values).bfloat16().float().numpy()
    np.testing.assert_array_equal(as_floats(bfloat16_bits(values).view(BFLOAT16)), expected)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_stored_dtypes(tmp_path, state, name, dtype, precision):
    stored = {key: tensor.to(dtype) for key, tensor in state.items()}
    as_float32 = save({key: tensor.float() for key, tensor in stored.items()}, tmp_path / "wide.safetensors")
    save(stored, tmp_path / name)
    np.testing.assert_array_equal(logits_of(tmp_path, PROMPT, precision), logits_of(as_float32, PROMPT, precision))


def test_shards(tmp_path):
    write_model(tmp_path / "whole", sized("qwen3"))
    write_model(tmp_path / "sharded", sized("qwen3"), max_shard_size="100KB")
    shards = sorted((tmp_path / "sharded").glob("*.safetensors"))
    assert len(shards) > 2
    np.testing.assert_array_equal(logits_of(tmp_path / "sharded", PROMPT), logits_of(tmp_path / "whole", PROMPT))
    shards[1].unlink()
    assert f"has no {shards[1].name}" in refusal(tmp_path / "sharded")


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_wrong_tensors_are_named(tmp_path, state, name):
    def said(tensors):
        save(tensors, tmp_path / name)
        return refusal(tmp_path)

    assert f"lacks the tensor {TENSOR}" in said({key: value for key, value in state.items() if key != TENSOR})
    assert "does not use: model.layers.2.extra" in said(state | {"model.layers.2.extra": torch.zeros(1)})
    assert f"{TENSOR} of {name} of {tmp_path} has shape [5, 64], not [96, 64]" in said(
        state | {TENSOR: torch.zeros(5, 64)}
    )
    assert TENSOR in said(state | {TENSOR: state[TENSOR].to(torch.int8)})


@pytest.mark.parametrize("kept_share", [0, 0.001, 0.5, 0.999])
@pytest.mark.parametrize(
    ("model", "name"),
    [
        (None, "model.safetensors"),
        ("codva2", "sft_step_1000.pt"),
        ("sam2", "ckpt.weights.h5"),
        ("recursive-compressor", "full_model.pt"),
    ],
)
def test_a_truncated_file_is_named(tmp_path, model, name, kept_share):
    folder = copy_of(FIXTURES / model, tmp_path) if model else write_tiny_llama(tmp_path)
    data = (folder / name).read_bytes()
    (folder / name).write_bytes(data[: int(len(data) * kept_share)])
    assert f"{name} is truncated or damaged" in refusal(folder)


def test_no_weights_is_an_error(tmp_path, state):
    assert "lacks model.safetensors" in refusal(tmp_path)


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_pickle_may_hold_plain_data_but_no_objects(tmp_path, state, is_zip):
    def save_beside(**others):
        torch.save({"model": state, **others}, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)

    save_beside(args=argparse.Namespace(out=tmp_path), loss=np.float64(0.5), step=3)
    assert np.isfinite(logits_of(tmp_path, PROMPT)).all()
    save_beside(ratio=fractions.Fraction(1, 3))
    assert "holds a Python object (fractions.Fraction)" in refusal(tmp_path)


def test_safetensors_and_keras_models_run_without_torch(family):
    program = """
import sys
from promptmill.core.engine_settings import EngineSettings
from promptmill.worker.engine.scoring import score_text
for model in sys.argv[1:]:
    score_text(EngineSettings(model=model, threads=1), "Some text.")
print(sorted({"torch", "transformers", "tensorflow", "keras"} & set(sys.modules)))
"""
    models = [family("gemma3")[0], family("gpt2")[0], FIXTURES / "sam2"]
    assert subprocess.check_output([sys.executable, "-c", program, *models], text=True) == "[]\n"


@pytest.mark.parametrize(
    "name",
    ["gpt2", "gemma4", "qwen3.5-moe", "lfm2", "granite4-moe", "ministral3", "codva2", "sam2", "recursive-compressor"],
)
def test_an_absurd_size_is_an_error_or_harmless(family, tmp_path, name):
    original = FIXTURES / name if (FIXTURES / name).exists() else family(name)[0]
    config = json.loads((original / "config.json").read_text())
    source, settings = resolve_model(str(copy_of(original, tmp_path)), None, tmp_path), settings_for(original)
    refused = set()
    for field in (field for field, value in config.items() if type(value) in (int, float)):
        for size in (2 * 10**9, 10**400):
            (source.folder / "config.json").write_text(json.dumps(config | {field: size}))
            try:
                model = find_architecture(source)
                load_runner(model, text_format_of(original), settings)
            except ModelError as error:
                refused |= {field} if f"`{field}`" in str(error) else set()
    assert refused & {"num_hidden_layers", "n_layer", "n_layers", "num_layers"}


@functools.cache
def text_format_of(folder):
    return open_model(settings_for(folder))[1]
