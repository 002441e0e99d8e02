import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.speed.codva2_torch import CodVa2, Config
from promptmill.models.readers.weight_files import newest_step_file
from promptmill.models.source import ModelSource
from tests.models.running import (
    FIXTURES,
    chat,
    copy_of,
    encode,
    expected_cases,
    logits_of,
    random_ids,
    refusal,
    relative_error,
)
from tests.tiny_models import write_tiny_tokenizer

FIXTURE = FIXTURES / "codva2"
CASE = expected_cases("codva2")[-1]
SYSTEM = (
    "You are CodVa-2, a coding-specialized AI assistant. You write clean, correct, well-commented code. "
    "When solving problems, think step by step."
)


def test_the_benchmarks_torch_model_gives_the_authors_outputs():
    fields = json.loads((FIXTURE / "config.json").read_text())
    model, cache = CodVa2(Config(**{name: fields[name] for name in asdict(Config())})), {}
    model.load_state_dict(torch.load(FIXTURE / "sft_step_1000.pt")["model"])
    logits = model(CASE["prompt_ids"], cache)
    assert np.abs(logits.numpy() - CASE["last_logits"]).max() < 1e-3
    for token_id in CASE["greedy_ids"]:
        assert logits.argmax() == token_id
        logits = model([token_id], cache)


@pytest.mark.parametrize(
    ("has_config", "dtype", "sizes"),
    [
        (True, torch.float32, {"n_heads": 8, "n_kv_heads": 4, "reason_depth": 3, "window_size": 5, "rope_theta": 90}),
        (True, torch.float16, {"n_heads": 5, "n_kv_heads": 1, "reason_depth": 1, "window_size": 0}),
        (False, torch.bfloat16, {"n_heads": 8, "n_kv_heads": 4, "reason_depth": 3, "gate_hidden": 7}),
    ],
)
def test_other_shapes_as_bare_state_dicts(tmp_path, has_config, dtype, sizes):
    config = Config(vocab_size=320, d_model=80, n_layers=3, **sizes)
    torch.manual_seed(0)
    model, token_ids = CodVa2(config), random_ids(530)  # beyond the default window
    torch.save(model.to(dtype).state_dict(), tmp_path / "step5.pt")
    write_tiny_tokenizer(tmp_path)
    if has_config:
        (tmp_path / "config.json").write_text(json.dumps(asdict(config)))
    expected = model.float()(token_ids, {}).numpy()[:268]
    assert np.abs(logits_of(tmp_path, token_ids)[-1] - expected).max() < 1e-4
    assert relative_error(logits_of(tmp_path, token_ids, "int8")[-1], expected) < 0.05


@pytest.mark.parametrize(
    ("files", "newest"),
    [
        (["step_9.pt", "a/STEP-10.pt", "step2.pt"], "a/STEP-10.pt"),
        (["a_step_7.pt", "b_step_007.pt"], "b_step_007.pt"),
        (["step_1.pt", "final/step_5.pt", "step_6_config.pt", "step_7.bin", "step__8.pt"], "step_1.pt"),
        (["step_1/step_9.pt", "Final_step_2.pt"], "Final_step_2.pt"),
        (["model.pt", "final_step_3.pt"], None),
    ],
)
def test_the_newest_step(files, newest):
    assert newest_step_file(ModelSource("m", "", Path("/final/step_99"), tuple(files))) == newest


def test_a_named_checkpoint_is_taken_over_the_newest():
    assert (
        relative_error(logits_of(FIXTURE / "sft_step_200.pt", CASE["prompt_ids"])[-1], np.array(CASE["last_logits"]))
        > 0.5
    )


def test_no_checkpoint_is_an_error(tmp_path):
    folder = copy_of(FIXTURE, tmp_path)
    (folder / "sft_step_200.pt").unlink()
    (folder / "sft_step_1000.pt").rename(folder / "final_step_1000.pt")
    assert "has no checkpoint" in refusal(folder)
    (folder / "config.json").unlink()
    assert "no CodVa-2 checkpoint" in refusal(folder)


@pytest.mark.parametrize("system", [None, "Be brief."])
def test_chat_format(system):
    token_ids, text = encode(FIXTURE, chat("  Sort a list.\n", system=system))
    assert text.vocabulary.decode(token_ids) == (
        f"<|im_start|>system\n{system or SYSTEM}<|im_end|>\n"
        "<|im_start|>user\nSort a list.<|im_end|>\n<|im_start|>assistant\n"
    )
    assert text.end_token_ids == {317, 319}
