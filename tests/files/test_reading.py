"""Files as people really save them give the same rows as clean ones."""

import bz2
import csv
import gzip
import io
import json
import tracemalloc
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptmill.files.jsonl import parse_json
from promptmill.files.reader import read_records
from promptmill.files.records import BadLine, InputError, Reading

ROWS = [
    {"id": "007", "topic": "Café “culture”"},
    {"id": "1e3", "topic": 'Rivers, lakes; and "seas"'},
    {"id": "NA", "topic": "two\nlines"},
]


def table(rows=ROWS, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n"} | dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def parquet():
    pq.write_table(pa.Table.from_pylist(ROWS), stream := io.BytesIO())
    return stream.getvalue()


CSV = table()
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
CELLS = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]
SAVED_AS = {
    "clean.csv": CSV,
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.csv": CSV.encode("utf-16"),
    "utf16-without-mark.csv": CSV.encode("utf-16-le"),
    "windows.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "dos.csv": CSV + "\x1a",
    "semicolons.csv": table(delimiter=";"),
    "sep-hint.csv": "sep=;\n" + table(delimiter=";"),
    "blank-rows.csv": "\n" + CSV.replace("\n1e3", "\n,\n\n1e3") + ",\n\n",
    "title.csv": "Topics for March,\n\n" + CSV,
    "joined.csv": table(ROWS[:1]) + table(ROWS[1:]),
    "trailing-commas.csv": table([row | {"": ""} for row in ROWS]),
    "padded-header.csv": CSV.replace("id,topic", " id ,topic "),
    "tabs.tsv": table(delimiter="\t"),
    "tabs-misnamed.csv": table(delimiter="\t"),
    "excel-unicode-text.txt": table(delimiter="\t").encode("utf-16"),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "csv-on-stdin": CSV,
    "clean.jsonl": JSONL,
    "bom-crlf-blank-lines.jsonl": (JSONL.replace("\n", "\r\n") + "\r\n\r\n").encode("utf-8-sig"),
    "no-final-newline.jsonl": JSONL.rstrip(),
    "powershell.jsonl": JSONL.encode("utf-16"),
    "lines-misnamed.json": JSONL,
    "packed-jsonl-on-stdin": gzip.compress(JSONL.encode()),
    "array.json": json.dumps(ROWS, indent=2),
    "array-misnamed.jsonl": json.dumps(ROWS),
    "from-jq.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "book.xlsx": workbook(data=CELLS),
    "title-and-notes.xlsx": workbook(notes=[["Read me"]], data=[["Topics"], [], *CELLS, []]),
    "book-misnamed.csv": workbook(data=CELLS),
    "columns.parquet": parquet(),
    "packed.parquet.gz": gzip.compress(parquet()),
}


def read(folder, name, content, **options):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    found = read_records(path, name, Reading(wanted=frozenset({"topic"}), text_column="topic", **options))
    return [item if isinstance(item, BadLine) else item.fields for item in found]


@pytest.mark.parametrize("name", SAVED_AS)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, name):
    assert read(tmp_path, name, SAVED_AS[name]) == ROWS


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Le café est très bon mais la crème brûlée était froide."),
        ("cp1252", "Die Größe der Äpfel überrascht mich."),
        ("cp1252", "It’s “fine” – and costs £20"),
        ("cp1250", "příliš žluťoučký"),
        ("cp1254", "Bugün hava çok güzel; ağaçlar yeşil."),
        ("cp1251", "Привет всем"),
        ("cp1253", "Καλημέρα κόσμε"),
        ("cp932", "東京の天気"),
    ],
)
@pytest.mark.parametrize("ascii_rows", [0, 5000])
def test_a_legacy_encoding_is_told_and_named(tmp_path, encoding, text, ascii_rows):
    content = "id,topic\n" + "1,the water cycle\n" * ascii_rows + f"2,{text}\n"
    assert read(tmp_path, "a.csv", content.encode(encoding), notices=(notices := []))[-1]["topic"] == text
    assert encoding[2:] in notices[0]


def test_csv_from_an_old_excel_for_the_mac_is_read(tmp_path):
    assert read(tmp_path, "a.csv", "topic\rGröße und Übung\r".encode("mac_roman")) == [{"topic": "Größe und Übung"}]


def test_a_damaged_line_of_utf8_leaves_the_others_as_they_are(tmp_path):
    bad, good = read(tmp_path, "a.csv", b"topic\ncaf\xc3\n" + "café\n".encode())
    assert (bad.line, bad.code, bad.param, good) == (2, "invalid_encoding", "dataset.encoding", {"topic": "café"})


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark_may_begin_with_any_character(tmp_path, encoding):
    assert read(tmp_path, "a.txt", "“Hello” in Łódź\n".encode(encoding)) == [{"topic": "“Hello” in Łódź"}]


def test_plain_text_is_a_prompt_a_line_even_with_commas(tmp_path):
    assert read(tmp_path, "a.txt", "One, two\r\n\r\nThree, four") == [{"topic": "One, two"}, {"topic": "Three, four"}]


def test_a_single_column_needs_no_quotes_around_commas(tmp_path):
    assert read(tmp_path, "a.csv", "topic\nOne, two\nThree, four\n") == [
        {"topic": "One, two"},
        {"topic": "Three, four"},
    ]


def test_a_workbook_gives_numbers_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["topic", "zip", "share", "whole"])
    book.active.append(["a", 7, 0.25, 3.0])
    book.active["B2"].number_format, book.active["C2"].number_format = "000", "0%"
    book.save(stream := io.BytesIO())
    assert read(tmp_path, "a.xlsx", stream.getvalue()) == [{"topic": "a", "zip": "007", "share": "25%", "whole": "3"}]


def test_each_bad_json_line_is_reported_by_number(tmp_path):
    lines = ['{"a": 1}', "null", "[1]", '{"a": ', "", '{"a": NaN}', '{"a": 1, "a": 2}', '{"a": "\\ud800"}', '{"a": 2}']
    first, *bad, last = read(tmp_path, "a.jsonl", "\n".join(lines), wants_all=True)
    assert (first, last) == ({"a": 1}, {"a": 2})
    causes = {2: "null", 3: "array", 4: "not valid JSON", 6: "NaN", 7: "twice", 8: "surrogate"}
    assert [fault.line for fault in bad] == list(causes)
    assert all(causes[fault.line] in fault.message for fault in bad)


@pytest.mark.parametrize(("name", "layout"), [("a.jsonl", "{}\n{}"), ("a.json", "[{},\n{}]")])
def test_nan_blocks_a_row_only_in_a_field_that_is_used(tmp_path, name, layout):
    rows = '{"topic": "NaN", "score": NaN, "range": [-Infinity, 0.5, 1e999]}', '{"Topic": NaN}'
    good, bad = read(tmp_path, name, layout.format(*rows))
    assert good == {"topic": "NaN", "score": None, "range": [None, 0.5, None]}
    assert (bad.line, bad.message[:3]) == (2, "NaN")


@pytest.mark.parametrize("layout", ["%b\n%b", "[%b,\n%b]"])
@pytest.mark.parametrize(
    ("flawed", "kept"),
    [
        (b'"%b": "a\xff"', "a\ufffd"),
        (b'"%b": ["\\ud83d", "\\ud83d\\ude00"]', ["\ufffd", "😀"]),
        (b'"%b": {"k": 1, "k": 2}', {"k": 2}),
        (b'"note": 1, "%b": 2', 2),
    ],
)
def test_a_flaw_in_json_blocks_a_row_only_in_a_field_that_is_used(tmp_path, layout, flawed, kept):
    rows = tuple('{"topic": "é", %b}'.encode() % (flawed % name) for name in (b"note", b"topic"))
    good, bad = read(tmp_path, "a.json", layout.encode() % rows, notices=(notices := []))
    assert (good, bad.line) == ({"topic": "é", "note": kept}, 2)
    assert "'note' on line 1" in notices[0]


@pytest.mark.parametrize(("encoding", "errors"), [("utf-8", "surrogateescape"), ("utf-16", "surrogatepass")])
def test_what_is_not_text_blocks_a_row_of_a_table_only_in_a_cell_that_is_used(tmp_path, encoding, errors):
    content = "topic,note\né,a\udcff\n\udcff,b\n".encode(encoding, errors)
    good, bad = read(tmp_path, "a.csv", content, notices=(notices := []))
    assert (good, bad.line, bad.code) == ({"topic": "é", "note": "a\ufffd"}, 3, "invalid_encoding")
    assert "'note' on line 2" in notices[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("```json\n[]\n```", "fence; delete line 1"), ("[\n// a\n]", "comments.*line 2"), ('{"a": 1,\n}', "comma")],
)
def test_a_usual_slip_in_json_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_json(text)


def test_a_stray_quote_spoils_only_its_own_line(tmp_path):
    first, bad, last = read(tmp_path, "a.csv", 'id,topic\n1,one\n2,"two\n3,three\n')
    assert (first["topic"], bad.line, last["topic"]) == ("one", 3, "three")


@pytest.mark.parametrize(
    ("name", "content", "field", "settled_by"),
    [
        ("a.csv", "a;b|c\n1;2|3\n", "`dataset.delimiter`", {"delimiter": ";"}),
        ("a.xlsx", workbook(one=CELLS, two=CELLS), "`dataset.sheet`", {"sheet": "Two"}),
        ("a.csv", b"topic\n\xe9\n\xc3\xa9\n", "`dataset.encoding`", {"encoding": "cp1252"}),
    ],
    ids=["delimiter", "sheet", "encoding"],
)
def test_what_is_ambiguous_names_the_field_that_settles_it(tmp_path, name, content, field, settled_by):
    try:
        complaint = str(read(tmp_path, name, content)[0])
    except InputError as error:
        complaint = str(error)
    assert field in complaint
    assert isinstance(read(tmp_path, name, content, **settled_by)[0], dict)


@pytest.mark.parametrize("name", ["packed.csv.gz", "book.xlsx", "columns.parquet", "array.json"])
def test_a_file_that_was_cut_short_is_refused(tmp_path, name):
    with pytest.raises(InputError):
        read(tmp_path, name, SAVED_AS[name][:-12])


def zipped():
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", CSV)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "advice"),
    [(zipped(), "unpack it"), (bz2.compress(CSV.encode()), "unpack it"), ("{\\rtf1\\ansi\nHi}", "plain text")],
    ids=["zip", "bzip2", "rtf"],
)
def test_another_kind_of_file_is_named(tmp_path, content, advice):
    with pytest.raises(InputError, match=advice):
        read(tmp_path, "a.txt", content)


@pytest.mark.parametrize(
    ("name", "content", "options", "notice"),
    [
        ("a.txt", "topic\ncats\n", {}, "`dataset.input_format` csv"),
        ("a.json", json.dumps({"count": 3, "data": ROWS}), {}, "one row"),
        ("a.json", json.dumps({"topic": {"0": "a", "1": "b"}}, indent=1), {}, "one row"),
        ("a.csv", CSV, {"sheet": "data"}, "`dataset.sheet` has no effect"),
    ],
    ids=["header-in-text", "wrapped", "pandas", "sheet"],
)
def test_a_likely_misreading_gets_a_notice(tmp_path, name, content, options, notice):
    read(tmp_path, name, content, notices=(notices := []), **options)
    assert notice in "".join(notices)


@pytest.mark.parametrize(
    "content",
    ['[{"topic": "Hi", "meta": [{"a": 1}]}]', '{"topic": "Hi", "meta": [{"a": 1}]}', '{"conversations": [{"a": 1}]}'],
)
def test_one_row_that_is_meant_as_one_gets_no_advice(tmp_path, content):
    assert len(read(tmp_path, "a.json", content, notices=(notices := []))) == 1
    assert notices == []


@pytest.mark.parametrize(
    ("name", "separator"), [("clean.csv", ","), ("semicolons.csv", ";"), ("sep-hint.csv", ";"), ("clean.jsonl", None)]
)
def test_the_reading_says_which_separator_was_used(tmp_path, name, separator):
    (tmp_path / name).write_text(SAVED_AS[name])
    next(read_records(tmp_path / name, name, reading := Reading()))
    assert reading.separator == separator


cell = st.text(st.characters(codec="utf-8", exclude_characters="\r\x00\ufeff"), max_size=12)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(cell.filter(str.strip), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_cell_survives_a_table(tmp_path_factory, topics, delimiter):
    rows = [{"id": str(number), "topic": topic} for number, topic in enumerate(topics)]
    assert read(tmp_path_factory.getbasetemp(), "cells.csv", table(rows, delimiter=delimiter)) == rows


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(sorted(SAVED_AS)), st.integers(0, 10_000), st.binary(min_size=1, max_size=4))
def test_a_damaged_file_gives_rows_or_a_message(tmp_path_factory, name, place, junk):
    content = SAVED_AS[name].encode() if isinstance(SAVED_AS[name], str) else SAVED_AS[name]
    place %= len(content)
    try:
        found = read(tmp_path_factory.getbasetemp(), name, content[:place] + junk + content[place + 1 :])
    except InputError as error:
        assert str(error)
    else:
        json.dumps([row for row in found if isinstance(row, dict)], ensure_ascii=False).encode()


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json"])
def test_reading_holds_a_small_part_of_the_file(tmp_path, name):
    rows = [{"topic": "word " * 400}] * 4000
    path = tmp_path / name
    path.write_text({"a.csv": table(rows), "a.json": json.dumps(rows)}.get(name) or "\n".join(map(json.dumps, rows)))
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_records(path, name, Reading())) == len(rows)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()
