"""Small files that stand for far more than fits in memory are refused, in a process whose memory is capped."""

import gzip
import io
import subprocess
import sys
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

READ_ALL = """
import resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_DATA, (1500 * 2**20,) * 2)
from promptmill.files.reader import read_records
from promptmill.files.records import InputError, Reading
for path in map(Path, sys.argv[1:]):
    try:
        print(sum(1 for _ in read_records(path, path.name, Reading(wanted=frozenset({"prompt"})))), "rows")
    except InputError as error:
        print(error.code, error)
"""


def parquet(column, **options):
    pq.write_table(pa.table({"prompt": column}), stream := io.BytesIO(), store_schema=False, **options)
    return stream.getvalue()


def repeated(text, times):
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), times), [text])


def workbook_with(xml_parts):
    book = openpyxl.Workbook()
    book.active.append(["prompt"])
    book.save(plain := io.BytesIO())
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            head, end, tail = source.read(name).partition(b"</sheetData>")
            with target.open(name, "w") as part:
                part.writelines([head, *(xml_parts if end else ()), end, tail])
    return stream.getvalue()


def bombs():
    long_cell = [b'<row><c t="inlineStr"><is><t>', b"a" * 20 * 2**20, b"</t></is></c></row>"]
    in_one_row = pa.ListArray.from_arrays([0, 4096], repeated("a" * 2**19, 4096))
    return {
        "repeated.parquet": (parquet(repeated("a" * 2**19, 4096), compression="zstd"), "500 times"),
        "nested.parquet": (parquet(in_one_row, compression="zstd"), "500 times"),
        "long-row.parquet": (parquet(["a" * 20 * 2**20], compression="zstd"), "row 1 is larger"),
        "long-cell.xlsx": (workbook_with(long_cell), "16,777,216 bytes"),
        "far-row.xlsx": (workbook_with([b'<row r="999999999"><c><v>1</v></c></row>']), "1,048,576 rows"),
        "long-line.csv": (b'prompt\n"' + b"a" * 20 * 2**20 + b'"\n', "line 2 is longer"),
        "long-cell.csv": (b'prompt\n"' + (b"a" * 99 + b"\n") * 200_000 + b'"\n', "line 2: a quote"),
        "wide.csv": (b"prompt" + b",a" * 20_000, "10,000 columns"),
        "blank.jsonl": (b"\n" * 2**21, "blank lines"),
        "blank.csv.gz": (gzip.compress(b"\n" * 2**23) * 1000, "500 times"),
        "rows.txt.gz": (gzip.compress(b"a\n" * 2**22) * 1000, "500 times"),
    }


def test_each_is_refused_with_its_limit(tmp_path):
    cases = bombs()
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    command = [sys.executable, "-P", "-c", READ_ALL, *cases]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.splitlines()
    for (name, (_, limit)), line in zip(cases.items(), lines, strict=True):
        assert line.startswith("limit_exceeded") and limit in line, (name, line)
