"""Values that typed tables find hard."""

from datetime import date, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
from hypothesis import strategies as st

TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}
    for name, properties in {
        "tide": {"port": {"type": "string", "enum": ["港町", "Åby"]}},
        "fare": {"zone": {"type": "integer", "minimum": 1}},
    }.items()
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text("ab"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=4,
)


def _case(kind, value, read_as=None):
    return pa.array([value, None], kind), value if read_as is None else read_as


_TEXTS, _VIEWS = pa.array(["a", None]), pa.array(["a", None], pa.string_view())
# A column of one value and a null, and that value as a template sees it.
ARROW_TYPES = {
    "string_view": _case(pa.string_view(), "more than twelve bytes"),
    "large_string": _case(pa.large_string(), "a"),
    "list_of_views": _case(pa.large_list(pa.string_view()), ["a", None]),
    "struct_of_views": _case(pa.struct({"a": pa.string_view()}), {"a": "b"}),
    "list_view": _case(pa.list_view(pa.float32()), [0.1, 19.99]),
    "large_list_view": _case(pa.large_list_view(pa.int8()), [1]),
    "fixed_size_list": _case(pa.list_(pa.float32(), 2), [0.1, 19.99]),
    "float32": _case(pa.float32(), 19.99),
    "float16": (pa.array([0.1, None]).cast(pa.float16()), 0.1),
    "uint64": _case(pa.uint64(), 2**64 - 1),
    "decimal32": _case(pa.decimal32(5, 2), Decimal("1.10"), "1.10"),
    "decimal256": _case(pa.decimal256(40, 10), Decimal(0), "0.0000000000"),
    "date64": _case(pa.date64(), date(2024, 2, 29), "2024-02-29"),
    "duration": _case(pa.duration("ns"), timedelta(hours=1), "1:00:00"),
    "map": _case(pa.map_(pa.string(), pa.float32()), {"a": 0.1}),
    "map_of_numbers": _case(pa.map_(pa.int8(), pa.string()), [(1, "a")], [[1, "a"]]),
    "null": _case(pa.null(), None),
    "dictionary": (_TEXTS.dictionary_encode(), "a"),
    "dictionary_of_floats": (pa.array([0.1, None], pa.float32()).dictionary_encode(), 0.1),
    "list_of_dictionaries": _case(pa.list_(pa.dictionary(pa.int32(), pa.string())), ["a"]),
    "run_end": (pa.RunEndEncodedArray.from_arrays([1, 2], _TEXTS), "a"),
    "run_end_of_views": (pa.RunEndEncodedArray.from_arrays([1, 2], _VIEWS), "a"),
    "union": (pa.UnionArray.from_sparse(pa.array([1, 0], pa.int8()), [pa.array([1, None]), _TEXTS]), "a"),
    "json": _case(pa.json_(), '{"a": null}', {"a": None}),
    "uuid": _case(pa.uuid(), UUID(int=1).bytes, str(UUID(int=1))),
    "bool8": _case(pa.bool8(), 1, True),
    "tensor": _case(pa.fixed_shape_tensor(pa.float32(), [2]), [0.1, 0.2]),
    "opaque": _case(pa.opaque(pa.string(), "ltree", "postgres"), "a.b"),
}
