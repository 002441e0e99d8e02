"""The uploads that a recipe's steps name. A name is only ever a file's id here, and never a path."""

from collections.abc import Iterator
from typing import Any

from promptmill.core.outcomes import RequestError
from promptmill.core.records import File, Json
from promptmill.core.validation import shown
from promptmill.files.records import InputError
from promptmill.ledger import files
from promptmill.ledger.database import Database
from promptmill.pipeline.other_files import FileUse
from promptmill.pipeline.spec import Recipe


def described_files(recipe: Recipe, database: Database) -> list[Json]:
    """For the manifest. Raises RequestError if one is not there."""
    described = []
    for named, use in recipe.other_files():
        if (file := _find(database, file_id := use.file, even_hidden=False)) is None:
            param = use.param(named.path)
            message = f"Invalid `{param}`: there is no file {shown(file_id)}. Upload it to /v1/files, and give its id."
            raise RequestError(message, param=param, code="file_not_found")
        described.append({"step": named.name, "filename": file.filename, "sha256": file.sha256, "column": use.column})
    return described


def read_upload(database: Database, use: FileUse) -> Iterator[Any]:
    """Raises InputError. Deleting a file only hides it while a batch needs it."""
    if (file := _find(database, use.file, even_hidden=True)) is None:
        raise InputError(f"the file {use.file} has been deleted")
    with files.spooled(database, use.file) as path:
        yield from use.read(path, file.filename)


def _find(database: Database, file_id: str, even_hidden: bool) -> File | None:
    with database.read() as connection:
        return files.find(connection, file_id, even_hidden=even_hidden)
