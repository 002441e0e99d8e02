"""Checks that turn a wrong set-up into one clear line before anything starts."""

import ipaddress
import socket
from contextlib import closing

from promptmill.core.errors import SetupError
from promptmill.core.providers import Provider
from promptmill.core.settings import Settings
from promptmill.ledger.database import Database
from promptmill.migrations.upgrade import upgrade

LISTEN_BACKLOG = 2048


def listen(settings: Settings) -> socket.socket:
    """Refuses an address beyond loopback without a key."""
    try:
        family, *_, address = min(
            socket.getaddrinfo(settings.host or "0.0.0.0", settings.port, type=socket.SOCK_STREAM)
        )
        if not (ipaddress.ip_address(address[0]).is_loopback or settings.api_keys or settings.allow_no_key):
            raise SetupError(
                f"Anyone who can reach {settings.host} could use this service. "
                "Set PROMPTMILL_API_KEY or PROMPTMILL_ALLOW_NO_KEY."
            )
        return socket.create_server(address, family=family, backlog=LISTEN_BACKLOG)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise SetupError(
            f"Cannot listen on {settings.host}:{settings.port}: {reason}. See PROMPTMILL_HOST and PROMPTMILL_PORT."
        ) from error


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def check_database(settings: Settings) -> None:
    """Sets up an empty database. An older one is left to `migrate`, as other machines may still be using it."""
    with closing(Database(settings.database_location)) as database:
        if database.revision() is None:
            upgrade(database)
        database.require_current_schema()


def check_own_worker(settings: Settings) -> None:
    from promptmill.ledger.leases import live_workers

    with closing(Database(settings.database_location)) as database:
        database.require_current_schema()
        with database.read() as connection:
            if socket.gethostname() not in {worker.hostname for worker in live_workers(connection)}:
                raise SetupError(f"No worker on {socket.gethostname()} holds a lease in {database}.")


def check_hosted_model(provider: Provider, settings: Settings | None) -> None:
    """Without `settings`, which name the model, the provider alone."""
    from promptmill.worker.engine.hosted.checking import check_provider

    for name in ("revision", "adapter", "tokenizer", "model_class"):
        if settings and getattr(settings, name):
            raise SetupError(f"PROMPTMILL_{name.upper()} applies to local models, and {settings.model} is hosted.")
    check_provider(provider, settings.model if settings else None)


def check_redis(location: str) -> None:
    from promptmill.queueing.broker import REDIS_UNAVAILABLE, connect_redis

    try:
        with connect_redis(location) as redis:
            redis.ping()
    except (*REDIS_UNAVAILABLE, TypeError) as error:
        raise SetupError(f"Cannot use the Redis that PROMPTMILL_REDIS_URL names: {error}") from error
