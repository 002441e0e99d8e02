"""PDF, DOCX and HTML as Markdown, and the process that converts them."""

import gzip
import io
import socket

import pytest
from liteparse.types import AnnotationRect, LayoutBlock, ParsedPage, TextItem

from promptmill.files.documents import reader as reader_module
from promptmill.files.documents.converter import convert
from promptmill.files.documents.pdf.lines import lines_of
from promptmill.files.documents.reader import DocumentReader
from promptmill.files.records import InputError
from tests.harness.documents import PICTURE, docx, pdf, table, text

LONG = "The harbour ferry leaves the north quay every twenty minutes during the"


def of_pdf(*pages):
    return convert(pdf(*pages), "pdf", None).text


def of_html(page, encoding="utf-8"):
    return convert(page.encode(encoding), "html", None).text


def test_a_pdf_has_its_headings_lists_code_and_tables():
    rows = [("Route", "Adult", "Child"), ("North", "4.50", "2.20"), ("South", "5.50", "3.20"), ("East", "6.50", "4.20")]
    page = text("Ferry guide", 100, size=20) + text(f"{LONG}\nsummer season.", 130) + text("Fares", 180, size=14)
    page += text("• Dogs travel free\n• Bicycles pay half", 200) + text("fare(age)", 250, font="mono")
    page += text("return 0", 262, 96, font="mono") + table(rows, 320)
    assert of_pdf(page).split("\n\n") == [
        "# Ferry guide",
        f"{LONG} summer season.",
        "## Fares",
        "- Dogs travel free",
        "- Bicycles pay half",
        "```\nfare(age)\n    return 0\n```",
        "| Route | Adult | Child |\n| --- | --- | --- |\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows[1:]),
    ]


def test_words_are_whole_across_line_ends_and_keep_their_own_hyphens():
    lines = (
        f"{LONG} sum-\nmer, a low-tide boat of the same size, and then the other one at low-\ntide. {LONG} pre-\nand"
    )
    assert of_pdf(text(f"{lines} post-season.", 100)) == (
        f"{LONG} summer, a low-tide boat of the same size, and then the other one at low-tide. "
        f"{LONG} pre- and post-season."
    )


def test_running_heads_go_and_a_paragraph_runs_over_the_page_and_its_footnote():
    bodies = [
        text(f"{LONG}\n{LONG.lower()} sum-", 600) + text("1 Not in fog.", 660, size=8),
        text("mer season, and at night.", 100),
        "",
        text("Boats", 100, size=16) + text("One is wooden.", 130),
    ]
    pages = [text("Harbour report", 40) + body + text(f"Page {n} of 4", 750, 300) for n, body in enumerate(bodies, 1)]
    assert of_pdf(*pages) == (
        f"{LONG} {LONG.lower()} summer\f\nseason, and at night.\n\n1 Not in fog.\f\f\n\n# Boats\n\nOne is wooden."
    )


def test_content_at_the_top_of_each_page_is_no_running_head():
    tops = ["Total due: 480", "Total due: 17", "Total due: 95", "Total due: 301"]
    found = of_pdf(*(text(top, 60) + text(f"{LONG} summer.", 300) for top in tops))
    assert all(top in found for top in tops)


def test_columns_are_read_one_after_the_other():
    left, right = ([f"the {side} column goes on with its line number {n} here" for n in range(30)] for side in "AB")
    found = of_pdf(text("\n".join(left), 100, 60) + text("\n".join(right), 100, 330))
    assert found == " ".join(left + right)


def test_columns_that_the_library_read_across_are_parted_again():
    left, right = ([f"the {side} column goes on with line {n}" for n in range(4)] for side in "AB")
    items = [TextItem(side[n], x, 600 + 12 * n, 200, 10) for n in range(4) for side, x in ((left, 60), (right, 275))]
    across = LayoutBlock("paragraph", " ".join(item.text for item in items), bbox=AnnotationRect(60, 600, 415, 46))
    page = ParsedPage(1, 612, 792, "", text_items=items, blocks=[across])
    assert [line.text for line in lines_of(page)] == left + right


def test_a_long_pdf_is_read_to_its_last_page():
    assert of_pdf(*[""] * 1001, text("The end.", 300)) == "\f" * 1001 + "\n\nThe end."


def test_scanned_pages_among_others_are_named():
    document = convert(pdf(text(LONG, 300), PICTURE, ""), "pdf", None)
    assert document.text == LONG
    assert document.notices == ["Pictures are not read, and 1 of its 3 pages hold little else: 2."]


@pytest.mark.parametrize(
    ("kind", "content", "reason"),
    [
        ("pdf", pdf(PICTURE, PICTURE + text("Scanned with an app", 770)), "is scanned"),
        ("pdf", pdf(text(LONG, 100), locked=True), "is locked"),
        ("pdf", pdf(text(LONG, 100))[:200], "is damaged"),
        ("pdf", docx("A", "b"), "no PDF file"),
        ("docx", b"\xd0\xcf\x11\xe0" + bytes(600), "is locked"),
        ("docx", docx("A", "b")[:300], "is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(kind, content, reason):
    with pytest.raises(InputError, match=reason):
        convert(content, kind, None)


def test_a_page_loses_its_navigation_and_keeps_its_content():
    page = f"""<title>T</title><script>var x</script><nav>Home</nav>
    <div><a href=/>Site</a> &gt; <a href=/a>Boats</a> &gt; <a href=/b>Ferry</a></div>
    <h1>Ferry<a href="#f">¶</a></h1><ul><li><a href="#a">One</a><li><a href="#b">Two</a><li><a href="#c">Three</a></ul>
    <p>{LONG}
       <a href="x.html">summer_season</a>, 10<sup>3</sup> times.<img src="data:image/png;base64,AAAA">
    <ul class="menu"><li>Soup<li>Bread</ul><pre>if fog:\n    wait()</pre>
    <table><tr><th>Pier<th>Fare<tr><td rowspan=2>North<td>4<tr><td>5</table>
    <table><tr><td><h2>Laid out</h2><p>In a table.<td></table><div id="footer">Imprint</div>"""
    assert of_html(page).split("\n\n") == [
        "# Ferry",
        f"{LONG} summer_season, 10<sup>3</sup> times.",
        "- Soup\n- Bread",
        "```\nif fog:\n    wait()\n```",
        "| Pier | Fare |\n| --- | --- |\n| North | 4 |\n| North | 5 |",
        "## Laid out",
        "In a table.",
    ]


@pytest.mark.parametrize(
    ("declared", "encoding", "words"),
    [("ISO-8859-1", "cp1252", "5 € “net”"), ("euc-kr", "cp949", "주소"), ("", "utf-16", "ağaç"), ("no", "utf-8", "é")],
)
def test_a_page_is_read_in_its_own_encoding(declared, encoding, words):
    assert of_html(f'<meta charset="{declared}"><p>{words}', encoding) == words


def test_nothing_that_a_page_refers_to_is_fetched(tmp_path):
    (tmp_path / "secret").write_text("Secret")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        doctype = f'<!DOCTYPE html SYSTEM "{url}" [<!ENTITY e SYSTEM "file://{tmp_path}/secret">]>'
        found = of_html(f'{doctype}<link href="{url}"><p>Text &e;<img src="{url}"><iframe src="{url}"></iframe>')
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert "Text" in found and "Secret" not in found


def test_a_document_is_converted_once_for_its_content_and_converter(tmp_path, monkeypatch):
    content = docx("Fares", "Dogs travel free.")
    with DocumentReader(tmp_path) as reader:
        assert reader.read(io.BytesIO(content), "docx").text == "# Fares\n\nDogs travel free."
    with DocumentReader(tmp_path, most_seconds=1e-6) as reader:  # in which nothing can be converted
        assert reader.read(io.BytesIO(gzip.compress(content)), "docx").text == "# Fares\n\nDogs travel free."
        with pytest.raises(InputError, match="longer than the limit"):
            reader.read(io.BytesIO(docx("Fares", "Dogs pay.")), "docx")
        monkeypatch.setattr(reader_module, "version", lambda _: "99")
        with pytest.raises(InputError, match="longer than the limit"):
            reader.read(io.BytesIO(content), "docx")


@pytest.mark.parametrize(
    ("limit", "reason"), [({"most_seconds": 0.01}, "limit of 0.01 s"), ({"most_memory_bytes": 2**27}, "of memory")]
)
def test_a_conversion_past_a_limit_costs_that_file_alone(tmp_path, limit, reason):
    with DocumentReader(tmp_path, **limit) as reader:
        with pytest.raises(InputError, match=reason):
            reader.read(io.BytesIO(b"<p>" + (b"a" * 9999 + b"\n") * 5000), "html")
        reader.most_seconds = 60
        assert reader.read(io.BytesIO(b"<p>Next"), "html").text == "Next"
