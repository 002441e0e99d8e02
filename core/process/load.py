"""A process on a crowded machine is slow, not dead, so the time that it is given grows with the load."""

import os
from contextlib import suppress
from pathlib import Path

USUAL_THREADS_PER_CPU = 3
MOST_SLOWDOWN = 5


def slowdown() -> float:
    """From 1 to MOST_SLOWDOWN."""
    runnable = os.getloadavg()[0]
    with suppress(OSError):  # Linux also has this moment's count, which shows a burst long before the average does
        runnable = max(runnable, int(Path("/proc/loadavg").read_bytes().split()[3].partition(b"/")[0]))
    return min(max(1, runnable / (os.cpu_count() or 1) / USUAL_THREADS_PER_CPU), MOST_SLOWDOWN)
