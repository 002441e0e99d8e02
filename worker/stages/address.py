"""Where a pipeline's head listens for its stages."""

import ipaddress
import socket
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from promptmill.core.errors import SetupError

LOOPBACK = "127.0.0.1"


class Address(NamedTuple):
    host: str = LOOPBACK
    port: int = 29500

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    with suppress(ValueError):
        url = urlsplit(f"//{text}")
        if url.hostname and url.hostname.encode("idna") and url.netloc == text and "@" not in text and url.port != 0:
            return Address(url.hostname, url.port or Address().port)
    raise SetupError(f"PROMPTMILL_HEAD takes HOST or HOST:PORT, such as 10.0.0.1:{Address().port}, not {text!r}.")


def free_loopback_address() -> Address:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return Address(*probe.getsockname())


def listen(address: Address) -> socket.socket:
    try:
        family, *_, resolved = min(socket.getaddrinfo(*address, type=socket.SOCK_STREAM))
        if ipaddress.ip_address(resolved[0]).is_unspecified:
            raise SetupError(f"PROMPTMILL_HEAD needs this machine's address as the stages see it, not {address.host}.")
        return socket.create_server(resolved, family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise SetupError(f"Cannot listen for stages on {address}: {reason}. See PROMPTMILL_HEAD.") from None


def route_to(address: Address, timeout_s: float) -> tuple[str, str]:
    """This machine's IP address on the way there, and the other end's. Raises OSError if nothing listens."""
    with socket.create_connection(address, timeout_s) as probe:
        return probe.getsockname()[0], probe.getpeername()[0]
