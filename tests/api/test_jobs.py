import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.helpers import HELD, SHORT, error_of, metrics, open_streams
from tests.harness.waiting import wait_until

ENDLESS = {"prompt": "Once upon a time", "max_tokens": 4000, "ignore_eos": True}


def text_of(events, index=0):
    return "".join(event.data["text"] for event in events if event.name == "token" and event.data["index"] == index)


def test_a_job_is_accepted_then_stored_with_its_tokens_usage_and_timings(on_both):
    response = on_both.http.post("/v1/jobs", json=SHORT)
    assert response.status_code == 202
    job = on_both.result(response.json()["id"])

    assert (job["status"], job["attempt"], job["error"], job["request"]) == ("completed", 1, None, SHORT)
    assert (job["model"], job["worker"]) == (on_both.model, on_both.workers()[0]["id"])
    assert [(len(choice["token_ids"]), choice["finish_reason"]) for choice in job["choices"]] == [(4, "length")]
    assert job["usage"]["total_tokens"] == job["usage"]["prompt_tokens"] + 4
    assert job["timings"].keys() == {"queue_s", "prefill_s", "first_token_s", "decode_s", "total_s", "tokens_per_s"}
    assert on_both.generate(**SHORT, seed=job["seed"])["choices"] == job["choices"]


def test_a_long_poll_answers_at_its_deadline_or_when_the_job_ends(on_sqlite):
    job_id = on_sqlite.submit(**SHORT, model=HELD)
    assert on_sqlite.get(f"/v1/jobs/{job_id}", wait=0.1)["status"] == "queued"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(on_sqlite.result, job_id)
        wait_until(lambda: open_streams(on_sqlite) == 1)
        on_sqlite.release_jobs([job_id])
        assert waiting.result()["status"] == "completed"


def test_a_stream_replays_and_resumes_from_any_event(smol_service):
    job_id = smol_service.submit(prompt="A list of emoji: 🔥 🌍 🎉", max_tokens=24, n=2, seed=1, ignore_eos=True)
    live = list(smol_service.stream(job_id))
    assert live[-1].name == "done"
    stored = [choice["text"] for choice in live[-1].data["choices"]]
    assert [text_of(live, 0), text_of(live, 1)] == stored

    for cut in range(len(live)):
        rest = list(smol_service.stream(job_id, live[cut - 1].id if cut else None))
        assert [text_of(live[:cut] + rest, index) for index in (0, 1)] == stored
        assert "reset" not in [event.name for event in rest]


def test_an_event_id_from_elsewhere_resets_the_stream(on_sqlite):
    job = on_sqlite.generate(**SHORT)
    events = list(on_sqlite.stream(job["id"], "not-an-id"))
    assert events[0].name == "reset"
    assert text_of(events) == job["choices"][0]["text"]


def test_characters_and_stop_strings_that_span_tokens_arrive_whole_or_not_at_all(smol_service):
    def streamed(**request):
        events = list(smol_service.stream(smol_service.submit(temperature=0, **request)))
        (choice,) = events[-1].data["choices"]
        assert text_of(events) == choice["text"]
        return choice["text"], choice["finish_reason"]

    assert streamed(prompt="🔥🔥🔥🔥🔥🔥🔥🔥", stop="🔥" * 4 + "!", max_tokens=6)[0].startswith("🔥")
    assert streamed(prompt="Say:", choices=["a🔥𓀀b"]) == ("a🔥𓀀b", "stop")
    letters = {"prompt": "A B C D E F", "stop": "H I J"}
    assert streamed(**letters, max_tokens=8) == (" G ", "stop")
    assert streamed(**letters, max_tokens=3) == (" G H I", "length")


def test_cancel_stops_that_job_alone_and_keeps_its_text(smol_service):
    job_id, other_id = smol_service.submit(**ENDLESS), smol_service.submit(**ENDLESS)
    events = smol_service.stream(job_id)
    first = next(events)
    smol_service.post(f"/v1/jobs/{job_id}/cancel")
    job = smol_service.result(job_id)

    assert (job["status"], job["choices"][0]["finish_reason"]) == ("cancelled", "cancelled")
    assert text_of([first, *events]) == job["choices"][0]["text"] != ""
    assert smol_service.post(f"/v1/jobs/{job_id}/cancel") == job
    assert smol_service.get(f"/v1/jobs/{other_id}")["status"] == "running"

    smol_service.http.delete(f"/v1/jobs/{other_id}").raise_for_status()
    wait_until(lambda: smol_service.workers()[0]["load"]["running"] == 0, "the deleted job to stop", timeout_s=15)


def test_listing_pages_filters_and_survives_deletion(on_both):
    job_ids = [on_both.submit(**SHORT, model=HELD) for _ in range(5)]
    assert on_both.post(f"/v1/jobs/{job_ids[4]}/cancel")["status"] == "cancelled"
    page = on_both.get("/v1/jobs", limit=2, status="queued")
    assert ([job["id"] for job in page["data"]], page["has_more"]) == ([job_ids[3], job_ids[2]], True)

    assert on_both.http.delete(f"/v1/jobs/{job_ids[2]}").json()["deleted"]
    assert error_of(on_both.http.get(f"/v1/jobs/{job_ids[2]}"), 404)["code"] == "job_not_found"
    assert on_both.get("/v1/jobs", after=job_ids[2])["first_id"] == job_ids[1]
    assert [job["id"] for job in on_both.get("/v1/jobs", after=job_ids[1], order="asc")["data"]] == job_ids[3:]


def test_an_idempotency_key_makes_one_job_however_many_arrive_at_once(on_both):
    def send(body):
        return on_both.http.post("/v1/jobs", json=body, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(8) as pool:
        (job_id,) = {response.json()["id"] for response in pool.map(send, [SHORT] * 8)}
    conflict = send({**SHORT, "prompt": "Another"})
    assert error_of(conflict, 409)["code"] == "idempotency_conflict"
    assert conflict.headers["x-should-retry"] == "false"

    on_both.http.delete(f"/v1/jobs/{job_id}")
    assert send(SHORT).json()["id"] != job_id


@pytest.mark.parametrize(
    ("body", "param", "words"),
    [
        (b"", None, "empty"),
        (b'{"prompt": "a",\n  oops}', None, "line 2, column 3"),
        (b'{"prompt": "caf\xe9"}', None, "not UTF-8"),
        (b"[1]", None, "must be an object"),
        (b'{"prompt": "a", "temperature": NaN}', None, "NaN"),
        (b'{"prompt": "a", "temperature": 1e999}', "temperature", "finite"),
        (b"[" * 100_000, None, "PROMPTMILL_MAX_NESTING"),
        ({}, None, "either `prompt` or `messages`"),
        ({"prompt": "a", "max_token": 3}, "max_token", "Did you mean `max_tokens`?"),
        ({"prompt": "a", "max_tokens": "3"}, "max_tokens", 'must be an integer, not "3"'),
        ({"prompt": "a", "top_p": 1.5}, "top_p", "less than or equal to 1"),
        ({"prompt": "a", "seed": 2**63}, "seed", "less than"),
        ({"prompt": [1, -2]}, "prompt[1]", "greater than or equal to 0"),
        ({"prompt": "a\x00"}, "prompt", "NUL"),
        ({"prompt": "a\ud800"}, "prompt", "surrogate"),
        ({"messages": [{"role": "robot", "content": "a"}]}, "messages[0].role", "robot"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_a_400_that_names_its_cause(limited, body, param, words):
    content = body[:15_000] if isinstance(body, bytes) else json.dumps(body)
    error = error_of(limited.http.post("/v1/jobs", content=content), 400)
    assert error["param"] == param
    assert words in error["message"]


def test_other_mistakes_have_the_same_error_shape(limited):
    assert (
        error_of(limited.http.post("/v1/jobs", json={**SHORT, "model": "../models"}), 404)["code"] == "model_not_found"
    )
    assert error_of(limited.http.get("/v1/jobs/%00/stream"), 404)["code"] == "job_not_found"
    assert error_of(limited.http.get("/v1/jobs?limt=1"), 400)["param"] == "limt"
    assert error_of(limited.http.get("/v1/jobs?after=nothing"), 400)["param"] == "after"
    assert error_of(limited.http.post("/v1/images"), 404)["code"] == "unknown_route"
    assert error_of(limited.http.put("/v1/jobs"), 405)["code"] == "unknown_route"
    assert "takes POST" in error_of(limited.http.get("/v1/completions"), 405)["message"]
    assert "base_url" in error_of(limited.http.post("/chat/completions"), 404)["message"]


def test_a_prompt_beyond_the_context_fails_with_both_sizes_and_one_that_fits_runs(on_sqlite):
    context = on_sqlite.workers()[0]["context_tokens"]
    error = on_sqlite.generate(prompt=[5] * (context + 1), max_tokens=1)["error"]
    assert error["code"] == "context_length_exceeded"
    assert all(str(size) in error["message"].replace(",", "") for size in (context, context + 1))
    assert on_sqlite.generate(prompt=[5] * (context - 1), max_tokens=1)["status"] == "completed"


def test_probes_tell_a_live_process_from_a_ready_service(limited, on_sqlite):
    assert limited.get("/health") == on_sqlite.get("/ready") == {"status": "ok"}
    assert error_of(limited.http.get("/ready"), 503)["code"] == "no_workers"


def test_metrics_and_stats_count_jobs_tokens_and_the_queue(on_both):
    before = metrics(on_both)
    on_both.generate(**SHORT)
    on_both.submit(**SHORT, model=HELD)
    on_both.held_batch(7)
    after = metrics(on_both)

    growth = {
        "promptmill_jobs_total:completed": 1,
        "promptmill_tokens_total:completion": 4,
        "promptmill_job_first_token_seconds_count": 1,
        "promptmill_queue_depth:interactive": 1,
        "promptmill_queue_depth:bulk": 7,
        "promptmill_retries_total": 0,
    }
    assert {name: after[name] - before[name] for name in growth} == growth
    assert after["promptmill_worker_kv_pages_total"] > 0
    stats = on_both.get("/v1/stats")
    assert stats["queue"]["queued_rows"] == after["promptmill_queue_depth:bulk"]
    assert stats["totals"]["completion_tokens"] == after["promptmill_tokens_total:completion"]
