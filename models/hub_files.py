"""Every call to the hub's library, with its errors in the user's terms."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils.tqdm import tqdm

from promptmill.models.errors import ModelError, first_line
from promptmill.models.local_files import files_in
from promptmill.models.progress import Watcher, watcher

_SHARD = re.compile(r".*-[0-9]+-of-([0-9]+)\.(safetensors|bin)")


def find_snapshot(
    name: str, revision: str | None, repo_type: str, first_files: Sequence[str], needs_list: bool = False
) -> tuple[Path, dict[str, int]]:
    """The folder, which is named after the commit, and the size of each of the repository's files if that is known.

    A cached revision is used without asking the hub, so that runs work offline and the weights never change.
    """
    options: dict[str, Any] = {"repo_type": repo_type, "tqdm_class": _bar_for(lambda *_: None)}
    snapshot = partial(hub.snapshot_download, name, allow_patterns=list(first_files), **options)

    def served_snapshot() -> Path:
        """A mirror can name a commit that it cannot list. A file comes with the commit that it really serves."""
        commit = Path(hub.hf_hub_download(name, first_files[0], revision=revision, **options)).parent.name
        return Path(snapshot(revision=commit))

    with _hub_errors_explained(name, revision):
        try:
            folder = Path(snapshot(revision=revision, allow_patterns=[], local_files_only=True))
        except hub_errors.LocalEntryNotFoundError:
            try:
                folder = Path(snapshot(revision=revision))
            except hub_errors.LocalEntryNotFoundError as error:
                if _status_behind(error) != 404:
                    raise
                folder = served_snapshot()
        # A cache that was filled file by file has no list of the repository's files.
        if not _cached_listing(name, folder.name, repo_type) and (needs_list or not _is_whole_model(folder)):
            snapshot(revision=folder.name)  # it stores the list, unless the hub is out of reach
            if not _cached_listing(name, folder.name, repo_type):
                with suppress(hub_errors.EntryNotFoundError, hub_errors.HfHubHTTPError):
                    folder = served_snapshot()
        return folder, _cached_listing(name, folder.name, repo_type)


def download(name: str, file: str, commit: str, repo_type: str | None) -> None:
    bar = _bar_for(report) if (report := watcher.get()) else None
    with _hub_errors_explained(name, commit):
        hub.hf_hub_download(name, file, revision=commit, repo_type=repo_type, tqdm_class=bar)


def was_looked_up(name: str, file: str, commit: str, repo_type: str) -> bool:
    """Whether the cache has the file, or knows that the repository lacks it."""
    return hub.try_to_load_from_cache(name, file, revision=commit, repo_type=repo_type) is not None


def _cached_listing(name: str, commit: str, repo_type: str) -> dict[str, int]:
    with suppress(hub_errors.CachedRepoTreeNotFoundError):
        return {file.path: file.size for file in hub.get_cached_repo_tree(name, revision=commit, repo_type=repo_type)}
    return {}


def _is_whole_model(folder: Path) -> bool:
    files = set(files_in(folder))
    shards = {match for file in files if (match := _SHARD.fullmatch(file))}
    has_all_shards = all(len(shards) >= int(match[1]) for match in shards) and any("index.json" in f for f in files)
    has_weights = has_all_shards if shards else not files.isdisjoint(["model.safetensors", "pytorch_model.bin"])
    return has_weights and files >= {"config.json", "tokenizer.json", "tokenizer_config.json"}


def _bar_for(report: Watcher) -> type[tqdm]:
    class Reported(tqdm):
        def __init__(self, **settings: Any) -> None:
            super().__init__(**settings | {"disable": True})  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            report("fetching", int(n or 0))

        def update_transfer(self, *_: Any, **__: Any) -> None:
            """Without these two, Xet counts the bytes once more, on a second bar."""

        set_transfer_postfix_str = update_transfer

    return Reported


def _status_behind(error: Exception) -> int | None:
    return getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)


@contextmanager
def _hub_errors_explained(name: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except hub_errors.GatedRepoError:
        raise ModelError(f"{name} is gated: accept its terms on the hub, then set HF_TOKEN.") from None
    except hub_errors.RevisionNotFoundError:
        raise ModelError(f"{name} has no revision {revision!r} on the hub.") from None
    except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError):
        raise ModelError(
            f"{name} is neither a folder nor a model on the hub. If it is private, set HF_TOKEN."
        ) from None
    except Exception as error:  # the client passes on its HTTP library's errors, and those of the disk
        if (status := _status_behind(error)) in (401, 403):
            raise ModelError(
                f"{name} is not a folder, and the hub refuses access to it ({status}). "
                "Check that HF_TOKEN is valid and may read it."
            ) from None
        reason = re.sub(r"(?<=://)[^/\s]*@", "", first_line(error.__cause__ or error))  # a mirror's password
        raise ModelError(f"{name} is not a folder or in the cache, and cannot be downloaded: {reason}") from None
