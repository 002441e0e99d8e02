"""Hosted models through the whole service."""

import json
import logging
import signal
from collections import Counter
from contextlib import closing

import psutil
import pytest
from pydantic import ValidationError

import promptmill
from promptmill.core.settings import Settings
from promptmill.launcher import demand
from tests.harness.commands import read_lines
from tests.harness.provider import KEY, STALL, MockProvider, completion, error, prompt_of, usual
from tests.harness.service import Service
from tests.harness.waiting import wait_until

CHAT = "/v1/chat/completions"
RECIPE = """
model: judge:m
steps:
  - chunk: {column: text, into: piece, tokens: 8}
  - generate: {into: loud, prompt: "{{ piece }}"}
  - decide: {into: fine, prompt: "{{ piece }} Yes or no?"}
"""


@pytest.fixture(scope="module")
def provider():
    with MockProvider(models=["m", "owner/other:7b"]) as mock, pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUDGE_API_KEY", KEY)
        yield mock


@pytest.fixture
def mock(provider):
    provider.answer, provider.seen[:], provider.accepted[:] = usual, [], []
    return provider


@pytest.fixture(scope="module")
def hosted_service(provider, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosted")
    with closing(Service(folder, model="judge:m", provider=f"judge={provider.url}", log_level="debug")) as started:
        yield started
        assert "Traceback" not in started.log
        assert not any(KEY.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def submit_numbers(service, count):
    return service.submit_batch(({"messages": [{"role": "user", "content": f"{n}"}]} for n in range(count)), CHAT)


def test_only_a_declared_name_makes_a_model_hosted():
    settings = Settings(provider={"judge": "https://a.example/v1/", "my-box": "http://b.example/v1/chat/completions"})
    assert settings.provider_of("judge:owner/name:tag").url == "https://a.example/v1"
    assert settings.provider_of("my-box:m")[1:] == ("http://b.example/v1",)
    assert settings.providers["my-box"].key_variable == "MY_BOX_API_KEY"
    assert not any(map(settings.provider_of, ("judge", "judge:", "judge/name:Q4_0", "./judge:m", "other:m")))


@pytest.mark.parametrize(
    "given",
    [
        *("https://a.example/v1?key=secret", "a=secret", "a=file:///secret", "a/b=https://a.example/secret"),
        *("a=https://me:secret@a.example/v1", "a=https://a.example/v1?key=secret", "a=http://a.example:secret"),
        *(
            "promptmill=https://a.example/secret",
            "a=http://a..b/secret",
            "a=https://a.example/secret,A=https://b.example",
        ),
    ],
)
def test_a_bad_provider_is_refused_without_quoting_it(given):
    with pytest.raises(ValidationError) as raised:
        Settings(provider=given)
    assert "secret" not in raised.value.errors()[0]["msg"]


def test_a_run_stops_at_its_cap_and_goes_on_without_paying_twice(mock, offline, folder, write, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (folder / "recipe.yaml").write_text(RECIPE)
    rows = write({"text": f"{'good' if number % 2 else 'poor'} {number}"} for number in range(10))
    command = ["run", rows, "--recipe", "recipe.yaml", "-o", "out.jsonl", "--data-dir", "data"]
    command += ["--provider", f"judge={mock.url}"]
    stopped = offline(*command, "--max-hosted-requests", 14, code=1)
    assert "--max-hosted-requests allows 14" in stopped.output
    assert len(mock.seen) == 14
    assert "repeat only from the cache" in offline(*command).output
    assert len(mock.seen) == 20
    assert [(row["loud"], row["fine"]) for row in read_lines(folder / "out.jsonl")][:2] == [
        ("POOR 0", pytest.approx(0.25)),
        ("GOOD 1", pytest.approx(0.75)),
    ]
    (manifest,) = (json.loads(path.read_text()) for path in folder.glob("out*manifest.json"))
    assert [pin["model"] for pin in manifest["models"]] == ["judge:m"]
    assert "repeat only from the cache" in manifest["notices"][0]
    assert not any(KEY.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_model_of_no_declared_provider_is_named(offline, write):
    refused = offline("run", write([{"prompt": "hi"}]), "-o", "out.jsonl", "--model", "judge:m", code=3)
    assert "--provider judge=URL" in refused.output


def test_an_empty_account_stops_a_batch_and_a_retry_finishes_it(mock, hosted_service):
    mock.answer = lambda body: usual(body) if len(mock.accepted) < 10 else error(429, "", type="insufficient_quota")
    batch_id = submit_numbers(hosted_service, 60)
    batch = wait_until(lambda: (own := hosted_service.batch(batch_id))["status"] == "failed" and own, "it to stop")
    assert "no credit left" in batch["errors"]["data"][0]["message"]
    kept = batch["request_counts"]["completed"]
    assert 0 < kept < len(mock.seen) < 30
    mock.answer, mock.seen[:] = usual, []

    def is_finished():
        if (status := hosted_service.batch(batch_id)["status"]) == "failed":
            hosted_service.http.post(f"/v1/batches/{batch_id}/retry").raise_for_status()
        return status == "completed"

    wait_until(is_finished, "the retry")
    assert (hosted_service.batch(batch_id)["request_counts"]["completed"], len(mock.seen)) == (60, 60 - kept)


def test_after_a_kill_only_what_was_under_way_is_sent_again(mock, hosted_service):
    held = {"3", "11", "12"}
    mock.answer = lambda body: STALL if prompt_of(body) in held else usual(body)
    batch_id = submit_numbers(hosted_service, 20)
    wait_until(lambda: hosted_service.batch(batch_id)["request_counts"]["completed"] == 17, "the other rows")
    mock.answer = usual
    (worker,) = (worker for worker in hosted_service.workers() if worker["model"] == "judge:m")
    psutil.Process(worker["pid"]).send_signal(signal.SIGKILL)
    wait_until(lambda: hosted_service.batch(batch_id)["status"] == "completed", "the batch")
    assert Counter(prompt_of(seen.body) for seen in mock.seen) == Counter([*map(str, range(20)), *held])


def test_a_request_can_name_another_of_a_providers_models(mock, hosted_service):
    assert hosted_service.get("/v1/models/judge:owner/other:7b")["id"] == "judge:owner/other:7b"
    body = {"model": "judge:owner/other:7b", "messages": [{"role": "user", "content": "hi"}]}
    reply = hosted_service.http.post(CHAT, json=body).json()
    assert (reply["choices"][0]["message"]["content"], mock.seen[0].body["model"]) == ("HI", "owner/other:7b")
    reply = hosted_service.http.post("/v1/embeddings", json={"model": "judge:m", "input": ["banana"]}).json()
    assert reply["data"][0]["embedding"] == [6, 3, 1]


def test_requests_cannot_start_workers_without_end(monkeypatch):
    named = [f"judge:{number}" for number in range(20)]
    monkeypatch.setattr(demand.batches, "models_in_use", lambda connection: ["local", *named])
    monkeypatch.setattr(demand.jobs, "models_awaited", lambda connection: [])
    wanted = demand.Demand(Settings(provider="judge=https://a.example/v1"))
    assert wanted.changes(None, set()) == (first := named[:8], [])
    del named[0]
    assert wanted.changes(None, {*first}) == (["judge:8"], ["judge:0"])


def test_no_request_file_or_recipe_names_an_address(mock, hosted_service):
    with MockProvider() as elsewhere:
        url, http, messages = elsewhere.url, hosted_service.http, [{"role": "user", "content": "hi"}]
        schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"$ref": f"{url}/schema.json"}}}
        naming = [{"model": url}, {"model": f"other:{url}"}, {"model": f"other={url}"}, {"response_format": schema}]
        naming += [{name: f"other={url}"} for name in ("provider", "base_url")]
        lines = [{"messages": messages, **fields} for fields in naming]
        for fields in naming:
            assert http.post(CHAT, json={"messages": messages, **fields}).is_client_error
        for fields in [*naming[:3], *naming[4:]]:
            step, sample = {"into": "a", "prompt": "{{ x }}"}, {"sample": {"columns": {"x": ["a"]}}}
            for recipe in (
                {"steps": [sample, {"generate": step | fields}]},
                fields | {"steps": [sample, {"generate": step}]},
            ):
                assert next(iter(fields)) in http.post("/v1/batches", json={"recipe": recipe}).json()["error"]["param"]
        for line in lines:
            batch_id = hosted_service.submit_batch([line], CHAT)
            wait_until(lambda: hosted_service.batch(batch_id)["status"] in ("failed", "completed"), "its end")  # noqa: B023
        # What follows a declared name is only ever a field of the body.
        odd = http.post(CHAT, json={"model": f"judge:{url}", "messages": messages})
        assert "does not exist" in odd.json()["error"]["message"]
        assert elsewhere.connections == 0


def test_a_field_that_cannot_be_honoured_is_refused_before_any_request(mock, hosted_service, offline, write):
    command = ["run", write([{"prompt": "hi"}]), "-o", "out.jsonl", "--server", hosted_service.url]
    assert "cannot honour --top-k" in offline(*command, "--top-k", 5, code=2).output
    with promptmill.connect(hosted_service.url) as mill, pytest.raises(promptmill.PromptmillError, match="`regex`"):
        mill.generate([{"a": 1}], "{{ a }}", into="b", regex="a+")
    assert mock.seen == []


def test_a_dry_run_forecasts_the_tokens_from_a_few_requests(mock, hosted_service, offline, write):
    rows = write({"prompt": f"dry {number}"} for number in range(1000))
    said = offline("run", rows, "--dry-run", "--server", hosted_service.url).output
    assert "about 3,000 tokens" in said and "about 10,000 tokens" in said
    assert len(mock.seen) == 8


def test_without_log_probabilities_a_label_has_no_confidence(mock, hosted_service, caplog):
    mock.answer = lambda body: completion("Red." if "rose" in prompt_of(body) else "blue")
    with promptmill.connect(hosted_service.url) as mill, caplog.at_level(logging.WARNING):
        rows = mill.decide([{"a": "rose"}, {"a": "sky"}], "{{ a }}", into="b", labels=["red", "blue"], calibrate=True)
    assert [(row["b"], row["b_confidence"]) for row in rows] == [("red", None), ("blue", None)]
    assert "no log-probabilities" in caplog.text


def test_a_model_that_no_step_prompts_is_the_encoder(mock, hosted_service, offline, folder, write):
    rows = write({"text": text} for text in ("banana", "fig", "banana"))
    offline("run", rows, "--embed", "text", "--model", "judge:m", "-o", "out.jsonl", "--server", hosted_service.url)
    assert [row["embedding"] for row in read_lines(folder / "out.jsonl")] == [[6, 3, 1], [3, 0, 1], [6, 3, 1]]
    assert [seen.body["input"] for seen in mock.seen] == [["banana", "fig"]]


def test_a_model_that_gives_only_labels_teaches_a_learner(mock, hosted_service):
    def answer(body):
        if "input" in body:
            return {"data": [{"embedding": [text.count("red"), 1, len(text) / 50]} for text in body["input"]]}
        return completion("fruit" if "red" in prompt_of(body) else "stone")

    mock.answer = answer
    rows = [{"a": f"{'red' if number % 2 else 'grey'} thing {number}"} for number in range(200)]
    learn = {"text": "a", "ask": 40, "model": "judge:m"}
    with promptmill.connect(hosted_service.url) as mill:
        labelled = mill.decide(rows, "{{ a }}", into="b", labels=["stone", "fruit"], learn=learn)
    assert [row["b"] for row in labelled] == ["stone", "fruit"] * 100
    assert 0 < sum("messages" in seen.body for seen in mock.seen) <= 40


def test_another_promptmill_is_a_provider_and_no_local_model_is_loaded(service, tmp_path):
    rows, fields = (
        [{"a": "one"}, {"a": "two"}],
        {"into": "b", "max_tokens": 5, "details": ["seed", "completion_tokens"]},
    )
    with promptmill.start(provider={"other": f"{service.url}/v1"}, data_dir=tmp_path) as mill:
        hosted = mill.generate(rows, "{{ a }}", model=f"other:{service.model}", **fields)
        assert [worker["precision"] for worker in mill._client.get("/v1/workers")["data"]] == ["hosted"]
    with promptmill.connect(service.url) as direct:
        assert hosted == direct.generate(rows, "{{ a }}", **fields)
