"""A batch's rows: in other orders, searched, and with their labels."""

import json
import random
from collections import Counter

import pytest

from promptmill.batches import listing
from promptmill.ledger import pages, rows
from tests.api.helpers import SHORT, batch_file, error_of, run_batch, upload

PROMPTS = ["Die STRASSE", "\u039f\u0394\u039f\u03a3", "\u0130stanbul", "\u041c\u043e\u0441\u043a\u0432\u0430"]
PROMPTS += ["\u304c\u3063\u3053\u3046", "100%_sure", "two\n  lines", 'a "quote" and a \\', "cafe\u0301", "'; DROP --"]
SEARCHES = ["stra\u00dfe", "\u03bf\u03b4\u03cc\u03c2", "istanbul", "\u041c\u041e\u0421\u041a", "\u304c", "%_"]
SEARCHES += ["TWO LINES", '"quote" and a \\', "CAF\u00c9", "'; drop"]


def run_dataset(service, lines, **dataset):
    file_id = upload(service, "".join(json.dumps(line) + "\n" for line in lines)).json()["id"]
    batch = service.batch_result(service.post("/v1/batches", input_file_id=file_id, dataset=dataset)["id"])
    return f"/v1/batches/{batch['id']}"


def all_rows(service, path, **query):
    page = service.get(f"{path}/rows", **query)
    later = all_rows(service, path, **query | {"after": page["next_after"]}) if page["has_more"] else []
    return page["data"] + later


def indexes(service, path, **query):
    return [row["index"] for row in all_rows(service, path, **query)]


def test_a_search_finds_text_in_any_case_and_script_and_nothing_else(on_both):
    lines = [{"prompt": prompt, "note": {"of": [f"number {index}."]}} for index, prompt in enumerate(PROMPTS)]
    path = run_dataset(on_both, lines, choices=["The Answer"])
    assert [indexes(on_both, path, search=text) for text in SEARCHES] == [[index] for index in range(len(PROMPTS))]
    assert indexes(on_both, path, search="Number 3.") == [3]
    assert indexes(on_both, path, search="the answer", sort="input", limit=3) == list(range(len(PROMPTS)))
    for absent in ("prompt", "u04", "%sure", "\u304b", "line-"):  # a key, an escape, a wildcard, another kana, an id
        assert indexes(on_both, path, search=absent) == []
    assert error_of(on_both.http.get(f"{path}/rows", params={"search": "x" * 501}), 400)["param"] == "search"


def test_rows_come_in_input_order_whenever_they_ended(on_both):
    batch_id = on_both.held_batch(5)
    path = f"/v1/batches/{batch_id}"
    on_both.run_rows(batch_id, [3, 0, 4])
    assert indexes(on_both, path) == [3, 0, 4]
    assert indexes(on_both, path, sort="input", limit=2) == [0, 3, 4]
    on_both.post(f"{path}/cancel")
    on_both.batch_result(batch_id)
    assert indexes(on_both, path, sort="input", order="desc", status="cancelled", limit=1) == [2, 1]
    assert indexes(on_both, path, search="ROW-4") == [4]
    for query in ({"sort": "confidence"}, {"label": "a"}):
        assert error_of(on_both.http.get(f"{path}/rows", params=query), 409)["code"] == "batch_not_labelled"
    assert error_of(on_both.http.get(f"{path}/labels"), 409)["code"] == "batch_not_labelled"


def test_short_pages_skip_and_repeat_nothing(on_both, monkeypatch):
    chance = random.Random(1)
    bodies = [SHORT if chance.random() < 0.6 else {} for _ in range(23)]
    batch_id = run_batch(on_both, batch_file(bodies))["id"]
    ended = indexes(on_both, f"/v1/batches/{batch_id}")
    ranking = chance.sample(ended, len(ended))
    for _ in range(40):
        monkeypatch.setattr(rows, "WINDOW_ROWS", chance.randint(1, 30))
        monkeypatch.setattr(rows, "PAGE_ROWS", chance.randint(1, 30))
        monkeypatch.setattr(pages, "PAGE_BYTES", chance.choice([1, 1000, 10**6]))
        monkeypatch.setattr(listing, "LONGEST_LOOK_S", chance.choice([0, 9]))
        ascending, only = chance.random() < 0.5, chance.choice([None, ("state", "failed")])
        way, divisor, limit = (batch_id, ascending, only), chance.randint(1, 3), chance.randint(1, 9)
        tests = [lambda row, divisor=divisor: row.row_index % divisor == 0] * (divisor > 1)
        orders = {listing.Walk(*way): ended, listing.InputWalk(*way): sorted(ended)}
        for walk, order in (*orders.items(), (listing.RankedWalk(*way, ranking), ranking)):
            found, page = [], listing.Page([], None, True)
            while page.has_more:
                page = walk.page(on_both.database, page.reached, limit, tests)
                assert len(page.rows) <= limit
                found += [row.row_index for _, row in page.rows]
            wanted = [index for index in order if index % divisor == 0 and not (only and bodies[index])]
            assert found == (wanted if ascending else wanted[::-1])


@pytest.mark.parametrize("labels", [{"labels": ["1", "2", "3"]}, {"scale": "1-3"}])
def test_rows_have_the_labels_of_the_export_also_once_it_is_calibrated(on_both, labels):
    lines = [{"prompt": f"Ticket {row} " + "abc"[row % 3] * row, "known": " 123"[row % 4]} for row in range(24)]
    path = run_dataset(on_both, [*lines, {"prompt": "\u8a9e" * 1000}], gold="known", **labels)
    changed = []
    for calibrate in (False, True):
        on_both.post(f"{path}/calibration", gold="known", calibrate=calibrate)
        on_both.get(path, wait=30)
        *exported, _ = map(json.loads, on_both.http.get(f"{path}/export").content.splitlines())
        *listed, failed = all_rows(on_both, path, sort="input")
        given = [max("123", key=lambda label, line=line: line[f"p_{label}"]) for line in exported]
        assert [row["decision"]["guess"] for row in listed] == given
        shown = [line["known"].strip() or guess for line, guess in zip(lines, given, strict=True)]
        assert [row["choices"][0]["text"] for row in listed] == shown
        for name in ("output", "confidence"):
            assert [row["decision"][name] for row in listed] == [line[name] for line in exported]
        changed.append(sum(row["decision"]["uncalibrated"] != row["decision"]["guess"] for row in listed))

        *ranked, last = all_rows(on_both, path, sort="confidence", limit=7)
        assert [row["decision"]["confidence"] for row in ranked] == sorted(line["confidence"] for line in exported)
        assert (last["id"], last["decision"]) == (failed["id"], None)

        report = on_both.get(f"{path}/labels")
        table = {(cell["known"], cell["given"]): cell["rows"] for cell in report.pop("table")}
        assert report == on_both.get(f"{path}/manifest")["labels"]
        pairs = [(line["known"], label) for line, label in zip(lines, given, strict=True) if line["known"] != " "]
        assert table == Counter(pairs)
        assert {pair: len(indexes(on_both, path, known=pair[0], label=pair[1])) for pair in table} == table
    assert changed[0] == 0 < changed[1]
    assert error_of(on_both.http.get(f"{path}/rows", params={"label": "4"}), 400)["param"] == "label"
