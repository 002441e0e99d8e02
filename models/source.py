"""Where a model's files are: a folder, a single file, or one commit of a hub repository."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptmill.core.providers import provider_name_in
from promptmill.models import hub_files
from promptmill.models.config import Config
from promptmill.models.errors import ModelError
from promptmill.models.gguf.files import is_gguf, models_among, parts_of, tagged_file
from promptmill.models.local_files import WEIGHTS_FILE, files_in, hash_of_files, model_files, with_text_files_beside

if TYPE_CHECKING:
    from promptmill.models.gguf.model import GgufModel

ADAPTER_CONFIG = "adapter_config.json"
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_MODEL_WEIGHTS = re.compile(r"(pytorch_)?model[^/]*\.(safetensors|bin)")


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
            hub_files.download(self.name, file, self.commit, self.repo_type)
        return self.folder / file

    def must_fetch(self, file: str) -> bool:
        return self.repo_type is not None and not (self.folder / file).exists()

    def size_bytes(self, file: str) -> int:
        return self.listed_bytes[file] if file in self.listed_bytes else self.path(file).stat().st_size

    def may_lack(self, file: str) -> bool:
        """Whether the hub may have the file, although it is not among `files`."""
        if not self.repo_type or self.listed_bytes or self.is_gguf:
            return False
        return not hub_files.was_looked_up(self.name, file, self.commit, self.repo_type)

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
    path = local_path(model)
    if revision is not None and path.exists():
        kind = "folder" if path.is_dir() else "file"
        raise ModelError(f"PROMPTMILL_REVISION applies to hub models, and {model} is a {kind}.")
    if path.is_dir():
        files = files_in(path)
        _refuse_choice_of_gguf(files, f"{model.rstrip('/')}/")
        if _is_only_adapter(files):  # without a trainer's checkpoints below it
            files = tuple(file for file in files if "/" not in file)
        return ModelSource(model, hash_of_files(path, model_files(files), cache_dir.expanduser()), path, files)
    if path.is_file() and is_gguf(path.name):
        files = parts_of(path.name)
        if missing := [file for file in files if not (path.parent / file).is_file()]:
            raise ModelError(f"{model} is a part of a split model, and {missing[0]} is not beside it.")
        unread = ModelSource(model, "", path.parent, files, named_file=files[0])
        return replace(unread, commit=hash_of_files(path.parent, files, cache_dir.expanduser(), lambda: unread.gguf))
    if path.is_file():
        if not WEIGHTS_FILE.search(path.name):
            raise ModelError(f"{model} is a file, but no GGUF, safetensors, PyTorch or Keras one.")
        files = with_text_files_beside(path)
        commit = hash_of_files(path.parent, files, cache_dir.expanduser())
        return ModelSource(model, commit, path.parent, files, named_file=path.name)
    if provider := provider_name_in(model):
        raise ModelError(f"{model} is of a provider that is not declared. Give PROMPTMILL_PROVIDER {provider}=URL.")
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
    if (models := models_among(files)) and not any(map(WEIGHTS_FILE.search, files)):
        raise ModelError(f"Name one of the GGUF files, as in {prefix}{models[0]}. There are: {', '.join(models)}.")


def resolve_tokenizer(tokenizer: str) -> ModelSource:
    """A local one gets no commit, so that the weights beside it are not read."""
    path = local_path(tokenizer)
    if path.is_dir():
        return ModelSource(tokenizer, "", path, files_in(path))
    if path.is_file():
        return ModelSource(tokenizer, "", path.parent, with_text_files_beside(path), named_file=path.name)
    if not _HUB_ID.fullmatch(tokenizer) or path.suffix == ".json":
        raise ModelError(f"There is no file or folder {tokenizer}, and that is not a hub id. See PROMPTMILL_TOKENIZER.")
    return resolve_repository(tokenizer)


def resolve_repository(name: str, revision: str | None = None, repo_type: str = "model") -> ModelSource:
    folder, listing = hub_files.find_snapshot(name, revision, repo_type, ("config.json", ADAPTER_CONFIG, "README.md"))
    return ModelSource(name, folder.name, folder, tuple(listing) or files_in(folder), repo_type, listed_bytes=listing)


def fully_listed(source: ModelSource) -> ModelSource:
    """With the files that the hub has and the cache lacks, if the hub can be reached."""
    _, listing = hub_files.find_snapshot(source.name, source.commit, "model", ("config.json",), needs_list=True)
    return replace(source, files=tuple(listing) or source.files, listed_bytes=listing)


def local_path(name: str) -> Path:
    with suppress(RuntimeError):  # an unknown ~name
        return Path(name).expanduser()
    return Path(name)
