"""The figures of a report."""

import random
import statistics
import tracemalloc
from contextlib import closing

import pytest
from scipy import stats

from promptmill.batches.report.measures import MOST_GROUPS, MOST_MEASURES, Measures


def measured(rows):
    """Each row is its cells, its group and whether it is kept."""
    with closing(Measures()) as measures:
        for row in rows:
            measures.add(*row)
        groups, count = measures.kept_shares()
        return {own.name: own for own in measures.all([own.group for own in groups], [])}, groups, count


@pytest.mark.parametrize("offset", [0, -3, 10**9])
def test_means_margins_and_bins_agree_with_scipy(offset):
    chance = random.Random(0)
    values = {str(size): [offset + chance.random() for _ in range(size)] for size in (1, 2, 3, 10, 200)}
    rows = [({"x": value}, group, True) for group, own in values.items() for value in own]
    found, groups, _ = measured([*rows, ({"x": offset + 2.5}, "2", False)])
    assert [(own.group, own.rows) for own in found["x"].means] == [(name, int(name)) for name in values]
    for own in found["x"].means[1:]:
        margin = stats.t.ppf(0.975, own.rows - 1) * stats.sem(values[own.group])
        assert own.value - offset == pytest.approx(statistics.fmean(values[own.group]) - offset, abs=1e-5)
        assert own.high - own.value == pytest.approx(margin, rel=0.01)
    assert (found["x"].means[0].low, groups[1].value) == (None, 2 / 3)
    for start, end, kept, left_out in found["x"].bins:
        assert (kept, left_out) == (sum(start <= row[0]["x"] < end for row in rows), start <= offset + 2.5 < end)


def test_texts_labels_objects_and_conversations_are_each_measured_in_their_way():
    def cells(n):
        turns = [{"role": "user", "content": "?" * n}, {"role": "assistant", "content": None}]
        text = f"{'Sure,  HERE is' if n % 2 else 'sure, here is'} {n}" if n < 6 else f"{n} \ud800\0"
        return {"text": text, "json": f'{{"ok": {str(n < 2).lower()}, "tags": [1, 2]}}', "chat": turns, "huge": 10**400}

    found, _, _ = measured((cells(n), None, True) for n in range(8))
    assert list(found) == ["text", "json.ok", "json.tags", "chat.user"]
    assert found["text"].openings == [("sure, here is", 6)]
    assert (found["json.ok"].labels, found["json.tags"].mean, found["chat.user"].most) == (
        [("false", 6), ("true", 2)],
        2,
        7,
    )


def test_memory_and_the_page_do_not_grow_with_the_rows():
    def peak_bytes(rows):
        tracemalloc.start()
        found, groups, count = measured(({"t": f"{n} a b", "o": {str(n): n}}, str(n), True) for n in range(rows))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (len(found), len(groups), count) == (MOST_MEASURES, MOST_GROUPS, rows)
        assert sum(own.kept for own in found["t"].bins) == rows
        return peak

    assert peak_bytes(3000) < 1.5 * peak_bytes(300)
