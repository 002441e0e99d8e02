"""The OpenAI-compatible servers that the operator has named. No other address is ever contacted for a model."""

import hashlib
import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from promptmill.core.errors import SetupError

HOSTED = "hosted"  # a hosted worker's precision, kernel and tokenizer
HOSTED_NOTICE = (
    "A hosted model's answers repeat only from the cache: asked again, it may give others, whatever the seed."
)
# A job that fails with one of these stops its batch, as every other row would fail alike.
STOPPING_CODES = ("provider_refused", "provider_unavailable", "max_hosted_requests")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")  # without a slash, since OWNER/NAME:TAG is a GGUF file
_KEY = re.compile(r"[!-~]*")


class Provider(NamedTuple):
    name: str
    url: str

    @property
    def key_variable(self) -> str:
        return f"{self.name.upper().replace('-', '_')}_API_KEY"

    @property
    def identity(self) -> str:
        """It stands for the URL in cache keys and manifests, as a path can hold an account's number."""
        return hashlib.sha256(self.url.encode()).hexdigest()[:16]

    def key(self) -> str:
        """Empty if there is none. Raises SetupError."""
        if not _KEY.fullmatch(key := os.environ.get(self.key_variable, "").strip()):
            raise SetupError(f"{self.key_variable} has a space, a line break or a character beyond ASCII in it.")
        return key


def parse_providers(text: str) -> dict[str, Provider]:
    """By name, from NAME=URL pairs. Raises ValueError, whose message quotes no URL: a wrong one may hold a key."""
    providers: dict[str, Provider] = {}
    for pair in filter(None, map(str.strip, text.split(","))):
        name, is_paired, url = map(str.strip, pair.partition("="))
        if not (is_paired and _NAME.fullmatch(name)):
            raise ValueError(
                "must be NAME=URL, such as judge=https://api.example/v1, with a NAME of letters and digits"
            )
        provider = Provider(name, url.rstrip("/").removesuffix("/chat/completions"))
        _check_url(provider)
        if provider.key_variable == "PROMPTMILL_API_KEY":
            raise ValueError(f"cannot be named {name}, as it would be sent this service's own key")
        if any(other.key_variable == provider.key_variable for other in providers.values()):
            raise ValueError(f"has {name} twice")
        providers[name] = provider
    return providers


def provider_name_in(model: str) -> str | None:
    """Of a model that is written as NAME:MODEL."""
    name, _, own_name = model.partition(":")
    return name if own_name and _NAME.fullmatch(name) else None


def _check_url(provider: Provider) -> None:
    try:
        url = urlsplit(provider.url)
        is_sound = url.scheme in ("http", "https") and (url.hostname or "").encode("idna") and url.port != 0
    except ValueError:
        is_sound = False
    if not (is_sound and provider.url.isprintable() and " " not in provider.url):
        raise ValueError(f"the URL of {provider.name} must be like https://api.example/v1")
    if re.search("[@?#]", provider.url):
        raise ValueError(
            f"the URL of {provider.name} cannot have @, ? or # in it. A key goes in {provider.key_variable}"
        )
