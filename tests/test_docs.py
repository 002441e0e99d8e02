import re

import click
import pytest

from promptmill.cli.main import main
from promptmill.pipeline.row_settings import SETTING_COLUMNS
from scripts.doc_tables.markdown import anchor
from scripts.doc_tables.pages import FOLDER, pages
from tests.harness.faults import FAULTS
from tests.harness.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MAX_GUIDE_WORDS = 600
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links_in(page):
    """Each as a path and an anchor, which may be empty."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return {((page.parent / path).resolve() if path else page, place) for path, place in found}


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return set(map(anchor, headings))


@each_page
def test_every_link_leads_to_a_file_and_its_heading(page):
    assert [path for path, _ in links_in(page) if not path.exists()] == []
    assert [(path.name, place) for path, place in links_in(page) if place and place not in anchors_in(path)] == []


def test_the_readme_leads_to_every_page():
    """To a generated one, it may lead through a page that it links."""
    linked = {path for path, _ in links_in(PAGES[0])} & {*PAGES}
    tables = {path for page in linked for path, _ in links_in(page) if path.parent == FOLDER}
    assert set(PAGES[1:]) - linked - tables == set()


@each_page
def test_every_flag_that_a_command_is_shown_with_is_one_of_its_own(page):
    context = click.Context(main)
    text = page.read_text().replace("\\\n", " ")
    for name, arguments in re.findall(r"promptmill ([a-z]+) ([^`\n#()]*)", text):
        if command := main.get_command(context, name):
            known = {option for parameter in command.get_params(context) for option in parameter.opts}
            assert set(re.findall(r"(?<!\S)--[\w-]+", arguments)) - {"--help"} <= known, f"{name} {arguments}"


def test_the_guarantees_name_tests_that_exist_and_every_fault():
    page = (ROOT / "docs/guarantees.md").read_text()
    cited = re.findall(r"\[`(\w+)`\]\(\.\./(\S+?\.py)\)", page)
    assert [name for name, path in cited if f"def {name}(" not in (ROOT / path).read_text()] == []
    assert {fault.__name__ for fault in FAULTS} <= {name for name, _ in cited}


def test_the_generated_pages_are_those_of_the_code():
    assert {path.name: path.read_text() for path in FOLDER.iterdir()} == pages(), "They are stale: run `make docs`."


def test_every_flag_setting_and_field_has_a_meaning():
    lines = (line for page in FOLDER.iterdir() for line in page.read_text().splitlines())
    assert [line for line in lines if re.search(r"\| (None)? \|$", line)] == []


def test_every_guide_is_short():
    words = {page.name: len(page.read_text().split()) for page in PAGES if page.parent == ROOT / "docs/guides"}
    assert {name: count for name, count in words.items() if count >= MAX_GUIDE_WORDS} == {}


def test_the_columns_that_are_settings_are_all_named():
    paragraph = (ROOT / "docs/datasets.md").read_text().partition("### Settings in columns\n\n")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", paragraph)) == SETTING_COLUMNS
