"""A folder of documents as the input."""

import gzip
import signal
import sys

import pytest
from click.testing import CliRunner

from promptmill.cli.main import main
from promptmill.client.errors import BadInput
from promptmill.client.inputs.checking import checked_input
from promptmill.client.recipes import checked_recipe
from promptmill.client.reporting import Reporter
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.document import Document
from tests.harness.documents import PICTURE, docx, pdf, text


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PROMPTMILL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


def read(folder, files, alone="", **spec):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    heard = []
    reporter = Reporter(heard.append, heard.append)
    with checked_input(
        str(folder / alone), DatasetSpec(template="{{ path }}: {{ text }}", **spec), reporter
    ) as checked:
        return [row.request.prompt for row in checked.rows()], checked.identity("model"), "\n".join(heard)


def test_each_document_is_a_row_in_path_order_and_the_rest_are_counted(tmp_path):
    files = {"b.md": b"one\r\ntwo", "a/c.TXT": "café".encode("utf-16"), "z.rst": "Größe".encode("cp1252")}
    others = {"logo.png": b"\x89PNG", ".git/x.md": b"x", "empty.md": b"\n", "out.jsonl.card.md": b"card"}
    (tmp_path / "one").mkdir()
    (tmp_path / "one/loop").symlink_to(tmp_path)
    prompts, identity, heard = read(tmp_path / "one", files | others)
    assert prompts == ["a/c.TXT: café", "b.md: one\ntwo", "z.rst: Größe"]
    assert "Left out: 5 files" in heard
    assert "z.rst: The file is not UTF-8" in heard
    assert read(tmp_path / "moved", files)[1] == identity


def test_a_bad_file_stops_the_run_unless_it_is_skipped(tmp_path):
    files = {"a.md": b"good", "b.txt": b"text\nwith\x00a NUL"}
    with pytest.raises(BadInput, match="1 bad file"):
        read(tmp_path, files)
    prompts, _, heard = read(tmp_path, files, skip_invalid=True)
    assert prompts == ["a.md: good"]
    assert "b.txt: line 2" in heard


def test_a_named_encoding_applies_to_the_documents(tmp_path):
    assert read(tmp_path, {"a.txt": "Rīga".encode("cp1257")}, encoding="cp1257")[0] == ["a.txt: Rīga"]


def test_a_folder_without_documents_is_refused(tmp_path):
    with pytest.raises(BadInput, match="no PDF, DOCX"):
        read(tmp_path, {"a.png": b"x"})


def test_a_mixed_folder_is_converted_and_its_unreadable_files_are_named(tmp_path):
    files = {
        "a.PDF.gz": gzip.compress(pdf(text("Printed.", 300))),
        "b.pdf": pdf(PICTURE),
        "c.docx": docx("Title", "Typed."),
        "~$c.docx": b"owner",
        "d.htm": b"<h2>Page</h2>",
        "e.rst.gz": gzip.compress(b"Packed."),
        "f.csv.gz": gzip.compress(b"a,b"),
        "news.gz": gzip.compress(b"News."),
    }
    prompts, _, heard = read(tmp_path, files, skip_invalid=True)
    assert prompts == [
        "a.PDF.gz: Printed.",
        "c.docx: # Title\n\nTyped.",
        "d.htm: ## Page",
        "e.rst.gz: Packed.",
        "news.gz: News.",
    ]
    assert "b.pdf: it is scanned" in heard and "(1 .csv, 1 hidden)" in heard
    assert read(tmp_path, {}, "c.docx")[0] == ["c.docx: # Title\n\nTyped."]
    with pytest.raises(BadInput, match=r"b\.pdf: it is scanned"):
        read(tmp_path, {}, "b.pdf")


def test_plain_text_alone_is_one_document_only_for_a_recipe_that_chunks_it(tmp_path):
    (path := tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"one\ntwo"))
    for step, rows in [({"chunk": {"column": "text", "into": "p", "tokens": 9}}, 1), ({"set": {"p": "{{ text }}"}}, 2)]:
        with checked_recipe(Document(None, {"steps": [step]}), str(path), Reporter()) as checked:
            assert checked.summary.rows == rows


def test_without_the_extra_nothing_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "liteparse", None)
    with pytest.raises(BadInput, match=r"b\.pdf: .* pip install 'promptmill\[documents\]'"):
        read(tmp_path, {"a.md": b"good", "b.pdf": pdf("")}, skip_invalid=True)


def test_a_converted_document_is_kept_where_the_flag_says(tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # `run` sets handlers for its whole process
    (page := tmp_path / "a.html").write_text("<p>Hello</p>")
    flags = ["--template", "{{ text }}", "--print-recipe", "--cache-dir", str(tmp_path / "cache")]
    assert CliRunner().invoke(main, ["run", str(page), *flags]).exit_code == 0
    assert len(list((tmp_path / "cache/documents").iterdir())) == 1
