"""A service on the database that a release left when it was killed. One is started for each release and database."""

import base64
import io
import json
from collections import Counter
from contextlib import chdir, closing

import pytest
import yaml
from pyarrow import parquet

from tests.harness.client import checked
from tests.harness.service import Service
from tests.release.stored.cases import MODEL, ROWS, SETTINGS
from tests.release.stored.comparing import check_card, check_rows_are_kept, known_part, lines_of, reply_to
from tests.release.stored.samples import RELEASES, restore_run, restore_service, sample_of

ONCE = {f"Topic {row}": 1 for row in range(ROWS)}
# How many rows each input row ends with, written or rejected. Not listed: once each.
ROWS_BY_TOPIC = {
    "samples": {f"Topic {row}": 3 for row in range(6)},
    "row-settings": {f"Topic {row}": row % 3 + 1 for row in range(ROWS)},
    "equal-rows": {f"Topic {row}": 2 for row in range(ROWS // 2)},
    "calibrated": {f"Topic {row}": 1 for row in range(2 * ROWS)},
    "recipe-pick": dict.fromkeys(ONCE, 2),
    "bad-lines": {topic: 1 for topic in ONCE if topic != "Topic 2"} | {"long lon": 1},
}


def cases(part):
    return [
        pytest.param((release, kind), name, id=f"{release}-{kind}-{name}")
        for release in RELEASES
        for kind in ("sqlite", "postgres")
        for name in (sample_of(release)["service"][part] if isinstance(part, str) else part)
    ]


@pytest.fixture(scope="module")
def start(request, tmp_path_factory, tiny_model):
    """Gives the service, and what the release said."""
    started = {}

    def service_for(release, kind):
        if (release, kind) not in started:
            folder = tmp_path_factory.mktemp("stored")
            (folder / MODEL).symlink_to(tiny_model)
            url = request.getfixturevalue("postgres_server").new_database() if kind == "postgres" else None
            restore_service(release, url or f"sqlite:///{folder}/data/promptmill.db")
            with chdir(folder):
                settings = SETTINGS | {"data_dir": folder / "data", "database_url": url}
                started[release, kind] = Service(folder, **settings)
        return started[release, kind], sample_of(release)["service"]

    yield service_for
    for service in started.values():
        with closing(service):
            assert "Traceback" not in service.log


def read(service, path):
    return checked(service.http.get(path))


def exported(service, batch_id, rows="dataset"):
    return lines_of(read(service, f"/v1/batches/{batch_id}/export?rows={rows}").text)


def check_answers_are_kept(service, stored):
    """Calibration can change a row's label once more rows have ended, but not its weights."""

    def answers(page):
        return [
            {"id": row["id"], "finished_at": row["finished_at"], "seed": row["seed"], "choices": choices}
            for row in page["data"]
            if row["status"] == "completed"
            for choices in [[c | {"text": None} if c.get("label_logprobs") else c for c in row["choices"]]]
        ]

    before = answers(json.loads(reply_to("rows?limit=1000", stored)))
    assert before
    check_rows_are_kept(before, answers(service.get(f"/v1/batches/{stored['batch']['id']}/rows", limit=1000)))


@pytest.mark.parametrize(("database", "name"), cases("finished"))
def test_a_finished_batch_has_the_same_exports_and_rows(start, database, name):
    service, sample = start(*database)
    stored = sample["finished"][name]
    assert known_part(service.batch(stored["batch"]["id"]), stored["batch"]) == stored["batch"]
    if stored["batch"].get("recipe") or stored["batch"].get("dataset"):
        assert "How it was made" in read(service, f"/v1/batches/{stored['batch']['id']}/report").text
    for path, then in stored["replies"].items():
        now, route = read(service, path), path.rpartition("/")[2]
        if (database[0], name) == ("0.1.0", "openai") and route.startswith("export"):  # its replies have gained fields
            if route.endswith("jsonl"):
                assert known_part(lines_of(now.text), lines_of(then)) == lines_of(then), path
        elif (database[0], name, route) == ("0.1.0", "cancelled", "summary"):  # it left out rows without an error
            assert known_part(now.json(), json.loads(then)) | {"errors": []} == json.loads(then)
        elif route.endswith("parquet"):  # its bytes name the library's version
            table, old = (parquet.read_table(io.BytesIO(data)) for data in (now.content, base64.b64decode(then)))
            assert (table.schema, table.to_pylist()) == (old.schema, old.to_pylist()), path
        elif route.startswith(("export", "content")):
            assert now.content == then.encode(), path
        elif route == "card":
            check_card(now.text, then)
        elif route == "recipe":
            assert yaml.safe_load(now.json()["text"]) == yaml.safe_load(json.loads(then)["text"])
        else:
            assert known_part(now.json(), json.loads(then)) == json.loads(then), path


@pytest.mark.parametrize(("database", "name"), cases("unfinished"))
def test_an_unfinished_batch_keeps_its_rows_and_ends_with_each_once(start, database, name):
    service, sample = start(*database)
    stored = sample["unfinished"][name]
    batch = service.batch_result(stored["batch"]["id"])
    written, rejected = exported(service, batch["id"]), exported(service, batch["id"], "rejected")

    assert batch["status"] == "completed"
    if stored["replies"]:
        check_answers_are_kept(service, stored)
        if name != "calibrated":
            check_rows_are_kept(lines_of(reply_to("export?format=jsonl", stored)), written)
        check_rows_are_kept(lines_of(reply_to("export?rows=rejected&format=jsonl", stored)), rejected)
    if name == "openai":
        assert [line["custom_id"] for line in written] == [f"row-{row}" for row in range(ROWS)]
    elif name in ("target", "recipe-target"):
        answers = [row.get("output") or row["word"] for row in written]
        assert len(set(answers)) == len(answers) == ROWS
    elif name == "recipe-sample":
        assert len({row["number"] for row in written}) == len(written) == ROWS
    elif name == "compare":
        assert len({row["row"] for row in service.get(f"/v1/batches/{batch['id']}/comparison")["rows"]}) == ROWS
        assert len(written) == ROWS
    else:
        ended = written + [row for row in rejected if name != "bad-lines"]  # a failed row is in both
        assert Counter(row["topic"][:8] for row in ended) == ROWS_BY_TOPIC.get(name, ONCE)
        places = [int(row["topic"][6:]) for row in written if row["topic"].startswith("Topic")]
        assert places == sorted(places)


@pytest.mark.parametrize(("database", "name"), cases(["cancelled"]))
def test_a_cancelled_batch_can_be_retried(start, database, name):
    service, sample = start(*database)
    stored = sample["retried"]
    service.post(f"/v1/batches/{stored['batch']['id']}/retry")
    batch = service.batch_result(stored["batch"]["id"])
    check_answers_are_kept(service, stored)
    assert [(row["topic"], row["error"]) for row in exported(service, batch["id"])] == [(topic, None) for topic in ONCE]


@pytest.mark.parametrize(("database", "name"), cases(["jobs"]))
def test_single_jobs_are_kept_and_the_waiting_one_runs(start, database, name):
    service, sample = start(*database)
    assert known_part([service.result(job["id"]) for job in sample["jobs"]], sample["jobs"]) == sample["jobs"]
    assert service.result(sample["waiting_job"])["status"] == "completed"


@pytest.mark.parametrize("release", RELEASES)
def test_past_runs_are_shown_with_their_rows(start, release):
    service, _ = start(release, "sqlite")
    for name, stored in sample_of(release)["runs"].items():
        run = restore_run(release, name, service.settings.data_dir)
        [batch] = [batch for batch in service.get("/v1/batches", limit=100)["data"] if batch["run"] == run.name]
        if "files" in stored:
            file_format = "csv" if "out.csv" in stored["files"] else "jsonl"
            now = read(service, f"/v1/batches/{batch['id']}/export?format={file_format}").content
            assert now == stored["files"][f"out.{file_format}"].encode(), name
        else:
            check_answers_are_kept(service, stored)
            check_rows_are_kept(lines_of(reply_to("export?format=jsonl", stored)), exported(service, batch["id"]))
