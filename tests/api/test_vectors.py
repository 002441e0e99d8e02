"""The steps that use an encoder, on a real service."""

import io
import json
import secrets

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset

import promptmill
from promptmill.batches.past_runs import PastRuns
from promptmill.cli.messages import INCOMPLETE
from promptmill.client.python.tables import as_table
from promptmill.core.settings import Settings
from promptmill.models.encoders.encoder import load_encoder
from promptmill.models.source import resolve_model
from tests.harness.client import checked
from tests.harness.commands import read_lines
from tests.models.encoders.tiny import write_tiny_encoder

LONG = "the cat sat on the dog " * 20


@pytest.fixture
def client(encoder_service):
    return encoder_service


def served_vectors(client, texts):
    data = client.post("/v1/embeddings", input=texts)["data"]
    return np.array([one["embedding"] for one in data], np.float32)


def exported(client, batch, **query):
    return checked(client.http.get(f"/v1/batches/{batch['id']}/export", params=query)).content


def lines(client, batch, **query):
    return list(map(json.loads, exported(client, batch, **query).splitlines()))


def ran(client, recipe, rows):
    batch = client.batch_result(client.submit_recipe(recipe, rows))
    assert batch["status"] == "completed", batch
    return batch


def test_a_job_carries_many_texts_and_every_format_has_their_bits(client):
    texts = [secrets.token_hex(4) for _ in range(300)]
    rows = [{"text": text} for text in [*texts, texts[0], LONG, " ", "\u200b\x00"]]
    batch = ran(client, recipe := {"steps": [{"embed": {"text": "text"}}]}, rows)
    (step,) = batch["recipe"]["steps"]
    assert (step["rows_in"], step["remarks"], step["rejected"]["empty_text"] > 0) == (304, {"long_text": 1}, True)
    assert batch["request_counts"]["total"] < 10 and not batch["request_counts"]["failed"]

    expected = served_vectors(client, [*texts, texts[0]])
    table = pq.read_table(io.BytesIO(exported(client, batch, format="parquet")))
    assert table.field("embedding").type == pa.list_(pa.float32(), 48)
    in_csv = pd.read_csv(io.BytesIO(exported(client, batch, format="csv")))["embedding"].map(json.loads)
    in_json = [
        [row["embedding"] for row in found]
        for found in (lines(client, batch), client.file_lines(batch["output_file_id"]))
    ]
    for vectors in (table["embedding"].to_pylist(), in_csv.tolist(), *in_json):
        assert np.array_equal(np.array(vectors, np.float32)[:301], expected)
    shown = client.get(f"/v1/batches/{batch['id']}/recipe/rows")["data"][0]["cells"]["embedding"]
    assert shown.startswith(f"[{expected[0, 0]:.4f}, ") and shown.endswith("(48 numbers)")

    again = ran(client, recipe, rows[:302])
    assert (again["request_counts"]["total"], again["recipe"]["steps"][0]["remarks"]) == (0, {"long_text": 1})
    assert lines(client, again) == lines(client, batch)[:302]


def test_classify_gives_a_cross_encoders_score(client, encoder_service):
    rows = [{"q": "cat", "p": passage} for passage in ("the cat sat", "my card", "")]
    step = {"text": "q", "pair": "{{ p }}", "into": "score", "model": encoder_service.reranker}
    batch = ran(client, {"steps": [{"classify": step}]}, rows)
    ranked = client.post("/v1/rerank", query="cat", documents=["the cat sat", "my card"])["results"]
    expected = [one["relevance_score"] for one in sorted(ranked, key=lambda one: one["index"])]
    assert [row["score"] for row in lines(client, batch)] == pytest.approx(expected)
    assert [row["reason"] for row in lines(client, batch, rows="rejected")] == ["empty_text"]


def test_classify_gives_a_classifiers_likeliest_class(offline, folder):
    (model := folder / "classifier").mkdir()
    write_tiny_encoder(model, task="classify")
    texts = ["a cat", "my card", "the dog sat on"]
    (folder / "rows.txt").write_text("\n".join(texts))
    (folder / "r.yaml").write_text(
        json.dumps({"steps": [{"classify": {"text": "text", "into": "mood", "model": str(model)}}]})
    )
    offline("run", "rows.txt", "--recipe", "r.yaml", "-o", "out.jsonl")
    encoder = load_encoder(resolve_model(str(model), None, folder), "int8", None, 1, folder / "packed")
    expected = [
        (encoder.labels[row.argmax()], pytest.approx(row.max(), abs=1e-4))
        for row in encoder.run(encoder.tokenize(texts))
    ]
    assert [(row["mood"], row["mood_confidence"]) for row in read_lines(folder / "out.jsonl")] == expected


def test_the_wrong_type_of_model_is_refused_at_once(client, encoder_service):
    embedder, model = encoder_service.embedder, client.get("/v1/models")["data"][0]["id"]
    for fields, step, param, cause in [
        ({"encoder": model}, {"embed": {"text": "a"}}, "encoder", "is a language model"),
        ({}, {"embed": {"text": "a", "model": encoder_service.reranker}}, "steps[1].embed.model", "a cross-encoder"),
        ({}, {"classify": {"text": "a", "into": "b", "model": embedder}}, "steps[1].classify.model", "an embedding"),
    ]:
        recipe = fields | {"steps": [{"sample": {"rows": 1, "columns": {"a": ["x"]}}}, step]}
        error = client.http.post("/v1/batches", json={"recipe": recipe}).json()["error"]
        assert (error["code"], error["param"], cause in error["message"]) == (
            "wrong_model_type",
            f"recipe.{param}",
            True,
        )


def test_python_frames_get_float32(client):
    rows, expected = [{"text": "my card"}, {"text": ""}, {"text": "a dog"}], served_vectors(client, ["a dog"])[0]
    with promptmill.connect(client.url) as mill, pytest.warns(promptmill.PromptmillWarning, match="empty_text"):
        dicts, frame, polars, table = (
            mill.embed(kind(rows), "text") for kind in (list, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist)
        )
    assert (dicts[1]["embedding"], dicts[2]["embedding"].dtype) == (None, np.float32)
    assert (polars["embedding"].dtype, table["embedding"].type) == (
        pl.Array(pl.Float32, 48),
        pa.list_(pa.float32(), 48),
    )
    for vector in (dicts[2]["embedding"], frame["embedding"][2], polars["embedding"][2], table["embedding"][2].values):
        assert np.array_equal(vector, expected)


@pytest.mark.filterwarnings("ignore::promptmill.PromptmillWarning")
@pytest.mark.parametrize("kind", [list, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist, Dataset.from_list])
def test_a_mill_replaces_its_own_vectors_only_while_all_are_unchanged(client, kind):
    with promptmill.connect(client.url) as mill:
        own = as_table(mill.embed(kind([{"text": "my card"}, {"text": ""}, {"text": "a dog"}]), "text"))
        assert as_table(mill.embed(own.rebuilt([2, 1, 0], {}, own.columns), "text")).columns == ["text", "embedding"]
        first, failed, last = own.vectors("embedding")
        for vectors in ([first, failed, -last], [[0.5, 0.5]] * 3, ["mine"] * 3):
            with pytest.raises(promptmill.PromptmillError, match="embedding"):
                mill.embed(own.rebuilt([0, 1, 2], {"embedding": vectors}, own.columns), "text")


def test_a_mill_knows_its_vectors_in_a_frame_that_arrow_holds(client):
    with promptmill.connect(client.url) as mill:
        frame = mill.embed(pa.table({"text": ["my card", "a dog"]}), "text").to_pandas(types_mapper=pd.ArrowDtype)
        assert list(mill.embed(frame, "text").columns) == ["text", "embedding"]


def test_a_dataset_embeds_or_rejects_the_same_meaning(client):
    file_id = client._upload(['{"embedding": 1, "q": "a cat"}\n', '{"embedding": 2, "q": "A cat!"}\n'])

    def created(**dataset):
        return client.http.post("/v1/batches", json={"input_file_id": file_id, "dataset": dataset}).json()

    batch = client.batch_result(created(embed="q", same_meaning=0.999)["id"])
    assert [(row["embedding"], len(row["gen_embedding"])) for row in lines(client, batch)] == [(1, 48)]
    assert [row["detail"] for row in lines(client, batch, rows="rejected")] == ["Repeats line 1: a cat"]
    assert "no column `text`" in client.batch_result(created(embed="text")["id"])["errors"]["data"][0]["message"]
    assert "Give a number" in created(template="{{ q }}", same_meaning=True)["error"]["message"]
    assert "cannot go with `embed`" in created(embed="q", samples=2)["error"]["message"]

    batch = client.batch_result(created(template="{{ q }}", regex="[ab]", samples=4, same_meaning=1)["id"])
    rejected = lines(client, batch, rows="rejected")
    assert len(rejected) >= 6 and all(row["repeats"].endswith(f": {row['output']}") for row in rejected)


def test_against_is_a_path_in_python_and_an_id_over_http(client, tmp_path):
    (test_set := tmp_path / "test.csv").write_text("q\nmy card\n")
    (path := tmp_path / "r.yaml").write_text("steps: [{distinct: {column: q, meaning: 1, against: {file: test.csv}}}]")
    rows = [{"q": "My card."}, {"q": "a dog"}]
    with promptmill.connect(client.url) as mill:
        assert mill.run(path, rows) == rows[1:]
        test_set.write_text("q\na dog\n")
        assert mill.run(path, rows) == rows[:1]
        test_set.write_text("id,text\n1,a dog\n")
        with pytest.raises(promptmill.PromptmillError, match=r"line 1, step 1 .*test\.csv: there is no column `q`"):
            mill.run(path, rows)
    recipe = {"steps": [{"distinct": {"column": "q", "against": {"file": str(test_set), "column": "text"}}}]}
    body = {"input_file_id": client._upload(['{"q": "a dog"}\n']), "recipe": recipe}
    assert client.http.post("/v1/batches", json=body).json()["error"]["code"] == "file_not_found"


def test_run_embeds_without_a_language_model(offline, folder, tiny_encoder):
    (folder / "rows.csv").write_text("id,text\n1,my card\n2,\n3,My card\n4,a dog\n")
    flags = ["--embed", "text", "--same-meaning", "1", "--encoder", str(tiny_encoder), "--json"]
    manifest = json.loads(offline("run", "rows.csv", "-o", "out.parquet", *flags, code=INCOMPLETE).stdout)
    assert [model["model"] for model in manifest["models"]] == [str(tiny_encoder)]
    assert manifest["rejected"] == {"empty_text": 1, "duplicate": 1}
    assert pq.read_table(folder / "out.parquet")["id"].to_pylist() == ["1", "4"]
    assert PastRuns(Settings().data_dir).holding(manifest["batch_id"]).file_ids[1:] == (None, None)


def test_a_batch_can_do_without_result_files(encoder_service):
    client, recipe = encoder_service, {"steps": [{"embed": {"text": "q", "model": encoder_service.embedder}}]}
    body = {"input_file_id": client._upload(['{"q": "a dog"}\n', '{"q": " "}\n']), "recipe": recipe}
    batches = (client.post("/v1/batches", **body, output_expires_after={"seconds": seconds}) for seconds in (60, 0))
    kept, bare = (client.get(f"/v1/batches/{batch['id']}", wait=60) for batch in batches)
    assert (bare["status"], bare["output_file_id"], bare["error_file_id"]) == ("completed", None, None)
    assert [client.http.get(f"/v1/batches/{bare['id']}/export").json()] == client.file_lines(kept["output_file_id"])
    assert client.get(f"/v1/batches/{bare['id']}/settings")["request"]["output_expires_after"] == {"seconds": 0}
