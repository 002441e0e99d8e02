"""Which CPUs this process may use, how to share them among workers, and pinning."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from promptmill.core.errors import SetupError

MOST_THREADS_PER_WORKER = 8  # by default; further CPUs go to further workers

Core = list[int]  # its hyperthreads
Node = list[Core]  # of NUMA: the cores that share the nearest memory


class Share(NamedTuple):
    cpus: list[int]
    threads: int


def joined(shares: list[Share]) -> Share:
    return Share(sorted({cpu for share in shares for cpu in share.cpus}), sum(share.threads for share in shares))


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
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def topology(cpus: list[int], root: Path = Path("/")) -> list[Node]:
    """A CPU's number says nothing of its place: many hosts alternate their sockets, or list all first threads first."""
    nodes: dict[str, dict[str, Core]] = {}
    for cpu in cpus:
        folder = root / f"sys/devices/system/cpu/cpu{cpu}"
        node = next((link.name for link in folder.glob("node[0-9]*")), "")
        siblings = _read(folder / "topology/thread_siblings_list") or str(cpu)
        nodes.setdefault(node, {}).setdefault(siblings, []).append(cpu)
    return [list(cores.values()) for cores in nodes.values()]


def cpu_quota(root: Path = Path("/")) -> int | None:
    """Whole CPUs that the tightest cgroup allows. Threads beyond it get throttled while the others wait for them."""
    quotas = []
    for folder in _cgroups(root, "cpu"):
        limit = _read(folder / "cpu.max") or _read(folder / "cpu.cfs_quota_us") + _read(folder / "cpu.cfs_period_us")
        if match := re.fullmatch(r"(\d+)\s+(\d+)\s*", limit):
            quotas.append(max(1, int(match[1]) // int(match[2])))
    return min(quotas, default=None)


def memory_quota(root: Path = Path("/")) -> int | None:
    """Bytes that the tightest cgroup allows."""
    limits = (
        _read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes") for folder in _cgroups(root, "memory")
    )
    return min((int(limit) for limit in limits if limit.strip().isdecimal()), default=None)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's groups, and of those above them."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            path = Path(group.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / part for part in (path, *path.parents))


def share_out(nodes: list[Node], quota: int | None, workers: int | None, threads: int | None) -> list[Share]:
    """One share for each worker: whole cores of one node, unless the workers or threads asked for rule that out."""
    sizes = [sum(map(len, node)) for node in nodes]
    usable = min(sum(sizes), quota or sum(sizes))
    if (threads or usable // (workers or usable)) > max(sizes):
        return share_out([list(chain(*nodes))], quota, workers, threads)
    workers = workers or _default_workers(nodes, usable, threads)
    counts = [0] * len(nodes)
    for _ in range(workers):  # with `threads`, to the node with most room; without, to the one with the widest workers
        counts[max(range(len(nodes)), key=lambda node: sizes[node] / (counts[node] + (1 if threads else 1e-9)))] += 1
    parts = [part for node, count in zip(nodes, counts, strict=True) if count for part in _split(node, count, threads)]
    if usable == sum(sizes):
        return [Share(sorted(set(part[:threads])), threads or len(part)) for part in parts]
    # Under a quota the mask is often the whole host. Wide sets keep every container off the same first CPUs.
    even = [max(1, (usable + index) // workers) for index in reversed(range(workers))]
    return [Share(sorted(set(part)), threads or min(most, len(part))) for part, most in zip(parts, even, strict=True)]


def _default_workers(nodes: list[Node], usable: int, threads: int | None) -> int:
    sizes = [sum(map(len, node)) for node in nodes]
    if threads:
        per_core = max(len(core) for node in nodes for core in node)
        width = threads if threads < per_core else math.ceil(threads / per_core) * per_core
        return max(1, min(usable // threads, sum(size // width for size in sizes)))
    if usable < sum(sizes):
        return math.ceil(usable / min(MOST_THREADS_PER_WORKER, max(sizes)))
    return sum(math.ceil(size / MOST_THREADS_PER_WORKER) for size in sizes)


def _split(node: Node, workers: int, threads: int | None) -> list[list[int]]:
    """By cores if that gives each worker enough, or else by CPUs. Parts overlap only when those are too few."""
    cpus, width = list(chain(*node)), threads or 1
    for units in (node, [[cpu] for cpu in cpus]):
        ends = [math.ceil(len(units) * index / workers) for index in range(workers + 1)]
        parts = [list(chain(*units[start:end])) for start, end in pairwise(ends)]
        if min(map(len, parts)) >= width:
            return parts
    return [[cpus[(index * width + step) % len(cpus)] for step in range(width)] for index in range(workers)]


def pin(cpus: list[int] | None, threads: int | None) -> Share:
    """Call before importing the engine: numerical libraries size their thread pools as they load."""
    allowed = allowed_cpus()
    if cpus and not set(cpus) <= set(allowed):
        raise SetupError(
            f"PROMPTMILL_CPUS {format_cpus(cpus)} goes beyond this process's CPUs, {format_cpus(allowed)}."
        )
    cpus = cpus or allowed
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


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
