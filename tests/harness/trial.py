"""A batch and a streamed job, run while something goes wrong, and compared with an undisturbed run."""

import json
import random
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from math import inf
from threading import Thread

import httpx
from sqlalchemy import delete, select

from promptmill.ledger.database import UNAVAILABLE
from promptmill.ledger.tables import cells, in_state, jobs
from tests.harness.client import BATCH_ENDS
from tests.harness.ledger import read_rows
from tests.harness.waiting import DEADLINE_S, wait_until

ROWS = 96
STREAMED = {"prompt": "A long story", "max_tokens": 1500, "ignore_eos": True, "temperature": 1.0, "seed": 1}
DOCUMENTS = [{"name": name, "text": f"The {name} grows by the river. " * 3} for name in ("ash", "elm", "fir", "oak")]
_ASKING = {"context": "{{ piece }}", "prompt": "{{ name }}"}
RECIPE = {
    "defaults": {"max_tokens": 80, "regex": "[a-z]{60}", "temperature": 1.0},
    "steps": [
        {"chunk": {"column": "text", "into": "piece", "tokens": 70}},
        {"generate": {**_ASKING, "into": "a", "samples": 3, "must_match": "^[a-k]", "attempts": 2}},
        {"distinct": {"column": "a"}},
        {"generate": {**_ASKING, "into": "b", "prompt": "{{ a }}"}},
        {"decide": {"into": "score", "prompt": "{{ b }}"}},
        {"pick": {"group": "name", "by": "score", "worst": {"b": "worse"}}},
        {"generate": {"into": "c", "prompt": "{{ worse }}", "max_tokens": 260, "regex": "[a-z]{240}"}},
    ],
}


def trial_rows(count=ROWS):
    chance = random.Random(0)
    shared = {"ignore_eos": True, "temperature": 1.0}
    return [
        {"prompt": f"Row {index}" * chance.randint(1, 9), "max_tokens": chance.randint(100, 400), "seed": index}
        | shared
        for index in range(count)
    ]


class Trial:
    def __init__(self, client, database):
        self._client = client
        self._database = database
        self.batch_id = client.submit_batch(trial_rows())
        self.job_id = client.submit(**STREAMED)
        self.stream_breaks = 0
        self._streamed = Future()
        Thread(target=self._follow, daemon=True).start()

    def running_rows(self):
        """The ids of the batch's running rows, by worker."""
        held = {}
        with self._database.read() as connection:
            running = select(jobs.c.worker_id, jobs.c.id).where(in_state("running"), jobs.c.batch_id == self.batch_id)
            for worker_id, job_id in connection.execute(running):
                held.setdefault(worker_id, []).append(job_id)
        return held

    def has_rows(self, *states):
        return any(row.state in states for row in read_rows(self._database, self.batch_id))

    def had_rows_running_at(self, moment):
        def rows():
            with suppress(*UNAVAILABLE):
                return read_rows(self._database, self.batch_id)

        return any(row.started_at and row.started_at < moment < (row.finished_at or inf) for row in wait_until(rows))

    def has_ended(self):
        return self._client.batch(self.batch_id)["status"] in BATCH_ENDS

    def results(self):
        """Pairs of name and text: the batch's output, then the job as it is stored and as it was streamed."""
        batch = self._client.batch_result(self.batch_id)
        lines = self._client.file_lines(batch["output_file_id"])
        bodies = [line["response"]["body"] for line in lines]
        failed = len(self._client.file_lines(batch["error_file_id"]))
        assert batch["request_counts"] == {"total": ROWS, "completed": len(lines), "failed": failed}
        assert batch["usage"]["output_tokens"] == sum(body["usage"]["completion_tokens"] for body in bodies)
        results = [(line["custom_id"], body["choices"][0]["text"]) for line, body in zip(lines, bodies, strict=True)]
        results += [("stored", choice["text"]) for choice in self._client.result(self.job_id)["choices"]]
        return [*results, ("streamed", self._streamed.result(DEADLINE_S))]

    def _follow(self):
        """As a browser would: reconnect with the last event id. A `reset` is ignored, so it shows as changed text."""
        text, last_event_id, deadline = "", None, time.monotonic() + 10 * DEADLINE_S
        while time.monotonic() < deadline and not self._client.http.is_closed:
            try:
                for event in self._client.stream(self.job_id, last_event_id):
                    if event.name == "done":
                        return self._streamed.set_result(text)
                    if event.name == "token":
                        text, last_event_id = text + event.data["text"], event.id
            except httpx.HTTPError:
                time.sleep(0.1)
            self.stream_breaks += 1
        return None


class TrialWithRecipe(Trial):
    """A recipe runs beside the batch, from an empty cache."""

    def __init__(self, client, database):
        with database.write() as connection:
            connection.execute(delete(cells))
        self.recipe_id = client.submit_recipe(RECIPE, DOCUMENTS)
        wait_until(lambda: client.batch(self.recipe_id)["request_counts"]["total"], "the recipe to begin")
        super().__init__(client, database)

    def recipe_jobs(self):
        return read_rows(self._database, self.recipe_id)

    def results(self):
        """Also each line that the recipe wrote or rejected, and its funnel."""
        batch = self._client.batch_result(self.recipe_id)
        results, steps = super().results(), batch["recipe"]["steps"]
        assert sum(step["generated"] + step["reused"] for step in steps) >= batch["request_counts"]["total"]
        for name in ("output_file_id", "error_file_id"):
            results += [
                (f"{name} {n}", json.dumps(line)) for n, line in enumerate(self._client.file_lines(batch[name]))
            ]
        return [*results, ("funnel", str([(step["rows_in"], step["rows_out"], step["rejected"]) for step in steps]))]


class EmbeddingTrial(Trial):
    """For a service whose model is an encoder: a batch of embeddings, with one line that fails."""

    def __init__(self, client, database):
        self._client, self._database = client, database
        bodies = [{"input": [f"row {row}, text {text} of many" for text in range(48)]} for row in range(ROWS)]
        bodies[7]["input"][3] = ""
        self.batch_id = client.submit_batch((body | {"encoding_format": "base64"} for body in bodies), "/v1/embeddings")

    def results(self):
        batch = self._client.batch_result(self.batch_id)
        assert batch["request_counts"] == {"total": ROWS, "completed": ROWS - 1, "failed": 1}
        lines = [line for name in ("output", "error") for line in self._client.file_lines(batch[f"{name}_file_id"])]
        return [(line["custom_id"], json.dumps(line["response"]["body"])) for line in lines]


def damage(results, undisturbed):
    """Counts of lost, doubled and changed results. Empty if there are none."""
    expected, times = dict(undisturbed), Counter(name for name, _ in results)
    return +Counter(
        lost=len(expected.keys() - times.keys()),
        doubled=sum(count > 1 for count in times.values()),
        changed=sum(text != expected.get(name) for name, text in results),
    )
