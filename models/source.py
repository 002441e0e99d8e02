"""Where a model's files are: a folder, a single file, or one commit of a hub repository."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import huggingface_hub as hub
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils.tqdm import disable_progress_bars, tqdm

from promptmill.models.config import Config
from promptmill.models.errors import ModelError, first_line
from promptmill.models.gguf.files import is_gguf, models_among, parts_of, tagged_file
from promptmill.models.progress import Watcher, watcher

if TYPE_CHECKING:
    from promptmill.models.gguf.model import GgufModel

ADAPTER_CONFIG = "adapter_config.json"
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_WEIGHTS_FILE = re.compile(r"\.(safetensors|pt|pth|ckpt|bin|h5)$")
_SHARD = re.compile(r".*-[0-9]+-of-([0-9]+)\.(safetensors|bin)")
_MODEL_WEIGHTS = re.compile(r"(pytorch_)?model[^/]*\.(safetensors|bin)")
_TEXT_FILE = re.compile(r"(config|token|template|vocab|merges|index).*\.(json|jinja|model|txt)$|\.py$")


@dataclass(frozen=True)
class ModelSource:
    name: str
    commit: str  # for a folder, a hash of its model files
    folder: Path
    files: tuple[str, ...]  # relative paths; on the hub, also those not downloaded yet
    repo_type: str | None = None  # None for a folder
    named_file: str | None = None  # the one of `files` that the user gave in place of a folder
    listed_bytes: Mapping[str, int] = field(default_factory=dict, compare=False)  # each file's size, from the hub
    adapter: "ModelSource | None" = None  # a LoRA, which is merged into the weights

    @property
    def identity(self) -> str:
        """Of the weights that run: the commit, after a mark for any adapter, or for a file chosen from a repository."""
        choices = f"{self.adapter.commit if self.adapter else ''}{(self.repo_type and self.named_file) or ''}"
        mark = hashlib.sha256(f"{self.commit}{choices}".encode()).hexdigest()[:12]
        return f"{mark}+{self.commit}" if choices else self.commit

    @property
    def is_gguf(self) -> bool:
        return is_gguf(self.named_file or "")

    @cached_property
    def gguf(self) -> "GgufModel":
        """It stands in for the files that would lie beside other weights."""
        from promptmill.models.gguf.model import GgufModel  # a run that finds its model packed imports no NumPy

        return GgufModel([self.path(file) for file in self.files], self.name)

    def path(self, file: str) -> Path:
        """Downloads the file if it has to."""
        if file not in self.files:
            raise ModelError(f"{self.name} has no {file}.")
        if self.must_fetch(file):
            bar = _bar_for(report) if (report := watcher.get()) else None
            with _hub_errors_explained(self.name, self.commit):
                hub.hf_hub_download(self.name, file, revision=self.commit, repo_type=self.repo_type, tqdm_class=bar)
        return self.folder / file

    def must_fetch(self, file: str) -> bool:
        return self.repo_type is not None and not (self.folder / file).exists()

    def size_bytes(self, file: str) -> int:
        return self.listed_bytes[file] if file in self.listed_bytes else self.path(file).stat().st_size

    def may_lack(self, file: str) -> bool:
        """Whether the hub may have the file, although it is not among `files`."""
        if not self.repo_type or self.listed_bytes or self.is_gguf:
            return False
        return hub.try_to_load_from_cache(self.name, file, revision=self.commit, repo_type=self.repo_type) is None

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
        return Config(self.json(file, optional), f"{'The header' if self.is_gguf else file} of {self.name}")

    def json(self, file: str, optional: bool = False) -> dict[str, Any]:
        if self.is_gguf:
            return self.gguf.json(file)
        if optional and file not in self.files:
            return {}
        try:
            value = json.loads(self.text(file))
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{file} of {self.name} is not valid JSON: {error}") from None
        if not isinstance(value, dict):
            raise ModelError(f"{file} of {self.name} is not a JSON object.")
        return value


def resolve_model(model: str, revision: str | None, cache_dir: Path, adapter: str | None = None) -> ModelSource:
    """An adapter given as the model finds its base."""
    source = _resolve(model, revision, cache_dir)
    if _is_only_adapter(source.files) and source.named_file is None:
        if adapter:
            raise ModelError(f"{model} is an adapter itself, and only one can be merged. Leave out PROMPTMILL_ADAPTER.")
        config = source.config(ADAPTER_CONFIG)
        advice = f"Give its base as the model, and {model} as PROMPTMILL_ADAPTER."
        if not (base_name := config.fields.get("base_model_name_or_path")):
            raise ModelError(f"{config.origin} has no `base_model_name_or_path`. {advice}")
        try:
            base = _resolve(str(base_name), config.fields.get("revision"), cache_dir)
        except ModelError as error:
            raise ModelError(f"The base of the adapter {model} was not found: {error} {advice}") from None
        return replace(base, adapter=source)
    if adapter is None:
        return source
    lora = _resolve(adapter, None, cache_dir)
    if ADAPTER_CONFIG not in lora.files:
        raise ModelError(f"{adapter} is no PEFT adapter: it lacks {ADAPTER_CONFIG}.")
    return replace(source, adapter=lora)


def _is_only_adapter(files: tuple[str, ...]) -> bool:
    """Some trainers put the base's config.json beside an adapter."""
    return ADAPTER_CONFIG in files and not ("config.json" in files and any(map(_MODEL_WEIGHTS.fullmatch, files)))


def _resolve(model: str, revision: str | None, cache_dir: Path) -> ModelSource:
    path = _local_path(model)
    if revision is not None and path.exists():
        kind = "folder" if path.is_dir() else "file"
        raise ModelError(f"PROMPTMILL_REVISION applies to hub models, and {model} is a {kind}.")
    if path.is_dir():
        files = _files_in(path)
        _refuse_choice_of_gguf(files, f"{model.rstrip('/')}/")
        if _is_only_adapter(files):  # without a trainer's checkpoints below it
            files = tuple(file for file in files if "/" not in file)
        return ModelSource(model, _hash_of_files(path, files, cache_dir.expanduser()), path, files)
    if path.is_file() and is_gguf(path.name):
        files = parts_of(path.name)
        if missing := [file for file in files if not (path.parent / file).is_file()]:
            raise ModelError(f"{model} is a part of a split model, and {missing[0]} is not beside it.")
        unread = ModelSource(model, "", path.parent, files, named_file=files[0])
        return replace(unread, commit=_hash_of_files(path.parent, files, cache_dir.expanduser(), lambda: unread.gguf))
    if path.is_file():
        if not _WEIGHTS_FILE.search(path.name):
            raise ModelError(f"{model} is a file, but no GGUF, safetensors, PyTorch or Keras one.")
        files = _with_text_files_beside(path)
        commit = _hash_of_files(path.parent, files, cache_dir.expanduser())
        return ModelSource(model, commit, path.parent, files, named_file=path.name)
    repository, _, tag = model.partition(":")
    if not _HUB_ID.fullmatch(repository) or Path(repository).suffix in (".pt", ".safetensors", ".h5", ".gguf"):
        raise ModelError(f"There is no model folder or file {model}, and that is not a hub id such as owner/name.")
    source = resolve_repository(repository, revision)
    if not tag:
        _refuse_choice_of_gguf(source.files, f"{repository}:")
        return source
    file = tagged_file(source.files, tag, repository)
    return replace(source, files=parts_of(file), named_file=file)


def _refuse_choice_of_gguf(files: tuple[str, ...], prefix: str) -> None:
    if (models := models_among(files)) and not any(map(_WEIGHTS_FILE.search, files)):
        raise ModelError(f"Name one of the GGUF files, as in {prefix}{models[0]}. There are: {', '.join(models)}.")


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
    snapshot = partial(
        hub.snapshot_download, name, repo_type=repo_type, allow_patterns=["config.json", ADAPTER_CONFIG, "README.md"]
    )
    disable_progress_bars("huggingface_hub.snapshot_download")
    with _hub_errors_explained(name, revision):
        try:
            folder = Path(snapshot(revision=revision, allow_patterns=[], local_files_only=True))
        except hub_errors.LocalEntryNotFoundError:
            folder = Path(snapshot(revision=revision))
        commit = folder.name
        # A cache that was filled file by file has no list of the repository's files.
        if not _cached_listing(name, commit, repo_type) and not _is_whole_model(folder):
            snapshot(revision=commit)  # it stores the list, unless the hub is out of reach
        listing = _cached_listing(name, commit, repo_type)
    return ModelSource(name, commit, folder, tuple(listing) or _files_in(folder), repo_type, listed_bytes=listing)


def _local_path(name: str) -> Path:
    with suppress(RuntimeError):  # an unknown ~name
        return Path(name).expanduser()
    return Path(name)


def _cached_listing(name: str, commit: str, repo_type: str) -> dict[str, int]:
    with suppress(hub_errors.CachedRepoTreeNotFoundError):
        return {file.path: file.size for file in hub.get_cached_repo_tree(name, revision=commit, repo_type=repo_type)}
    return {}


def _is_whole_model(folder: Path) -> bool:
    files = set(_files_in(folder))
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


def _files_in(folder: Path) -> tuple[str, ...]:
    relative = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return tuple(sorted(path.as_posix() for path in relative if not path.parts[0].startswith(".")))


def _with_text_files_beside(file: Path) -> tuple[str, ...]:
    beside = (path.name for path in file.parent.iterdir() if path.is_file() and path.suffix != ".py")
    return tuple(sorted({file.name, *filter(_TEXT_FILE.search, beside)}))


def _hash_of_files(folder: Path, files: tuple[str, ...], cache_dir: Path, check: Callable[[], object] = bool) -> str:
    """Equal folders on different machines get equal hashes. Reading gigabytes is slow, so the answer is kept,
    and `check` may first refuse the files."""
    read = files if all(map(is_gguf, files)) else (f for f in files if _WEIGHTS_FILE.search(f) or _TEXT_FILE.search(f))
    paths = {file: folder / file for file in read}
    states = [(str(path.resolve()), (stat := path.stat()).st_size, stat.st_ctime_ns) for path in paths.values()]
    memo = cache_dir / "folders" / hashlib.sha256(repr((list(paths), states)).encode()).hexdigest()
    with suppress(OSError):
        if len(known := memo.read_text()) == 40:
            return known
    check()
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
