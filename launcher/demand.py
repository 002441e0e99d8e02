"""Which hosted models the unfinished work of a public service names. Each gets a worker for as long as that lasts."""

import time

from promptmill.core.settings import Settings
from promptmill.ledger import batches, jobs
from promptmill.ledger.database import Connection

MOST_MODELS = 8  # each is a process, and any request can name another
KEPT_S = 600.0


class Demand:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._wanted_at: dict[str, float] = {}  # of those that have a worker

    def changes(self, connection: Connection, served: set[str]) -> tuple[list[str], list[str]]:
        """The models to start a worker for, and those whose worker to stop."""
        named = dict.fromkeys([*batches.models_in_use(connection), *jobs.models_awaited(connection)])
        wanted, now = [model for model in named if self._settings.provider_of(model)], time.monotonic()
        self._wanted_at |= {model: now for model in wanted if model in self._wanted_at}
        new = [model for model in wanted if model not in served]
        idle = sorted(self._wanted_at.keys() - {*wanted}, key=self._wanted_at.__getitem__)
        excess = len(self._wanted_at) + len(new) - MOST_MODELS
        stopping = [one for place, one in enumerate(idle) if place < excess or now - self._wanted_at[one] > KEPT_S]
        for model in stopping:
            del self._wanted_at[model]
        starting = new[: MOST_MODELS - len(self._wanted_at)]
        self._wanted_at |= dict.fromkeys(starting, now)
        return starting, stopping
