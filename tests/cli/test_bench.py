import json

import pytest

from promptmill.cli.bench.drive import Reading
from promptmill.cli.bench.limit import Products, count_products
from promptmill.core.engine_settings import EngineSettings
from promptmill.worker.engine.loading import open_model
from tests.harness.processes import promptmill
from tests.models.conftest import family  # noqa: F401


def counted(folder):
    model, _ = open_model(EngineSettings(model=str(folder)))
    return count_products(model), json.loads((folder / "config.json").read_text())


def test_a_token_needs_each_weight_of_its_layers_once(tiny_model):
    products, config = counted(tiny_model)
    layer = 64 * (64 + 32 + 32) + 64 * 64 + 3 * 64 * 96
    assert products == Products(layer, layer + 64 * config["vocab_size"])
    # Each row's last token is never fed.
    assert Products(10, 1000).of(Reading(rows=2, generated_tokens=6, computed_prompt_tokens=50, seconds=1)) == 6540


def test_only_the_chosen_experts_count(family):  # noqa: F811
    products, config = counted(family("granite-moe")[0])
    width, layers = config["hidden_size"], config["num_hidden_layers"]
    attention = 2 * width * config["head_dim"] * (config["num_attention_heads"] + config["num_key_value_heads"])
    experts = config["num_local_experts"] * width + 3 * 3 * width * config["intermediate_size"]
    assert products.every_token == (layers - 1) * (attention + experts)


def test_bench_reports_the_share_of_the_peak(tiny_model):
    ended = promptmill("bench", "label", "--rows", 3, "--json", settings={"model": tiny_model, "threads": 1})
    assert ended.returncode == 0, ended.stderr
    result = json.loads(ended.stdout)
    label = result["workloads"]["label"]
    assert result["peak_multiply_adds_per_s"] > 1e8
    assert 0 < label["share_of_peak"] < 1
    assert label["tokens_per_s"] == pytest.approx(label["share_of_peak"] * label["limit_tokens_per_s"])


def test_an_encoder_is_measured_on_texts(tiny_encoder):
    ended = promptmill("bench", "--rows", 300, "--json", settings={"model": tiny_encoder, "threads": 1})
    assert ended.returncode == 0, ended.stderr
    ((name, embed),) = json.loads(ended.stdout)["workloads"].items()
    assert (name, embed["model"]) == ("embed", str(tiny_encoder))
    assert 0 < embed["share_of_peak"] < 1
