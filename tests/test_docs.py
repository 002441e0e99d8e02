import re

from promptmill.cli.flags.settings import HTTP, SERVICE, default_text
from promptmill.cli.wording import flag
from tests.harness.faults import FAULTS
from tests.harness.paths import ROOT


def test_the_guarantees_name_tests_that_exist_and_every_fault():
    page = (ROOT / "docs/guarantees.md").read_text()
    cited = re.findall(r"\[`(\w+)`\]\(\.\./(\S+?\.py)\)", page)
    assert [name for name, path in cited if f"def {name}(" not in (ROOT / path).read_text()] == []
    assert {fault.__name__ for fault in FAULTS} <= {name for name, _ in cited}


def test_the_deployment_page_gives_every_setting_with_its_default():
    rows = re.findall(r"^\| `(--[\w-]+)` \|([^|]*)\|", (ROOT / "docs/deployment.md").read_text(), re.MULTILINE)
    listed = {name: default.strip(" `").replace(",", "") for name, default in rows}
    assert listed == {flag(name): default_text(name) for name in (*SERVICE, *HTTP)}
