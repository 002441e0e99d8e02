"""Any text in a Postgres database that is not UTF-8, such as LATIN1.

What the encoding has is stored as it is. Any other character is stored as U+001A and six hex digits.
That happens in the driver, so it covers every column and every comparison for equality.
"""

import re
from contextlib import suppress
from functools import cache
from typing import Any

from psycopg import Connection, sql
from psycopg.abc import Buffer
from psycopg.adapt import Dumper, Loader

_HOLD_ALL_TEXT = ("UTF8", "SQL_ASCII")  # the second stores whatever bytes it is given
_CODE_POINT = "(?:0[0-9a-f]|10)[0-9a-f]{4}"
_ESCAPE = re.compile(f"\x1a({_CODE_POINT})")
_MAY_NEED_ESCAPE = re.compile(f"[^\x00-\x7f]|\x1a(?={_CODE_POINT})")


def hold_all_text(connection: Connection[Any]) -> None:
    """The connection speaks UTF-8, and goes on doing so if its database can hold that."""
    encoding = connection.info.parameter_status("server_encoding")
    if encoding in _HOLD_ALL_TEXT:
        return
    connection.execute(sql.SQL("SET client_encoding = {}").format(encoding))
    codec = connection.info.encoding

    class Escaping(Dumper):
        def dump(self, text: str) -> bytes:
            return _MAY_NEED_ESCAPE.sub(lambda found: _stored(found[0], codec), text).encode(codec)

    class Unescaping(Loader):
        def load(self, data: Buffer) -> str:
            return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), str(data, codec))

    connection.adapters.register_dumper(str, Escaping)
    connection.adapters.register_loader("text", Unescaping)


@cache
def _stored(character: str, codec: str) -> str:
    with suppress(UnicodeError):
        if not character.isascii() and character.encode(codec).decode(codec) == character:
            return character
    return f"\x1a{ord(character):06x}"
