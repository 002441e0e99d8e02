"""Excel workbooks, in and out."""

import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import date, datetime, time
from itertools import repeat
from typing import IO, Any

import openpyxl
from openpyxl.cell import WriteOnlyCell

from promptmill.files.header import Cells, find_header, sample_rows, table_records
from promptmill.files.number_formats import shown_number
from promptmill.files.records import (
    MAX_ROW_CHARS,
    BadLine,
    InputError,
    OverLimit,
    Reading,
    Record,
    check_unpacked_size,
    unclear,
)

MAX_ROWS = 2**20 - 1  # below the header
_MAX_CELL_CHARS = 32_767
_MAX_SHARED_TEXT_BYTES = 2**29  # openpyxl holds a workbook's shared text in memory
_PARSED_PARTS = re.compile(r"(worksheets/[^/]*|sharedStrings|styles|workbook)\.xml$")
_FORMULA = re.compile(rb"[<:]f[ >/]")
_ITEM_END = re.compile(rb"[<:/](?:row|si|hyperlink|mergeCell|xf)[ >]")
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")
_NEEDS_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def xlsx_records(stream: IO[bytes], reading: Reading) -> Iterator[Record | BadLine]:
    try:
        file_bytes, has_formulas = stream.seek(0, 2), _inspect(stream)
        with ExitStack() as stack:
            sheet = _choose_sheet(stack.enter_context(_open(stream, data_only=True)), reading)
            # openpyxl shows either a cell's formula or its stored value, so a missing value takes a second look.
            formulas = stack.enter_context(_open(stream, data_only=False))[sheet.title] if has_formulas else None
            width = max((row.extent for row in sample_rows(_rows(sheet), reading) if isinstance(row, Cells)), default=0)
            yield from table_records(_within_limits(_rows(sheet, width, formulas), file_bytes), reading)
    except InputError:
        raise
    except Exception as error:  # a damaged workbook raises anything from zipfile, XML parsers and openpyxl
        raise InputError(f"the file is not a readable xlsx workbook: {error}") from None


def _inspect(stream: IO[bytes]) -> bool:
    """Refuses what openpyxl could not hold in memory. Returns whether there may be a formula."""
    archive = zipfile.ZipFile(stream)
    parts = [part for part in archive.infolist() if "/media/" not in part.filename]
    if not any(part.filename.startswith("xl/") for part in parts):
        raise InputError("this is a zip archive or a document, not an xlsx workbook; unpack it, or save it as CSV")
    check_unpacked_size(sum(part.file_size for part in parts), sum(part.compress_size for part in parts))
    if sum(part.file_size for part in parts if "worksheets/" not in part.filename) > _MAX_SHARED_TEXT_BYTES:
        raise OverLimit(f"the workbook holds over {_MAX_SHARED_TEXT_BYTES >> 20} MiB of text; save it as CSV")
    has_formulas = False
    for part in (part for part in parts if _PARSED_PARTS.search(part.filename)):
        with archive.open(part) as xml:
            row_bytes, tail = 0, b""
            while chunk := xml.read(2**16):
                chunk, tail = tail + chunk, chunk[-8:]
                has_formulas = has_formulas or _FORMULA.search(chunk) is not None
                row_bytes = 0 if _ITEM_END.search(chunk) else row_bytes + len(chunk)
                if row_bytes > MAX_ROW_CHARS:
                    raise OverLimit(
                        f"a row or cell of the workbook is larger than the limit of {MAX_ROW_CHARS:,} bytes"
                    )
    return has_formulas


def _open(stream: IO[bytes], *, data_only: bool) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
        return closing(openpyxl.load_workbook(stream, read_only=True, data_only=data_only))


def _within_limits(rows: Iterator[Cells], file_bytes: int) -> Iterator[Cells]:
    """Every cell can refer to the same long text."""
    chars = 0
    for row in rows:
        check_unpacked_size(chars := chars + len(row.values) + sum(map(len, row.values)), file_bytes)
        yield row


def _choose_sheet(workbook: Any, reading: Reading) -> Any:
    titles = ", ".join(repr(sheet.title) for sheet in workbook.worksheets)
    if reading.sheet:
        for sheet in workbook.worksheets:
            if sheet.title.strip().casefold() == reading.sheet.strip().casefold():
                return sheet
        raise InputError(f"there is no sheet {reading.sheet!r}; the workbook has {titles}", param="dataset.sheet")

    def wanted_columns(sheet: Any) -> int:
        header = find_header(sample_rows(_rows(sheet), reading), reading)
        return reading.count_wanted(header.values) if header else -1

    visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"] or workbook.worksheets
    scores = [wanted_columns(sheet) for sheet in visible]
    best = [sheet for sheet, score in zip(visible, scores, strict=True) if score == max(scores)]
    if len(best) > 1 and max(scores) > 0:
        names = " and ".join(repr(sheet.title) for sheet in best)
        raise unclear(f"the sheets {names} have the same columns; choose one with", "sheet")
    if len(visible) > 1:
        reading.notice(f"The sheet {best[0].title!r} was read. `dataset.sheet` chooses among {titles}.")
    return best[0]


def _rows(sheet: Any, width: int = 0, formulas: Any = None) -> Iterator[Cells]:
    for each in filter(None, (sheet, formulas)):
        each.reset_dimensions()  # some programs state a wrong size, which would cut the table short
    written_rows = formulas.iter_rows() if formulas else repeat(())
    for number, (cells, written) in enumerate(zip(sheet.iter_rows(), written_rows, strict=False), 1):
        if number > MAX_ROWS + 1:
            raise OverLimit(f"the sheet has more than Excel's limit of {MAX_ROWS + 1:,} rows")
        values = [_as_typed(cell) for cell in cells]
        if sum(map(len, values)) > MAX_ROW_CHARS:
            raise OverLimit(f"row {number} is longer than the limit of {MAX_ROW_CHARS:,} characters")
        faults = tuple(_faults(cells, written))
        if faults or "".join(values).strip():
            yield Cells(number, values + [""] * (width - len(values)), faults)


def _faults(cells: Sequence[Any], written: Sequence[Any]) -> Iterator[tuple[int, str]]:
    for index, cell in enumerate(cells):
        if cell.data_type == "e":
            yield index, f"cell {cell.coordinate} holds the error {cell.value}"
        elif written and written[index].data_type == "f" and cell.value is None and cell.data_type == "n":
            yield index, f"cell {cell.coordinate} is a formula with no stored value; save the file from a spreadsheet"


def _as_typed(cell: Any) -> str:
    """The cell as text, so that a workbook gives the same rows as its CSV export."""
    value = cell.value
    if isinstance(value, str):
        return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value).replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return shown_number(value, cell.number_format)
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    return value.isoformat() if isinstance(value, date | time) else "" if value is None else str(value)


def write_xlsx(stream: IO[bytes], rows: Iterable[list[Any]]) -> None:
    """`rows` begins with the header and holds only text, numbers, booleans and None."""
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("dataset")
    sheet.freeze_panes = "A2"
    try:
        for number, row in enumerate(rows):
            if number > MAX_ROWS:
                raise InputError(f"a sheet holds at most {MAX_ROWS:,} rows; write JSONL, CSV or Parquet instead")
            sheet.append([_cell(sheet, value, number) for value in row])
    finally:
        workbook.save(stream)  # also after a failure, since only this removes openpyxl's temporary file


def _cell(sheet: Any, value: Any, row_number: int) -> Any:
    if isinstance(value, int) and abs(value) >= 10**15:  # Excel would round it
        value = str(value)
    if not isinstance(value, str):
        return value
    text = _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
    if len(text) > _MAX_CELL_CHARS:
        size = f"{len(text):,} characters, and a cell holds {_MAX_CELL_CHARS:,}"
        raise InputError(f"row {row_number} has a text of {size}; write JSONL, CSV or Parquet instead")
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # never a formula or an error value
    cell.quotePrefix = text.startswith(("=", "+", "-", "@"))  # and still text after someone edits it
    return cell
