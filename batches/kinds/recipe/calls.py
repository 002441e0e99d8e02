"""Where a recipe's calls get their results: from its client, which fetches them from the ledger."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from promptmill.batches.writing import grouped
from promptmill.core.records import Json, job_error
from promptmill.ledger import recipe_calls
from promptmill.ledger.columns import Encoded
from promptmill.ledger.database import Connection
from promptmill.pipeline.cells import Answer
from promptmill.pipeline.flow import Ask
from promptmill.pipeline.rows import identity
from promptmill.pipeline.steps.call import FUNCTION_FAILED
from promptmill.queueing.backend import Backend


class Calls:
    """Nobody can tell what a function depends on, so a result serves only its own row, and never enters the cache."""

    def __init__(self, backend: Backend, batch_id: str) -> None:
        self._backend, self._batch_id = backend, batch_id
        self.waiting: dict[str, list[Ask]] = {}  # by key

    def ask(self, asks: list[Ask], write: Callable[[], AbstractContextManager[Connection]]) -> None:
        """After a kill, they find the calls that they made before."""
        if not asks:
            return
        requests: dict[str, Json] = {}
        for ask in asks:
            key = identity(ask.row.operation, ask.row.place, ask.cell.request)
            requests[key] = ask.cell.request
            self.waiting.setdefault(key, []).append(ask)
        with self._backend.database.read() as connection:
            known = recipe_calls.find(connection, self._batch_id, list(requests))
        new = ((key, Encoded(request)) for key, request in requests.items() if key not in known)
        for group in grouped(new, lambda call: len(call[1].text)):
            with write() as connection:
                recipe_calls.add(connection, self._batch_id, dict(group))
            self._backend.batches_changed()

    def answered(self) -> Iterator[tuple[Ask, Answer]]:
        if not self.waiting:
            return
        with self._backend.database.read() as connection:
            still_open = recipe_calls.open_keys(connection, self._batch_id)
            results = recipe_calls.find(connection, self._batch_id, list(self.waiting.keys() - still_open))
        for key, result in results.items():
            assert result is not None
            error = job_error(result["error"], FUNCTION_FAILED) if result["error"] else None
            yield from ((ask, Answer(None, error, returned=result["value"])) for ask in self.waiting.pop(key))
