"""An encoder's engine, in this process."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from promptmill.core.engine_settings import EngineSettings
from promptmill.core.outcomes import EngineTimings, RequestError, read_outcome, stored_outcome
from promptmill.core.requests import read_request
from promptmill.models.encoders.heads import SETTINGS_FILE
from promptmill.models.source import resolve_model
from promptmill.worker.engine.encoding.loading import load_encoder_engine
from promptmill.worker.engine.interface import Finished, Started, Task
from tests.models.encoders.tiny import MAX_TOKENS, write_tiny_encoder

TEXTS = [f"the cat sat on {number}" for number in range(40)]
LONG = "the cat sat on a dog " * 100


def engine_of(folder, step_tokens=64):
    settings = EngineSettings(model=str(folder), threads=1)
    engine = load_encoder_engine(resolve_model(str(folder), None, settings.cache_dir), settings)
    engine.step_tokens = step_tokens
    return engine


@pytest.fixture
def engine(tiny_encoder):
    return engine_of(tiny_encoder)


def add(engine, job_id, interactive=False, **request):
    task = Task(job_id, read_request({"kind": "vectors"} | request), 0, datetime.now(UTC), interactive)
    engine.add(engine.prepare(task))


def drain(engine):
    """The outcomes, in the order in which they came."""
    events = []
    while engine.has_work:
        events += engine.step()
    outcomes = {event.job_id: event.outcome for event in events if isinstance(event, Finished)}
    assert set(outcomes) <= {event.job_id for event in events if isinstance(event, Started)}
    return outcomes


def run(engine, **request):
    add(engine, "job", **request)
    return drain(engine)["job"]


def test_small_jobs_share_a_step_and_a_vector_depends_on_its_text_alone(engine):
    together = run(engine, texts=TEXTS)
    steps = engine.load().steps
    assert steps > 3
    for text in TEXTS:
        add(engine, text, texts=[text])
    alone = drain(engine)
    assert engine.load().steps == 2 * steps
    assert [alone[text].vectors for text in TEXTS] == [together.vector(index) for index in range(len(TEXTS))]
    assert len({outcome.vectors for outcome in alone.values()}) == len(TEXTS)
    assert engine.load().encoded_texts == 2 * len(TEXTS)


def test_a_bad_text_fails_alone_and_the_outcome_reads_back(engine):
    outcome = run(engine, texts=["", TEXTS[0], " \n", "a\ud800", LONG, LONG * 50, TEXTS[1]])
    codes = {index: error.code for index, error in outcome.errors.items()}
    assert codes == {0: "empty_text", 2: "empty_text", 3: "invalid_text"} | dict.fromkeys(
        (4, 5), "context_length_exceeded"
    )
    assert outcome.vector(1) + outcome.vector(6) == run(engine, texts=TEXTS[:2]).vectors
    assert not any(outcome.vector(0))
    assert outcome.usage.prompt_tokens == 14
    stored = read_outcome("vectors", stored_outcome(outcome), outcome.vectors)
    assert stored == replace(outcome, timings=EngineTimings())
    assert list(run(engine, texts=[""]).errors) == [0]
    with pytest.raises(RequestError, match="602 tokens") as refusal:
        run(engine, texts=["a", "the " * 600], all_or_nothing=True)
    assert refusal.value.param == "texts[1]"


def test_a_text_that_the_tokenizer_refuses_or_empties_fails_alone(tmp_path):
    path = write_tiny_encoder(tmp_path / "model") / "tokenizer.json"
    tokenizer = json.loads(path.read_text()) | {"post_processor": None}
    tokenizer["model"]["unk_token"] = "[ABSENT]"
    path.write_text(json.dumps(tokenizer))
    engine = engine_of(path.parent)
    outcome = run(engine, texts=[TEXTS[0], "a ☃", "\u200b", TEXTS[1]])
    assert {index: error.code for index, error in outcome.errors.items()} == {1: "invalid_text", 2: "empty_text"}
    assert outcome.vector(0) + outcome.vector(3) == run(engine, texts=TEXTS[:2]).vectors


@pytest.mark.parametrize("too_long", ["truncate", "windows"])
def test_a_prompt_that_fills_the_context_is_named(tmp_path, too_long):
    model = write_tiny_encoder(tmp_path / "model")
    (model / SETTINGS_FILE).write_text(json.dumps({"prompts": {"query": LONG}}))
    (error,) = run(engine_of(model), texts=["a cat"], input_type="query", too_long=too_long).errors.values()
    assert (error.code, "The prompt leaves no room" in error.message) == ("context_length_exceeded", True)


def test_a_text_of_mostly_spaces_is_not_taken_for_a_long_one(engine):
    assert run(engine, texts=["the" + " " * 10_000 + "cat"]).vectors == run(engine, texts=["the cat"]).vectors


def test_a_long_text_is_truncated_or_averaged_and_counted(engine):
    cut = run(engine, texts=["a", LONG], too_long="truncate")
    assert (cut.too_long, cut.tokens, cut.usage.truncated_tokens) == ([1], [3, MAX_TOKENS], 602 - MAX_TOKENS)
    assert cut.vector(1) == run(engine, texts=["the cat sat on a dog " * 5]).vectors

    halves = ["the cat " * 15, "a dog " * 15]
    steps = engine.load().steps
    whole = run(engine, texts=["".join(halves) * 4, "a"], too_long="windows")
    assert engine.load().steps > steps + 3, "one text must not hold up the engine"
    assert (whole.too_long, whole.usage.truncated_tokens, whole.vector(1)) == ([0], 0, cut.vector(0))
    mean = np.frombuffer(run(engine, texts=halves).vectors, "<f4").reshape(2, -1).mean(axis=0)
    assert np.frombuffer(whole.vector(0), "<f4") == pytest.approx(mean / np.linalg.norm(mean), abs=1e-6)


def test_a_query_overtakes_large_jobs_and_a_flood_leaves_batches_a_share(engine):
    add(engine, "rows", texts=TEXTS[:16])
    add(engine, "cancelled", texts=TEXTS)
    add(engine, "flood", interactive=True, texts=TEXTS * 4)
    engine.step()
    add(engine, "query", interactive=True, texts=["a"])
    engine.cancel("cancelled")
    events = []
    while engine.has_work:
        events += engine.step()
    assert [event.job_id for event in events if isinstance(event, Finished)] == ["query", "rows", "flood"]


def test_a_classifier_gives_each_labels_probability_and_no_vectors(tmp_path):
    engine = engine_of(write_tiny_encoder(tmp_path, task="classify"))
    outcome = run(engine, kind="scores", texts=["a cat", "a cat", "a cat"], pairs=["a dog", "", "the card"])
    assert outcome.labels == engine.info.encoder["labels"] == ["negative", "neutral", "positive"]
    assert [sum(row) for row in outcome.scores] == pytest.approx([1, 0, 1])
    assert outcome.scores[0] != outcome.scores[2]
    assert outcome.errors[1].message == "The second text is empty."
    with pytest.raises(RequestError, match="is a classifier, and this needs an embedding model"):
        run(engine, texts=["a"])
    with pytest.raises(RequestError, match="needs a language model"):
        engine.prepare(Task("job", read_request({"prompt": "a"}), 0, datetime.now(UTC)))
