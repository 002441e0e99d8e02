"""Cutting a document into pieces."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptmill.pipeline.chunking import markup
from promptmill.pipeline.chunking.pieces import Piece, pieces_of

SENTENCES = [f"The boat number {n} leaves the quay at noon." for n in range(40)]  # of 10 tokens each


def count(text):
    return len(re.findall(r"\w{1,8}|[^\w\s]", text))


def cut(text, path="a.md", tokens=25, overlap=0):
    return [piece.text for piece in pieces_of(text, path, tokens, overlap, count)]


def prose(first, end):
    return " ".join(SENTENCES[first:end])


@pytest.mark.parametrize("path", ["a.md", "a.txt", "a.rst", None])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_wrapped_lines_are_cut_at_sentences(path, line_end):
    wrapped = re.sub(r"((?:\S+ ){6}\S+) ", rf"\1{line_end}", prose(0, 6))
    assert [" ".join(piece.split()) for piece in cut(wrapped, path)] == [prose(0, 2), prose(2, 4), prose(4, 6)]


@pytest.mark.parametrize("title", ["Dr.", "Dr.\n", "Prof.", "Mr. J.", "e.g."])
def test_an_abbreviation_ends_no_sentence(title):
    second = f"It was signed by {title} Quill of the safety office in the capital."
    assert cut(f"{SENTENCES[0]} {second}", "a.txt", 20) == [SENTENCES[0], second]


def test_sentences_end_in_other_scripts_too():
    assert cut("渡轮每二十分钟一班。自行车先上船。有雾时停航。", tokens=3) == [
        "渡轮每二十分钟一班。",
        "自行车先上船。",
        "有雾时停航。",
    ]


@pytest.mark.parametrize(
    ("path", "form"),
    [
        ("a.md", "## *{}*"),
        ("a.md.gz", "{}\n-----"),
        ("A.RST", "{}\n~~~~~"),
        ("a.rst", ".. _label:\n\n###\n {}\n###"),
        ("a.txt", "{}\n====="),
    ],
)
def test_a_heading_starts_a_piece_and_names_those_under_it(path, form):
    one, two = form.format("One"), form.format("Two")
    text = f"Preface.\n\n{one}\n\n{prose(0, 4)}\n\n{two}\n\n{prose(4, 5)}"
    pieces = pieces_of(text, path, 35, 0, count)
    assert [piece.heading for piece in pieces] == [None, "One", "One", "Two"]
    assert pieces[1].text.startswith(f"{one}\n\n{SENTENCES[0]}")
    assert pieces[3].text == f"{two}\n\n{SENTENCES[4]}"


@pytest.mark.parametrize("path", ["a.md", "a.txt"])
@pytest.mark.parametrize("line_end", ["\r", "\r\n"])
def test_other_line_ends_give_the_same_pieces(path, line_end):
    rows = "| Pier | 4 |\n" * 9
    text = f"---\na: b\n---\n\nOne\n===\n\n{prose(0, 3)}\n\nTwo\n===\n\n| A | B |\n|-|-|\n{rows}"
    expected = [
        piece._replace(text=piece.text.replace("\n", line_end)) for piece in pieces_of(text, path, 25, 0, count)
    ]
    assert pieces_of(text.replace("\n", line_end), path, 25, 0, count) == expected


def test_what_only_looks_like_a_heading_is_none():
    for path, line in [("a.txt", "# not one"), ("a.md", "```sh\n# not one\n```"), ("a.rst", "::\n\n  Not\n  ===")]:
        assert {piece.heading for piece in pieces_of(f"{line}\n\n{prose(0, 4)}", path, 25, 0, count)} == {None}


def test_a_section_that_fits_keeps_its_subsections_and_a_bare_heading_joins_the_next():
    first, second = "# A\n\n## B\n\nShort.\n\n## C\n\nShort.", f"# Bare\n\n# D\n\n## E\n\n{prose(0, 1)}"
    assert pieces_of(f"{first}\n\n{second}", "a.md", 25, 0, count) == [Piece(first, "A"), Piece(second, "D")]


@pytest.mark.parametrize(("path", "form"), [("a.md", "```python\n{}\n```"), ("a.rst", ".. code:: python\n\n{}")])
def test_code_is_cut_between_lines_and_keeps_its_indent(path, form):
    text = form.format("\n".join(f"    {'  ' * (n % 3)}total += fare({n}). Or not" for n in range(9)))
    pieces = cut(text, path)
    assert len(pieces) > 3
    assert "\n".join(pieces) == text


@pytest.mark.parametrize(
    ("path", "header", "row"),
    [
        ("a.md", "| Route | Fare |\n|---|--:|\n", "| Pier {} | 4.50 |"),
        ("a.md", "Route | Fare\n--- | ---\n", "Pier {}. | 4.50"),
        ("a.rst", "+--+--+\n|R |F |\n+==+==+\n", "|{} |4 |\n|a |b |\n+--+--+"),
        ("a.rst", "=== ===\nR   F\n=== ===\n", "Pier {} 4.50 or more"),
    ],
)
def test_each_piece_of_a_table_has_its_header(path, header, row):
    rows = [row.format(n) for n in range(9)]
    pieces = cut(header + "\n".join(rows), path, 45)
    assert len(pieces) > 1
    assert all(piece.startswith(header) for piece in pieces)
    assert [sum(row in piece for piece in pieces) for row in rows] == [1] * 9


def test_front_matter_is_no_passage_but_text_between_rules_is():
    for matter in ("---\ntitle: Ferry\ntags: [a]\n---", "+++\ntitle = 'Ferry'\n+++"):
        assert cut(f"{matter}\n\n# Ferry\n\nText.") == ["# Ferry\n\nText."]
        assert cut(matter) == []
    assert cut("---\nAn opening line.\n\n---\nText.") == ["---\nAn opening line.\n\n---\nText."]


def test_neighbours_share_whole_sentences_across_paragraphs():
    pieces = cut("\n\n".join(prose(n, n + 2) for n in (0, 2, 4)), tokens=32, overlap=15)
    assert [" ".join(piece.split()) for piece in pieces] == [prose(0, 2), prose(1, 4), prose(3, 6)]


@pytest.mark.parametrize("overlap", [0, 12])
def test_pieces_are_in_step_again_at_the_heading_after_an_edit(overlap):
    rest = "".join(f"\n\n## Part {n}\n\n{prose(n, 2 * n)}" for n in range(1, 8))
    after_the_heading = cut(rest, tokens=45, overlap=overlap)
    for length in range(1, 9):
        pieces = cut(f"## Edited\n\n{prose(0, length)}{rest}", tokens=45, overlap=overlap)
        assert pieces[-len(after_the_heading) :] == after_the_heading


def test_a_piece_of_a_pdf_has_the_page_that_it_starts_on():
    text = f"\f\n\n{prose(0, 1)} It goes\f\non. {prose(1, 2)}\f\f\n\n# Last\n\n{prose(2, 3)}"
    assert pieces_of(text, "a.pdf", 15, 0, count) == [
        Piece(f"{prose(0, 1)} It goes\non.", None, 2),
        Piece(prose(1, 2), None, 3),
        Piece(f"# Last\n\n{prose(2, 3)}", "Last", 5),
    ]


BITS = [
    *[
        "\n",
        "\n\n",
        "\r\n",
        "\r",
        " ",
        "    ",
        " " * 70,
        "\t",
        "\f",
        "\u2028",
        "# ",
        "## ",
        "- ",
        "1. ",
        "> ",
        '"',
        "::",
    ],
    *[
        "```",
        "===",
        "~~~~",
        "| a |",
        "[x]: y",
        "<div>",
        ".. _a:",
        "Dr. ",
        "word ",
        "End. ",
        "e\u0301" * 9,
        "好。",
        "😀",
    ],
    *["x" * 90, SENTENCES[0]],
]
DOCUMENTS = st.lists(st.sampled_from(BITS), max_size=60).map("".join)


def merging_count(text):
    """Spaces cost tokens, and a text can cost more than its halves."""
    return -(-len(text) // 4) + text.count(". ")


@settings(max_examples=300, derandomize=True, deadline=None)
@given(DOCUMENTS, st.sampled_from(["a.md", "a.rst"]), st.integers(8, 40))
def test_no_text_is_lost_or_changed_and_every_piece_fits(text, path, tokens):
    for overlap in (0, tokens // 2):
        pieces = [piece.text for piece in pieces_of(text, path, tokens, overlap, merging_count)]
        assert all(piece.strip() and piece in text and merging_count(piece) <= tokens for piece in pieces)
        inks = ["".join(piece.split()) for piece in pieces]
        whole = "".join(text.split())
        reached = {0}
        for ink in inks:
            starts = {end - back for end in reached for back in range(len(ink) if overlap else 1) if back <= end}
            reached = {start + len(ink) for start in starts if whole.startswith(ink, start)}
        assert len(whole) in reached


def test_the_parsers_window_changes_nothing(monkeypatch):
    text = f"Title\n===\n\n- a\n  - b\n\n  c\n- d\n\n```\n# x\n\ny\n```\n\n> {prose(0, 2)}\n\n#hash\n## End\n" * 3
    whole = markup.parts_of(text, None)
    for chars in range(5, 60):
        monkeypatch.setattr(markup, "_WINDOW_CHARS", chars)
        assert markup.parts_of(text, None) == whole


@pytest.mark.parametrize("unit", [f"{SENTENCES[0]} ", "# A\n\nText.\n\n", "# A\n", "word ", "x", "- item\n"])
def test_the_tokenizer_reads_a_document_a_few_times_whatever_its_length(unit):
    text, read = unit * (40_000 // len(unit)), []
    pieces_of(text, None, 100, 20, lambda piece: read.append(len(piece)) or len(piece) // 4)
    assert max(read) < 3000
    assert sum(read) < 12 * len(text)
