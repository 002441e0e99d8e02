"""What the routes of one API process share."""

from flask import current_app

from promptmill.api.connections import Slots
from promptmill.jobs.batches.keeper import Keeper
from promptmill.jobs.core.settings import Settings
from promptmill.jobs.queue.backend import Backend


class Service(Backend):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.slots = Slots(settings.max_streams)
        self._keeper = Keeper(self)

    def close(self) -> None:
        self._keeper.close()
        super().close()


def service() -> Service:
    found: Service = current_app.extensions["promptmill"]
    return found
