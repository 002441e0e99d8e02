"""PEFT is the reference."""

import copy
import json

import numpy as np
import peft
import pytest
import torch

from promptmill.models.errors import ModelError
from tests.harness.commands import read_lines
from tests.harness.processes import promptmill
from tests.harness.service import SMALL
from tests.models.families import reference_logits, sized, write_model
from tests.models.running import engine_for, logits_of, random_ids, relative_error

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
