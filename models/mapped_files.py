"""Embeddings are read from a model's own files for as long as it runs, so writing into one would mix two models."""

import os
from contextlib import suppress

from promptmill.models.errors import ModelError
from promptmill.models.readers.weight_files import likely_weight_files
from promptmill.models.source import ModelSource


class MappedFiles:
    def __init__(self, source: ModelSource) -> None:
        files = [] if source.repo_type else likely_weight_files(source)
        self._states = {(path := source.folder.absolute() / file): path.stat() for file in files}

    def require_unchanged(self) -> None:
        """A file that was deleted, or replaced by another, stays mapped as it was."""
        for path, before in self._states.items():
            with suppress(OSError):
                if os.path.samestat(now := path.stat(), before) and now.st_mtime_ns != before.st_mtime_ns:
                    raise ModelError(f"{path} was overwritten while in use, so the worker has to start again.")
