"""What the service's benchmarks share. They start real services with the tests' harness."""

import random
import statistics
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import click
from sqlalchemy import select

from promptmill.ledger.tables import batches
from tests.harness.servers import PostgresServer
from tests.harness.service import Service
from tests.tiny_models import write_tiny_llama

database_option = click.option("--database", type=click.Choice(["sqlite", "postgres"]), default="sqlite")

_INSTRUCTION = (
    "You write examples for a data set that teaches a small model to explain everyday science. Keep to plain words,"
    " give one concrete example, and end with a question that checks whether the reader has understood. "
) * 4
_TOPICS = ("tides", "rust", "yeast", "rainbows", "magnets", "thunder", "soap", "vaccines", "glaciers", "batteries")


def bulk_rows(count):
    """Bulk generation for a real model: about 200 prompt tokens, most of them shared, and 48 to 208 new ones."""
    chance = random.Random(0)
    for index in range(count):
        prompt = f"{_INSTRUCTION}\nExample {index} is about {chance.choice(_TOPICS)} and {chance.choice(_TOPICS)}.\n"
        yield {"prompt": prompt, "max_tokens": chance.randint(48, 208), "ignore_eos": True, "temperature": 0.8}


@contextmanager
def workspace():
    """Yields an empty folder and a tiny model."""
    with tempfile.TemporaryDirectory(prefix="promptmill-") as folder:
        model = Path(folder, "tiny-llama")
        model.mkdir()
        write_tiny_llama(model)
        yield Path(folder), model


@contextmanager
def running_service(database, **settings):
    """With the tiny model, unless the settings name another. Postgres syncs its commits, as in production."""
    with workspace() as (folder, model), ExitStack() as stack:
        if database == "postgres":
            postgres = PostgresServer(durable=True)
            stack.callback(postgres.remove)
            settings["database_url"] = postgres.new_database()
        defaults = {"model": model, "cache_dir": folder / "cache"}
        yield stack.enter_context(closing(Service(folder, **defaults | settings)))


def stored_rows(service, batch_id):
    with service.database.read() as connection:
        return connection.scalar(select(batches.c.total).filter_by(id=batch_id))


def elapsed_ms(action):
    began = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - began)


def p95(values):
    return statistics.quantiles(values, n=20, method="inclusive")[-1]


def conclude(targets):
    """Exits with an error if any of these, a description and whether it holds, is missed."""
    if missed := [target for target, met in targets.items() if not met]:
        raise click.ClickException(f"Missed: {'; '.join(missed)}")
