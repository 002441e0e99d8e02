"""Picks the back end for a precision."""

import importlib.util
import os
from pathlib import Path

from promptmill.models.errors import ModelError
from promptmill.models.ops.interface import Ops


def native_kernels() -> list[str]:
    """The kernels that this machine runs, fastest first; none if the package was installed without a compiler."""
    if importlib.util.find_spec("promptmill.models._kernels") is None:
        return []
    from promptmill.models import _kernels

    return _kernels.supported()


def choose_ops(precision: str, kernel: str | None, threads: int, cache_dir: Path, commit: str) -> Ops:
    available = native_kernels()
    if precision != "fp32" and available:
        from promptmill.models.ops.native import NativeOps

        if kernel is not None and kernel not in available:
            raise ModelError(f"This CPU cannot run the kernel {kernel!r}. It runs: {', '.join(available)}.")
        ops: Ops = NativeOps(precision, kernel or available[0], threads, cache_dir, commit)
        if ops.kernel == "plain":
            ops.notices.append("The plain C++ kernels are running, which are several times slower than AVX2 or NEON.")
        return ops

    missing = "The native kernels were not built: install a C++ compiler, then install Promptmill again."
    if precision != "fp32" and os.environ.get("PROMPTMILL_REQUIRE_NATIVE", "0") != "0":
        raise ModelError(missing)
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # torch's threads otherwise spin on cores that the API needs
    from promptmill.models.ops.reference import TorchOps  # importing torch takes seconds and 200 MB

    ops = TorchOps(threads)
    if precision != "fp32":
        ops.notices.append(f"{missing} Until then the model runs in fp32 on torch, which is many times slower.")
    return ops
