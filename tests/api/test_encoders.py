"""/v1/embeddings, /v1/rerank and batches of embeddings, on a service that also has a language model."""

import base64
import csv
import io
import json

import numpy as np
import pytest

from tests.api.helpers import SHORT, batch_file, error_of, metrics, openai_client, run_batch, upload
from tests.harness.client import checked
from tests.harness.processes import promptmill

EMBEDDINGS = "/v1/embeddings"
TEXTS = ["my card was charged twice", "the cat sat on a dog", "é 語"]
LONG = "the cat " * 40


@pytest.fixture
def api(encoder_service):
    return encoder_service


def vectors_of(reply):
    return [item["embedding"] for item in reply["data"]]


def test_the_official_client_gets_the_same_vectors_in_either_format(api):
    with openai_client(api) as client:
        listed = client.embeddings.create(model=api.embedder, input=TEXTS, encoding_format="float", dimensions=48)
        # Its strict mode checks the reply before it decodes the Base64 that it asks for by default.
        packed = client.with_options(_extra_kwargs={"_strict_response_validation": False})
        alone = packed.embeddings.create(model=api.embedder, input=TEXTS[1])
    assert [item.index for item in listed.data] == [0, 1, 2]
    assert alone.data[0].embedding == listed.data[1].embedding != listed.data[0].embedding
    assert np.linalg.norm([item.embedding for item in listed.data], axis=1) == pytest.approx(1, abs=1e-5)
    tokens = api.post("/tokenize", model=api.embedder, prompt=TEXTS[1])["count"]
    assert (alone.model, alone.usage.prompt_tokens, alone.usage.total_tokens) == (api.embedder, tokens, tokens)


def test_each_route_finds_its_model_and_the_job_shows_its_outcome(api):
    assert api.generate(**SHORT)["model"] == api.model
    reply = checked(api.http.post(EMBEDDINGS, json={"input": [LONG, "a"], "truncate": True}))
    assert [item.get("truncated") for item in reply.json()["data"]] == [True, None]
    assert reply.json()["usage"] == {"prompt_tokens": 35, "total_tokens": 35, "truncated_tokens": 50}
    job = api.result(reply.headers["x-request-id"])
    assert (job["kind"], job["model"], job["choices"]) == ("vectors", api.embedder, [])
    stored = [np.frombuffer(base64.b64decode(vector), "<f4").tolist() for vector in job["encoding"]["vectors"]]
    assert stored == vectors_of(reply.json())
    assert [event.name for event in api.stream(job["id"])] == ["done"]
    assert {model["id"]: model["encoder"] for model in api.get("/v1/models")["data"]} == {
        api.model: None,
        api.embedder: {"task": "vectors", "dimensions": 48, "labels": []},
        api.reranker: {"task": "scores", "dimensions": 0, "labels": ["score"]},
    }
    assert "promptmill_worker_encoded_texts_total" in metrics(api)


def test_reranking_orders_documents_by_their_own_scores(api):
    documents = [*TEXTS, {"text": "a dog"}]
    ranked = api.post("/v1/rerank", query="the cat", documents=documents)["results"]
    scores = [result["relevance_score"] for result in ranked]
    assert scores == sorted(set(scores), reverse=True)
    assert 0 < scores[-1] < scores[0] < 1
    for result in ranked:
        (alone,) = api.post("/v1/rerank", query="the cat", documents=[documents[result["index"]]])["results"]
        assert alone | {"index": result["index"]} == result
    best = api.post("/v1/rerank", query="the cat", documents=documents, top_n=1, return_documents=False)["results"]
    assert best == [{"index": ranked[0]["index"], "relevance_score": scores[0]}]


@pytest.mark.parametrize(
    ("path", "body", "param", "said"),
    [
        (EMBEDDINGS, {"input": ["a", " "]}, "input[1]", "is empty"),
        (EMBEDDINGS, {"input": ["a", "a", LONG]}, "input[2]", "82 tokens, and the model reads 32. Shorten it, or set"),
        (EMBEDDINGS, {"input": ["a\ud800"]}, "input[0]", "surrogate"),
        (EMBEDDINGS, {"input": []}, "input", "at least 1"),
        (EMBEDDINGS, {"input": ["a"] * 2049}, "input", "2048"),
        (EMBEDDINGS, {"input": [[1, 2]]}, "input", "check_embedding_ctx_length=False"),
        (EMBEDDINGS, {"input": [1, 2]}, "input", "token ids"),
        (EMBEDDINGS, {"input": "a", "dimensions": 8}, "dimensions", "have 48 dimensions"),
        (EMBEDDINGS, {"input": "a", "model": "model"}, "model", "is a language model, and this needs an embedding"),
        (EMBEDDINGS, {"input": "a", "model": "reranker"}, "model", "is a cross-encoder"),
        ("/v1/completions", {"prompt": "a", "model": "embedder"}, "model", "needs a language model"),
        ("/v1/rerank", {"query": "a", "documents": ["a"], "model": "embedder"}, "model", "needs a cross-encoder"),
        ("/v1/rerank", {"query": "a", "documents": ["a", LONG]}, "documents[1]", "The pair has 84 tokens"),
        ("/v1/rerank", {"query": " ", "documents": ["a"]}, "query", "is empty"),
        ("/v1/rerank", {"query": "a" * 10_000, "documents": ["a"] * 2000}, "query", "the limit is"),
    ],
)
def test_refusals_name_the_cause_and_the_place(api, path, body, param, said):
    named = {"model": getattr(api, body["model"])} if "model" in body else {}
    error = error_of(api.http.post(path, content=json.dumps(body | named)), 400)
    assert error["param"] == param
    assert said in error["message"]


def test_a_batch_gives_what_the_route_gives_and_a_bad_line_fails_alone(api):
    bodies = [{"input": TEXTS}, {"input": ["a", LONG]}, {"input": [1]}, {"input": "a", "encoding_format": "base64"}]
    batch = run_batch(api, batch_file(bodies, EMBEDDINGS), endpoint=EMBEDDINGS)
    assert (batch["model"], batch["request_counts"]) == (api.embedder, {"total": 4, "completed": 2, "failed": 2})
    written = [
        line["response"]["body"] for name in ("output", "error") for line in api.file_lines(batch[f"{name}_file_id"])
    ]
    assert written == [api.http.post(EMBEDDINGS, json=bodies[index]).json() for index in (0, 3, 1, 2)]

    path = f"/v1/batches/{batch['id']}"
    table = list(csv.DictReader(io.StringIO(checked(api.http.get(f"{path}/export?format=csv")).text.lstrip("\ufeff"))))
    assert [json.loads(row["embedding"]) for row in table[:3]] == vectors_of(written[0])
    assert [bool(row["error"]) for row in table] == [False, False, False, True, True, False]
    assert error_of(api.http.get(f"{path}/export?rows=chat"), 400)["param"] == "rows"
    assert [row["index"] for row in api.get(f"{path}/rows", search="CHARGED")["data"]] == [0]
    assert api.get(f"{path}/manifest")["counts"]["prompt_tokens"] == batch["usage"]["input_tokens"] > 0
    assert api.get(f"{path}/summary")["sampled_rows"] == 2


def test_a_batch_on_the_wrong_type_of_model_is_refused_whole(api):
    content = batch_file([{"input": "a", "model": api.model}], EMBEDDINGS)
    assert run_batch(api, content, endpoint=EMBEDDINGS)["errors"]["data"][0]["code"] == "wrong_model_type"
    asked = {"input_file_id": upload(api, content).json()["id"], "endpoint": EMBEDDINGS}
    assert error_of(api.http.post("/v1/batches", json=asked | {"model": api.model}), 400)["code"] == "wrong_model_type"
    assert error_of(api.http.post("/v1/batches", json=asked | {"defaults": {"n": 2}}), 400)["param"] == "defaults"


def test_run_takes_a_file_of_requests_for_embeddings(api, tmp_path):
    (source := tmp_path / "texts.jsonl").write_bytes(batch_file([{"input": TEXTS, "model": api.embedder}], EMBEDDINGS))
    ended = promptmill("run", source, "-o", tmp_path / "out.jsonl", settings={"threads": 1})
    assert ended.returncode == 0, ended.stderr
    assert json.loads((tmp_path / "out.jsonl").read_text())["response"]["body"] == api.post(EMBEDDINGS, input=TEXTS)
