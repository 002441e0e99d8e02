"""The few HTTP calls that most tests need. `http` is there for the rest."""

import json
from typing import Any, NamedTuple

import httpx

from tests.harness.waiting import DEADLINE_S, wait_until

JOB_ENDS = ("completed", "failed", "cancelled")
BATCH_ENDS = ("completed", "failed", "cancelled", "expired")


class Event(NamedTuple):
    name: str | None
    id: str | None
    data: Any


def read_events(response):
    """Server-sent events, with their data parsed unless it is OpenAI's [DONE]."""
    fields = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        if name:
            fields[name] = value
        elif not line and "data" in fields:
            data = fields["data"] if fields["data"] == "[DONE]" else json.loads(fields["data"])
            yield Event(fields.get("event"), fields.get("id"), data)
            fields = {}


def checked(response):
    assert response.is_success, f"{response.status_code} from {response.url.path}: {response.text}"
    return response


class Client:
    def __init__(self, url, api_key=None):
        self.url = url
        self.api_key = api_key
        self.http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=2 * DEADLINE_S,
            limits=httpx.Limits(max_connections=None),
            trust_env=False,
        )

    def get(self, path, **query):
        return checked(self.http.get(path, params=query)).json()

    def post(self, path, **body):
        return checked(self.http.post(path, json=body)).json()

    def workers(self):
        return self.get("/v1/workers")["data"]

    def submit(self, **request):
        """Returns the job's id."""
        return self.post("/v1/jobs", **request)["id"]

    def result(self, job_id):
        job = self.get(f"/v1/jobs/{job_id}", wait=DEADLINE_S)
        assert job["status"] in JOB_ENDS, job
        return job

    def generate(self, **request):
        return self.result(self.submit(**request))

    def stream(self, job_id, last_event_id=None):
        headers = {"Last-Event-ID": last_event_id} if last_event_id else {}
        with self.http.stream("GET", f"/v1/jobs/{job_id}/stream", headers=headers) as response:
            yield from read_events(response.raise_for_status())

    def submit_batch(self, bodies, endpoint="/v1/completions"):
        """Row i has the custom id `row-i`. Returns the batch's id."""
        lines = (
            json.dumps({"custom_id": f"row-{index}", "method": "POST", "url": endpoint, "body": body}) + "\n"
            for index, body in enumerate(bodies)
        )
        file_id = self._upload(lines)
        return self.post("/v1/batches", input_file_id=file_id, endpoint=endpoint, completion_window="24h")["id"]

    def submit_recipe(self, recipe, rows, **fields):
        """Returns the batch's id."""
        file_id = self._upload(json.dumps(row) + "\n" for row in rows)
        return self.post("/v1/batches", input_file_id=file_id, recipe=recipe, **fields)["id"]

    def _upload(self, lines):
        upload = self.http.post("/v1/files", data={"purpose": "batch"}, files={"file": ("rows.jsonl", "".join(lines))})
        return checked(upload).json()["id"]

    def batch(self, batch_id):
        return self.get(f"/v1/batches/{batch_id}")

    def batch_result(self, batch_id, timeout_s=DEADLINE_S):
        def ended():
            batch = self.batch(batch_id)
            return batch if batch["status"] in BATCH_ENDS else None

        return wait_until(ended, f"{batch_id} to end", timeout_s, every_s=0.1)

    def file_lines(self, file_id):
        """A batch's output or error file; empty for None."""
        content = checked(self.http.get(f"/v1/files/{file_id}/content")).content if file_id else b""
        return [json.loads(line) for line in content.splitlines()]
