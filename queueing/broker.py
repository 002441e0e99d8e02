"""How the API and the workers reach Redis: the Celery app, its queues, and a plain client."""

import hashlib
import re
from typing import NamedTuple
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from celery import Celery
from kombu.exceptions import KombuError
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from promptmill.core.errors import SetupError
from promptmill.core.records import Variant

TASK_NAME = "promptmill.generate"
REDIS_TIMEOUT_S = 2
# Redis is down, frozen or full. SQL has everything, so no job fails for that.
REDIS_UNAVAILABLE = (RedisError, KombuError, OSError)
_URL_FORMS = "PROMPTMILL_REDIS_URL must be redis://:password@host:port/0, rediss://... or unix:///path."


class _Location(NamedTuple):
    url: SplitResult
    database: str
    tls_options: dict[str, str]


def bulk_queue(variant: Variant) -> str:
    return f"promptmill.bulk.{_digest(repr(tuple(variant)))}"


def interactive_queue(model: str) -> str:
    return f"promptmill.interactive.{_digest(model)}"


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]


def connect_redis(location: str) -> Redis:
    """A client that fails fast, but replaces a connection that a restart has closed."""
    _parse(location)
    try:
        client: Redis = Redis.from_url(
            location,
            socket_timeout=REDIS_TIMEOUT_S,
            socket_connect_timeout=REDIS_TIMEOUT_S,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
        )
    except ValueError:
        raise SetupError(_URL_FORMS) from None
    return client


def make_celery(location: str | None, *, fail_fast: bool) -> Celery:
    """Publishers fail fast and consumers reconnect for ever. Without Redis, messages stay inside the process."""
    app = Celery("promptmill", set_as_current=False, fixups=[])
    transport: dict[str, object] = {
        # SQL redelivers. With Celery's own redelivery on, a worker exits if Redis dies while it holds a message.
        "ack_emulation": False,
        "socket_connect_timeout": REDIS_TIMEOUT_S,
        "socket_timeout": REDIS_TIMEOUT_S if fail_fast else 2 * REDIS_TIMEOUT_S,
    }
    if fail_fast:
        transport["max_retries"] = 0
    app.conf.update(
        broker_read_url=_kombu_url(location),
        broker_write_url=_kombu_url(location),
        broker_transport_options=transport if location else {"polling_interval": 0.02},
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        task_publish_retry=False,
    )
    return app


def _parse(location: str) -> _Location:
    """Refuses what only one of redis-py and kombu understands, so that both reach the same database."""
    try:
        url = urlsplit(location)
    except ValueError:
        raise SetupError(_URL_FORMS) from None
    beyond_host = url.path + re.sub(r"ssl_\w+=[^&]*", "", url.query) + url.fragment
    if ":" in url.netloc and "@" in beyond_host:  # errors would show parts of the password
        raise SetupError("PROMPTMILL_REDIS_URL has a /, ? or # in its password. Write them as %2F, %3F and %23.")
    options = dict(parse_qsl(url.query))
    database = options.pop("db", "" if url.scheme == "unix" else url.path.strip("/")) or "0"
    if url.scheme not in ("redis", "rediss", "unix") or not database.isdecimal():
        raise SetupError(_URL_FORMS)
    for name in options:
        if not (url.scheme == "rediss" and name.startswith("ssl_")):
            raise SetupError(f"PROMPTMILL_REDIS_URL cannot have `{name}`, only `db`, and `ssl_*` with rediss://.")
    return _Location(url, database, options)


def _kombu_url(location: str | None) -> str:
    """kombu spells sockets and databases differently from redis-py, and checks no certificate unless told to."""
    if location is None:
        return "memory://"
    url, database, tls = _parse(location)
    if url.scheme == "unix":
        return f"redis+socket://{url.netloc}{url.path}?virtual_host={database}"
    query = urlencode({"ssl_cert_reqs": "required", **tls}) if url.scheme == "rediss" else ""
    return f"{url.scheme}://{url.netloc}/{database}?{query}"
