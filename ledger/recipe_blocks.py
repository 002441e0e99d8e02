"""What a running recipe keeps with its checkpoint: blocks of text, in order under each name."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, bindparam, delete, insert, select

from promptmill.ledger import recipe_calls
from promptmill.ledger.database import Database
from promptmill.ledger.tables import recipe_blocks

_BLOCKS_AT_ONCE = 4  # one can take megabytes
_BLOCK = recipe_blocks.c
_NEXT = (
    select(_BLOCK.number, _BLOCK.data)
    .where(_BLOCK.batch_id == bindparam("batch"), _BLOCK.name == bindparam("named"), _BLOCK.number > bindparam("after"))
    .order_by(_BLOCK.number)
    .limit(_BLOCKS_AT_ONCE)
)


def add(connection: Connection, batch_id: str, blocks: Sequence[tuple[str, str]]) -> None:
    """Each has its name and its text."""
    if blocks:
        new = [{"batch_id": batch_id, "name": name, "data": data} for name, data in blocks]
        connection.execute(insert(recipe_blocks), new)


def named(database: Database, batch_id: str, name: str) -> Iterator[str]:
    """Holds no connection between blocks."""
    after = 0
    while True:
        with database.read() as connection:
            found = connection.execute(_NEXT, {"batch": batch_id, "named": name, "after": after}).all()
        yield from (data for _, data in found)
        if len(found) < _BLOCKS_AT_ONCE:
            return
        after = found[-1].number


def remove_some(connection: Connection, batch_id: str, spared: str | None = None) -> bool:
    """Or some of the batch's calls, which last as long. Whether there were any. `spared` begins the names to leave."""
    if recipe_calls.remove_some(connection, batch_id):
        return True
    unwanted = [_BLOCK.batch_id == batch_id, *([~_BLOCK.name.startswith(spared)] if spared else [])]
    some = select(_BLOCK.number).where(*unwanted).limit(4 * _BLOCKS_AT_ONCE).correlate(None)
    return bool(connection.execute(delete(recipe_blocks).where(_BLOCK.number.in_(some))).rowcount)
