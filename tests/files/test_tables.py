"""No row vanishes into a header or a quote, and a workbook's cells read as they are shown."""

import io

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptmill.files.number_formats import shown_number
from promptmill.files.reader import read_records
from promptmill.files.records import BadLine, InputError, Reading


@pytest.fixture
def read(tmp_path):
    def rows_and_notices(name, content, *wanted, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        reading = Reading(wanted=frozenset(wanted), **options)
        rows = [row if isinstance(row, BadLine) else row.fields for row in read_records(tmp_path / name, name, reading)]
        return rows, "\n".join(reading.notices)

    return rows_and_notices


def test_a_table_without_a_header_keeps_its_first_row(read):
    content = "ham\tSee you at six\nspam\tYou won, again\n"
    assert "Line 1 was read as the header. If it is a row, pass `dataset.no_header`" in read("a.tsv", content)[1]
    rows = [{"column_1": "ham", "column_2": "See you at six"}, {"column_1": "spam", "column_2": "You won, again"}]
    assert read("a.tsv", content, "column_2", no_header=True) == (rows, "")


def test_one_column_without_a_header_is_the_prompt(read):
    rows, _ = read("a.csv", "One, two\nThree\nFour\n", "prompt", no_header=True)
    assert [row["prompt"] for row in rows] == ["One, two", "Three", "Four"]


STRAY_QUOTES = 'label\ttext\nham\t"Keep going\nham\tsecond row\nspam\tthe screen is 15"\nham\tfourth row\n'


def test_stray_quotes_in_tsv_are_text(read):
    rows, notices = read("a.tsv", STRAY_QUOTES, "text")
    assert [row["text"] for row in rows] == ['"Keep going', "second row", 'the screen is 15"', "fourth row"]
    assert "opens on line 2 and closes on line 4" in notices
    assert len(read("a.tsv", STRAY_QUOTES, "text", delimiter="\t")[0]) == 2


def test_quotes_in_csv_that_may_have_joined_rows_get_a_notice(read):
    assert "opens on line 2 and closes on line 4" in read("a.csv", STRAY_QUOTES.replace("\t", ","), "text")[1]


def test_a_cell_of_indented_code_stays_one_cell_of_tsv(read):
    assert read("a.tsv", 'id\tcode\n1\t"if a:\n\tb"\n', "code") == ([{"id": "1", "code": "if a:\n\tb"}], "")


@pytest.mark.parametrize("wanted", [(), ("topic",)])
@pytest.mark.parametrize("first", ["1,cats", "1,cats, lions"])
def test_unquoted_commas_are_bad_lines_and_never_the_header(read, wanted, first):
    rows, _ = read("a.csv", f"id,topic\n{first}\n2,dogs, wolves\n3,fish, sharks\n4,owls, hawks\n", *wanted)
    assert len(rows) == 4
    assert [row.line for row in rows[1:]] == [3, 4, 5]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("Topic,Notes\nbees,first\nmoon,second\nsubject,third\nrain,fourth\n", 4),
        ("Topic,Notes\nsubject,first\nrain,second\n", 2),
        ("Topic\nbees\nmoon\nsubject\nrain\n", 4),
    ],
)
def test_a_cell_that_spells_the_wanted_column_is_not_taken_for_the_header(read, content, line):
    with pytest.raises(InputError, match=f"line {line} .* the table on line 1, which has 'Topic'"):
        read("a.csv", content, "subject")
    assert len(read("a.csv", content, "subject", header_row=line)[0]) == 1


def test_a_row_of_totals_gets_a_notice(read):
    assert "Line 3 looks like a total" in read("a.csv", "topic,price\ntea,2\nTotal,2\n", "topic")[1]


def test_facts_above_a_table_are_still_skipped(read):
    assert read("a.csv", "Author,Ada\nYear,2024\n\nid,topic\n1,a\n2,b\n", "topic")[0][0] == {"id": "1", "topic": "a"}


def test_a_cell_without_a_value_is_a_bad_line_only_where_it_is_used(read):
    book = openpyxl.Workbook()
    for row in (["topic", "note"], ["=B2", "a"], ["#N/A", "b"], ["tea", "#N/A"], ["jam", "=A5"], ["=A5"]):
        book.active.append(row)
    book.save(stream := io.BytesIO())
    (formula, error, *good, lone), notices = read("a.xlsx", stream.getvalue(), "topic")
    assert str(formula).startswith("line 2: cell A2 is a formula with no stored value")
    assert str(error) == "line 3: cell A3 holds the error #N/A"
    assert (good, lone.line) == ([{"topic": "tea", "note": "#N/A"}, {"topic": "jam", "note": ""}], 6)
    assert "'note'" in notices
    assert all(isinstance(row, BadLine) for row in read("a.xlsx", stream.getvalue(), wants_all=True)[0])


@pytest.mark.parametrize(
    ("number", "number_format", "shown"),
    [
        (7, r"00000\-0000", "00000-0007"),
        (123456789, "000-00-0000", "123-45-6789"),
        (5550109999, r"[<=9999999]###\-####;\(###\)\ ###\-####", "(555) 010-9999"),
        (5550109, r"[<=9999999]###\-####;\(###\)\ ###\-####", "555-0109"),
        (42, '"ID-"0000', "ID-0042"),
        (-1234.5, '"$"#,##0.00', "-$1,234.50"),
        (9.5, r"#,##0.00\ [$€-407]", "9.50 €"),
        (3.5, "0.00", "3.50"),
        (3.14159, "0.00", "3.14159"),
        (1200, "#,##0", "1200"),
        (1200, "0.00E+00", "1200"),
        (1200, '0,"k"', "1200"),
    ],
)
def test_a_number_reads_as_it_is_shown(number, number_format, shown):
    assert shown_number(number, number_format) == shown


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.integers(1, 10**12), st.text('0#.,-\\" ()[]$;_*x', max_size=12))
def test_no_number_format_loses_a_digit(number, number_format):
    digits = iter(shown_number(number, number_format))
    assert all(digit in digits for digit in str(number))


@pytest.mark.parametrize("text", ["The marker <|im_end|> closes a turn.", "Hello, world", "One; two"])
def test_a_separator_in_a_lone_column_does_not_make_a_row_the_header(read, text):
    assert read("a.csv", f"text\n{text}\n{text}\n", wants_all=True)[0] == [{"text": text}] * 2


def test_a_title_is_skipped_when_no_column_is_asked_for(read):
    assert read("a.csv", "Prices\n#;Price (USD)\n1;2\n", wants_all=True)[0] == [{"#": "1", "Price (USD)": "2"}]


@pytest.mark.parametrize("edge", ["|", ""])
def test_the_rule_of_a_markdown_table_is_no_row(read, edge):
    content = "".join(f"{edge}{line}{edge}\n" for line in (" id | topic ", "---:| --- ", " 1  | cats  "))
    assert read("a.md", content, "topic")[0] == [{"id": "1", "topic": "cats"}]


@pytest.mark.parametrize(
    ("line", "is_a_row"), [(",-,$", False), ("-,(kg),[EUR]", False), ("tea,-,$", True), ("m,,", True), (",n/a,", True)]
)
def test_only_a_row_of_units_is_skipped_below_the_header(read, line, is_a_row):
    rows, notices = read("a.csv", f"item,weight,price\n{line}\nrice,2,3.50\noats,,1\n", "item")
    assert (len(rows), "Line 2 holds the columns' units" in notices) == (2 + is_a_row, not is_a_row)


def test_a_repeated_column_is_not_given_the_name_of_another(read):
    rows, notices = read("a.csv", "a_3,a,a,prompt,note\n1,2,3,Hi,\n", "prompt")
    assert rows == [{"a_3": "1", "a": "2", "a_3_3": "3", "prompt": "Hi", "note": ""}]
    assert "kept as 'a_3_3'" in notices


def test_nor_is_a_column_without_a_name(read):
    rows, _ = read("a.csv", "prompt,,column_2\nHi,1,2\n", "prompt")
    assert rows == [{"prompt": "Hi", "column_2_2": "1", "column_2": "2"}]
