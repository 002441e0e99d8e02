"""The Python API's one object. Every call is a recipe, so it has a recipe's checks and cache."""

import json
import os
import secrets
import tempfile
import warnings
import weakref
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Self, TypeVar, overload

from promptmill.client.connection import Client, Object, batch_path
from promptmill.client.errors import BadInput, PromptmillError, PromptmillWarning
from promptmill.client.following import error_lines, follow, wait_until_started
from promptmill.client.functions.loading import Functions
from promptmill.client.outputs import Output, save_learned
from promptmill.client.paths import PathName, user_path
from promptmill.client.private import default_encoder, private_service
from promptmill.client.python.arguments import as_recipe, as_settings, write_rows
from promptmill.client.python.notices import Notices, log_accounts, shortcomings
from promptmill.client.python.tables import Table, as_table
from promptmill.client.recipes import RecipeInput, checked_recipe, open_recipe, sharing_cells
from promptmill.client.submission import default_model, submit_input
from promptmill.core.outcomes import RequestError
from promptmill.core.records import ENDED_STATUSES
from promptmill.files.records import column_key
from promptmill.pipeline.document import Document
from promptmill.pipeline.inputs import input_rows
from promptmill.pipeline.rows import identity
from promptmill.pipeline.spec import Recipe, parse_recipe
from promptmill.pipeline.steps.embed import DEFAULT_COLUMN
from promptmill.pipeline.vector_cells import from_base64

Rows = TypeVar("Rows")
Dicts = list[dict[str, Any]]

_POSITION = "promptmill: input row"
_OWN_FORMAT = {"input_format": "jsonl", "encoding": "utf-8"}


def start(model: PathName | None = None, *, data_dir: PathName | None = None, **settings: Any) -> "Mill":
    """Starts a service on this machine and waits until it has loaded the model. The cache is kept in `data_dir`.

    Beside the service's settings it takes `encoder`, the embedding model, which is loaded when a call needs it.
    """
    notices, encoder = Notices(), settings.pop("encoder", None)
    with notices.call(), ExitStack() as stack:
        chosen = as_settings({"model": model, "data_dir": data_dir, **settings})
        # With a provider, the default model may never be used, so it is loaded only when it is.
        needs_model = "model" in chosen.model_fields_set or not chosen.provider
        chosen = sharing_cells(chosen)
        client = stack.enter_context(private_service(chosen, None, notices.reporter, needs_model=needs_model))
        wait_until_started(client)
        own_encoder = os.fspath(encoder) if encoder else default_encoder(chosen)
        return Mill(client, chosen.model, notices, stack.pop_all(), own_encoder, chosen.cache_dir)


def connect(url: str, api_key: str | None = None) -> "Mill":
    """Uses a running service. The key defaults to PROMPTMILL_API_KEY."""
    notices = Notices()
    with notices.call(), ExitStack() as stack:
        key = api_key or os.environ.get("PROMPTMILL_API_KEY")
        client = stack.enter_context(closing(Client(url, key, notices.reporter)))
        return Mill(client, default_model(client), notices, stack.pop_all())


class Mill:
    """From `start` or `connect`. It closes after a `with` block, or else when it is collected or Python exits."""

    def __init__(
        self,
        client: Client,
        model: str,
        notices: Notices,
        resources: ExitStack,
        encoder: str | None = None,
        cache_dir: Path | None = None,
    ) -> None:
        self._client, self._model, self._encoder, self._notices = client, model, encoder, notices
        self._cache_dir = cache_dir
        self._close = weakref.finalize(self, _close_unless_forked, resources, os.getpid())
        self._results: defaultdict[str, set[int]] = defaultdict(set)  # by call, a hash of each row's new cells
        self._last_learned: Object | None = None  # the manifest of the last call with `learn`
        self.last_report: Object | None = None
        """Of the last call that labelled rows: their counts, and with `gold` the accuracy."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._close()

    @overload
    def generate(self, rows: PathName, prompt: str | None = None, *, into: str, **fields: Any) -> Dicts: ...
    @overload
    def generate(self, rows: Rows, prompt: str | None = None, *, into: str, **fields: Any) -> Rows: ...
    def generate(self, rows: Any, prompt: str | None = None, *, into: str, **fields: Any) -> Any:
        """Adds the column `into`, with the model's answer to each row's prompt. `schema` may be a pydantic class."""
        with self._notices.call("generate"):
            result, manifest = self._one_step("generate", rows, {"into": into, "prompt": prompt, **fields})
        return _with_warning(result, manifest)

    @overload
    def decide(self, rows: PathName, prompt: str | None = None, *, into: str, **fields: Any) -> Dicts: ...
    @overload
    def decide(self, rows: Rows, prompt: str | None = None, *, into: str, **fields: Any) -> Rows: ...
    def decide(self, rows: Any, prompt: str | None = None, *, into: str, **fields: Any) -> Any:
        """Adds the probability of yes, the likeliest of `labels`, or the expected score on a `scale`."""
        with self._notices.call("decide"):
            result, manifest = self._one_step("decide", rows, {"into": into, "prompt": prompt, **fields})
        return _with_warning(result, manifest)

    @overload
    def embed(self, rows: PathName, text: str, *, into: str = ..., **fields: Any) -> Dicts: ...
    @overload
    def embed(self, rows: Rows, text: str, *, into: str = ..., **fields: Any) -> Rows: ...
    def embed(self, rows: Any, text: str, *, into: str = DEFAULT_COLUMN, **fields: Any) -> Any:
        """Adds each row's vector, as an array of float32. `text` is a column or a template."""
        with self._notices.call("embed"):
            result, manifest = self._one_step("embed", rows, {"into": into, "text": text, **fields})
        return _with_warning(result, manifest)

    @overload
    def run(self, recipe: PathName | Mapping[str, Any], rows: PathName | None = None) -> Dicts: ...
    @overload
    def run(self, recipe: PathName | Mapping[str, Any], rows: Rows) -> Rows: ...
    def run(self, recipe: PathName | Mapping[str, Any], rows: Any = None) -> Any:
        """Returns the rows that reach the recipe's end. One that begins with `sample` needs no input."""
        with self._notices.call():
            functions = Functions()
            given = (
                user_path(recipe) if isinstance(recipe, str | os.PathLike) else as_recipe(functions.named_in(recipe))
            )
            functions.load(document := open_recipe(given))
            if rows is None or isinstance(rows, str | os.PathLike):
                name = None if rows is None else str(user_path(rows))
                with checked_recipe(document, name, self._client.reporter, functions, self._cache_dir) as checked:
                    result, manifest = self._rows_of(checked)
            else:
                table = as_table(rows)
                parsed = _parsed(document, table.columns if len(table) else None)
                columns = parsed.columns_written(table.columns)
                result, manifest = self._on_table(document, functions, table, table.columns, columns)
        return _with_warning(result, manifest)

    def save_learning(self, stem: PathName) -> dict[str, str]:
        """Writes the last `learn`'s files as `run -o STEM` would, and returns their paths as `review` and `learner`."""
        with self._notices.call():
            if self._last_learned is None:
                raise BadInput("No call of this mill has had `learn` yet.")
            return save_learned(self._client, self._last_learned, Output(user_path(stem), "csv", False, False))

    def _one_step(self, kind: str, rows: Any, fields: Object) -> tuple[Any, Object | None]:
        fields, functions = {name: value for name, value in fields.items() if value is not None}, Functions()
        whole = {name: fields.pop(name) for name in ("seed", "input") if name in fields}
        given = functions.named_in(whole | {"steps": [{kind: fields | {"keep_failed": True}}]})
        functions.load(document := open_recipe(as_recipe(given)))
        recipe = _parsed(document, None)
        if isinstance(rows, str | os.PathLike):
            path = str(user_path(rows))
            with checked_recipe(document, path, self._client.reporter, cache_dir=self._cache_dir) as checked:
                found = input_rows(recipe, checked.path, checked.summary.filename, bool(checked.summary.invalid_rows))
                rows = [row.cells for row in found]
        table, made, results = as_table(rows), recipe.columns_made(), self._results[identity(document.data)]
        # A notebook's cell that is run again hands in its own result.
        hashes = _hashes if kind != "embed" else _vector_hashes
        is_repeat = fields.get("samples", 1) == 1 and {*made} <= {*table.columns} and hashes(table, made) <= results
        own = [name for name in table.columns if not (is_repeat and name in made)]
        _parsed(document, own if len(table) else None)
        result = self._on_table(
            document, functions, table, _read_columns(recipe, own), list(dict.fromkeys([*table.columns, *made]))
        )
        results |= hashes(as_table(result[0]), made)
        return result

    def _on_table(
        self, document: Document, functions: Functions, table: Table, sent: list[str], columns: list[str]
    ) -> tuple[Any, Object | None]:
        recipe, rows, manifest = _parsed(document, None), list[Object](), None
        if len(table):
            reading = recipe.input.model_dump(include={"limit", "skip_invalid"}) if recipe.input else {}
            document = replace(document, data=document.data | {"input": reading | _OWN_FORMAT})
            with tempfile.TemporaryDirectory(prefix="promptmill-rows-") as folder:
                path = Path(folder, "rows.jsonl")
                write_rows(table, sent, _read_columns(recipe, sent), path)
                with checked_recipe(document, str(path), self._client.reporter, functions) as checked:
                    rows, manifest = self._rows_of(checked, input_rows=_POSITION)
        made = {*recipe.columns_made(), *["messages"] * bool(recipe.output and recipe.output.messages)}
        added = {name: [row.get(name) for row in rows] for name in columns if name in made or name not in table.columns}
        return table.rebuilt([row[_POSITION] for row in rows], added, columns), manifest

    def _rows_of(self, checked: RecipeInput, **query: str) -> tuple[Dicts, Object | None]:
        """Each call is a new batch. The cache makes that cheap."""
        if not self._close.alive:
            raise PromptmillError("This mill is closed. `promptmill.start` or `promptmill.connect` gives another.")
        client, model = self._client, checked.model or self._model
        if encoder := self._encoder:
            checked.name_encoder(lambda: encoder)
        client.serve(checked.models(model))
        wait_until_started(client)
        batch = submit_input(client, checked, model, secrets.token_hex(16))
        path = batch_path(batch["id"])
        try:
            batch = follow(client, batch, warn_of_thinking=checked.leaves_thinking_open, functions=checked.functions)
        finally:
            if batch["status"] not in ENDED_STATUSES:
                client.give_up(path)
        if batch["status"] != "completed":
            ending = f"{batch['id']} ended as {batch['status']}. The same call goes on from there."
            raise PromptmillError(" ".join([*error_lines(batch), ending]))
        with tempfile.TemporaryFile() as export:
            client.download(f"{path}/export", export, base64_vectors=True, **query)
            export.seek(0)
            manifest = client.get(f"{path}/manifest")
            self.last_report = manifest["labels"] or self.last_report
            self._last_learned = manifest if "learning" in (manifest["labels"] or ()) else self._last_learned
            return _read_rows(export, checked.recipe), manifest


def _read_rows(export: IO[bytes], recipe: Recipe) -> Dicts:
    rows, vectors = list(map(json.loads, export)), {column_key(step.embed.into) for step in recipe.steps if step.embed}
    for row in rows if vectors else ():
        row |= {name: from_base64(cell).copy() for name, cell in row.items() if _is_packed(name, cell, vectors)}
    return rows


def _is_packed(name: str, cell: Any, vectors: set[str]) -> bool:
    return isinstance(cell, str) and column_key(name) in vectors


def _close_unless_forked(resources: ExitStack, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        resources.close()


def _parsed(document: Document, columns: list[str] | None) -> Recipe:
    try:
        recipe = parse_recipe(document.data)
        recipe.check_columns(columns)
    except RequestError as error:
        raise BadInput(document.explain(error)) from None
    return recipe


def _read_columns(recipe: Recipe, columns: list[str]) -> list[str]:
    names = recipe.columns_read(optional=True)
    return columns if names is None else [name for name in columns if column_key(name) in map(column_key, names)]


def _hashes(table: Table, columns: list[str]) -> set[int]:
    return {hash(repr(cells)) for cells in table.records(columns)} if len(table) else set()


def _vector_hashes(table: Table, columns: list[str]) -> set[int]:
    """Spelling out every vector would take longer than making it."""
    cells = table.vectors(*columns) if len(table) else ()
    return {hash(cell.tobytes() if hasattr(cell, "tobytes") else str(cell is None)) for cell in cells}


def _with_warning(result: Rows, manifest: Object | None) -> Rows:
    if manifest:
        log_accounts(manifest)
        if message := shortcomings(manifest):
            warnings.warn(message, PromptmillWarning, stacklevel=3)
    return result
