"""Promptmill: a job-queue service for bulk text generation on CPUs."""

from pathlib import Path as _Path

if _Path(__file__).with_name("jobs").is_file():
    raise ImportError(
        "Promptmill was checked out without symbolic links. Clone it again with `git clone -c core.symlinks=true`."
    )
