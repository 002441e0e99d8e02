"""An encoder's jobs are found again by the next coordinator. The test plays the worker."""

import io
from contextlib import closing

import numpy as np

from promptmill.batches import coordinator
from promptmill.batches.kinds.recipe import texts
from promptmill.core.outcomes import TextError, Usage, VectorsOutcome, stored_outcome
from promptmill.ledger import transitions
from tests.batches.test_stalls import Api
from tests.harness.ledger import VARIANT, claim, hold_lease, row_ids, worker_row, write
from tests.harness.waiting import wait_until


def encode(database, job_ids):
    """A text's vector is its number. The text 3 fails."""
    endings = []
    for job in claim(database, job_ids):
        numbers = list(map(int, job.request["texts"]))
        errors = {index: TextError("invalid_text", "No.") for index, number in enumerate(numbers) if number == 3}
        vectors = np.float32(numbers).tobytes()
        outcome = VectorsOutcome([1] * len(numbers), [], errors, Usage(), dimensions=1, vectors=vectors)
        endings.append(transitions.Ending(job.id, job.attempt, "completed", stored_outcome(outcome), vectors=vectors))
    write(database, transitions.finish, endings)


def test_no_text_is_encoded_twice_after_a_kill(database, database_url, monkeypatch):
    monkeypatch.setattr(texts, "_JOB_TEXTS", 4)
    monkeypatch.setattr(texts, "_JOBS_AT_ONCE", 2)
    monkeypatch.setattr(coordinator, "LEASE_S", 1)
    encoder = {"task": "vectors", "dimensions": 1, "labels": []}
    write(database, hold_lease, worker_row("w1") | {"encoder": encoder})
    with closing(Api(database_url)) as api:
        file = (io.BytesIO("".join(f"{number}\n" for number in [*range(12), 0]).encode()), "rows.txt")
        file_id = api.http.post("/v1/files", data={"purpose": "batch", "file": file}).json["id"]
        recipe = {"encoder": VARIANT.model, "steps": [{"embed": {"text": "text"}}]}
        batch_id = api.http.post("/v1/batches", json={"input_file_id": file_id, "recipe": recipe}).json["id"]
        first, second, third = wait_until(lambda: row_ids(database, batch_id), "the jobs")
    encode(database, [first, third])
    with closing(Api(database_url)) as api:
        wait_until(lambda: api.get(batch_id).json["recipe"]["rows"] == 3, "the first job's rows")
        encode(database, [second])
        (step,) = api.ended(batch_id)["recipe"]["steps"]
        assert [row["embedding"] for row in api.exported(batch_id)] == [[n] for n in [*range(12), 0] if n != 3]
    assert (step["generated"], step["reused"], step["rejected"]) == (12, 1, {"invalid_text": 1})
    assert len(row_ids(database, batch_id)) == 3
