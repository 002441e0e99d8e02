"""Excel workbooks, in and out."""

import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import date, datetime, time
from typing import IO, Any

import openpyxl
from openpyxl.cell import WriteOnlyCell

from promptmill.jobs.formats.header import Cells, find_header, sample_rows, table_records
from promptmill.jobs.formats.records import BadLine, InputError, OverLimit, Reading, Record, unclear

MAX_ROWS = 2**20 - 1  # below the header
_MAX_CELL_CHARS = 32_767
_MAX_SHARED_TEXT_BYTES = 2**29  # openpyxl holds a workbook's shared text in memory
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")
_NEEDS_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def xlsx_records(stream: IO[bytes], reading: Reading) -> Iterator[Record | BadLine]:
    try:
        with closing(_open(stream)) as workbook:
            sheet = _choose_sheet(workbook, reading)
            width = max((row.extent for row in sample_rows(_rows(sheet), reading) if isinstance(row, Cells)), default=0)
            yield from table_records(_rows(sheet, width), reading)
    except InputError:
        raise
    except Exception as error:  # a damaged workbook raises anything from zipfile, XML parsers and openpyxl
        raise InputError(f"the file is not a readable xlsx workbook: {error}") from None


def _open(stream: IO[bytes]) -> Any:
    parts = zipfile.ZipFile(stream).infolist()
    if not any(part.filename.startswith("xl/") for part in parts):
        raise InputError("this is a zip archive or a document, not an xlsx workbook; unpack it, or save it as CSV")
    if sum(part.file_size for part in parts if "worksheets/" not in part.filename) > _MAX_SHARED_TEXT_BYTES:
        raise OverLimit(f"the workbook holds over {_MAX_SHARED_TEXT_BYTES >> 20} MiB of text; save it as CSV")
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
        return openpyxl.load_workbook(stream, read_only=True, data_only=True)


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
        reading.notice(f"Of the sheets {titles}, {best[0].title!r} was read; `dataset.sheet` chooses another.")
    return best[0]


def _rows(sheet: Any, width: int = 0) -> Iterator[Cells | BadLine]:
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut the table short
    for number, cells in enumerate(sheet.iter_rows(), 1):
        values = [_as_typed(cell) for cell in cells]
        if "".join(values).strip():
            yield Cells(number, values + [""] * (width - len(values)))


def _as_typed(cell: Any) -> str:
    """The cell as text, so that a workbook gives the same rows as its CSV export."""
    value = cell.value
    if isinstance(value, str):
        return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value).replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number_as_typed(value, cell.number_format)
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    return value.isoformat() if isinstance(value, date | time) else "" if value is None else str(value)


def _number_as_typed(number: float, number_format: str) -> str:
    if number_format.endswith("%"):
        return f"{number * 100:.15g}%"
    if zeros := re.fullmatch(r"0+(?:\.(0+))?", number_format):  # 7 shown as 007, 3.5 as 3.50
        shown = f"{number:0{len(number_format)}.{len(zeros[1] or '')}f}"
        if float(shown) == number:
            return shown
    return str(number) if isinstance(number, int) else f"{number:.15g}"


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
