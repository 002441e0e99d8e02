"""The one use of torch's private gloo options: by default gloo listens on the host name's address."""

from datetime import timedelta
from typing import Any

from torch import distributed


def open_group(store: distributed.Store, own_ip: str, rank: int, size: int, timeout_s: float) -> Any:
    gloo: Any = distributed.ProcessGroupGloo  # type: ignore[attr-defined]
    options = gloo._Options()
    options._devices = [gloo.create_device(hostname=own_ip)]
    options._timeout = timedelta(seconds=timeout_s)
    return gloo(store, rank, size, options)
