"""The command that made a run in an earlier release, given again."""

import json

import pytest

from promptmill.models.arithmetic import ARITHMETIC_REVISION
from tests.release.stored.cases import MODEL, ROWS, RUNS, SETTINGS, write_inputs
from tests.release.stored.comparing import check_card, check_rows_are_kept, known_part, lines_of, reply_to
from tests.release.stored.samples import RELEASES, restore_run, sample_of

ARITHMETIC_OF_RELEASE = {"0.1.0": 1, "0.2.0": 2}


def runs_with(field):
    return [(release, name) for release in RELEASES for name, run in sample_of(release)["runs"].items() if field in run]


@pytest.fixture
def repeat(offline, folder, tiny_model):
    """Returns what the command said."""
    (folder / MODEL).symlink_to(tiny_model)
    write_inputs(folder)

    def repeated(release, name):
        run = restore_run(release, name, folder / "data")
        variables = {f"PROMPTMILL_{setting.upper()}": str(value) for setting, value in SETTINGS.items()}
        said = offline(*RUNS[name].arguments, env=variables).stderr
        assert list(run.parent.iterdir()) == [run]
        return said

    return repeated


@pytest.mark.parametrize(("release", "name"), runs_with("files"))
def test_a_finished_run_writes_its_output_again_without_generating(repeat, folder, release, name):
    said, files = repeat(release, name), sample_of(release)["runs"][name]["files"]

    assert {path.name for path in folder.glob("out.*")} >= set(files)
    for filename, then in files.items():
        now = (folder / filename).read_bytes().decode()
        if filename.endswith(".card.md"):
            check_card(now, then)
        elif not filename.endswith(".manifest.json"):
            assert now == then, filename
        else:
            manifest, old = json.loads(now), json.loads(then)
            for step in old.get("steps", ()):  # they count this command's work
                step |= {"generated": 0, "reused": step["generated"] + step["reused"]}
            assert known_part(manifest, old) == old
            assert sum(step["generated"] for step in manifest["steps"]) == 0
    revision = ARITHMETIC_OF_RELEASE[release]
    if name == "finished-dataset":
        assert (f"revision {revision}, now {ARITHMETIC_REVISION})" in said) == (revision != ARITHMETIC_REVISION)


@pytest.mark.parametrize(("release", "name"), runs_with("replies"))
def test_a_killed_run_keeps_its_rows_and_ends_with_each_once(repeat, folder, release, name):
    said, stored = repeat(release, name), sample_of(release)["runs"][name]

    before, written = lines_of(reply_to("export?format=jsonl", stored)), lines_of((folder / "out.jsonl").read_text())
    assert 0 < len(before) < len(written)
    check_rows_are_kept(before, written)
    if name == "recipe":
        written += lines_of((folder / "out.jsonl.rejected.jsonl").read_text())
    key = {"openai": "custom_id", "target": "output"}.get(name, "topic")
    assert len({row[key] for row in written}) == len(written) == ROWS
    if name == "target":  # the rest of the first round comes before any second answer
        rejected = folder / "out.jsonl.rejected.jsonl"
        ended = written + lines_of(rejected.read_text() if rejected.exists() else "")
        assert len({row["topic"] for row in ended}) == ROWS
    revision = ARITHMETIC_OF_RELEASE[release]
    if name != "recipe":
        assert (f"revisions {revision}, {ARITHMETIC_REVISION})" in said) == (revision != ARITHMETIC_REVISION)
    if name == "dataset":
        manifest = json.loads((folder / "out.jsonl.manifest.json").read_text())
        assert manifest["promptmill_version"] == release
        assert manifest["arithmetic_revisions"] == sorted({revision, ARITHMETIC_REVISION})
