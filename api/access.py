"""Who may call: the holder of a key or, where there is no key, a program that is not a foreign web page."""

import hashlib
import hmac
import ipaddress
from urllib.parse import urlsplit

from flask import current_app, request

from promptmill.api.errors import ApiError
from promptmill.api.routing import operation_of
from promptmill.api.service import service
from promptmill.core.validation import shown

_PROBES = ("/health", "/ready")


def check_access() -> None:
    keys = service().settings.api_keys
    if not keys:
        if request.path not in _PROBES:  # an orchestrator probes under a name of its own
            _refuse_foreign_pages()
    elif not _is_public():
        _require_key(keys)


def _is_public() -> bool:
    operation = operation_of(current_app.view_functions.get(request.endpoint or ""))
    return request.blueprint == "console" or (operation is not None and operation.public)


def _require_key(keys: list[str]) -> None:
    scheme, _, offered = request.headers.get("Authorization", "").strip().partition(" ")
    if scheme.lower() != "bearer" or not offered:
        raise ApiError(401, "This service needs a key: send `Authorization: Bearer KEY`.", code="missing_api_key")
    # Digests have one length and every key is tried, so the time taken tells nothing about any key.
    digest = hashlib.sha256(offered.strip().encode("latin-1", errors="replace")).digest()
    matches = [hmac.compare_digest(digest, hashlib.sha256(key.encode()).digest()) for key in keys]
    if not any(matches):
        raise ApiError(401, "The API key is not valid.", code="invalid_api_key")


def _refuse_foreign_pages() -> None:
    """A page elsewhere gives itself away by its Origin or, after DNS rebinding, by its Host."""
    advice = "Without an API key only local names are served: set a key, or list the name in PROMPTMILL_ALLOWED_HOSTS."
    allowed = {_host_name(host.strip()) for host in service().settings.allowed_hosts.split(",")} - {None}
    host = request.headers.get("Host")
    if host is not None and _host_name(host) not in allowed and not _is_own_name(_host_name(host)):
        raise ApiError(403, f"The Host {shown(host)} is refused. {advice}", code="foreign_host")
    origin = request.headers.get("Origin")
    if origin is not None:
        authority = origin.partition("://")[2]
        if authority.lower() != (host or "?").lower() and _host_name(authority) not in allowed:
            raise ApiError(403, f"The Origin {shown(origin)} is refused. {advice}", code="foreign_origin")


def _host_name(authority: str) -> str | None:
    try:
        return urlsplit(f"//{authority}").hostname
    except ValueError:
        return None


def _is_own_name(name: str | None) -> bool:
    # A bare address cannot be rebound, so any will do once the service listens beyond loopback.
    return _is_loopback(name) or (_address(name) is not None and not _is_loopback(service().settings.host))


def _is_loopback(name: str | None) -> bool:
    address = _address(name)
    return name == "localhost" or (address is not None and address.is_loopback)


def _address(name: str | None) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name or "")
    except ValueError:
        return None
