"""Runs a model in this process."""

import json
import random
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from promptmill.core.engine_settings import EngineSettings
from promptmill.core.requests import JobRequest
from promptmill.models.errors import ModelError
from promptmill.worker.engine.loading import load_engine, load_prompt_encoder
from promptmill.worker.engine.scoring import Scorer
from tests.worker.engine import driving

FIXTURES = Path(__file__).parent / "fixtures"
GREEDY = {"temperature": 0, "repetition_penalty": 1, "ignore_eos": True}


def settings_for(model, **changes):
    return EngineSettings(**{"model": str(model), "threads": 1, "kv_memory": "64MiB", **changes})


def engine_for(model, **changes):
    return load_engine(settings_for(model, **changes))


def logits_of(model, token_ids, precision="fp32", **changes):
    return np.array(
        [row.copy() for row in Scorer(settings_for(model, precision=precision, **changes)).logits(token_ids)]
    )


def generate(engine, *requests):
    """Runs the requests together, and returns their outcomes in order."""
    return driving.generate(engine, requests)


def greedy(engine, prompts, max_tokens):
    outcomes = generate(engine, *({"prompt": prompt, "max_tokens": max_tokens, **GREEDY} for prompt in prompts))
    return [outcome.choices[0].token_ids for outcome in outcomes]


def encode(model, request, **changes):
    """The prompt's token ids, and the model's text format."""
    encoder = load_prompt_encoder(settings_for(model, **changes))
    return encoder.encode(JobRequest(**request), datetime.now(UTC)).token_ids, encoder.text


def chat(*texts, system=None, **fields):
    turns = [{"role": "assistant" if index % 2 else "user", "content": text} for index, text in enumerate(texts)]
    return {"messages": [{"role": "system", "content": system}, *turns] if system else turns, **fields}


def refusal(model, **changes):
    with pytest.raises(ModelError) as caught:
        engine_for(model, **changes)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def random_ids(length, seed=0):
    return random.Random(seed).choices(range(3, 259), k=length)


def relative_error(values, expected):
    return np.linalg.norm(values - expected) / np.linalg.norm(expected)


def copy_of(folder, parent):
    return Path(shutil.copytree(folder, parent / folder.name))


def edit_config(folder, without=(), **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({name: config[name] for name in config if name not in without}))


def expected_cases(name):
    return json.loads((FIXTURES / name / "expected.json").read_text())
