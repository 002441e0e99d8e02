import json
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import psutil
import pytest

from tests.api.helpers import HELD, SHORT, batch_file, create_batch, error_of, open_streams, run_batch, upload
from tests.harness.client import read_events
from tests.harness.waiting import wait_until


def names(error, setting):
    return f"PROMPTMILL_{setting}" in error["message"]


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/completions"])
@pytest.mark.parametrize(
    ("fields", "status", "setting"),
    [
        ({"prompt": "a" * 20_000}, 413, "MAX_BODY_SIZE"),
        ({"prompt": "a" * 20_000_000}, 413, "MAX_BODY_SIZE"),
        ({"chat_template_kwargs": {"a": [[[[[[[1]]]]]]]}}, 400, "MAX_NESTING"),
        ({"n": 3}, 400, "MAX_N"),
        ({"stop": ["a", "b", "c"]}, 400, "MAX_STOP_STRINGS"),
        ({"stop": "abcdef"}, 400, "MAX_STOP_LENGTH"),
    ],
)
def test_a_request_past_a_limit_is_told_which(limited, path, fields, status, setting):
    assert names(error_of(limited.http.post(path, json=SHORT | fields), status), setting)


def test_bodies_that_would_multiply_in_memory_are_refused_under_a_cap(start_api):
    api = start_api()
    for process in api.process.family():
        process.rlimit(resource.RLIMIT_DATA, (1500 * 10**6,) * 2)
    bias = dict.fromkeys(map(str, range(50_000)), 1)
    for path, body, param, code in [
        ("/v1/jobs", {"prompt": "a", "stop": [1] * 3_000_000}, "stop[0]", "invalid_type"),
        ("/v1/chat/completions", {"messages": [{}] * 1_000_000}, "messages[0].role", "missing_required_parameter"),
        ("/v1/jobs", dict.fromkeys(map(str, range(300_001))), None, "limit_exceeded"),
        ("/v1/completions", {"prompt": ["a"] * 2048, "logit_bias": bias}, "prompt", "limit_exceeded"),
    ]:
        error = error_of(api.http.post(path, json=body), 400)
        assert (error["param"], error["code"]) == (param, code)


def test_a_request_at_every_limit_is_accepted(limited):
    job_id = limited.submit(prompt="a" * 19_000, n=2, stop=["abcde", "b"], chat_template_kwargs={"a": [[[[[[1]]]]]]})
    assert limited.post(f"/v1/jobs/{job_id}/cancel")["status"] == "cancelled"


def test_a_body_of_unstated_length_is_limited_too(limited):
    pieces = iter([json.dumps({"prompt": "a" * 30_000}).encode()])
    assert names(error_of(limited.http.post("/v1/jobs", content=pieces), 413), "MAX_BODY_SIZE")


def test_files_and_their_rows_are_limited(limited):
    assert upload(limited, b"a" * 100_000).status_code == 200
    for size in (100_001, 20_000_000):
        assert names(error_of(upload(limited, b"a" * size), 413), "MAX_FILE_SIZE")
    assert names(run_batch(limited, batch_file([SHORT] * 11))["errors"]["data"][0], "MAX_ROWS")
    assert names(run_batch(limited, batch_file([{"prompt": "a" * 20_000}]))["errors"]["data"][0], "MAX_BODY_SIZE")
    assert names(run_batch(limited, b'{"prompt": "a"}\n' * 2, dataset={"samples": 6})["errors"]["data"][0], "MAX_ROWS")


def test_a_full_backlog_is_a_429_until_there_is_room(limited):
    job_ids = [limited.submit(**SHORT) for _ in range(3)]
    refused = limited.http.post("/v1/jobs", json=SHORT)
    assert names(error_of(refused, 429), "MAX_BACKLOG")
    assert refused.headers["Retry-After"]
    limited.post(f"/v1/jobs/{job_ids.pop()}/cancel")
    for job_id in [*job_ids, limited.submit(**SHORT)]:
        limited.post(f"/v1/jobs/{job_id}/cancel")

    batch = create_batch(limited, batch_file([SHORT] * 10))
    wait_until(lambda: limited.batch(batch["id"])["status"] == "in_progress")
    again = {name: batch[name] for name in ("input_file_id", "endpoint")}
    assert names(error_of(limited.http.post("/v1/batches", json=again), 429), "MAX_BACKLOG_ROWS")
    limited.http.delete(f"/v1/batches/{batch['id']}")


def test_a_model_without_workers_does_not_fill_the_backlog_of_others(start_api):
    api, held = start_api(max_backlog=2, max_backlog_rows=2), SHORT | {"model": HELD}
    api.add_model(HELD)
    for _ in range(2):
        api.submit(**held)
    assert names(error_of(api.http.post("/v1/jobs", json=held), 429), "MAX_BACKLOG")
    assert api.http.post("/v1/jobs", json=SHORT).status_code == 202

    first = create_batch(api, batch_file([held] * 2))
    wait_until(lambda: api.batch(first["id"])["status"] == "in_progress")
    again = {name: first[name] for name in ("input_file_id", "endpoint")}
    assert names(error_of(api.http.post("/v1/batches", json=again | {"model": HELD}), 429), "MAX_BACKLOG_ROWS")
    assert names(run_batch(api, batch_file([held]))["errors"]["data"][0], "MAX_BACKLOG_ROWS")
    other = create_batch(api, batch_file([SHORT]))
    wait_until(lambda: api.batch(other["id"])["status"] == "in_progress")


def test_streams_long_polls_and_completions_share_one_cap_and_a_closed_one_frees_its_place(limited):
    path = f"/v1/jobs/{limited.submit(**SHORT)}"
    with limited.http.stream("GET", f"{path}/stream"), limited.http.stream("GET", f"{path}/stream"):
        for response in (
            limited.http.get(f"{path}/stream"),
            limited.http.get(path, params={"wait": 1}),
            limited.http.post("/v1/completions", json=SHORT),
        ):
            assert names(error_of(response, 503), "MAX_STREAMS")
        assert limited.get(path)["status"] == "queued"
    wait_until(lambda: open_streams(limited) == 0, "the streams to be let go")
    limited.post(f"{path}/cancel")


def test_200_streams_finish_while_a_reader_that_has_stopped_loses_nothing(on_sqlite):
    def streamed_as_stored(response):
        *tokens, done = read_events(response)
        texts = [""] * len(done.data["choices"])
        for token in tokens:
            texts[token.data["index"]] += token.data["text"]
        return done.data["status"] == "completed" and texts == [choice["text"] for choice in done.data["choices"]]

    # Several megabytes: more than the sockets between the two ends can hold.
    large_id = on_sqlite.submit(**SHORT | {"max_tokens": 200}, model=HELD, n=16, logprobs=20)
    job_ids = [on_sqlite.submit(**SHORT | {"max_tokens": 16}, model=HELD) for _ in range(200)]
    narrow = httpx.HTTPTransport(socket_options=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)])
    with ExitStack() as stack:
        slow_client = stack.enter_context(httpx.Client(base_url=on_sqlite.url, transport=narrow, timeout=60))
        slow = stack.enter_context(slow_client.stream("GET", f"/v1/jobs/{large_id}/stream"))
        streams = [stack.enter_context(on_sqlite.http.stream("GET", f"/v1/jobs/{job}/stream")) for job in job_ids]
        assert open_streams(on_sqlite) == 201

        on_sqlite.release_jobs([large_id, *job_ids])
        with ThreadPoolExecutor(20) as pool:
            assert all(pool.map(streamed_as_stored, streams))
        assert on_sqlite.result(large_id)["status"] == "completed"
        wait_until(lambda: open_streams(on_sqlite) == 1, "only the slow reader to be left")
        assert streamed_as_stored(slow)


def test_200_readers_that_read_nothing_cost_little_and_lose_nothing(on_sqlite):
    job = on_sqlite.generate(**SHORT | {"max_tokens": 512}, n=2, logprobs=20)
    size_bytes = len(json.dumps(job))
    assert size_bytes > 1_000_000
    api = max((p for p in on_sqlite.process.family() if "api" in p.cmdline()), key=psutil.Process.num_threads)
    before = api.memory_info().rss
    with ExitStack() as stack:
        streams = [
            stack.enter_context(on_sqlite.http.stream("GET", f"/v1/jobs/{job['id']}/stream")) for _ in range(200)
        ]
        assert on_sqlite.generate(**SHORT)["status"] == "completed"
        assert open_streams(on_sqlite) > 150  # a socket's buffers sometimes take a whole stream, which then ends
        assert api.memory_info().rss - before < 200 * size_bytes / 2
        *tokens, done = read_events(streams[-1])
        assert done.data == job
        assert [token.data["logprobs"] for token in tokens] == [choice["logprobs"] for choice in job["choices"]]
    wait_until(lambda: open_streams(on_sqlite) == 0, "the streams to be let go")
