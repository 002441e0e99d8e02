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

ROWS = [
    {"text": "a", "count": 2**60, "when": datetime(2024, 2, 29, tzinfo=UTC), "tags": ["x"], "price": Decimal("1.10")},
    {"text": None, "count": None, "when": None, "tags": None, "price": None},
]
KINDS = {
    "list": (list, list),
    "pandas": (lambda rows: pa.Table.from_pylist(rows).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get), None),
    "polars": (pl.DataFrame, pl.DataFrame.to_dicts),
    "arrow": (pa.Table.from_pylist, pa.Table.to_pylist),
    "datasets": (datasets.Dataset.from_list, datasets.Dataset.to_list),
}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text("ab"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=4,
)


def sent(rows, folder, needed=None):
    table = as_table(rows)
    write_rows(table, table.columns, table.columns if needed is None else needed, folder / "rows.jsonl")
    return [json.loads(line) for line in (folder / "rows.jsonl").read_bytes().splitlines()]


def without_nulls(value):
    """A struct has every field that any of its values has."""
    if isinstance(value, dict):
        return {name: without_nulls(item) for name, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_sends_the_same_rows(kind, tmp_path):
    assert sent(KINDS[kind][0](ROWS), tmp_path) == [
        {"text": "a", "count": 2**60, "when": "2024-02-29T00:00:00Z", "tags": ["x"], "price": "1.10"},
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
        as_text = isinstance(new, str) and not isinstance(value, str)
        assert without_nulls(json.loads(new) if as_text else new) == without_nulls(value)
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


def test_a_dataset_keeps_its_features_its_order_and_its_format():
    features = datasets.Features(label=datasets.ClassLabel(names=["bad", "good"]), text=datasets.Value("string"))
    dataset = datasets.Dataset.from_dict({"label": [0, 1, 1], "text": list("abc")}, features)
    table = as_table(dataset.select([2, 0]).with_format("numpy"))
    assert list(table.records(["text"])) == [{"text": "c"}, {"text": "a"}]
    result = table.rebuilt([0, 1, 1], {"new": ["x", None, "z"]}, ["label", "text", "new"])
    assert (result.features["label"], result.format["type"]) == (features["label"], "numpy")
    assert result.with_format(None).to_dict() == {"label": [1, 0, 0], "text": list("caa"), "new": ["x", None, "z"]}
