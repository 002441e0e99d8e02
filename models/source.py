"""Where a model's files are: a folder, a single file, or one commit of a hub repository."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from promptmill.models.config import Config
from promptmill.models.errors import ModelError, first_line

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_WEIGHTS_FILE = re.compile(r"\.(safetensors|pt|pth|ckpt|bin|h5)$")
_TEXT_FILE = re.compile(r"(config|token|template|vocab|merges|index).*\.(json|jinja|model|txt)$|\.py$")


@dataclass(frozen=True)
class ModelSource:
    name: str
    commit: str  # for a folder, a hash of its model files
    folder: Path | None  # None on the hub, whose library knows where it keeps each file
    files: tuple[str, ...]  # relative paths; on the hub, also those not downloaded yet
    repo_type: str | None = None  # None for a folder
    named_file: str | None = None  # the one of `files` that the user gave in place of a folder

    def path(self, file: str) -> Path:
        """Downloads the file if it has to."""
        if file not in self.files:
            raise ModelError(f"{self.name} has no {file}.")
        if self.folder:
            return self.folder / file
        where: dict[str, Any] = {"revision": self.commit, "repo_type": self.repo_type}
        with _hub_errors_explained(self.name, self.commit):
            cached = hub.try_to_load_from_cache(self.name, file, **where)  # a download asks the hub even so
            return Path(cached if isinstance(cached, str) else hub.hf_hub_download(self.name, file, **where))

    def text(self, file: str) -> str:
        try:
            return self.path(file).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise ModelError(f"{file} of {self.name} cannot be read: {error}") from None

    def for_transformers(self) -> dict[str, Any]:
        """The arguments of `from_pretrained` that name these files."""
        revision = {"revision": self.commit} if self.repo_type else {}
        return {"pretrained_model_name_or_path": self.name if self.repo_type else str(self.folder), **revision}

    def config(self, file: str = "config.json", optional: bool = False) -> Config:
        return Config(self.json(file, optional), f"{file} of {self.name}")

    def json(self, file: str, optional: bool = False) -> dict[str, Any]:
        if optional and file not in self.files:
            return {}
        try:
            value = json.loads(self.text(file))
        except ValueError as error:
            raise ModelError(f"{file} of {self.name} is not valid JSON: {error}") from None
        if not isinstance(value, dict):
            raise ModelError(f"{file} of {self.name} is not a JSON object.")
        return value


def resolve_model(model: str, revision: str | None, cache_dir: Path) -> ModelSource:
    path = _local_path(model)
    if revision is not None and path.exists():
        kind = "folder" if path.is_dir() else "file"
        raise ModelError(f"PROMPTMILL_REVISION applies to hub models, and {model} is a {kind}.")
    if path.is_dir():
        files = _files_in(path)
        return ModelSource(model, _hash_of_files(path, files, cache_dir.expanduser()), path, files)
    if path.is_file():
        if not _WEIGHTS_FILE.search(path.name):
            raise ModelError(f"{model} is a file, but no safetensors, PyTorch or Keras one. Give a folder or a hub id.")
        files = _with_text_files_beside(path)
        commit = _hash_of_files(path.parent, files, cache_dir.expanduser())
        return ModelSource(model, commit, path.parent, files, named_file=path.name)
    if not _HUB_ID.fullmatch(model) or path.suffix in (".pt", ".safetensors", ".h5"):
        raise ModelError(f"There is no model folder or file {model}, and that is not a hub id such as owner/name.")
    return resolve_repository(model, revision)


def resolve_tokenizer(tokenizer: str) -> ModelSource:
    """A local one gets no commit, so that the weights beside it are not read."""
    path = _local_path(tokenizer)
    if path.is_dir():
        return ModelSource(tokenizer, "", path, _files_in(path))
    if path.is_file():
        return ModelSource(tokenizer, "", path.parent, _with_text_files_beside(path), named_file=path.name)
    if not _HUB_ID.fullmatch(tokenizer) or path.suffix == ".json":
        raise ModelError(f"There is no file or folder {tokenizer}, and that is not a hub id. See PROMPTMILL_TOKENIZER.")
    return resolve_repository(tokenizer)


def resolve_repository(name: str, revision: str | None = None, repo_type: str = "model") -> ModelSource:
    """A cached revision is used without asking the hub, so that runs work offline and the weights never change."""
    where: dict[str, Any] = {"revision": revision, "repo_type": repo_type}
    with _hub_errors_explained(name, revision):
        try:
            files = _cached_listing(name, where)
        except hub_errors.CachedRepoTreeNotFoundError:
            disable_progress_bars("huggingface_hub.snapshot_download")
            cached = Path(hub.snapshot_download(name, allow_patterns=["config.json", "README.md"], **where))
            try:
                files = _cached_listing(name, where)
            except hub_errors.CachedRepoTreeNotFoundError:  # offline, with a cache that an older client filled
                files = _files_in(cached)
        commit = hub.resolve_revision(name, local_files_only=True, **where).resolved
    return ModelSource(name, commit, None, files, repo_type)


def _local_path(name: str) -> Path:
    with suppress(RuntimeError):  # an unknown ~name
        return Path(name).expanduser()
    return Path(name)


def _cached_listing(name: str, where: dict[str, Any]) -> tuple[str, ...]:
    return tuple(file.path for file in hub.get_cached_repo_tree(name, **where))


def _files_in(folder: Path) -> tuple[str, ...]:
    relative = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return tuple(sorted(path.as_posix() for path in relative if not path.parts[0].startswith(".")))


def _with_text_files_beside(file: Path) -> tuple[str, ...]:
    beside = (path.name for path in file.parent.iterdir() if path.is_file() and path.suffix != ".py")
    return tuple(sorted({file.name, *filter(_TEXT_FILE.search, beside)}))


def _hash_of_files(folder: Path, files: tuple[str, ...], cache_dir: Path) -> str:
    """Equal folders on different machines get equal hashes. Reading gigabytes is slow, so the answer is kept."""
    paths = {file: folder / file for file in files if _WEIGHTS_FILE.search(file) or _TEXT_FILE.search(file)}
    states = [(str(path.resolve()), (stat := path.stat()).st_size, stat.st_ctime_ns) for path in paths.values()]
    memo = cache_dir / "folders" / hashlib.sha256(repr((list(paths), states)).encode()).hexdigest()
    with suppress(OSError):
        if len(known := memo.read_text()) == 40:
            return known
    total = hashlib.sha256()
    for file, path in paths.items():
        try:
            with path.open("rb") as contents:
                total.update(file.encode() + hashlib.file_digest(contents, "sha256").digest())
        except OSError as error:
            raise ModelError(f"{path} cannot be read: {error.strerror}.") from None
    commit = total.hexdigest()[:40]
    with suppress(OSError):
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_text(commit)
    return commit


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
        cause = error.__cause__ or error
        if getattr(getattr(cause, "response", None), "status_code", None) == 403:
            raise ModelError(f"{name} is not a folder, and the hub refuses access to it (403).") from None
        reason = first_line(cause)
        raise ModelError(f"{name} is not a folder or in the cache, and cannot be downloaded: {reason}") from None
