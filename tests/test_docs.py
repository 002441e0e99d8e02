import re

import click
import pytest

from promptmill.cli.flags.settings import HTTP, SERVICE, default_text
from promptmill.cli.main import COMMANDS, main
from promptmill.cli.wording import flag
from tests.harness.faults import FAULTS
from tests.harness.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links_in(page):
    """Each as a path and an anchor, which may be empty."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return {((page.parent / path).resolve() if path else page, anchor) for path, anchor in found}


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_link_leads_to_a_file_and_its_heading(page):
    assert [path for path, _ in links_in(page) if not path.exists()] == []
    assert [(path.name, anchor) for path, anchor in links_in(page) if anchor and anchor not in anchors_in(path)] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links_in(PAGES[0])}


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


def test_the_deployment_page_gives_every_setting_with_its_default():
    rows = re.findall(r"^\| `(--[\w-]+)` \|([^|]*)\|", (ROOT / "docs/deployment.md").read_text(), re.MULTILINE)
    listed = {name: default.strip(" `").replace(",", "") for name, default in rows}
    assert listed == {flag(name): default_text(name) for name in (*SERVICE, *HTTP)}


def test_the_command_line_page_names_every_command_and_flag():
    page = (ROOT / "docs/cli.md").read_text()
    commands = [main.get_command(click.Context(main), name) for name in COMMANDS]
    options = [part for command in commands for part in command.params if isinstance(part, click.Option)]
    flags = {name for option in options if not option.hidden for name in option.opts}
    assert set(re.findall(r"`(--?[a-z][\w-]*)", page)) - {"--help", "--version"} == flags
    assert set(re.findall(r"`(\w+)", page.partition("\nEvery flag")[0])) == set(COMMANDS)
