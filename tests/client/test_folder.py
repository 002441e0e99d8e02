"""A folder of documents as the input."""

import pytest

from promptmill.client.errors import BadInput
from promptmill.client.inputs.checking import checked_input
from promptmill.client.reporting import Reporter
from promptmill.pipeline.dataset import DatasetSpec


def read(folder, files, **spec):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    heard = []
    reporter = Reporter(heard.append, heard.append)
    with checked_input(str(folder), DatasetSpec(template="{{ path }}: {{ text }}", **spec), reporter) as checked:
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
    with pytest.raises(BadInput, match=r"no \.md"):
        read(tmp_path, {"a.pdf": b"%PDF-"})
