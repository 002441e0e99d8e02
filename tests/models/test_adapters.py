"""PEFT is the reference."""

import copy
import json
import shutil

import numpy as np
import peft
import pytest
import torch
from safetensors.numpy import load_file, save_file

from promptmill.models.errors import ModelError
from tests.harness.commands import read_lines
from tests.harness.processes import promptmill
from tests.harness.service import SMALL
from tests.models.families import reference_logits, sized, write_model
from tests.models.gguf.writing import write_gguf
from tests.models.running import engine_for, logits_of, random_ids, refusal, relative_error
from tests.tiny_models import write_tiny_tokenizer

PROMPT = random_ids(40)
ALL = {"target_modules": "all-linear"}


def write_adapter(folder, model, seed=0, **settings):
    torch.manual_seed(seed)
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=3, lora_alpha=5, **settings)
    adapted = peft.get_peft_model(copy.deepcopy(model), config)
    for parameter in adapted.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter) * parameter.requires_grad
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted.eval()


def change_config(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", ALL),
        ("llama", {**ALL, "use_dora": True}),
        (
            "llama",
            {**ALL, "use_rslora": True, "rank_pattern": {"v_proj": 7}, "alpha_pattern": {r"1\.mlp\.up_proj": 11}},
        ),
        ("qwen2", {"target_modules": ["q_proj"], "bias": "all", "modules_to_save": ["norm"]}),
        ("phi3", ALL),
        ("gpt2", {**ALL, "fan_in_fan_out": True}),
        ("gpt_neox", {"target_modules": ["query_key_value"]}),
    ],
)
def test_logits_equal_those_of_pefts_merge(tmp_path, model_type, settings):
    model = write_model(tmp_path / "base", sized(model_type))
    expected = reference_logits(write_adapter(tmp_path / "lora", model, **settings).merge_and_unload(), PROMPT)
    found = logits_of(tmp_path / "base", PROMPT, "fp32", adapter=str(tmp_path / "lora"))
    expected = expected[:, : found.shape[1]]
    assert np.abs(found - expected).max() < 1e-3
    assert relative_error(logits_of(tmp_path / "base", PROMPT, "fp32"), expected) > 0.1
    packed = logits_of(tmp_path / "base", PROMPT, "int8", adapter=str(tmp_path / "lora"))
    assert relative_error(packed, expected) < 0.05


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["lm_head", "embed_tokens"]},
        {"target_modules": ["o_proj"], "modules_to_save": ["lm_head"]},
    ],
)
def test_a_tied_head_runs_as_it_was_trained(tmp_path, settings):
    model = write_model(tmp_path / "base", sized("llama", tie_word_embeddings=True))
    expected = reference_logits(write_adapter(tmp_path / "lora", model, **settings), PROMPT)
    found = logits_of(tmp_path / "base", PROMPT, "fp32", adapter=str(tmp_path / "lora"))
    assert np.abs(found - expected[:, : found.shape[1]]).max() < 1e-3


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"peft_type": "PREFIX_TUNING"}, "`peft_type`"),
        ({"init_lora_weights": "pissa"}, "`init_lora_weights`"),
        ({"layer_replication": [[0, 1], [0, 2]]}, "`layer_replication`"),
        ({"alora_invocation_tokens": [3]}, "`alora_invocation_tokens`"),
        ({"use_dora": True}, "cannot be merged: it has lora_A, lora_B"),
        ({"fan_in_fan_out": True}, "has shape"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(tmp_path, changes, complaint):
    write_adapter(tmp_path / "lora", write_model(tmp_path / "base", sized("llama")), **ALL)
    change_config(tmp_path / "lora", **changes)
    with pytest.raises(ModelError, match=complaint):
        engine_for(tmp_path / "base", adapter=str(tmp_path / "lora"))


@pytest.mark.parametrize(("name", "targets"), [("lfm3", ["g_proj"]), ("gpt2", ["attn.c_proj", "lm_head"])])
def test_tensors_that_are_stored_renamed_or_turned(family, tmp_path, name, targets):
    base, model = family(name)
    expected = reference_logits(write_adapter(tmp_path, model, target_modules=targets), PROMPT)
    found = logits_of(base, PROMPT, adapter=str(tmp_path))
    assert np.abs(found - expected[:, : found.shape[1]]).max() < 1e-3


def test_an_adapter_merges_into_a_quantised_file(tmp_path):
    model = write_model(tmp_path / "base", sized("llama", hidden_size=96, intermediate_size=64, head_dim=16))
    adapted = write_adapter(tmp_path / "lora", model, target_modules=["embed_tokens", "q_proj", "gate_proj"])
    path = write_gguf(tmp_path / "base", tmp_path / "model.gguf", "Q8_0")
    found = logits_of(path, PROMPT, "int8", adapter=str(tmp_path / "lora"))
    assert relative_error(found, reference_logits(adapted, PROMPT)[:, : found.shape[1]]) < 0.05


@pytest.fixture
def lora(tmp_path):
    write_adapter(tmp_path / "lora", write_model(tmp_path / "base", sized("llama")), **ALL)
    change_config(tmp_path / "lora", base_model_name_or_path=str(tmp_path / "base"))
    return tmp_path / "lora"


def test_what_else_an_adapter_holds_changes_nothing(lora):
    base, file, expected = lora.parent / "base", lora / "adapter_model.safetensors", logits_of(lora, PROMPT)
    vision = {"base_model.model.model.vision_tower.q_proj.lora_A.weight": np.ones((3, 8), np.float32)}
    save_file(load_file(file) | vision, file)
    shutil.copy(base / "config.json", lora)
    write_tiny_tokenizer(lora)
    assert np.array_equal(logits_of(lora, PROMPT), expected)
    assert np.array_equal(logits_of(base, PROMPT, adapter=str(file)), expected)


def test_an_adapter_is_never_left_out_in_silence(lora):
    save_file({}, lora / "adapter_model.safetensors")
    assert "would change nothing" in refusal(lora)
    for name in ("", None):
        change_config(lora, base_model_name_or_path=name)
        assert "has no `base_model_name_or_path`" in refusal(lora)
    shutil.copytree(lora.parent / "base", lora, dirs_exist_ok=True)
    assert "also holds an adapter" in " ".join(engine_for(lora).info.notices)


def test_an_adapter_is_part_of_a_runs_identity_and_finds_its_base(folder, write):
    model = write_model(folder / "base", sized("llama"))
    command = [
        "run",
        write([{"prompt": "Hello"}]),
        "--max-tokens",
        12,
        "--ignore-eos",
        "--temperature",
        0,
        "-o",
        "o.jsonl",
    ]

    def run(*flags):
        result = promptmill(*command, *flags, settings={"data_dir": folder / "data", **SMALL})
        assert result.returncode == 0, result.stderr
        return json.loads((folder / "o.jsonl.manifest.json").read_text())["commit"], read_lines(folder / "o.jsonl")

    write_adapter(folder / "lora", model, **ALL)
    first = run("--model", "base", "--adapter", "lora")
    write_adapter(folder / "lora", model, seed=1, **ALL)
    change_config(folder / "lora", base_model_name_or_path=str(folder / "base"))
    retrained = run("--model", "base", "--adapter", "lora")
    assert first[0] != retrained[0] and first[1] != retrained[1]
    assert run("--model", "lora") == retrained
