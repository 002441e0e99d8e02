"""The commands that talk to a running service."""

import json
import os
import socket
import time

import pytest

from tests.harness.commands import read_lines
from tests.harness.seeds import own_seed
from tests.harness.waiting import wait_until

SHORT = ("--max-tokens", 12, "--ignore-eos")


def test_a_prompt_is_submitted_streamed_and_fetched(cli, service, folder):
    job_id = cli("submit", "--prompt", "Hello", "--system", "Be {{ brief }}", *SHORT).stdout.strip()
    streamed = cli("stream", job_id).stdout_bytes.decode()
    job = service.result(job_id)
    assert job["request"]["messages"][0]["content"] == "Be {{ brief }}"
    assert streamed == cli("results", job_id).stdout_bytes.decode() == job["choices"][0]["text"] + "\n"
    assert json.loads(cli("status", job_id, "--json").stdout) == job
    assert "completed, 12 tokens" in cli("status", job_id).stdout
    *tokens, done = map(json.loads, cli("stream", job_id, "--json").stdout.splitlines())
    assert ("".join(event["data"]["text"] for event in tokens) + "\n", done["event"]) == (streamed, "done")


def test_a_job_that_fails_exits_with_its_error(cli):
    result = cli("submit", "--prompt", "long " * 20_000, "--wait", code=1)
    assert "context_length_exceeded" in result.stderr
    for command in ("status", "results", "stream"):
        assert "context_length_exceeded" in cli(command, result.stdout.strip(), code=1).output


def test_a_prompt_that_is_not_text_is_bad_input(cli):
    assert "`prompt`" in cli("submit", "--prompt", "caf\udce9", code=2).stderr


def test_a_file_is_submitted_followed_and_downloaded(cli, service, write, folder):
    batch_id = cli("submit", write([{"prompt": f"Row {number}"} for number in range(150)]), *SHORT).stdout.strip()
    streamed = [json.loads(line) for line in cli("stream", batch_id, "--json").stdout.splitlines()]
    assert sorted(row["index"] for row in streamed) == list(range(150))
    assert "completed, 150/150 rows" in cli("status", batch_id, "--wait").stdout
    created = time.strftime("%Y-%m-%d %H:%M", time.localtime(service.batch(batch_id)["created_at"]))
    [line] = [line for line in cli("status").stdout.splitlines() if batch_id in line]
    assert all(part in line for part in (created, ".jsonl", service.model))
    service.post(f"/v1/batches/{batch_id}", metadata={"name": "My rows"})
    assert f"{created}, My rows, {service.model}" in cli("status", batch_id).stdout
    cli("results", batch_id, "-o", "out.jsonl")
    assert cli("results", batch_id).stdout_bytes == (folder / "out.jsonl").read_bytes()
    assert "no rows to retry" in cli("retry", batch_id).stderr


def test_results_never_replace_the_input(cli, write, folder):
    name = write([{"prompt": "Hi"}])
    batch_id = cli("submit", name, "--wait", *SHORT).stdout.strip()
    assert "overwrite the batch's input" in cli("results", batch_id, "-o", name, code=2).stderr
    assert read_lines(folder / name) == [{"prompt": "Hi"}]


def test_an_answer_goes_into_a_pipe_and_does_not_replace_it(cli, folder):
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        cli("results", cli("submit", "--prompt", "Hi", *SHORT).stdout.strip(), "--wait", "-o", "pipe")
        assert pipe.read()
    assert (folder / "pipe").is_fifo()


def test_a_cancelled_batch_keeps_its_rows_and_a_retry_runs_the_rest(cli, write, folder, service):
    rows = [{"prompt": "Quick", "max_tokens": 1}] + [{"prompt": f"Row {number}"} for number in range(400)]

    def cancelled_in_mid_batch():
        batch_id = cli("submit", write(rows), "--max-tokens", 150, "--ignore-eos", "--seed", own_seed()).stdout.strip()
        (first,) = wait_until(lambda: service.get(f"/v1/batches/{batch_id}/rows", limit=1)["data"], every_s=0.01)
        batch = json.loads(cli("cancel", batch_id, "--json").stdout)
        return batch["request_counts"]["completed"] < len(rows) - service.settings.max_batch and (batch, first)

    batch, first = wait_until(cancelled_in_mid_batch, "a cancel to come before the last rows have begun")
    batch_id = batch["id"]
    assert batch["status"] in ("cancelling", "cancelled")
    cli("status", batch_id, "--wait", code=1)
    assert "not the whole dataset" in cli("results", batch_id, "-o", "out.jsonl", code=1).stderr
    cli("retry", batch_id, "--wait")

    cli("results", batch_id, "-o", "out.jsonl")
    assert [row["completion_tokens"] for row in read_lines(folder / "out.jsonl")] == [1] + [150] * 400
    assert service.result(first["id"])["finished_at"] == first["finished_at"]


@pytest.mark.parametrize("command", ["status", "results", "stream", "cancel", "retry"])
@pytest.mark.parametrize("object_id", ["batch_none", "job_none", "", ".", "..", "a/b?c"])
def test_an_unknown_id_is_bad_input(cli, command, object_id):
    assert cli(command, object_id, code=2).stderr.startswith("Error: ")


def test_a_service_that_is_not_there_is_named(offline):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unserved.getsockname()[1]}"
        assert f"Cannot reach {url}" in offline("status", "--server", url, code=3).stderr


@pytest.mark.parametrize("url", ["", "127.0.0.1:80000"])
def test_an_impossible_address_is_bad_input(offline, url):
    assert "--server must be a URL" in offline("status", "--server", url, code=2).stderr


def test_the_key_comes_from_the_flag_or_the_variable(offline, start_service):
    server = ("--server", start_service(api_key="open sesame", wait_for_workers=False).url)
    assert "--api-key" in offline("status", *server, code=3).stderr
    offline("status", *server, "--api-key", "open sesame")
    offline("status", *server, env={"PROMPTMILL_API_KEY": "open sesame,another"})
