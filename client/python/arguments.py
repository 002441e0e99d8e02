"""A caller's Python values as the settings and the JSON that a service takes."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from promptmill.client.errors import BadInput
from promptmill.client.python.schemas import schema_of
from promptmill.client.python.tables import Table
from promptmill.core.settings import Settings
from promptmill.core.validation import suggestion
from promptmill.files.values import as_json, json_text

_CHOSEN_FOR_A_PRIVATE_SERVICE = {"host", "port", "api_key", "allow_no_key", "allowed_hosts"}


def as_settings(given: dict[str, Any]) -> Settings:
    known = [name for name in Settings.model_fields if name not in _CHOSEN_FOR_A_PRIVATE_SERVICE]
    if unknown := [name for name in given if name not in known]:
        raise BadInput(f"`{unknown[0]}` is not a setting of `start`.{suggestion(unknown[0], known)}")
    plain: dict[str, Any] = {name: _path_as_text(value) for name, value in given.items() if value is not None}
    try:
        return Settings(**plain)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        raise BadInput(f"{f'`{name}`' if name in plain else f'PROMPTMILL_{name.upper()}'}: {fault['msg']}.") from None


def as_recipe(value: Mapping[str, Any]) -> Any:
    try:
        return json.loads(json.dumps(value, default=_in_a_recipe))
    except (TypeError, ValueError, RecursionError) as error:
        raise BadInput(f"A recipe's fields hold only what JSON can: {error}.") from None


def write_rows(table: Table, columns: list[str], needed: list[str], path: Path) -> None:
    """A cell that JSON cannot hold, such as an image, is sent as null unless its column is `needed`."""
    with path.open("wb") as file:
        for number, cells in enumerate(table.records(columns), 1):
            members = []
            for name, cell in cells.items():
                try:
                    text = json_text(as_json(cell)).encode()
                except (TypeError, ValueError, RecursionError) as error:
                    if name in needed:
                        raise BadInput(f"Row {number} has no text or JSON in `{name}`: {error}") from None
                    text = b"null"
                members.append(json.dumps(name).encode() + b":" + text)
            file.write(b"{" + b",".join(members) + b"}\n")


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _in_a_recipe(value: Any) -> Any:
    return schema_of(value) if isinstance(value, type) and issubclass(value, BaseModel) else as_json(value)
