"""Column types that accept any Python value on both databases, and the database's clock."""

import json
from typing import Any

from sqlalchemy import Dialect, Double, Integer, Text, TypeDecorator
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from promptmill.core.fields import UNSTORABLE
from promptmill.core.records import Tally

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_decode = json.JSONDecoder().raw_decode  # for a short text, far quicker than `loads`


class SafeText(TypeDecorator[str]):
    """Text in which NUL and lone surrogates, which a database would refuse, become U+FFFD."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else UNSTORABLE.sub("\ufffd", value)


class Json(TypeDecorator[Any]):
    """JSON kept as ASCII text: unlike JSONB it holds NUL and lone surrogates. NaN and infinities become null."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        if isinstance(value, Encoded):
            return value.text
        return None if value is None else to_json(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else _decode(value)[0]


class JsonTally(Json):
    cache_ok = True

    def process_bind_param(self, value: Tally | None, dialect: Dialect) -> str | None:
        return None if value is None else to_json(vars(value))

    def process_result_value(self, value: str | None, dialect: Dialect) -> Tally | None:
        return None if value is None else Tally(**json.loads(value))


class Encoded(dict[str, Any]):
    """A large object whose JSON is made now, so that no transaction waits for it."""

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        members = (f"{to_json(name)}:{_item_by_item(value)}" for name, value in fields.items())
        self.text = f"{{{','.join(members)}}}"


def _item_by_item(value: Any) -> str:
    """One call of the encoder holds the GIL throughout, which could outlast a lease."""
    return f"[{','.join(map(to_json, value))}]" if isinstance(value, list) else to_json(value)


def to_json(value: Any) -> str:
    try:
        return _encode(value)
    except ValueError:
        return to_json(json.loads(json.dumps(value), parse_constant=lambda _: None))


class StoredBytes(FunctionElement[int]):
    """Of a `Json` or binary column."""

    type = Integer()
    inherit_cache = True


@compiles(StoredBytes)
def _stored_bytes(element: StoredBytes, compiler: SQLCompiler, **options: Any) -> str:
    name = "length" if compiler.dialect.name == "sqlite" else "octet_length"  # which does not read the value
    return f"{name}({compiler.process(element.clauses, **options)})"


class _Now(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(_Now)
def _now(element: _Now, compiler: SQLCompiler, **options: Any) -> str:
    if compiler.dialect.name == "sqlite":
        return "((julianday('now') - 2440587.5) * 86400.0)"
    return "date_part('epoch', clock_timestamp())"


# Unix seconds by the database's clock, so that machines whose clocks differ agree on leases.
NOW = _Now()
