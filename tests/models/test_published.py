"""Checkpoints as they are published: their settings, their other parts, and real weights."""

import json
import os
from copy import deepcopy

import numpy as np
import pytest
import transformers
from safetensors.torch import save_file

from promptmill.models.architectures.registry import find_architecture
from promptmill.models.source import resolve_model
from promptmill.worker.engine.scoring import Scorer
from tests.models.families import FAMILIES, PADDED_VOCAB, reference_logits, sized, write_model
from tests.models.running import FIXTURES, chat, copy_of, edit_config, encode, engine_for, logits_of, settings_for
from tests.models.test_families import PROMPT, assert_matches
from tests.worker.engine.test_quality import PROSE_AND_CODE, WINDOW_TOKENS

PUBLISHED = dict(map(json.loads, (FIXTURES / "published_configs.jsonl").read_text().splitlines()))
SMALLER = {
    "vocab_size": PADDED_VOCAB,
    "intermediate_size": 40,
    "moe_intermediate_size": 8,
    "shared_expert_intermediate_size": 8,
    "shared_intermediate_size": 40,
    "block_ff_dim": 40,
    "num_experts": 12,
    "num_hidden_layers": 6,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "mamba_n_heads": 16,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
WITH_VISION = {
    "gemma4": ("gemma4", VISION | {"num_key_value_heads": 1, "head_dim": 8, "position_embedding_size": 4}),
    "gemma4_unified": ("gemma4-unified", {"patch_size": 2, "mm_embed_dim": 8, "output_proj_dims": 8}),
    "mistral3": ("ministral3", VISION | {"model_type": "pixtral", "head_dim": 8, "image_size": 16, "patch_size": 8}),
    "qwen3_5": (
        "qwen3.5",
        {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 72},
    ),
    "lfm2_vl": ("lfm2", VISION | {"model_type": "siglip2_vision_model"}),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_settings_on_fewer_and_narrower_layers(tmp_path, name):
    whole = deepcopy(PUBLISHED[name])
    (tmp_path / "config.json").write_text(json.dumps(whole))
    text = whole.get("text_config", whole)
    assert find_architecture(resolve_model(str(tmp_path), None, tmp_path)).layer_count == text["num_hidden_layers"]

    text["hidden_size"] = 64 if "head_dim" in text else 2 * text["hidden_size"] // text["num_attention_heads"]
    text |= {field: value for field, value in SMALLER.items() if field in text}
    if "layer_types" in text:
        del text["layer_types"][6:]
    reference = deepcopy(text) | {"dtype": "float32", "torch_dtype": "float32", "pad_token_id": 0}
    if text["model_type"] == "lfm3":  # what its authors' code does; transformers would turn the whole head
        reference["rope_parameters"]["full_attention"]["rope_type"] = "proportional"
    model = write_model(tmp_path, transformers.AutoConfig.for_model(**reference))
    (tmp_path / "config.json").write_text(json.dumps(whole))
    assert_matches(tmp_path, model, prompt=PROMPT[:40])


@pytest.mark.parametrize("model_type", WITH_VISION)
def test_the_text_part_of_a_model_that_reads_images(tmp_path, model_type):
    name, vision = WITH_VISION[model_type]
    text = sized(FAMILIES[name][0], **FAMILIES[name][1], pad_token_id=0)
    config = transformers.AutoConfig.for_model(model_type, text_config=text, vision_config=vision)
    model = write_model(tmp_path, config, transformers.AutoModelForImageTextToText)
    assert engine_for(tmp_path).info.precision == "int8"
    assert_matches(tmp_path, model, prompt=[token_id for token_id in PROMPT[:40] if token_id != 10])


@pytest.mark.parametrize("name", ["granite-moe", "qwen3-moe", "lfm2-moe", "lfm3"])
def test_tensors_under_the_names_that_transformers_has_in_memory(family, tmp_path, name):
    folder, model = family(name)
    folder = copy_of(folder, tmp_path)
    save_file({name: tensor.clone() for name, tensor in model.state_dict().items()}, folder / "model.safetensors")
    assert_matches(folder, model, prompt=PROMPT[:40])


def test_granite_with_mamba_layers_stays_on_the_slow_path_and_says_why(tmp_path):
    changes = {"layer_types": ["mamba", "attention"], "mamba_d_state": 8, "mamba_chunk_size": 8}
    model = write_model(tmp_path, sized("granitemoehybrid", **FAMILIES["granite4"][1] | changes))
    edit_config(tmp_path, layer_types=["mamba", "attention"])
    assert "Mamba layers" in engine_for(tmp_path).info.notices[-1]
    assert_matches(tmp_path, model, prompt=PROMPT[:20])


@pytest.mark.skipif(not os.environ.get("LARGE_MODELS"), reason="set LARGE_MODELS=1; it downloads 3.4 GB")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", ["ibm-granite/granite-4.0-350m", "ibm-granite/granite-3.1-1b-a400m-instruct"])
def test_granite_on_its_real_weights(name):
    request, tokenizer = (
        chat("Name a river.", "The Nile.", "And a lake?"),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    prompt = tokenizer.apply_chat_template(request["messages"], add_generation_prompt=True)["input_ids"]
    assert encode(name, request)[0] == prompt
    expected = reference_logits(transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32"), prompt)
    assert np.abs(logits_of(name, prompt) - expected[:, : len(tokenizer)]).max() < 1e-3

    windows = [tokenizer.encode(text)[:WINDOW_TOKENS] for text in PROSE_AND_CODE]

    def log_probabilities(precision):
        scorer = Scorer(settings_for(name, precision=precision, kv_memory="1GiB"))
        logits = np.array([row - row.max() for window in windows for row in scorer.logits(window[:-1])])
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    exact, targets = log_probabilities("fp32"), np.concatenate([window[1:] for window in windows])
    distance = exact - log_probabilities("int8")
    mean_kl, perplexity_ratio = (
        (np.exp(exact) * distance).sum(axis=1).mean(),
        np.exp(distance[range(len(targets)), targets].mean()),
    )
    print(f"mean KL {mean_kl:.2g}, perplexity ratio {perplexity_ratio:.4f}")
    assert mean_kl <= 0.01
    assert perplexity_ratio == pytest.approx(1, abs=0.01)
