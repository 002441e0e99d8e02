"""Which CPUs this process may use, how to share them among workers, and pinning."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from promptmill.jobs.core.errors import SetupError

MOST_THREADS_PER_WORKER = 8  # by default; further CPUs go to further workers


class Share(NamedTuple):
    cpus: list[int]
    threads: int


def parse_cpus(text: str) -> list[int]:
    cpus: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,4})(?:-([0-9]{1,4}))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            raise SetupError(f"PROMPTMILL_CPUS takes numbers and ranges such as 0-3,8, not {text!r}.")
        cpus.update(span)
    return sorted(cpus)


def format_cpus(cpus: list[int]) -> str:
    return ",".join(map(str, sorted(cpus)))


def allowed_cpus() -> list[int]:
    """The affinity mask, with the hyperthreads of a core side by side so that a worker gets whole cores."""
    mask = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return sorted(mask, key=lambda cpu: (_first_sibling(cpu), cpu))


def cpu_quota(root: Path = Path("/")) -> int | None:
    """Whole CPUs that the tightest cgroup allows. Threads beyond it get throttled while the others wait for them."""
    quotas = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        path = Path(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / controllers / part for part in (path, *path.parents)):
            limit = _read(folder / "cpu.max") or _read(folder / "cpu.cfs_quota_us") + _read(
                folder / "cpu.cfs_period_us"
            )
            if match := re.fullmatch(r"(\d+)\s+(\d+)\s*", limit):
                quotas.append(max(1, int(match[1]) // int(match[2])))
    return min(quotas, default=None)


def share_out(cpus: list[int], quota: int | None, workers: int | None, threads: int | None) -> list[Share]:
    """One share for each worker. Shares overlap only when more is asked for than there is."""
    usable = min(len(cpus), quota or len(cpus))
    workers = workers or (max(1, usable // threads) if threads else math.ceil(usable / MOST_THREADS_PER_WORKER))
    counts = [threads or max(1, (usable + index) // workers) for index in reversed(range(workers))]
    # Under a quota the mask is often the whole host. Wide sets keep every container off the same first CPUs.
    spread = max(1, len(cpus) // sum(counts)) if usable < len(cpus) else 1
    shares, start = [], 0
    for count in counts:
        shares.append(Share(sorted({cpus[(start + step) % len(cpus)] for step in range(count * spread)}), count))
        start += count * spread
    return shares


def pin(cpus: list[int] | None, threads: int | None) -> Share:
    """Call before importing the engine: numerical libraries size their thread pools as they load."""
    allowed = allowed_cpus()
    if cpus and not set(cpus) <= set(allowed):
        raise SetupError(
            f"PROMPTMILL_CPUS {format_cpus(cpus)} goes beyond this process's CPUs, {format_cpus(allowed)}."
        )
    cpus = cpus or sorted(allowed)
    share = Share(cpus, threads or min(len(cpus), cpu_quota() or len(cpus)))
    if hasattr(os, "sched_setaffinity"):
        for thread in Path("/proc/self/task").glob("*"):  # the mask is per thread
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cpus)
    os.environ["OMP_NUM_THREADS"] = str(share.threads)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # a stage would warn of each address that has no name
    return share


def _first_sibling(cpu: int) -> int:
    siblings = _read(Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
    return parse_cpus(siblings)[0] if siblings else cpu


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
