"""Parquet's types survive the way in, and come out as they were."""

import io
import json
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptmill.files.parquet_reader import parquet_records
from promptmill.files.records import INPUT_ROW, InputError, Reading
from promptmill.files.writer import write_rows
from promptmill.pipeline.templates.template import Template
from tests.files.samples import ARROW_TYPES, JSON, TOOLS

TYPED = pa.table(
    {
        "prompt": ["a", "b"],
        "when": pa.array([1_700_000_000_000_000_001, 0], pa.timestamp("ns", "UTC")),
        "day": [datetime(2024, 1, 2, 3, 4), None],
        "price": [Decimal("1.10"), None],
        "image": [b"\xff\xd8", b"text"],
        "small": pa.array([1, None], pa.int8()),
        "nested": pa.array([[{"at": 5}], []], pa.list_(pa.struct({"at": pa.time64("ns")}))),
        "tags": pa.array([[("k", "v")], None], pa.map_(pa.string(), pa.string())),
        "kind": pa.array(["x", "x"]).dictionary_encode(),
    }
)


def stored(table, **options):
    pq.write_table(table, stream := io.BytesIO(), **options)
    return stream


def written(rows, **options):
    write_rows(stream := io.BytesIO(), "parquet", rows, **options)
    return pq.read_table(stream)


def read(stream):
    return [record.fields for record in parquet_records(stream, Reading())]


@pytest.mark.parametrize("name", [name for name in ARROW_TYPES if "union" not in name and "run_end" not in name])
def test_a_column_of_any_type_is_read_and_passed_through(name):
    column, value = ARROW_TYPES[name]
    source = stored(pa.concat_tables([pa.table({"x": column})] * 2), row_group_size=2)
    assert read(source) == [{"x": value}, {"x": None}] * 2
    table = written([{INPUT_ROW: number} for number in (3, 3, 4, 1)], columns=["x"], source=source)
    assert table.schema == pq.read_schema(source)
    assert read(stored(table)) == [{"x": value}, {"x": value}, {"x": None}, {"x": value}]


def test_the_periods_and_intervals_of_pandas_are_read_as_it_shows_them():
    frame = pd.DataFrame({"month": pd.period_range("2024-03", periods=1, freq="M"), "age": [pd.Interval(0, 18)]})
    assert read(io.BytesIO(frame.to_parquet())) == [{"month": "2024-03", "age": "(0, 18]"}]


def test_objects_lose_the_keys_that_a_struct_gave_them():
    rows = [{"tools": TOOLS, "arguments": {"port": "Åby"}}, {"tools": TOOLS[1:], "arguments": {"zone": 2}}]
    found = read(stored(pa.Table.from_pylist(rows)))
    assert found == rows
    assert Template("Zone {{ arguments.zone }}").render(found[0]) == "Zone "


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.none() | st.lists(JSON, max_size=3) | st.dictionaries(st.sampled_from("xy"), JSON), max_size=3))
def test_any_objects_come_back_as_they_were(values):
    rows = [{"id": 1, "value": value} for value in values]
    write_rows(stream := io.BytesIO(), "parquet", rows, ["id"])
    assert read(stream) == rows


def test_objects_of_one_shape_are_structs_and_others_keep_the_order_of_their_keys():
    rows = [{"same": {"a": 1, "b": None}, "other": {"a": 1, "b": 2}}, {"same": None, "other": {"b": 2, "a": 1}}]
    table = written(rows)
    assert table["same"].to_pylist() == [{"a": 1, "b": None}, None]
    assert json.dumps(read(stored(table))) == json.dumps(rows)


def test_vectors_are_lists_of_float32_of_a_fixed_size():
    vectors = np.random.default_rng(0).random((3000, 384), np.float32)
    column = written([{"vector": None}, *({"vector": vector} for vector in vectors), {}])["vector"].combine_chunks()
    assert column.type == pa.list_(pa.float32(), 384)
    assert column.is_null().to_pylist() == [True, *[False] * 3000, True]
    assert np.array_equal(column.flatten(), vectors.ravel())
    ragged = written([{"vector": vectors[0, :length]} for length in (1, 2)])["vector"]
    assert ragged.to_pylist() == [vectors[0, :1].tolist(), vectors[0, :2].tolist()]


def test_every_type_is_read_as_json():
    first, second = (record.fields for record in parquet_records(stored(TYPED), Reading()))
    assert list(first.values()) == [
        *("a", "2023-11-14T22:13:20.000000001+00:00", "2024-01-02T03:04:00", "1.10", "/9g=", 1),
        *([{"at": "00:00:00.000000005"}], {"k": "v"}, "x"),
    ]
    assert second["when"] == "1970-01-01T00:00:00+00:00"


def test_the_inputs_columns_keep_their_types_and_values_in_any_order():
    source = stored(pa.concat_tables([TYPED] * 100), row_group_size=70)
    records = list(parquet_records(source, Reading()))
    indices = [0, 0, 131, 199, 1, 64]
    rows = [records[index].fields | {INPUT_ROW: records[index].line, "output": "x"} for index in indices]
    table = written(rows, columns=[*TYPED.column_names, "output"], source=source)
    assert table.drop_columns("output").equals(pq.read_table(source).take(indices))


def test_an_integer_that_no_float_holds_is_kept_as_text():
    rows = [{"id": 2**53 + 1, "filler": "a" * 2**22}, {"id": 0.5}]
    assert written(rows)["id"].to_pylist() == ["9007199254740993", "0.5"]


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_a_string_that_is_not_utf8_blocks_a_row_only_in_a_column_that_is_used(use_dictionary):
    columns = {"prompt": [b"a", b"\xff"], "note": [b"b\xff", b"c"]}
    table = pa.table({name: pa.array(values).view(pa.string()) for name, values in columns.items()})
    good, bad = parquet_records(stored(table, use_dictionary=use_dictionary), Reading(wanted=frozenset({"prompt"})))
    assert (good.fields, bad.line, bad.code) == ({"prompt": "a", "note": "b\ufffd"}, 2, "invalid_encoding")


def test_one_of_two_columns_with_one_name_is_not_lost_in_silence():
    with pytest.raises(InputError, match="two columns are named 'prompt'"):
        list(parquet_records(stored(pa.table([["a"], ["b"]], ["prompt", "prompt"])), Reading()))


def test_an_empty_row_is_skipped_and_the_others_keep_their_numbers():
    table = pa.table({"prompt": ["a", None, "", None, "b"], "n": [1, None, None, 0, 2]})
    assert [row.line for row in parquet_records(stored(table), Reading(wanted=frozenset({"prompt"})))] == [1, 4, 5]
