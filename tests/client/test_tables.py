"""Rows of each kind keep what they had, and take whatever a schema's answers may hold."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptmill import BadInput
from promptmill.client.python.arguments import write_rows
from promptmill.client.python.tables import as_table
from tests.files.samples import ARROW_TYPES, JSON, TOOLS

ROWS = [
    {"text": "a", "count": 2**60, "when": datetime(2024, 2, 29, tzinfo=UTC), "tags": ["x"], "price": Decimal("1.10")},
    {"text": None, "count": None, "when": None, "tags": None, "price": None},
]
KINDS = {
    "list": (list, list),
    "pandas": (lambda rows: pa.Table.from_pylist(rows).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get), None),
    "polars": (pl.DataFrame, pl.DataFrame.to_dicts),
    "arrow": (pa.Table.from_pylist, pa.Table.to_pylist),
    "datasets": (datasets.Dataset.from_list, lambda dataset: dataset.with_format("arrow")[:].to_pylist()),
}


def sent(rows, folder, needed=None):
    table = as_table(rows)
    write_rows(table, table.columns, table.columns if needed is None else needed, folder / "rows.jsonl")
    return [json.loads(line) for line in (folder / "rows.jsonl").read_bytes().splitlines()]


def decoded(found, value):
    """Where a column's values share no type, they are JSON text."""
    if isinstance(found, list) and isinstance(value, list):
        return list(map(decoded, found, value))
    return json.loads(found) if isinstance(found, str) and found != value else found


@pytest.mark.parametrize("name", ARROW_TYPES)
def test_an_arrow_column_of_any_type_is_sent_and_kept(name, tmp_path):
    column, value = ARROW_TYPES[name]
    table = pa.concat_tables([pa.table({"x": column})] * 2)[1:]
    assert sent(table, tmp_path) == [{"x": None}, {"x": value}, {"x": None}]
    result = as_table(table).rebuilt([1, 1, 2], {"new": [1, 2, 3]}, ["x", "new"])
    assert result["x"].type == column.type
    assert [row["x"] for row in sent(result, tmp_path)] == [value, value, None]
    assert len(as_table(table).rebuilt([], {"new": []}, ["x", "new"])) == 0


@pytest.mark.parametrize("kind", [pa.float32(), pa.float16()], ids=str)
@pytest.mark.parametrize(
    "convert",
    [
        pl.from_arrow,
        datasets.Dataset,
        pa.Table.to_pandas,
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        lambda table: table.to_pandas(types_mapper={pa.float32(): pd.Float32Dtype()}.get),
    ],
)
def test_a_narrow_float_has_its_short_decimal_value(kind, convert, tmp_path):
    rows = [{"price": 0.1, "prices": [19.9, 2.0]}, {"price": None, "prices": None}]
    table = pa.Table.from_pylist(rows).cast(pa.schema({"price": kind, "prices": pa.list_(kind)}))
    assert sent(convert(table), tmp_path) == rows


@pytest.mark.parametrize("kind", ["polars", "arrow", "datasets"])
def test_objects_are_sent_without_the_keys_that_a_struct_gave_them(kind, tmp_path):
    assert sent(KINDS[kind][0]([{"tools": TOOLS}]), tmp_path) == [{"tools": TOOLS}]


def test_the_values_of_pandas_and_numpy_have_their_usual_text(tmp_path):
    columns = {
        "2024Q1": pd.period_range("2024-01", periods=1, freq="Q"),
        "(0, 18]": pd.cut([5], [0, 18]),
        "1 days 02:00:00": pd.to_timedelta(["26h"]),
        "2024-01-02T03:04:00": pd.to_datetime(["2024-01-02 03:04"]),
        "0.0000001": [Decimal("1e-7")],
        "(1+2j)": [1 + 2j],
    }
    assert sent(pd.DataFrame(columns), tmp_path) == [{text: text for text in columns}]
    row = {"days": np.array(["2024-01-02", "NaT"], "M8[D]"), "price": np.float32(19.99), "tags": {"b", "a"}}
    assert sent([row], tmp_path) == [{"days": ["2024-01-02", None], "price": 19.99, "tags": ["a", "b"]}]


@pytest.mark.parametrize("kind", ["polars", "arrow", "datasets"])
def test_a_new_vector_is_a_list_of_float32_of_a_fixed_size(kind):
    result = as_table(KINDS[kind][0](ROWS)).rebuilt([0, 1], {"new": [None, np.ones(2, np.float32)]}, ["new"])
    column = (result.to_arrow() if kind == "polars" else getattr(result, "data", result))["new"]
    assert (column.type, column.to_pylist()) == (pa.list_(pa.float32(), 2), [None, [1, 1]])


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_sends_the_same_rows(kind, tmp_path):
    assert sent(KINDS[kind][0](ROWS), tmp_path) == [
        {"text": "a", "count": 2**60, "when": "2024-02-29T00:00:00+00:00", "tags": ["x"], "price": "1.10"},
        dict.fromkeys(ROWS[0]),
    ]


def test_the_missing_values_of_pandas_and_numpy_are_null(tmp_path):
    row = {"a": pd.NA, "b": pd.NaT, "c": np.nan, "d": np.float32("nan"), "e": np.array([1, 2]), 7: np.int8(3)}
    assert sent([row], tmp_path) == [{**dict.fromkeys("abcd"), "e": [1, 2], "7": 3}]


def test_a_cell_that_is_not_json_blocks_only_where_it_is_needed(tmp_path):
    rows = [{"text": "a", "image": b""}, {"text": "b", "image": object()}]
    assert sent(rows, tmp_path, needed=["text"])[1] == {"text": "b", "image": None}
    with pytest.raises(BadInput, match=r"Row 2 .* `image`"):
        sent(rows, tmp_path)


@pytest.mark.parametrize("kind", ["list", "polars", "arrow", "datasets"])
@settings(max_examples=60, deadline=None, derandomize=True)
@given(values=st.lists(JSON, max_size=3))
def test_any_answers_fit_in_a_column(kind, values):
    make, read = KINDS[kind]
    positions = [1, 0, 0][: len(values)]
    rows = read(as_table(make(ROWS)).rebuilt(positions, {"new": values}, ["new", *ROWS[0]]))
    for row, position, value in zip(rows, positions, values, strict=True):
        assert list(row) == ["new", *ROWS[0]]
        new = row.pop("new")
        assert decoded(new, value) == value
        assert row == ROWS[position]


def test_a_frame_keeps_its_index_and_its_types():
    index = pd.MultiIndex.from_tuples([("a", 1), ("a", 1), ("b", 2)], names=["group", "number"])
    frame = pd.DataFrame({0: pd.Categorical(["x", None, "y"]), "n": pd.array([1, None, 3], "Int8")}, index)
    before = frame.copy()
    result = as_table(frame).rebuilt(
        [0, 0, 1], {"new": [[1], [2], None], "int": [1, None, 3]}, ["0", "n", "new", "int"]
    )
    pd.testing.assert_frame_equal(result[[0, "n"]], before.iloc[[0, 0, 1]])
    pd.testing.assert_frame_equal(frame, before)
    assert (result["new"].tolist(), result["int"].tolist()) == ([[1], [2], None], [1, pd.NA, 3])


def test_a_frame_keeps_a_column_of_arrow_views():
    table = pa.table({"n": [1, 2], "text": pa.array(["a", "b"], pa.string_view())})
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    result = as_table(frame).rebuilt([1, 1, 0], {}, ["n", "text"])
    assert (list(result["text"]), list(result.index)) == (["b", "b", "a"], [1, 1, 0])
    assert list(result.dtypes) == list(frame.dtypes) == [pd.ArrowDtype(kind) for kind in table.schema.types]


def test_polars_sends_the_values_of_a_json_column(tmp_path):
    column, value = ARROW_TYPES["json"]
    assert sent(pl.from_arrow(pa.table({"x": column})), tmp_path) == [{"x": value}, {"x": None}]


def test_a_dataset_keeps_its_features_its_order_and_its_format():
    features = datasets.Features(label=datasets.ClassLabel(names=["bad", "good"]), text=datasets.Value("string"))
    dataset = datasets.Dataset.from_dict({"label": [0, 1, 1], "text": list("abc")}, features)
    table = as_table(dataset.select([2, 0]).with_format("numpy"))
    assert list(table.records(["text"])) == [{"text": "c"}, {"text": "a"}]
    result = table.rebuilt([0, 1, 1], {"new": ["x", None, "z"]}, ["label", "text", "new"])
    assert (result.features["label"], result.format["type"]) == (features["label"], "numpy")
    assert result.with_format(None).to_dict() == {"label": [1, 0, 0], "text": list("caa"), "new": ["x", None, "z"]}
