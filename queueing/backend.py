"""The ledger and the queue, as one API process holds them."""

from promptmill.core.outcomes import RequestError
from promptmill.core.requests import Sampling
from promptmill.core.settings import Settings
from promptmill.core.validation import printable, shown
from promptmill.ledger import leases
from promptmill.ledger.database import Database, sqlite_location
from promptmill.queueing.dispatch import Dispatcher
from promptmill.queueing.follower import JobFollower
from promptmill.queueing.token_log import BATCHES_TOPIC


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database_location)
        shared = settings.cell_database  # what it holds can be made again, so its commits need not wait for the disk
        self.cell_database = Database(sqlite_location(shared), sync_commits=False) if shared else self.database
        self.dispatcher = Dispatcher(self.database, settings.redis_location)
        self.follower = JobFollower(self.database, settings.redis_location)
        self.subscriptions = self.follower.subscriptions

    def close(self) -> None:
        self.subscriptions.close()
        self.database.close()
        self.cell_database.close()

    def known_model(self, name: str | None) -> str:
        """A request can only choose among the models that the operator has started; it never names one to load."""
        if name is None or name == self.settings.model:
            return self.settings.model
        with self.database.read() as connection:
            known = dict.fromkeys([self.settings.model, *(model.name for model in leases.served_models(connection))])
        if name not in known:
            message = f"The model {shown(name)} is not served here. Use {printable(' or '.join(known))}."
            raise RequestError(message, param="model", code="model_not_found")
        return name

    def check_thinking(self, model: str, sampling: Sampling, param: str) -> None:
        """Every row of a batch would fail alike. Only a running worker knows, so without one nothing is refused."""
        if sampling.thinking and sampling.asks_for_reasoning:
            with self.database.read() as connection:
                own = [worker for worker in leases.live_workers(connection) if worker.model == model]
            if own and not any(worker.can_think for worker in own):
                message = f"{printable(model)} does not reason. Leave `{param}` out, or turn it off."
                raise RequestError(message, param=param, code="unsupported_parameter")

    def batches_changed(self) -> None:
        """Wakes the keepers and the long polls of every API process."""
        self.subscriptions.notify(BATCHES_TOPIC)
