import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.models import remote_model
from tests.models.families import configured, reference_greedy, reference_logits, sized, write_model
from tests.models.running import edit_config, engine_for, greedy, logits_of, random_ids, refusal, relative_error
from tests.tiny_models import write_tiny_tokenizer

PROMPTS = [random_ids(length, seed=length) for length in (1, 9, 270)]
VOCAB_SIZE = 268


def assert_greedy_matches(engine, model):
    assert greedy(engine, PROMPTS, 4) == [reference_greedy(model, prompt, 4, VOCAB_SIZE) for prompt in PROMPTS]


@pytest.mark.parametrize(
    "config",
    [
        configured("gpt_neox", hidden_size=32, intermediate_size=40, num_hidden_layers=2, num_attention_heads=2),
        sized("gemma2", sliding_window=5),
        configured("mamba", hidden_size=16, num_hidden_layers=1, state_size=4),
    ],
    ids=lambda config: config.model_type,
)
def test_other_models_run_with_their_own_caches(tmp_path, config):
    model = write_model(tmp_path, config)
    engine = engine_for(tmp_path)
    assert_greedy_matches(engine, model)
    assert [notice.startswith("Slow path") for notice in engine.info.notices] == [True]
    assert relative_error(logits_of(tmp_path, PROMPTS[2]), reference_logits(model, PROMPTS[2])[:, :VOCAB_SIZE]) < 1e-4


@pytest.mark.parametrize("forgets_its_cache", [False, True])
def test_remote_code_runs_only_when_trusted(tmp_path, monkeypatch, forgets_its_cache):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    folder = tmp_path / f"decay_{forgets_its_cache}"
    torch.manual_seed(0)
    model = remote_model.DecayModel(remote_model.DecayConfig(forgets_its_cache=forgets_its_cache))
    model.save_pretrained(folder)
    write_tiny_tokenizer(folder)
    shutil.copy(remote_model.__file__, folder / "decay.py")
    edit_config(folder, auto_map={"AutoConfig": "decay.DecayConfig", "AutoModelForCausalLM": "decay.DecayModel"})
    assert "PROMPTMILL_TRUST_REMOTE_CODE" in refusal(folder)
    assert not list((tmp_path / "modules").rglob("decay.py"))

    engine = engine_for(folder, trust_remote_code=True)
    assert_greedy_matches(engine, model)
    assert any("no working cache" in notice for notice in engine.info.notices) == forgets_its_cache


def test_wrong_tensors_are_named(tmp_path):
    write_model(tmp_path, sized("gemma2"))
    state = {name: tensor.clone() for name, tensor in load_file(tmp_path / "model.safetensors").items()}

    def said(tensors):
        save_file(tensors, tmp_path / "model.safetensors")
        return refusal(tmp_path)

    norm = "model.norm.weight"
    assert f"lacks the tensor {norm}" in said({name: state[name] for name in state if name != norm})
    assert f"wrong shape for the tensor {norm}" in said(state | {norm: torch.zeros(1)})
    assert "does not use: spare" in said(state | {"spare": torch.zeros(1)})
    (tmp_path / "model.safetensors").write_bytes((tmp_path / "model.safetensors").read_bytes()[:-10])
    assert "model.safetensors is truncated" in refusal(tmp_path)


@pytest.mark.parametrize("model_type", ["unheard_of", "t5"])
def test_a_model_that_nothing_can_run_is_named(tmp_path, model_type):
    write_model(tmp_path, sized("gemma2"))
    edit_config(tmp_path, model_type=model_type)
    assert f"is a '{model_type}' model, which is not built in" in refusal(tmp_path)


def test_without_the_extra_the_command_to_install_it_is_given(tmp_path, monkeypatch):
    write_model(tmp_path, sized("gemma2"))
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "promptmill[transformers]" in refusal(tmp_path)
