"""A web page as Markdown, without its navigation. Nothing that it refers to is fetched."""

import codecs
import io
import re
from contextlib import suppress
from copy import copy

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from promptmill.files.documents.document import MAX_TEXT_BYTES, Document, plain_text

_MOST_SOURCE_BYTES = 8 * MAX_TEXT_BYTES
_MOST_SPAN = 1000
_NEVER_TEXT = (
    "head, script, style, noscript, template, svg, iframe, select, textarea, dialog, nav, "
    "[hidden]:not([hidden=until-found]), [role=navigation], [role=banner], [role=contentinfo], [role=search], "
    "[role=dialog], button:not(h1 *, h2 *, h3 *, h4 *, h5 *, h6 *, [aria-expanded]), "
    "footer:not(article *, main *, section *, blockquote *)"
)
_HEADINGS = ["h1", "h2", "h3", "h4", "h5", "h6"]
_FURNITURE = re.compile(
    r"nav(header|footer|bar)?|breadcrumbs?|((site|page)[-_]?)?footer|skip[-_]?link|cookie[-_]?(banner|notice|consent)"
)
# These names also occur on content, as on a restaurant's menu, so they count only where links prevail.
_PERHAPS_FURNITURE = re.compile(r"nav|menu|toc|sidebar|header|lang|related|share|pag(er|ination)")
_NAMED_LINK_SHARE, _UNNAMED_LINK_SHARE = 0.4, 0.7
_MARKDOWN = MarkdownConverter(
    heading_style="ATX",
    bullets="-",
    strip=["a", "img", "hr"],
    escape_asterisks=False,
    escape_underscores=False,
    sub_symbol="<sub>",
    sup_symbol="<sup>",
    table_infer_header=True,
    wrap=True,
    wrap_width=None,
)


def html_document(content: bytes, encoding: str | None) -> Document:
    source = plain_text(io.BytesIO(content), _declared_encoding(content) or encoding, _MOST_SOURCE_BYTES)
    page = BeautifulSoup(source.text, "lxml")
    for tag in page.select(_NEVER_TEXT):
        tag.extract()
    for link in page.select("a[href^='#']"):
        if link.get_text().strip() in ("¶", "#", "§", "🔗"):
            link.extract()
    mains = page.select("main, [role=main]")
    body = mains[0] if len(mains) == 1 and _letters(mains[0]) else page
    _remove_navigation(body)
    for table in body.select("table"):
        if table.find(["table", "pre", *_HEADINGS[:3]]) or len(table.find_all(["td", "th"], limit=2)) < 2:
            _unwrap_layout(table)
        else:
            _fill_rowspans(table)
    for tag in body.select("dl, dt, dd"):  # Markdown has no such lists, and would read their indent as code
        tag.name = "div"
    text = _MARKDOWN.convert_soup(body).replace("\xa0", " ")
    return Document(re.sub(r"\n(?: *\n){2,}", "\n\n", text).strip(), source.notices)


def _declared_encoding(content: bytes) -> str | None:
    """Read as browsers do. A page that could declare UTF-16 in ASCII is not in it."""
    with suppress(LookupError):
        name = codecs.lookup(EncodingDetector.find_declared_encoding(content, is_html=True) or "").name
        wider = {"iso8859-1": "cp1252", "gb2312": "gb18030", "euc_kr": "cp949", "shift_jis": "cp932"}
        return None if name.startswith(("utf-16", "ascii")) else wider.get(name, name)
    return None


def _remove_navigation(body: Tag) -> None:
    all_letters = _letters(body)
    for tag in body.select("div, ul, ol, table, p, header, aside, a[class]"):
        names = [*tag.get_attribute_list("class"), *tag.get_attribute_list("id"), tag.name]
        names = [name.lower() for name in names]
        is_furniture = any(map(_FURNITURE.fullmatch, names)) and not tag.find(_HEADINGS[:3])
        if not (is_furniture or (links := tag.select("a[href]"))) or tag.find("h1"):
            continue
        if 2 * (letters := _letters(tag)) > all_letters:
            continue
        if not is_furniture:
            share = sum(map(_letters, links)) / max(1, letters)
            if any(map(_PERHAPS_FURNITURE.search, names)) and not tag.find(_HEADINGS[:2]):
                is_furniture = share >= _NAMED_LINK_SHARE
            elif len(links) > 2 and share >= _UNNAMED_LINK_SHARE and not tag.find(_HEADINGS):
                is_contents = all(str(link["href"]).startswith("#") for link in links)
                is_above_title = not tag.find_previous(_HEADINGS) and tag.find_next("h1") is not None
                is_furniture = (is_contents and not tag.find_parent(["td", "li", "dd"])) or is_above_title
        if is_furniture:
            tag.extract()


def _letters(tag: Tag) -> int:
    return sum(map(str.isalnum, tag.get_text()))


def _unwrap_layout(table: Tag) -> None:
    """Such a table arranges the page, and a Markdown cell could not hold its content."""
    own = [tag for tag in table.select("thead, tbody, tfoot, tr, td, th") if tag.find_parent("table") is table]
    for tag in (table, *own):
        tag.name = "div"


def _fill_rowspans(table: Tag) -> None:
    """Repeats a cell in each row that it spans, or that row's other cells would move to the wrong columns."""
    spanning: dict[int, tuple[Tag, int]] = {}  # by column, with the last row
    for number, row in enumerate(table.select("tr")):
        cells, column = [cell.extract() for cell in row.find_all(["td", "th"], recursive=False)][::-1], 0
        while (is_spanned := column in spanning and spanning[column][1] >= number) or cells:
            cell = copy(spanning[column][0]) if is_spanned else cells.pop()
            if not is_spanned:
                spanning[column] = cell, number + _span(cell, "rowspan") - 1
            row.append(cell)
            column += _span(cell, "colspan")


def _span(cell: Tag, name: str) -> int:
    return min(_MOST_SPAN, max(1, int(value))) if (value := str(cell.get(name, ""))[:6]).isdecimal() else 1
