"""A condition gives SQL's answer whichever kind of file a table comes from, and no cell makes it crash."""

import json
import random
import re
import sqlite3
from contextlib import closing

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from promptmill.client.python.tables import as_table
from promptmill.files.reader import read_records
from promptmill.files.records import Reading
from promptmill.pipeline.templates.columns import RowError
from promptmill.pipeline.templates.formulas import Formula, Predicate
from promptmill.pipeline.templates.values import number_in

CELLS = {
    "n": [-3, 0, 1, 2, 9, 10, 100],
    "big": [2**53, 2**53 + 1, 2**53 + 2, -(2**62)],
    "x": [-0.5, 0.0, 0.1, 2.0, 9.75, 10.5, 1e-7, 1e20],
    "ok": [True, False],
    "word": ["ant", "Bee", "no", "a, b; c"],
}


def random_condition(chance, depth=2):
    """Both Jinja and SQL."""
    if depth and chance.random() < 0.7:
        left, right = random_condition(chance, depth - 1), random_condition(chance, depth - 1)
        return chance.choice([f"({left} and {right})", f"({left} or {right})", f"(not {left})"])
    sign = chance.choice(["<", "<=", "==", "!=", ">", ">="])
    number = chance.choice(["n", "x", "big", "n + x", "n * 2", "big - 1"])
    other = chance.choice(["n", "x", "big", *map(str, chance.choice([CELLS["n"], CELLS["big"], CELLS["x"]]))])
    return chance.choice(
        [*[f"({number} {sign} {other})"] * 4, "ok", "n", "(ok == false)", f"(word {sign} 'no')", "(n in (1, 10))"]
    )


def readings_of(rows, folder):
    """Each way in, with whether it has decimal commas."""
    table = pa.Table.from_pylist(rows)
    frame = table.to_pandas().assign(big=pd.array([row["big"] for row in rows], "Int64"))  # its `n` has become floats
    frame.to_csv(folder / "comma.csv", index=False)
    typed = frame.assign(ok=frame["ok"].map({True: "Yes", False: "n"}))
    typed.to_csv(folder / "semicolon.csv", index=False, sep=";", decimal=",")
    sparse = ({name: cell for name, cell in row.items() if cell is not None} for row in rows)
    (folder / "sparse.jsonl").write_text("\n".join(map(json.dumps, sparse)))
    (folder / "array.json").write_text(json.dumps(rows))
    pq.write_table(table, folder / "table.parquet")
    for path in sorted(folder.iterdir()):
        yield [record.fields for record in read_records(path, path.name, Reading())], path.stem == "semicolon"
    yield list(as_table(frame).records(list(frame))), False


@pytest.mark.parametrize("seed", range(3))
def test_conditions_and_ranks_are_sqls_from_every_kind_of_input(seed, tmp_path):
    chance = random.Random(seed)
    rows = [{"id": at} | {name: chance.choice([*cells, None]) for name, cells in CELLS.items()} for at in range(40)]
    conditions = [random_condition(chance) for _ in range(25)]
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE t (id, {', '.join(CELLS)})")
        database.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?)", [tuple(row.values()) for row in rows])
        answers = [[*database.execute(f"SELECT NOT NOT {condition} FROM t ORDER BY id")] for condition in conditions]
    assert {truth for answer in answers for (truth,) in answer} == {0, 1, None}
    predicates = {comma: [Predicate(text, decimal_comma=comma) for text in conditions] for comma in (False, True)}
    for found, comma in readings_of(rows, tmp_path):
        for condition, predicate, answer in zip(conditions, predicates[comma], answers, strict=True):
            assert [(predicate(row),) for row in found] == answer, condition
        for name in ("n", "big", "x"):
            assert [number_in(name, row.get(name), decimal_comma=comma) for row in found] == [r[name] for r in rows]


def test_any_cell_gives_a_value_or_a_message_in_plain_words():
    chance = random.Random(0)
    cells = [None, "", "x", "5", "4,5", "2024-01-05", "9" * 99, -1, 0.5, 1e308, True, [], [1, "a"], {"k": None}]
    forms = ["A < B", "A == B", "A in B", "A + B", "A * B", "A % B", "A / B", "-A", "A[B]", "A[:B]", "A.k", "A or B"]
    forms += ["A.split(B)", "A | round(B)", "A | join(B)", "A | max", "A | sort", "A | int", "A | first", "A is odd"]
    forms += ["A ~ B", "{A: B}", "range(A)", "A | truncate(B)", "A | items", "A | select | list", "A if B"]
    jargon = re.compile("NoneType|'(str|int|float|list|dict|bool)'|operand|object has|Undefined|0x")
    for form in forms:
        expression = form.replace("A", "a").replace("B", "b")
        for evaluate in (Predicate(f"({expression}) != 1"), Formula(f"{{{{ {expression} }}}}").value):
            for _ in range(60):
                row = {"a": chance.choice(cells), "b": chance.choice(cells)}
                try:
                    said = json.dumps(evaluate(row), allow_nan=False)
                except RowError as error:
                    said = str(error)
                assert not jargon.search(said), (expression, row, said)
