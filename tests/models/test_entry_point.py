import json

import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

from tests.models.running import copy_of, edit_config, engine_for, logits_of, random_ids, refusal, relative_error
from tests.models.test_families import assert_matches
from tests.tiny_models import write_tiny_tokenizer


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package that registers an architecture, and writes the configuration of such a model."""

    def installed(target):
        package = tmp_path / "site" / "mine-1.0.dist-info"
        package.mkdir(parents=True)
        (package / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
        (package / "entry_points.txt").write_text(f"[promptmill.architectures]\none_attention = {target}\n")
        monkeypatch.syspath_prepend(package.parent)
        sizes = {"vocab_size": write_tiny_tokenizer(tmp_path), "max_len": 64, "width": 40, "layers": 1}
        (tmp_path / "config.json").write_text(json.dumps({"model_type": "one_attention", **sizes}))

    return installed


def test_a_registered_architecture_runs_on_the_kernels(tmp_path, install):
    install("tests.models.own_models:OneAttention")
    torch.manual_seed(0)
    embed, gain, qkv = torch.randn(268, 40), torch.rand(40), torch.randn(120, 40) / 4
    save_file({"embed": embed, "0.norm": gain, "0.qkv": qkv}, tmp_path / "model.safetensors")
    x = embed[random_ids(30)]
    parts = (functional.rms_norm(x, [40], gain, 1e-6) @ qkv.T).chunk(3, dim=1)
    expected = (x + functional.scaled_dot_product_attention(*parts, is_causal=True)) @ embed.T
    assert relative_error(logits_of(tmp_path, random_ids(30), "int8"), expected.numpy()) < 0.02
    info = engine_for(tmp_path).info
    assert info.precision == "int8"
    assert "comes from another package" in info.notices[-1]


@pytest.mark.parametrize(
    ("target", "named"),
    [("absent:Model", "cannot be imported"), ("tests.models.own_models:GruModel", "not a subclass")],
)
def test_a_broken_one_is_named(tmp_path, install, target, named):
    install(target)
    assert target in refusal(tmp_path)
    assert named in refusal(tmp_path)


@pytest.mark.parametrize("name", ["llama3", "llama-yarn"])
def test_a_relative_of_llama_gets_the_rotary_positions_that_are_configured(family, tmp_path, install, name):
    install("tests.models.own_models:OwnPositions")
    folder = copy_of(family(name)[0], tmp_path)
    edit_config(folder, model_type="one_attention")
    assert_matches(folder, family(name)[1])
