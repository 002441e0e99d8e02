"""Logging for the service's processes. Keys, URL passwords and prompts stay out of it."""

import logging
import os
import sys
import time
import traceback
from typing import TextIO
from urllib.parse import parse_qs, unquote, urlsplit

from promptmill.core.settings import Settings

READY = "is ready:"  # the supervisor looks for this in a child's output
SHORTEST_SECRET = 4  # masking a shorter one would garble every line
# These log each message they handle, and quote bodies that they cannot decode.
_TALKATIVE = ("celery", "kombu", "alembic", "httpx", "httpcore", "urllib3", "filelock", "huggingface_hub")


class DiscreetFormatter(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def __init__(self, role: str, secrets: list[str]) -> None:
        super().__init__(f"%(asctime)s %(levelname)s {role}[%(process)d] %(message)s", "%Y-%m-%dT%H:%M:%SZ")
        self._secrets = sorted((secret for secret in secrets if len(secret) >= SHORTEST_SECRET), key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        record.exc_text = None  # another formatter may have cached the full text
        line = super().format(record)
        for secret in self._secrets:
            line = line.replace(secret, "***")
        return line

    def formatException(self, ei: "logging._SysExcInfoType") -> str:
        """The frames and types, without the messages: those often quote the input."""
        error, parts = ei[1], list[str]()
        while error is not None and len(parts) < 5:
            parts.insert(0, "".join(traceback.format_tb(error.__traceback__)) + type(error).__qualname__)
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        return "\nwhich led to:\n".join(parts)


def log_handler(settings: Settings, role: str, stream: TextIO | None = None) -> logging.Handler:
    handler = logging.StreamHandler(stream)
    handler.setFormatter(DiscreetFormatter(role, _secrets(settings)))
    return handler


def set_up_logging(settings: Settings, role: str) -> None:
    logging.basicConfig(level=settings.log_level.upper(), handlers=[log_handler(settings, role)], force=True)
    logging.raiseExceptions = False  # a full disk must not turn each line into a traceback
    for name in _TALKATIVE:
        logging.getLogger(name).setLevel(max(logging.WARNING, logging.root.level))


def say_ready(who: str, details: str) -> None:
    write_line(sys.stderr, f"{who} {READY} {details}")


def write_line(stream: TextIO, line: str) -> None:
    """In one write. `print` makes several, and another thread's line can land between them."""
    stream.write(f"{line}\n")
    stream.flush()


def _secrets(settings: Settings) -> list[str]:
    found = settings.api_keys + [os.environ.get(one.key_variable, "").strip() for one in settings.providers.values()]
    for location in (str(settings.database_location), settings.redis_location or ""):
        try:
            url = urlsplit(location)
        except ValueError:
            found.append(location)
        else:
            found += [url.password or "", unquote(url.password or ""), *parse_qs(url.query).get("password", [])]
    return found
