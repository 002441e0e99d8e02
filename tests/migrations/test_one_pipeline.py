"""What 0.2.0 could have stored, beyond its sample: each test alters one of the sample's batches before the upgrade."""

import json
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import delete, insert, select, update

from promptmill.batches.export import ExportOptions
from promptmill.batches.kinds.recipe.reading import comparison_report, step_rows
from promptmill.batches.kinds.registry import kind_of
from promptmill.ledger import batches, recipe_blocks
from promptmill.ledger.database import Database
from promptmill.migrations.upgrade import upgrade
from tests.release.stored.cases import ROWS
from tests.release.stored.comparing import lines_of, reply_to
from tests.release.stored.samples import restore_service, sample_of

SAMPLE = sample_of("0.2.0")["service"]
MISSPELT = "{% if false %}{{ topic | uper }}{% endif %}"


@pytest.fixture
def upgraded(tmp_path):
    @contextmanager
    def with_changes(stored, change, rows=None):
        """`change` gives new JSON columns from the old ones. `rows` are input_row, first_step, stop_step and cells."""
        old, batch_id = restore_service("0.2.0", url := f"sqlite:///{tmp_path}/db"), stored["batch"]["id"]
        with closing(Database(url)) as database:
            with database.write() as connection:
                found = connection.execute(select(old["batches"]).filter_by(id=batch_id)).one()._asdict()
                given = {name: json.loads(found[name] or "null") for name in ("dataset", "recipe", "recipe_state")}
                changes = {name: json.dumps(value) for name, value in change(given).items()}
                if rows:
                    changes["tally"] = json.dumps({"retries": 0, "verdicts": {"accepted": len(rows)}})
                    connection.execute(delete(old["recipe_rows"]).filter_by(batch_id=batch_id))
                    new = [_stored_row(batch_id, position, *row) for position, row in enumerate(rows)]
                    connection.execute(insert(old["recipe_rows"]), new)
                connection.execute(update(old["batches"]).filter_by(id=batch_id).values(changes))
            upgrade(database)
            with database.read() as connection:
                batch = batches.find(connection, batch_id)
            yield database, batch

    return with_changes


def _stored_row(batch_id, position, input_row, first_step, stop_step, cells):
    steps = {"first_step": first_step, "stop_step": stop_step, "is_rejected": False}
    return {"batch_id": batch_id, "position": position, "input_row": input_row, "line": json.dumps(cells), **steps}


def with_steps(*steps):
    return lambda given: {"recipe": given["recipe"] | {"steps": list(steps)}}


def check_exports(database, batch, stored):
    export = kind_of(batch).export(database, ExportOptions())
    assert list(export.dataset_rows()) == lines_of(reply_to("export?format=jsonl", stored))
    assert list(export.rejected_rows()) == lines_of(reply_to("export?rows=rejected&format=jsonl", stored))


def test_a_recipe_that_would_be_refused_today_is_read_whole(upgraded):
    def refusable(given):
        word, _, story = given["recipe"]["steps"]
        story["generate"]["prompt"] += MISSPELT
        later = [{"decide": {"into": "good", "prompt": "Good?"}}, {"keep": "good"}, {"set": {"word_flaw": "none"}}]
        return with_steps(word, {"keep": "topic | uper if false else true"}, story, *later)(given)

    with upgraded(stored := SAMPLE["finished"]["recipe"], refusable) as (database, batch):
        check_exports(database, batch, stored)
        assert len(step_rows(database, batch, "generate story", False, None, 100)["data"]) == batch.tally.accepted


def test_so_is_a_dataset(upgraded):
    stored = SAMPLE["finished"]["checks"]
    with upgraded(stored, lambda given: {"dataset": given["dataset"] | {"system": MISSPELT}}) as (database, batch):
        check_exports(database, batch, stored)


def test_so_is_a_comparison(upgraded):
    def refusable(given):
        given["recipe_state"]["compare"]["a"]["template"] += MISSPELT
        return {"recipe_state": given["recipe_state"]}

    with upgraded(SAMPLE["finished"]["compare"], refusable) as (database, batch):
        assert len(comparison_report(database, batch)["rows"]) == ROWS


def test_a_recipe_goes_on_inside_nested_splits_and_forgets_only_the_ancestor_that_runs_again(upgraded):
    steps = with_steps(
        {"explode": {"column": "note", "into": "part"}},
        {"distinct": {"column": "part"}},
        {"generate": {"into": "answer", "prompt": "{{ part }}", "samples": 3}},
    )
    origins = [(0, 0, "a"), (0, 2, "a"), (0, 2, "a"), (1, 0, "b"), (1, 2, "b"), (1, 2, "b"), (1, 0, "c"), (1, 2, "c")]
    rows = [(input_row, first_step, 3, {"part": part, "answer": "So"}) for input_row, first_step, part in origins]
    with upgraded(SAMPLE["unfinished"]["recipe"], steps, rows) as (database, batch):
        assert batch.recipe_state["position"] == {"place": [0, 1, 1, 1]}
        (kept,) = map(json.loads, recipe_blocks.named(database, batch.id, "0: values of distinct"))
        assert [value for value, _, _ in kept] == ["a", "b"]
        assert batch.total == batch.ended_rows


def test_a_recipe_whose_groups_are_scattered_starts_again_and_shows_its_rows_until_then(upgraded):
    steps = with_steps({"decide": {"into": "good", "prompt": "{{ topic }}"}}, {"pick": {"group": "note", "by": "good"}})
    rows = [(number, 0, 2, {"note": note, "good": 0.5}) for number, note in enumerate("aba")]
    with upgraded(SAMPLE["unfinished"]["recipe"], steps, rows) as (database, batch):
        assert batch.tally.retries != batch.recipe_state["retries"]
        assert len(list(kind_of(batch).export(database, ExportOptions()).dataset_rows())) == len(rows)
