"""Each of a recipe's models is pinned to the variant of one worker, since a cell's key depends on that.

A pin also names that worker's kernel, which is only reported: every kernel gives the same answers.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from promptmill.core.records import Batch, BatchJob, Json, Variant, Worker
from promptmill.ledger import batches, leases, tokenizers
from promptmill.ledger.database import Connection, Database
from promptmill.queueing.broker import bulk_queue

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_OF_A_JOB = ("commit", "precision", "kernel", "arithmetic_revision")
_FIELDS = (*Variant._fields, "kernel", "arithmetic_revision", "context_tokens", "libraries")


def unpinned(model: str) -> Json:
    return dict.fromkeys(_FIELDS) | {"model": model}


def deciding(pin: Json) -> Json:
    """What of it a cell's key covers."""
    return {name: value for name, value in pin.items() if name != "kernel"}


class Pins:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._pins: dict[str, Json] = {}  # the complete ones
        self._workers: dict[str | None, Worker] = {}  # that have been seen alive
        self._tokenizers: dict[str, Tokenizer] = {}
        self.are_complete = False

    def read(self, batch: Batch) -> list[Json] | None:
        """The pins to store, if a worker has come for a model that had none."""
        stored: list[Json] = (batch.recipe_state or {})["models"]
        self._pins = {pin["model"]: pin for pin in stored if pin["kernel"]}
        self.are_complete = len(self._pins) == len(stored)
        if self.are_complete and self._workers:
            return None
        workers = self._note_workers()  # now, as a worker may have left by the time that its first answer is read
        pins = [pin if pin["kernel"] else _completed(pin, workers) for pin in stored]
        return None if pins == stored else pins

    def store(self, connection: Connection, batch: Batch, pins: list[Json]) -> None:
        own = _variant(next(pin for pin in pins if pin["model"] == batch.model))._asdict()
        batches.change(connection, batch.id, **own, recipe_state=(batch.recipe_state or {}) | {"models": pins})
        for pin in filter(lambda pin: pin["kernel"], pins):  # the cache may give all of its answers
            batches.note_arithmetic(connection, [batch.id], pin["kernel"], pin["arithmetic_revision"])

    def of(self, model: str) -> Json | None:
        """What decides its answers."""
        pin = self._pins.get(model)
        return pin and deciding(pin)

    def queue_of(self, model: str) -> str | None:
        return bulk_queue(_variant(self._pins[model])) if model in self._pins else None

    def columns_of(self, model: str) -> Json:
        return {name: self._pins[model][name] for name in _OF_A_JOB}

    def has_run(self, job: BatchJob) -> bool:
        """Workers with another revision, other libraries or another context size share the queue but not the key."""
        if job.worker_id not in self._workers:
            self._note_workers()
        worker, pin = self._workers.get(job.worker_id), self.of(job.model)
        return bool(worker and pin and all(getattr(worker, name) == value for name, value in pin.items()))

    def lacking_tokenizers(self, models: Sequence[str]) -> list[str]:
        """The queues of those whose workers have yet to hand theirs over."""
        for model in set(models) - self._tokenizers.keys():
            with self._database.read() as connection:
                text = tokenizers.find(connection, self.queue_of(model) or "")
            if text:
                from tokenizers import Tokenizer

                self._tokenizers[model] = Tokenizer.from_str(text)
        return [self.queue_of(model) or "" for model in models if model not in self._tokenizers]

    def count_tokens(self, model: str, text: str) -> int:
        return len(self._tokenizers[model].encode(text, add_special_tokens=False))

    def _note_workers(self) -> list[Worker]:
        with self._database.read() as connection:
            workers = leases.live_workers(connection)
        self._workers |= {worker.id: worker for worker in workers}
        return workers


def _completed(pin: Json, workers: list[Worker]) -> Json:
    """By the oldest worker that agrees with what it has."""
    fitting = (one for one in workers if all(value in (None, getattr(one, name)) for name, value in pin.items()))
    return {name: getattr(worker, name) for name in _FIELDS} if (worker := next(fitting, None)) else pin


def _variant(pin: Json) -> Variant:
    return Variant(*(pin[name] for name in Variant._fields))
