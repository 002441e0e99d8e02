"""Uploads and result files. They are kept in SQL, in chunks, so that any API process can serve any of them."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, delete, insert, or_, select, true, update

from promptmill.core.ids import new_id
from promptmill.core.records import File
from promptmill.ledger import idempotency
from promptmill.ledger.columns import NOW
from promptmill.ledger.database import Database, now
from promptmill.ledger.reading import Span, read, read_first, selecting, within
from promptmill.ledger.tables import file_chunks, files

CHUNK_BYTES = 2**20
MAX_EXPIRY_S = 10 * 365 * 86400
_CHUNKS_PER_DELETE = 8

VISIBLE = files.c.complete & ~files.c.deleted & or_(files.c.expires_at.is_(None), files.c.expires_at > NOW)


class FileGone(Exception):
    """The file was purged while it was being read or written."""


def find(connection: Connection, file_id: str, *, even_hidden: bool = False) -> File | None:
    return read_first(
        connection, File, selecting(File, files).where(files.c.id == file_id, true() if even_hidden else VISIBLE)
    )


def listed(connection: Connection, span: Span, purpose: str | None) -> list[File]:
    query = selecting(File, files).where(VISIBLE, files.c.purpose == purpose if purpose else true())
    return read(connection, File, within(connection, query, files, span))


def store(database: Database, pieces: Iterable[bytes], filename: str, purpose: str) -> str:
    """Stores the bytes a chunk per transaction. The file stays hidden until `publish`."""
    file_id, digest, size_bytes = new_id("file-"), hashlib.sha256(), 0
    this_file = update(files).where(files.c.id == file_id)
    with database.write() as connection:
        connection.execute(insert(files).values(id=file_id, filename=filename, purpose=purpose, created_at=NOW))
    try:
        for position, chunk in enumerate(_chunked(pieces)):
            digest.update(chunk)
            size_bytes += len(chunk)
            with database.write() as connection:
                connection.execute(insert(file_chunks), {"file_id": file_id, "position": position, "data": chunk})
                connection.execute(this_file.values(bytes=size_bytes))
        with database.write() as connection:
            connection.execute(this_file.values(sha256=digest.hexdigest()))
    except Exception:
        purge(database, file_id)  # at once, as the cause may be a full disk
        raise
    return file_id


def publish(connection: Connection, file_id: str, expires_after_s: int | None) -> None:
    created_at = now(connection)
    expires_at = None if expires_after_s is None else created_at + expires_after_s
    changes = {"complete": True, "created_at": created_at, "expires_at": expires_at}
    connection.execute(update(files).where(files.c.id == file_id).values(changes))


def hide(connection: Connection, *file_ids: str | None) -> None:
    """`retention` purges a hidden file once no batch is reading it."""
    connection.execute(update(files).where(files.c.id.in_(file_ids)).values(deleted=True))


def purge(database: Database, file_id: str) -> None:
    its_chunks = file_chunks.c.file_id == file_id
    some = select(file_chunks.c.position).where(its_chunks).limit(_CHUNKS_PER_DELETE).correlate(None)
    while True:
        with database.write() as connection:
            if not connection.execute(delete(file_chunks).where(its_chunks, file_chunks.c.position.in_(some))).rowcount:
                connection.execute(delete(files).where(files.c.id == file_id))
                return idempotency.forget(connection, file_id)


def read_chunks(database: Database, file_id: str) -> Iterator[bytes]:
    """Holds no connection between chunks, so a slow download holds up nobody."""
    with database.read() as connection:
        size_bytes = connection.scalar(select(files.c.bytes).where(files.c.id == file_id))
    if size_bytes is None:
        raise FileGone(file_id)
    query = select(file_chunks.c.data).where(file_chunks.c.file_id == file_id)
    for position in range(-(-size_bytes // CHUNK_BYTES)):
        with database.read() as connection:
            chunk = connection.scalar(query.where(file_chunks.c.position == position))
        if chunk is None:
            raise FileGone(file_id)
        yield chunk


@contextmanager
def spooled(database: Database, file_id: str) -> Iterator[Path]:
    """A copy on disk."""
    with tempfile.NamedTemporaryFile(prefix="promptmill-") as copy:
        copy.writelines(read_chunks(database, file_id))
        copy.flush()
        yield Path(copy.name)


def _chunked(pieces: Iterable[bytes]) -> Iterator[bytes]:
    held = bytearray()
    for piece in pieces:
        held += piece
        while len(held) >= CHUNK_BYTES:
            yield bytes(held[:CHUNK_BYTES])
            del held[:CHUNK_BYTES]
    if held:
        yield bytes(held)
