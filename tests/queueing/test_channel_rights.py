from promptmill.queueing.token_log import NO_CHANNEL_RIGHTS
from tests.harness.waiting import wait_until


def test_a_redis_user_without_channels_is_told_so_and_still_gets_live_text(start_service, redis_server):
    redis_server.client.execute_command("ACL", "SETUSER", "narrow", "on", ">secret", "resetchannels", "~*", "+@all")
    service = start_service(redis_url=f"redis://narrow:secret@{redis_server.url.rpartition('@')[2]}", max_batch=1)
    wait_until(lambda: service.log.count(NO_CHANNEL_RIGHTS) >= 2, "the API and the worker to say so")

    job_id = service.submit(prompt="Hello", max_tokens=2000, n=128, ignore_eos=True)
    events = service.stream(job_id)
    first = next(events)
    assert (first.name, service.get(f"/v1/jobs/{job_id}")["status"]) == ("token", "running")

    service.post(f"/v1/jobs/{job_id}/cancel")
    *tokens, done = [first, *events]
    streamed = "".join(token.data["text"] for token in tokens if token.data["index"] == 0)
    assert streamed == done.data["choices"][0]["text"]
