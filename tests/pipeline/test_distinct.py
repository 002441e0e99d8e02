"""Duplicates by meaning and against another file, and vectors on their way through a recipe."""

import random

import numpy as np
import pytest

from promptmill.files.records import InputError
from promptmill.pipeline import flow, vector_search
from promptmill.pipeline.other_files import cells_in
from promptmill.pipeline.vector_search import VectorSearch, as_codes
from tests.pipeline.driving import bag_of_words, drive


def by_every_pair(codes, threshold):
    """For each vector, the kept one that it repeats, or None."""
    products = codes.astype(np.int64) @ codes.astype(np.int64).T
    squares = np.maximum(1, products.diagonal())
    cosines, kept, found = products / np.sqrt(np.outer(squares, squares)), [], []
    for index in range(len(codes)):
        best = kept[cosines[index, kept].argmax()] if kept else None
        found.append(best if kept and cosines[index, best] >= threshold else None)
        kept += [index] * (found[-1] is None)
    return found


@pytest.mark.parametrize(("width", "threshold", "block"), [(96, 0.9, 300), (96, 0.6, 1), (8, 0.95, 70), (1100, 1, 40)])
def test_the_search_finds_what_every_pair_would(monkeypatch, width, threshold, block):
    monkeypatch.setattr(vector_search, "_PAGE_VECTORS", 32)
    monkeypatch.setattr(vector_search, "_FIRST_FIT_VECTORS", 64 if width < 1000 else 10**6)
    chance, count = np.random.default_rng(width), 800 if width < 1000 else 150
    vectors = chance.normal(size=(count, width)) * 0.97 ** np.arange(width)
    for index in chance.integers(1, count, count // 2):
        vectors[index] = vectors[chance.integers(index)] + chance.choice([0, 0.3, 0.5, 1.2]) * vectors[index]
    vectors[[5, 9]] = 0
    codes, search, kept, found = as_codes(vectors), VectorSearch(threshold), [], []
    for first in range(0, count, block):
        search.search(queries := search.queries(codes[first : first + block]))
        for index, query in enumerate(queries, first):
            found.append(kept[match.number] if (match := search.nearest(query)) else None)
            if not match:
                search.add(query)
                kept.append(index)
    assert found == by_every_pair(codes, threshold)
    assert 64 < len(kept) < count - 5


def sentences(count, seed=0):
    chance = random.Random(seed)
    return [" ".join(chance.sample("abcdefghij", 4)) for _ in range(count)]


@pytest.mark.parametrize(("timing", "kills", "window"), [(0, 0, 4096), (1, 0.2, 7), (2, 0.1, 30)])
def test_a_rejected_row_names_the_one_that_it_repeats(tmp_path, monkeypatch, timing, kills, window):
    monkeypatch.setattr(flow, "WINDOW_ROWS", window)
    texts = list(dict.fromkeys(sentences(80)))
    steps = [{"distinct": {"column": "text", "meaning": 0.7}}]
    run = drive(tmp_path, {"steps": steps}, [{"text": text} for text in [*texts, " "]], timing=timing, kills=kills)
    expected = by_every_pair(as_codes([bag_of_words(text).astype("f4") for text in texts]), 0.7)
    assert [row["text"] for row in run.rows] == [text for text, of in zip(texts, expected, strict=True) if of is None]
    *repeats, empty = run.rejected
    named = [(reason, int(detail.split()[2]) - 1, detail.partition(": ")[2]) for _, reason, detail, _ in repeats]
    assert named == [("same_meaning", of, texts[of]) for of in expected if of is not None]
    assert (empty[1], [error["code"] for error in run.state["errors"]]) == ("empty_text", ["empty_text"])


def test_a_target_is_met_with_rows_of_distinct_meaning(tmp_path):
    steps = [{"generate": {"into": "a", "prompt": "{{ n }}"}}, {"distinct": {"column": "a", "meaning": 0.9}}]
    runs = [
        drive(tmp_path, {"steps": steps, "target": 25}, [{"n": 1}, {"n": 2}], timing=timing, kills=kills)
        for timing, kills in [(0, 0), (1, 0.2)]
    ]
    assert len({frozenset(row["a"].split()) for row in runs[0].rows}) == 25
    assert "same_meaning" in runs[0].steps[1]["rejected"]
    assert (runs[0].rows, runs[0].rejected) == (runs[1].rows, runs[1].rejected)


@pytest.mark.parametrize(
    ("fields", "lines"),
    [({}, [2]), ({"near": 0.7}, [2, 5]), ({"meaning": 0.99}, [2, 3]), ({"meaning": 0.99, "near": 0.7}, [2, 3, 5])],
)
def test_against_drops_what_another_file_has(tmp_path, fields, lines):
    long = "the quick brown fox jumps over the lazy dog by the river"
    (tmp_path / "test.csv").write_text(f"id;Question\n1;Red fox\n2;blue jay\n3;\n4;{long}\n5;red fox\n")
    rows = [{"q": text} for text in ("red  FOX!", "jay blue", f"{long}s", "new", "new")]
    steps = [{"distinct": {"column": "q", "against": {"file": "test.csv", "column": "question"}, **fields}}]
    run = drive(tmp_path, {"steps": steps}, rows, kills=0.2)
    *others, last = run.rejected
    assert [(reason, detail.split()[2:5]) for _, reason, detail, _ in others] == [
        ("in_other_file", [str(line), "of", "test.csv" + ":" * (line != 3)]) for line in lines
    ]
    assert last[1:3] == ("duplicate", "Repeats line 4: new")


@pytest.mark.parametrize(
    ("content", "cause"),
    [('{"a": 1}\n', "no column `q`"), ('{"q": ""}\n', "no row has anything"), ('{"q": "x"}\n{"q": \n', "line 2")],
)
def test_another_file_that_would_protect_nothing_is_refused(tmp_path, content, cause):
    (path := tmp_path / "test.jsonl").write_text(content)
    with pytest.raises(InputError, match=f"test.jsonl: .*{cause}"):
        list(cells_in(path, path.name, "q"))


def test_a_vector_passes_through_tables_splits_and_templates(tmp_path):
    steps = [
        {"embed": {"text": "{{ a }} {{ b }}", "into": "v"}},
        {"explode": {"column": "items", "into": "item"}},
        {"pick": {"group": "v", "by": "item"}},
        {"set": {"length": "{{ v | length }}"}},
    ]
    rows = [{"a": a, "b": b, "items": [1, 2]} for a, b in [("x", "y"), ("", None), ("z", "")]]
    run = drive(tmp_path, {"steps": steps, "output": {"columns": ["v", "length"]}}, rows, kills=0.2)
    assert [row["length"] for row in run.rows] == [64, 64]
    assert np.array_equal([row["v"] for row in run.rows], np.float32([bag_of_words("x y"), bag_of_words("z")]))
    assert (run.steps[0]["rejected"], run.steps[0]["remarks"]) == ({"empty_text": 1}, {"empty_cell": 1})
