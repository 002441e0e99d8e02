"""Promptmill: a job-queue service for bulk text generation on CPUs."""

import importlib
from pathlib import Path as _Path

if _Path(__file__).with_name("core").is_file():
    raise ImportError(
        "Promptmill was checked out without symbolic links. Clone it again with `git clone -c core.symlinks=true`."
    )

__all__ = ["BadInput", "Mill", "NoService", "PromptmillError", "PromptmillWarning", "connect", "start"]


def __getattr__(name: str) -> object:
    """Imported at first use, since every process of the service imports this package. The stub has their types."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "python.mill" if name in ("Mill", "connect", "start") else "errors"
    return getattr(importlib.import_module(f"promptmill.client.{module}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
