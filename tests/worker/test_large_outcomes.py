from dataclasses import asdict

from promptmill.core.outcomes import Choice, TextOutcome
from promptmill.ledger import transitions
from promptmill.ledger.columns import Encoded
from promptmill.worker.claim import Claim
from tests.harness.ledger import add_job, claim, read_job, write

LOGPROB = {"token": "\x00é", "bytes": [0, 195, 169], "logprob": -0.5, "top_logprobs": []}
OUTCOME = TextOutcome([Choice("\x00é", [5], "length", [LOGPROB])] * 2, prompt_logprobs=[LOGPROB])


def test_logprobs_are_encoded_before_the_transaction_and_have_a_limit(database, monkeypatch):
    [job] = claim(database, [add_job(database)])
    ending = Claim(job).ending("completed", OUTCOME)
    assert isinstance(ending.outcome, Encoded)
    write(database, transitions.finish, [ending])
    assert read_job(database, job.id).outcome == {k: v for k, v in asdict(OUTCOME).items() if k != "timings"}

    monkeypatch.setattr("promptmill.worker.claim.MOST_OUTCOME_BYTES", 100)
    assert Claim(job).ending("completed", OUTCOME).error["code"] == "result_too_large"
