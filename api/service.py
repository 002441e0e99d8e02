"""What the routes of one API process share."""

from flask import current_app
from sqlalchemy import select

from promptmill.api.connections import Slots
from promptmill.api.errors import ApiError
from promptmill.jobs.core.settings import Settings
from promptmill.jobs.core.validation import printable, shown
from promptmill.jobs.ledger.database import Database
from promptmill.jobs.ledger.tables import models
from promptmill.jobs.queue.dispatch import Dispatcher
from promptmill.jobs.queue.follower import Feed
from promptmill.jobs.queue.token_log import BATCHES_TOPIC


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database_location)
        self.dispatcher = Dispatcher(self.database, settings.redis_location)
        self.feed = Feed(self.database, settings.redis_location)
        self.slots = Slots(settings.max_streams)

    def known_model(self, name: str | None) -> str:
        """A request can only choose among the models that the operator has started; it never names one to load."""
        if name is None or name == self.settings.model:
            return self.settings.model
        with self.database.read() as connection:
            known = dict.fromkeys([self.settings.model, *connection.scalars(select(models.c.name))])
        if name not in known:
            message = f"The model {shown(name)} is not served here. Use {printable(' or '.join(known))}."
            raise ApiError(404, message, param="model", code="model_not_found")
        return name

    def batches_changed(self) -> None:
        """Wakes the keepers and the long polls of every API process."""
        self.feed.subscriptions.notify(BATCHES_TOPIC)


def service() -> Service:
    found: Service = current_app.extensions["promptmill"]
    return found
