"""Against llama.cpp's own server. LLAMA_SERVER names its `llama-server`, and then these run."""

import json
import math
import os
from contextlib import closing

import httpx
import numpy as np
import pytest

from promptmill.core.errors import SetupError
from promptmill.core.providers import Provider
from promptmill.worker.engine.hosted.checking import check_provider
from tests.harness.processes import Process, free_port
from tests.harness.provider import KEY
from tests.models.gguf.writing import write_gguf
from tests.worker.engine.hosted.running import chat, decision, engine_for, run

LETTERS = "abcdefghijklmnopqrstuvwxyz"
pytestmark = pytest.mark.skipif("LLAMA_SERVER" not in os.environ, reason="LLAMA_SERVER is not set")


@pytest.fixture(scope="module")
def url(tiny_model, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("llama-server"), free_port()
    vocabulary = json.loads((tiny_model / "tokenizer.json").read_text())["model"]["vocab"]

    def favouring_letters(tensors):
        """The server fails on an answer that is not UTF-8."""
        scales = np.zeros((len(tensors["output.weight"]), 1), np.float32)
        scales[[vocabulary[letter] for letter in LETTERS]] = 10
        return tensors | {"output.weight": scales * tensors["output.weight"]}

    model = write_gguf(tiny_model, folder / "tiny.gguf", edit=favouring_letters)
    command = [os.environ["LLAMA_SERVER"], "--model", model, "--alias", "m"]
    command += ["--host", "127.0.0.1", "--port", port, "--offline", "--api-key", KEY, "--threads", 1]
    server = Process([*command, "--ctx-size", 512, "--embeddings", "--pooling", "mean"], folder / "log")

    def is_up():
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    try:
        server.wait_for(is_up, "llama-server")
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()


@pytest.fixture
def engine(url, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", KEY)
    check_provider(Provider("judge", url), "judge:m")
    with closing(engine_for(url)) as opened:
        yield opened


def test_text_and_schemas(engine):
    schema = {"type": "object", "properties": {"a": {"type": "boolean"}}, "required": ["a"]}
    wanted = {"type": "json_schema", "json_schema": {"schema": schema | {"additionalProperties": False}}}
    *texts, structured, too_long = run(
        engine,
        *(chat(f"row {number}", max_tokens=4) for number in range(20)),
        chat(response_format=wanted, max_tokens=300),
        chat("word " * 400, max_tokens=4),
    )
    assert all(0 < text.usage.completion_tokens <= 4 < text.usage.prompt_tokens for text in texts)
    assert json.loads(structured.choices[0].text).keys() == {"a"}
    assert too_long.code == "context_length_exceeded"


def test_a_decision_has_its_log_probabilities(engine):
    (choice,) = run(engine, decision(" ".join(LETTERS), *LETTERS))[0].choices
    assert 0 < choice.label_mass == pytest.approx(sum(map(math.exp, choice.label_logprobs)))


def test_vectors(engine):
    (outcome,) = run(engine, {"kind": "vectors", "texts": ["one", "word " * 400, "two", "one"]})
    assert (outcome.dimensions, outcome.errors[1].code, len(outcome.errors)) == (64, "context_length_exceeded", 1)
    assert outcome.vector(0) != outcome.vector(2)


def test_a_wrong_key_is_named(url, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", "wrong")
    with closing(engine_for(url)) as engine:
        assert "JUDGE_API_KEY" in run(engine, "hi")[0].message
    with pytest.raises(SetupError, match="JUDGE_API_KEY"):
        check_provider(Provider("judge", url), None)
