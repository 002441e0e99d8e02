"""Through the official client, which checks each reply against its own types."""

import math
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pydantic
import pytest

from promptmill.queueing.broker import connect_redis
from promptmill.queueing.token_log import CHANNEL_PREFIX, TextPiece, TokenLog
from tests.api.helpers import HELD, SHORT, error_of, open_streams, openai_client
from tests.harness.client import read_events
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of /v1/completions

HELLO = [{"role": "user", "content": "Hello"}]
FIXED = {"max_tokens": 12, "seed": 7, "temperature": 1, "extra_body": {"ignore_eos": True}}


def joined(chunks, part):
    texts = defaultdict(str)
    for chunk in chunks:
        for choice in chunk.choices:
            texts[choice.index] += part(choice) or ""
    return [texts[index] for index in range(len(texts))]


def job_for(service, prompt):
    return next((job["id"] for job in service.get("/v1/jobs")["data"] if job["request"].get("prompt") == prompt), None)


def test_models_lists_the_default_first(client, on_sqlite):
    assert [model.id for model in client.models.list()] == [on_sqlite.model, HELD]
    assert client.models.retrieve(on_sqlite.model).workers == 1
    with pytest.raises(openai.NotFoundError, match="gpt-4o"):
        client.models.retrieve("gpt-4o")


def test_a_streamed_chat_equals_the_plain_one(client, on_sqlite):
    request = {"model": on_sqlite.model, "messages": HELLO, "n": 3, "logprobs": True, "top_logprobs": 2, **FIXED}
    plain = client.chat.completions.create(**request)
    chunks = list(client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True}))

    texts = [choice.message.content for choice in plain.choices]
    assert len(set(texts)) == 3
    assert joined(chunks, lambda choice: choice.delta.content) == texts
    assert joined(chunks, lambda choice: choice.delta.role) == ["assistant"] * 3
    assert joined(chunks, lambda choice: choice.finish_reason) == ["length"] * 3
    assert (chunks[-1].choices, chunks[-1].usage.completion_tokens, plain.usage.completion_tokens) == ([], 36, 36)
    assert len({chunk.id for chunk in chunks}) == 1

    of_first = [c for chunk in chunks for c in chunk.choices if c.index == 0 and c.logprobs]
    entries = plain.choices[0].logprobs.content
    assert [entry for choice in of_first for entry in choice.logprobs.content] == entries
    assert [len(entry.top_logprobs) for entry in entries] == [2] * 12
    assert on_sqlite.get(f"/v1/jobs/{plain._request_id}")["choices"][0]["text"] == texts[0]


def test_the_clients_own_stream_reader_and_parser_work(smol_service):
    class Answer(pydantic.BaseModel):
        is_true: bool

    request = {"model": smol_service.model, "messages": HELLO, "max_tokens": 40, "response_format": Answer}
    with openai_client(smol_service) as client, client.chat.completions.stream(**request) as stream:
        assert isinstance(stream.get_final_completion().choices[0].message.parsed, Answer)


def test_a_parsed_reply_can_be_appended_to_the_conversation(client, on_sqlite):
    reply = {"role": "assistant", "content": '{"a": 1}', "parsed": {"a": 1}, "refusal": None}
    assert client.chat.completions.create(model=on_sqlite.model, messages=[*HELLO, reply, *HELLO], **FIXED).choices


def test_newer_spellings_and_harmless_fields_change_nothing(client, on_sqlite):
    plain = client.chat.completions.create(
        model=on_sqlite.model, messages=[{"role": "system", "content": "Be brief"}, *HELLO], **FIXED
    )
    spelt = client.chat.completions.create(
        model=on_sqlite.model,
        messages=[
            {"role": "developer", "content": "Be brief"},
            {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
        ],
        **FIXED | {"max_tokens": None},
        max_completion_tokens=12,
        user="someone",
        metadata={"run": "1"},
        store=False,
        tools=[],
        stop=None,
    )
    assert spelt.choices == plain.choices
    follow_up = [*HELLO, plain.choices[0].message, *HELLO]
    assert client.chat.completions.create(model=on_sqlite.model, messages=follow_up, **FIXED).choices


@pytest.mark.parametrize(
    ("fields", "param", "feature"),
    [
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type", "custom"),
        ({"messages": [{"role": "function", "content": "a"}]}, "messages[0].role", "function calling"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages[0].content[0].type", "image"),
        ({"modalities": ["audio"]}, "modalities", "other than text"),
    ],
)
def test_a_feature_that_is_lacking_is_named(limited, fields, param, feature):
    error = error_of(limited.http.post("/v1/chat/completions", json={"messages": HELLO, **fields}), 400)
    assert (error["param"], error["code"]) == (param, "unsupported_parameter")
    assert feature in error["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_is_too_long_is_a_400_even_when_streamed(client, on_sqlite, stream):
    too_long = [5] * (on_sqlite.workers()[0]["context_tokens"] + 1)
    with pytest.raises(openai.BadRequestError) as raised:
        client.completions.create(model=on_sqlite.model, prompt=too_long, stream=stream)
    assert raised.value.code == "context_length_exceeded"


def test_truncation_is_reported(on_sqlite):
    usage = on_sqlite.post("/v1/completions", prompt=[5] * 30, truncate_prompt_tokens=10)["usage"]
    assert (usage["prompt_tokens"], usage["prompt_tokens_details"]["truncated_tokens"]) == (10, 20)


@pytest.mark.parametrize("prompts", [["One", "Two"], [[40, 41], [42]]])
@pytest.mark.parametrize("options", [{}, {"echo": True}, {"logprobs": 1}, {"echo": True, "logprobs": 1}])
def test_prompt_lists_stream_as_they_answer(client, on_sqlite, prompts, options):
    request = {"model": on_sqlite.model, "n": 2, **FIXED, **options}
    plain = client.completions.create(prompt=prompts, **request)
    texts = [choice.text for choice in plain.choices]
    assert [choice.index for choice in plain.choices] == [0, 1, 2, 3]
    assert [choice.text for choice in client.completions.create(prompt=prompts[1], **request).choices] == texts[2:]

    # The client's type has no room for the null finish_reason that OpenAI itself streams.
    with openai.OpenAI(base_url=client.base_url, api_key="none") as lenient:
        chunks = list(lenient.completions.create(prompt=prompts, stream=True, **request))
    assert joined(chunks, lambda choice: choice.text) == texts
    assert joined(chunks, lambda choice: choice.finish_reason) == ["length"] * 4
    if "logprobs" in options:
        last = [
            choice.logprobs for chunk in chunks for choice in chunk.choices if choice.index == 3 and choice.logprobs
        ]
        assert [offset for part in last for offset in part.text_offset] == plain.choices[3].logprobs.text_offset


def test_echo_without_an_answer_scores_the_prompt(smol_service):
    def score(prompt):
        with openai_client(smol_service) as client:
            reply = client.completions.create(
                model=smol_service.model, prompt=prompt, echo=True, logprobs=1, max_tokens=0
            )
        logprobs = reply.choices[0].logprobs
        assert (reply.choices[0].text, reply.usage.completion_tokens) == (prompt, 0)
        assert all(
            prompt.startswith(token, at) for token, at in zip(logprobs.tokens, logprobs.text_offset, strict=True)
        )
        return logprobs.token_logprobs[-1]

    assert score("The capital of France is Paris") > math.log(0.1) > score("The capital of France is soup")


def test_a_client_that_leaves_a_stream_cancels_its_job(smol_service):
    request = {"messages": HELLO, "max_tokens": 4000, "ignore_eos": True, "stream": True}
    with smol_service.http.stream("POST", "/v1/chat/completions", json=request) as response:
        next(response.iter_lines())
    assert smol_service.result(response.headers["x-request-id"])["status"] == "cancelled"


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_stops_waiting_cancels_its_jobs(on_sqlite, stream):
    prompts = [f"First {stream}", f"Second {stream}"]
    with pytest.raises(httpx.ReadTimeout):
        on_sqlite.http.post("/v1/completions", json={"model": HELD, "prompt": prompts, "stream": stream}, timeout=0.2)

    def latest():
        return [(job["request"]["prompt"], job["status"]) for job in on_sqlite.get("/v1/jobs", limit=2)["data"]]

    wait_until(lambda: latest() == [(prompt, "cancelled") for prompt in reversed(prompts)], "the cancellations")
    wait_until(lambda: open_streams(on_sqlite) == 0, "the thread to be free")


def test_a_client_with_an_idempotency_key_can_come_back_for_its_answer(on_sqlite):
    request = {"json": {**SHORT, "model": HELD, "prompt": "Come back"}, "headers": {"Idempotency-Key": "back"}}
    with pytest.raises(httpx.ReadTimeout):
        on_sqlite.http.post("/v1/completions", **request, timeout=0.2)
    job_id = wait_until(lambda: job_for(on_sqlite, "Come back"))
    wait_until(lambda: open_streams(on_sqlite) == 0)
    on_sqlite.release_jobs([job_id])
    assert on_sqlite.http.post("/v1/completions", **request).raise_for_status().headers["x-request-id"] == job_id


def test_a_completion_whose_job_is_cancelled_from_elsewhere_is_an_error(on_sqlite):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(on_sqlite.http.post, "/v1/completions", json={"model": HELD, "prompt": "Elsewhere"})
        job_id = wait_until(lambda: job_for(on_sqlite, "Elsewhere"))
        on_sqlite.post(f"/v1/jobs/{job_id}/cancel")
        assert error_of(waiting.result(), 409)["code"] == "job_cancelled"


def test_a_stream_that_began_with_other_text_than_the_stored_ends_in_an_error(on_sqlite):
    request = {**SHORT, "model": HELD, "prompt": "Rerun", "stream": True}

    def read():
        with on_sqlite.http.stream("POST", "/v1/completions", json=request) as response:
            for event in read_events(response):
                events.append(event.data)

    events = []
    with ThreadPoolExecutor() as pool, connect_redis(on_sqlite.settings.redis_location) as redis:
        reading = pool.submit(read)
        job_id = wait_until(lambda: job_for(on_sqlite, "Rerun"))
        wait_until(lambda: redis.pubsub_channels(CHANNEL_PREFIX + job_id))
        TokenLog(redis).append({job_id: TextPiece(1, 0, [(0, "From a worker that died", None, "", "")])})
        wait_until(lambda: events)
        on_sqlite.release_jobs([job_id])
        reading.result()
    assert events[-1]["error"]["code"] == "stream_reset"
