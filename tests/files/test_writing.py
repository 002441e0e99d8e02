import csv
import json

import numpy as np
import openpyxl
import pyarrow.parquet as pq
import pytest

from promptmill.files.reader import read_records
from promptmill.files.records import InputError, Reading
from promptmill.files.writer import json_line, write_rows
from tests.files.samples import TOOLS

FORMULAS = ["=1+1", "+cmd", "- a list", "@SUM(A1)", "\t=1"]


def written(folder, file_format, rows):
    path = folder / f"out.{file_format}"
    with path.open("wb") as stream:
        write_rows(stream, file_format, rows)
    return path


def test_text_is_never_a_formula_in_a_workbook(tmp_path):
    sheet = openpyxl.load_workbook(written(tmp_path, "xlsx", [{"=name": text} for text in FORMULAS])).active
    assert [(cell.data_type, cell.value) for cell in sheet["A"]] == [("s", text) for text in ["=name", *FORMULAS]]


def test_text_is_never_a_formula_in_csv(tmp_path):
    with written(tmp_path, "csv", [{"=name": text} for text in [*FORMULAS, "-5", -5]]).open() as stream:
        assert [row[0] for row in csv.reader(stream)] == [*(f"'{text}" for text in ["=name", *FORMULAS]), "-5", "-5"]


@pytest.mark.parametrize("cell", ["plain", 'a "b"\n\\', "é\u2028\x7f\x00😀", "C:\\users", [1.5, None, {"é": True}]])
def test_a_stored_row_is_written_as_the_row_itself(cell):
    assert json_line(json.dumps({"cell": cell})) == json_line({"cell": cell})


def test_a_json_line_holds_no_line_boundary(tmp_path):
    rows = [{"output": "a\u2028b\x85c\nd"}]
    assert list(map(json.loads, written(tmp_path, "jsonl", rows).read_text().splitlines())) == rows


def test_a_text_too_long_for_a_cell_is_refused_and_not_cut(tmp_path):
    with pytest.raises(InputError, match=r"row 1 .* 32,767"):
        written(tmp_path, "xlsx", [{"output": "a" * 40_000}])


@pytest.mark.parametrize("file_format", ["jsonl", "json", "csv", "tsv", "xlsx", "parquet"])
def test_a_vector_reads_back_as_short_decimals(tmp_path, file_format):
    path = written(tmp_path, file_format, [{"id": 1, "vector": np.array([0.1, -19.99, 1e-9], np.float32)}])
    (record,) = read_records(path, path.name, Reading())
    assert json.loads(str(record.fields["vector"])) == [0.1, -19.99, 1e-09]


def test_parquet_takes_late_and_mixed_columns(tmp_path):
    rows = [{"mixed": 1, "number": 1}] * 5000 + [{"mixed": "a", "number": 0.5, "late": [1]}]
    table = pq.read_table(written(tmp_path, "parquet", rows)).to_pylist()
    assert (table[0], table[-1]) == ({"mixed": "1", "number": 1, "late": None}, rows[-1])


@pytest.mark.parametrize(("file_format", "builder"), [("jsonl", "json"), ("csv", "csv"), ("parquet", "parquet")])
def test_load_dataset_reads_the_output(tmp_path, monkeypatch, file_format, builder):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    rows = [{"topic": "Café", "output": 'two\n"lines"', "seed": 10**15 - 1}, {"topic": "b", "output": None, "seed": 2}]
    if file_format == "parquet":
        rows = [row | {"tools": TOOLS, "tool": tool} for row, tool in zip(rows, TOOLS, strict=True)]
    path = written(tmp_path, file_format, rows)
    assert datasets.load_dataset(builder, data_files=str(path), cache_dir=tmp_path)["train"].to_list() == rows
