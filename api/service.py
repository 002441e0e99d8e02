"""What the routes of one API process share."""

import copy
from typing import Self

from flask import current_app, g

from promptmill.api.connections import Slots
from promptmill.batches.coordinator import Coordinator
from promptmill.batches.past_runs import PastRun, PastRuns
from promptmill.batches.reviews.threads import ReviewThreads
from promptmill.batches.run_folders import RunFolder
from promptmill.core.settings import Settings
from promptmill.queueing.backend import Backend


class Service(Backend):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.slots = Slots(settings.max_streams)
        self.coordinator = Coordinator(self)
        self.review_threads = ReviewThreads(self)
        # With a database elsewhere there may be other API processes, on machines that have other runs.
        self.past_runs = PastRuns(None if settings.database_url else settings.data_dir)
        self.run: RunFolder | None = None

    def for_run(self, run: PastRun) -> Self:
        """The same service, reading the run's database in place of its own."""
        visiting = copy.copy(self)
        visiting.database, visiting.run = run.database, run.folder
        return visiting

    def close(self) -> None:
        self.review_threads.close()
        self.coordinator.close()
        super().close()


def service() -> Service:
    found: Service = g.get("service") or current_app.extensions["promptmill"]
    return found
