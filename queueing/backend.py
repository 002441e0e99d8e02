"""The ledger and the queue, as one API process holds them."""

from promptmill.core.model_types import LANGUAGE_USES, NEEDED, Use, suits, wrong_model_type
from promptmill.core.outcomes import RequestError
from promptmill.core.providers import HOSTED, provider_name_in
from promptmill.core.requests import Sampling
from promptmill.core.settings import Settings
from promptmill.core.validation import printable, shown
from promptmill.ledger import leases
from promptmill.ledger.database import Database, sqlite_location
from promptmill.queueing.dispatch import Dispatcher
from promptmill.queueing.follower import JobFollower
from promptmill.queueing.token_log import BATCHES_TOPIC

_LONGEST_HOSTED_NAME = 256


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
        """A request can only choose among the operator's models and providers; it never names a file or an address."""
        if name is None or name == self.settings.model:
            return self.settings.model
        if self.settings.provider_of(name) and name.isprintable() and len(name) <= _LONGEST_HOSTED_NAME:
            return name
        with self.database.read() as connection:
            known = dict.fromkeys([self.settings.model, *(model.name for model in leases.served_models(connection))])
        if name not in known:
            message = f"The model {shown(name)} is not served here. Use {printable(' or '.join(known))}."
            if provider := provider_name_in(name):
                message += f" Only whoever starts the service can add the provider {provider} (PROMPTMILL_PROVIDER)."
            raise RequestError(message, param="model", code="model_not_found")
        return name

    def is_hosted(self, model: str) -> bool:
        """A worker that was started by itself may know a provider that the API does not."""
        if self.settings.provider_of(model) or not provider_name_in(model):
            return bool(self.settings.provider_of(model))
        with self.database.read() as connection:
            return any(one.model == model and one.kernel == HOSTED for one in leases.live_workers(connection))

    def model_for(self, name: str | None, use: Use) -> str:
        """`known_model`, if it suits the use. Without a name: the default model, or else the only one that suits."""
        model = self.known_model(name)
        if self.is_hosted(model) and (use in LANGUAGE_USES or (name and use == "vectors")):
            return model  # only its provider knows what it can do
        with self.database.read() as connection:
            served = leases.served_models(connection)
        # What a model is shows only once it has loaded. Until then it may suit, and its worker has the last word.
        loaded = {own.name: own.encoder for own in served if own.context_tokens}
        may_suit = model not in loaded or suits(loaded[model], use)
        if may_suit and (name or model in loaded or use in LANGUAGE_USES):
            return model
        if name:
            raise wrong_model_type(model, loaded[model], use)
        others = [
            own.name for own in served if own.name != model and (own.name not in loaded or suits(own.encoder, use))
        ]
        if len(others) > 1:
            message = f"`model` is required, as several could serve this: {printable(', '.join(others))}."
            raise RequestError(message, param="model", code="missing_required_parameter")
        if not (others or may_suit):
            message = f"This needs {NEEDED[use]}, and the service was started with none."
            raise RequestError(message, param="model", code="model_not_found")
        return others[0] if others else model

    def check_thinking(self, model: str, sampling: Sampling, param: str) -> None:
        """Every row of a batch would fail alike. Only a running worker knows, so without one nothing is refused."""
        if sampling.thinking and sampling.asks_for_reasoning:
            with self.database.read() as connection:
                own = [worker for worker in leases.live_workers(connection) if worker.model == model]
            if own and not any(worker.can_think for worker in own):
                message = f"{printable(model)} does not reason. Leave `{param}` out, or turn it off."
                raise RequestError(message, param=param, code="unsupported_parameter")

    def batches_changed(self) -> None:
        """Wakes the coordinators and the long polls of every API process."""
        self.subscriptions.notify(BATCHES_TOPIC)
