"""torch may rename its private options in any release."""

import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
from torch.distributed import HashStore

from promptmill.worker.stages.gloo import open_group


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
def test_a_group_listens_on_the_given_address_and_gives_up_after_the_given_time():
    store, ip = HashStore(), "127.0.0.7"
    with ThreadPoolExecutor() as pool:
        groups = list(pool.map(lambda rank: open_group(store, ip, rank, 2, timeout_s=1.5), range(2)))
    assert ip in {link.laddr.ip for link in psutil.Process().net_connections() if link.status == psutil.CONN_LISTEN}
    with pytest.raises(RuntimeError, match="1500ms"):
        groups[0].recv([torch.zeros(1)], 1, 0).wait()
