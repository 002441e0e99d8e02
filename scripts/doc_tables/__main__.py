"""Writes docs/tables/ from the code. `make docs` runs it."""

from scripts.doc_tables.pages import FOLDER, pages

FOLDER.mkdir(exist_ok=True)
for name, text in pages().items():
    (FOLDER / name).write_text(text)
