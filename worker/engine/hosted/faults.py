"""What a failed request to a provider means. The statuses are those of OpenAI, OpenRouter, vLLM and Ollama."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from promptmill.core.outcomes import RequestError
from promptmill.core.providers import Provider
from promptmill.core.validation import printable

_QUOTED_CHARS = 300
_TOO_LONG = re.compile(r"context.(length|size|window)|too (long|large)|maximum.{0,20}tokens", re.IGNORECASE)
_BAD_KEY = re.compile(r"api.?key", re.IGNORECASE)
_NO_CREDIT = re.compile(r"insufficient.(quota|credit|balance|funds)|credit.balance", re.IGNORECASE)
_NO_MODEL = re.compile(r"model_not_found|not a valid model|invalid.model|unknown.model", re.IGNORECASE)
_FLAGGED = re.compile(r"flagged|moderation|guardrail|content.(filter|policy)", re.IGNORECASE)


class Busy(Exception):
    """The server takes no request just now, whichever it is."""

    def __init__(self, reason: str, retry_after_s: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after_s = retry_after_s


class Unreachable(Busy):
    """No connection could be made."""


class Mishap(Exception):
    """Another try may go better, unless the request itself is the cause."""

    code = "provider_error"


class Silence(Mishap):
    """No answer came in time."""


class Unfit(Mishap):
    """The model's answer breaks its schema."""

    code = "constraint_failed"


class Refusal(RequestError):
    """Of this request alone, or with the code `provider_refused` of any like it."""


class Barred(RequestError):
    """No request at all can succeed until somebody acts."""


class WrongKey(Barred):
    """Or none."""


def fault_of(provider: Provider, status: int, headers: Mapping[str, str], body: Any) -> Exception:
    """`body` is the reply's JSON, or None."""
    error = (body.get("error") or body) if isinstance(body, dict) else {}
    error = error if isinstance(error, dict) else {"message": error}
    if status < 300:  # OpenRouter reports in the body what went wrong once the model had begun
        status = error["code"] if type(error.get("code")) is int and error["code"] >= 400 else 502
    name, message = provider.name, _quoted(provider, error.get("message") or error.get("detail") or "")
    said = f"{name} answered {status}" + (f": {message}" if message else "")
    clues, wait_s = f"{error.get('type')} {error.get('code')} {message}", retry_after_s(headers)
    if 300 <= status < 400:
        return _barred(f"{name} answered with a redirect, which is never followed. Give its final URL")
    if status == 401 or (status in (400, 403) and _BAD_KEY.search(clues)):  # its message may quote part of the key
        state = "refused the key in" if provider.key() else "needs a key in"
        return WrongKey(f"{name} {state} {provider.key_variable} (status {status}).", code="provider_refused")
    if (status == 402 and wait_s is None) or _NO_CREDIT.search(clues):
        return _barred(f"The account has no credit left. {said}")
    if status == 413 or (status in (400, 422, 429, 500) and _TOO_LONG.search(clues)):
        return Refusal(f"{said}.", code="context_length_exceeded")
    if status in (402, 429, 503, 529):
        return Busy(said, wait_s)
    if status in (408, 409) or (status >= 500 and status != 501):
        return Mishap(said) if wait_s is None else Busy(said, wait_s)
    if _FLAGGED.search(f"{clues} {error.get('metadata')}"):
        return Refusal(f"{said}.", code="content_filter")
    if status in (403, 404, 405, 501) or _NO_MODEL.search(clues):
        return Refusal(f"{said}. Check the provider's URL and the model's name.", code="provider_refused")
    is_general = str(error.get("code")).startswith("unsupported_")
    param = _quoted(provider, error.get("param") or "") or None
    return Refusal(f"{said}.", param=param, code="provider_refused" if is_general else "invalid_request")


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (wait_s := float(headers[name]) * unit_s) < math.inf:
                return wait_s
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _barred(message: str) -> Barred:
    return Barred(f"{message}.", code="provider_refused")


def _quoted(provider: Provider, said: Any) -> str:
    text = said if isinstance(said, str) else json.dumps(said)
    if key := provider.key():
        text = text.replace(key, "***")
    return printable(" ".join(text[:_QUOTED_CHARS].split())).rstrip(".")
