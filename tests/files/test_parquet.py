"""Parquet's types survive the way in, and come out as they were."""

import io
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from promptmill.files.parquet_reader import parquet_records
from promptmill.files.records import INPUT_ROW, InputError, Reading
from promptmill.files.writer import write_rows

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


def test_every_type_is_read_as_json():
    first, second = (record.fields for record in parquet_records(stored(TYPED), Reading()))
    assert list(first.values()) == [
        *("a", "2023-11-14T22:13:20.000000001+00:00", "2024-01-02T03:04:00", "1.10", "/9g=", 1),
        *([{"at": "00:00:00.000000005"}], [["k", "v"]], "x"),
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
