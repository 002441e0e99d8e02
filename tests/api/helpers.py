"""Services whose jobs can be held back and let go, and shorthands for requests and errors."""

import json
from contextlib import closing
from functools import partial

import openai
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import insert, select, update

from promptmill.core.settings import Settings
from promptmill.ledger import transitions
from promptmill.ledger.database import Database
from promptmill.ledger.tables import batches, jobs, models
from promptmill.queueing.dispatch import Dispatcher
from tests.harness.client import JOB_ENDS, Client, checked
from tests.harness.processes import PROMPTMILL, Process, environment
from tests.harness.service import Service, api_url
from tests.harness.waiting import wait_until

HELD = "held"  # a model whose workers have all gone, so that its jobs wait
SHORT = {"prompt": "Hello", "max_tokens": 4, "ignore_eos": True}


class HoldingService(Service):
    """Jobs that name the model HELD wait until the test hands them to the real worker."""

    def __init__(self, folder, **settings):
        super().__init__(folder, **settings)
        self._dispatcher = Dispatcher(self.database, self.settings.redis_location)
        with self.database.write() as connection:
            connection.execute(insert(models).values(name=HELD, context_tokens=64, created_at=0))

    def held_batch(self, rows, **options):
        batch_id = create_batch(self, batch_file([{**SHORT, "model": HELD}] * rows), **options)["id"]
        wait_until(lambda: len(self.row_ids(batch_id)) == rows, "the rows")
        return batch_id

    def row_ids(self, batch_id):
        with self.database.read() as connection:
            return connection.scalars(select(jobs.c.id).filter_by(batch_id=batch_id).order_by(jobs.c.row_index)).all()

    def release_jobs(self, job_ids):
        with self.database.write() as connection:
            transitions.send(connection, job_ids, None)
        self._dispatcher.announce(self.model, job_ids)

    def run_rows(self, batch_id, indexes):
        """One at a time, so that they end in the given order."""
        job_ids = self.row_ids(batch_id)
        for index in indexes:
            wait_until(partial(self._has_run, job_ids[index]), f"row {index}")

    def _has_run(self, job_id):
        self.release_jobs([job_id])  # each time, since a message that is slow to arrive is recalled
        return self.get(f"/v1/jobs/{job_id}", wait=1)["status"] in JOB_ENDS

    def release_batch(self, batch_id):
        self.change_batch(batch_id, model=self.model)

    def change_batch(self, batch_id, **columns):
        with self.database.write() as connection:
            connection.execute(update(batches).where(batches.c.id == batch_id).values(columns))


class ApiAlone(Client):
    """`promptmill api`, with no worker."""

    def __init__(self, folder, **settings):
        settings = {"data_dir": folder, "port": 0, **settings}
        self.settings = Settings(**settings)
        self.process = Process([*PROMPTMILL, "api"], folder / "api.log", env=environment(**settings))
        try:
            super().__init__(api_url(self.process), next(iter(self.settings.api_keys), None))
        except BaseException:
            self.process.kill()
            raise

    def restart(self):
        self.process.kill()
        self.process.start()
        self.url = self.http.base_url = api_url(self.process)

    def add_model(self, name):
        """As if it had once had a worker."""
        with closing(Database(self.settings.database_location)) as database, database.write() as connection:
            connection.execute(insert(models).values(name=name, context_tokens=64, created_at=0))

    def scalars(self, query):
        with closing(Database(self.settings.database_location)) as database, database.read() as connection:
            return connection.scalars(query).all()

    def close(self):
        self.http.close()
        self.process.kill()


def openai_client(service):
    """The official client, checking every reply against its types."""
    return openai.OpenAI(
        base_url=f"{service.url}/v1", api_key=service.api_key or "none", max_retries=0, _strict_response_validation=True
    )


def batch_line(index, body, url="/v1/completions"):
    return json.dumps({"custom_id": f"row-{index}", "method": "POST", "url": url, "body": body})


def batch_file(bodies, url="/v1/completions"):
    return "".join(batch_line(index, body, url) + "\n" for index, body in enumerate(bodies)).encode()


def upload(service, content, filename="rows.jsonl", headers=None, **form):
    files = {"file": (filename, content)}
    return service.http.post("/v1/files", data={"purpose": "batch", **form}, files=files, headers=headers)


def create_batch(service, content, endpoint="/v1/completions", **options):
    file_id = checked(upload(service, content)).json()["id"]
    return service.post("/v1/batches", input_file_id=file_id, endpoint=endpoint, **options)


def run_batch(service, content, **options):
    return service.batch_result(create_batch(service, content, **options)["id"])


def error_of(response, status):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


def metrics(service):
    """Each sample's value, under its name and the values of its labels other than the worker's."""
    families = text_string_to_metric_families(checked(service.http.get("/metrics")).text)
    return {
        ":".join([sample.name, *([] if "worker" in sample.labels else sample.labels.values())]): sample.value
        for family in families
        for sample in family.samples
    }


def open_streams(service):
    return metrics(service)["promptmill_open_streams"]
