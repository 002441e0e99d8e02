"""A provider that throttles, stalls, drops connections and returns rubbish."""

import time
from collections import Counter
from email.utils import formatdate

import pytest

from promptmill.core.errors import SetupError
from promptmill.core.providers import Provider
from promptmill.worker.engine.hosted import sender, server
from promptmill.worker.engine.hosted.allowance import Allowance
from promptmill.worker.engine.hosted.checking import check_provider
from promptmill.worker.engine.hosted.faults import retry_after_s
from tests.harness.provider import DROP, KEY, STALL, MockProvider, Raw, completion, error, prompt_of, usual
from tests.worker.engine.hosted.running import add, run

PASSING = [
    *(DROP, STALL, Raw(200, b"<html>Hello</html>"), Raw(200, b'{"choices": [{"mess'), Raw(200, b"\xff\x00")),
    *(Raw(200, b"[" * 100_000), Raw(200, []), {}, {"choices": []}, {"choices": [{"message": {"content": 5}}]}),
    *(Raw(200, b"abc", {"Content-Encoding": "gzip"}), Raw(502, b"Bad gateway"), error(500, "Oops"), error(408, "Late")),
    *(error(429, "Slow down", code="rate_limit_exceeded"), error(402, "Wait", {"Retry-After": "0"})),
    Raw(503, {"error": "server busy, please try again.  maximum pending requests exceeded"}),
    *(error(200, "Provider returned error", code=502), completion("half", finish_reason="error")),
    Raw(200, b" " * 2**20 + b"{}"),
]


def test_what_may_pass_is_tried_again_and_nothing_else_is_sent_twice(hosted, monkeypatch):
    monkeypatch.setattr(server, "MOST_REPLY_BYTES", 2**19)
    faults = {f"row {number}": fault for number, fault in enumerate(PASSING)}
    mock, engine = hosted(lambda body: faults.pop(prompt_of(body), usual(body)), hosted_timeout_s=3)
    prompts = [f"row {number}" for number in range(len(PASSING) + 5)]
    assert [outcome.choices[0].text for outcome in run(engine, *prompts)] == [one.upper() for one in prompts]
    assert sorted(Counter(prompt_of(seen.body) for seen in mock.seen).values()) == [1] * 5 + [2] * len(PASSING)


@pytest.mark.parametrize(
    ("reply", "code", "tries"),
    [
        (Raw(200, b"rubbish"), "provider_error", 6),
        (error(400, "This model's maximum context length is 8 tokens."), "context_length_exceeded", 1),
        (error(429, "Request too large for m on tokens per min (TPM)"), "context_length_exceeded", 1),
        (error(403, "Your input was flagged", code=403, metadata={"reasons": []}), "content_filter", 1),
        (completion("", finish_reason="content_filter"), "content_filter", 1),
        (Raw(422, {"detail": [{"msg": f"bad, with {KEY}"}]}), "invalid_request", 1),
        (error(400, "No temperature", code="unsupported_value", param="temperature"), "provider_refused", 1),
    ],
)
def test_a_bad_row_fails_alone(hosted, reply, code, tries):
    mock, engine = hosted(lambda body: reply if prompt_of(body) == "bad" else usual(body))
    failure, outcome = run(engine, "bad", "fine")
    assert (failure.code, outcome.choices[0].text, len(mock.seen)) == (code, "FINE", tries + 1)
    assert KEY not in failure.message


@pytest.mark.parametrize(
    ("reply", "code", "words"),
    [
        (error(401, f"Incorrect API key provided: {KEY[:12]}***"), "provider_refused", "key in JUDGE_API_KEY"),
        (error(429, "Check your plan", type="insufficient_quota"), "provider_refused", "no credit left"),
        (error(402, "Add more", code=402), "provider_refused", "no credit left"),
        (error(429, "Daily limit", {"Retry-After": "7200"}), "provider_unavailable", "a wait of 7,200 s"),
    ],
)
def test_what_no_request_can_pass_ends_all_after_a_few(hosted, reply, code, words):
    mock, engine = hosted(lambda body: reply)
    failures = run(engine, *["hi"] * 50)
    assert {(one.code, words in one.message, KEY[:12] in one.message) for one in failures} == {(code, True, False)}
    assert len(mock.seen) <= 4


def test_a_provider_that_stays_away_is_given_up_and_one_that_returns_is_used(hosted, monkeypatch):
    monkeypatch.setattr(sender, "PATIENCE_S", 0.2)
    monkeypatch.setattr(sender, "_BARRED_S", 0.0)
    mock, engine = hosted(lambda body: error(503, "Down"))
    assert {failure.code for failure in run(engine, *["hi"] * 20)} == {"provider_unavailable"}
    mock.answer = usual
    assert run(engine, "hi")[0].choices[0].text == "HI"


def test_retry_after_holds_back_every_request(hosted):
    replies = [error(429, "Wait", {"Retry-After": "0.3"})]
    mock, engine = hosted(lambda body: replies.pop() if replies else usual(body))
    run(engine, "first")
    assert mock.seen[1].at - mock.seen[0].at >= 0.3
    assert retry_after_s({"retry-after": formatdate(time.time() + 60, usegmt=True)}) == pytest.approx(60, abs=5)
    assert retry_after_s({"retry-after": "2", "retry-after-ms": "1500"}) == 1.5
    assert {retry_after_s({"retry-after": text}) for text in ("soon", "nan", "-1", "")} == {None}


def test_the_cap_is_shared_and_what_was_sent_is_kept(hosted, tmp_path):
    with (tmp_path / "count").open("wb") as count:
        mock, first = hosted(allowance=Allowance(7, count.fileno()))
        other, second = hosted(allowance=Allowance(7, count.fileno()))
        mock.latency_s = other.latency_s = 0.05
        ended = run(first, *["a"] * 4) + run(second, *["b"] * 20)
    assert Counter(getattr(one, "code", "answered") for one in ended) == {"answered": 7, "max_hosted_requests": 17}
    assert len(mock.seen) + len(other.seen) == 7


def test_a_cancelled_job_frees_its_place_and_says_no_more(hosted):
    mock, engine = hosted(lambda body: STALL if prompt_of(body) == "stall" else usual(body))
    for number in range(10):
        add(engine, f"stalled {number}", "stall")
    while len(mock.seen) < 4:
        engine.step()
    for number in range(10):
        engine.cancel(f"stalled {number}")
    assert run(engine, "hi")[0].choices[0].text == "HI"
    assert (len(mock.seen), engine.load().running) == (5, 0)


def test_no_redirect_or_proxy_variable_leads_elsewhere(hosted, monkeypatch):
    with MockProvider() as elsewhere:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY", "OPENAI_BASE_URL"):
            monkeypatch.setenv(name, elsewhere.url.removesuffix("/v1"))
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        _, engine = hosted(lambda body: Raw(307, headers={"Location": f"{elsewhere.url}/chat/completions"}))
        assert "redirect" in run(engine, "hi")[0].message
        assert elsewhere.connections == 0


def test_a_wrong_key_url_or_model_is_named_at_no_cost(monkeypatch):
    def refusal(url, model="judge:large"):
        with pytest.raises(SetupError) as raised:
            check_provider(Provider("judge", url), model)
        return str(raised.value)

    monkeypatch.delenv("JUDGE_API_KEY", raising=False)
    with MockProvider(models=["large"]) as mock:
        assert "judge needs a key in JUDGE_API_KEY" in refusal(mock.url, None)
        monkeypatch.setenv("JUDGE_API_KEY", "sk-wrong")
        assert refusal(mock.url) == "judge refused the key in JUDGE_API_KEY (status 401)."
        monkeypatch.setenv("JUDGE_API_KEY", "sk-a b")
        assert "has a space" in refusal(mock.url)
        monkeypatch.setenv("JUDGE_API_KEY", f"{KEY}\n")
        assert "most end in /v1" in refusal(mock.url.removesuffix("/v1"))
        assert "Did you mean `large`?" in refusal(mock.url, "judge:larg")
        check_provider(Provider("judge", mock.url), "judge:large")
        assert mock.accepted == []
    assert "judge cannot be reached" in refusal(mock.url)
