"""The one use of torch's private gloo options: by default gloo listens on the host name's address."""

from datetime import timedelta
from typing import Any

from torch.distributed import ProcessGroupGloo, Store  # type: ignore[attr-defined]


def open_group(store: Store, own_ip: str, rank: int, size: int, timeout_s: float) -> Any:
    gloo: Any = ProcessGroupGloo  # its stubs lack the options
    options = gloo._Options()
    options._devices = [gloo.create_device(hostname=own_ip)]
    options._timeout = timedelta(seconds=timeout_s)
    return gloo(store, rank, size, options)
