"""A PDF file as Markdown."""

import re

from liteparse import LiteParse
from liteparse.types import ParsedPage, ParseError

from promptmill.files.documents.document import Document, check_length, unreadable
from promptmill.files.documents.pdf.lines import Line, letters_of, lines_of
from promptmill.files.documents.pdf.margins import without_margins
from promptmill.files.documents.pdf.paragraphs import Layout, body_size

_MOST_STAMP_LETTERS = 60  # a scanner's app can write a line of its own on each picture
_MOST_LISTED_PAGES = 10
_ARABIC_WORD = re.compile(r"[\u0620-\u06d3\ufb50-\ufdff\ufe70-\ufefc]{3}")


def pdf_document(content: bytes) -> Document:
    # The library would hand any other format to whichever office program it finds.
    if (start := content.find(b"%PDF-", 0, 1024)) < 0:
        raise unreadable("it is damaged, or is no PDF file")
    parser = LiteParse(
        ocr_enabled=False,
        max_pages=2**31,  # by default it stops early, in silence
        output_format="markdown",
        extract_blocks=True,
        extract_text_metadata=True,  # without it, a line with one sign of a mathematical font can be lost
        extract_links=False,
        image_mode="off",
        keep_headers_footers=True,
        include_complexity=True,
        quiet=True,
    )
    pages: list[list[Line]] = []
    heights, scanned, chars = [], [], 0
    try:
        for batch in parser.parse_batches(content[start:]):
            for page in batch.result.pages:
                pages.append(lines_of(page))
                heights.append(page.height)
                if _is_scanned(page):
                    scanned.append(page.page_num)
                check_length(chars := chars + sum(len(line.text) for line in pages[-1]))
    except ParseError as error:
        if "password" in str(error).lower():
            raise unreadable("it is locked with a password; save a copy without one") from None
        raise unreadable(f"it is damaged ({error})") from None
    if scanned and not any(pages[index] for index in set(range(len(pages))) - {number - 1 for number in scanned}):
        raise unreadable("it is scanned: its pages are pictures without text; run OCR on it first")
    pages = without_margins(pages, heights, body_size([line for lines in pages for line in lines]))
    text = Layout([line for lines in pages for line in lines]).markdown()
    notices = [_scanned_notice(scanned, len(pages))] if scanned else []
    if _ARABIC_WORD.search(text):
        notices.append("Arabic script can come out of a PDF in the wrong order; a DOCX or HTML copy is safer.")
    return Document(text, notices)


def _is_scanned(page: ParsedPage) -> bool:
    if (found := page.complexity) is None:
        return False
    letters = len(letters_of(page.text))
    if found.full_page_image or found.image_coverage > 0.6:
        return letters <= _MOST_STAMP_LETTERS
    return not letters and (found.image_block_count > 0 or bool(found.uncovered_vector_area))


def _scanned_notice(scanned: list[int], pages: int) -> str:
    listed = ", ".join(map(str, scanned[:_MOST_LISTED_PAGES])) + (", …" if scanned[_MOST_LISTED_PAGES:] else "")
    return f"Pictures are not read, and {len(scanned):,} of its {pages:,} pages hold little else: {listed}."
