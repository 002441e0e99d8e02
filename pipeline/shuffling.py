"""A fair order for a target or a dry run: by a hash of the seed and each row's content, before a model is asked."""

from collections.abc import Callable, Iterator
from contextlib import closing

from promptmill.core.limits import over_limit
from promptmill.files.records import OverLimit
from promptmill.pipeline.memory import scratch_table
from promptmill.pipeline.plan import Plan
from promptmill.pipeline.rows import Row, identity
from promptmill.pipeline.steps.base import Run
from promptmill.pipeline.tables import Codec

_TABLES = """
CREATE TABLE rows (rank INTEGER PRIMARY KEY, content TEXT, value TEXT, splits TEXT, row TEXT);
CREATE TABLE large (digest TEXT PRIMARY KEY, cell TEXT)
"""
# Equal rows are told apart by their count. With `balance`, the values take turns.
_SHUFFLED = """
WITH keyed AS (
    SELECT rank, value, hash(content, ROW_NUMBER() OVER (PARTITION BY content ORDER BY rank)) AS key FROM rows
)
SELECT rank, splits, row FROM (
    SELECT rank, key, CASE WHEN value IS NULL THEN 0 ELSE ROW_NUMBER() OVER (PARTITION BY value ORDER BY key) END AS lap
    FROM keyed
) JOIN rows USING (rank) ORDER BY lap, key
"""


class Shuffler:
    """It runs the operations before the first model itself. They cost little, so after a kill they just run again."""

    def __init__(self, plan: Plan, value_of: Callable[[Row], str | None]) -> None:
        """`value_of` gives a row's value to balance by, if it has one yet."""
        self._plan, self._value_of = Plan(plan.recipe, plan.environment, remembers=False), value_of
        self._read = plan.read_from(plan.first_asking) or None  # without a model, every column counts

    def shuffled(self, rows: Run) -> Iterator[Row | None]:
        """One round, with the rows that are rejected on the way. It yields None while it sorts."""
        with closing(scratch_table(_TABLES)) as scratch:
            scratch.create_function("hash", 2, lambda content, copy: identity(self._plan.recipe.seed, content, copy))
            codec = Codec(
                lambda digest: scratch.execute("SELECT cell FROM large WHERE digest = ?", (digest,)).fetchone(),
                lambda digest, cell: scratch.execute("INSERT INTO large VALUES (?, ?)", (digest, cell)),
            )
            rank = 0
            for number, entering in enumerate(rows):
                if not isinstance(entering, Row):
                    continue
                for row, splits in self._plan.through(
                    entering, self._plan.first_asking, f"{number}:{entering.counted_from}"
                ):
                    content = row.content(None if row.rejection else self._read)
                    stored = (rank, content, self._value_of(row), splits, codec.encode(row))
                    scratch.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", stored)
                    check_rows_made(rank := rank + 1, self._plan.environment.max_rows)
                    yield None
            counted: set[str] = set()
            for rank, splits, text in scratch.execute(_SHUFFLED):
                row = codec.decode(text)
                row.rank, row.counted_from = rank, _first_uncounted(splits, counted)
                row.listed_from = row.counted_from if " " in splits else row.listed_from
                yield row


def check_rows_made(rows: int, limit: int) -> None:
    if rows > limit:
        raise OverLimit(over_limit("it makes too many rows", limit, "max_rows").rstrip("."))


def _first_uncounted(splits: str, counted: set[str]) -> int:
    """Of the rows made from one, the first that is drawn answers for the parent too. This is its first operation."""
    parts = splits.split()
    lineage = [" ".join(parts[:depth]) for depth in range(1, len(parts))]
    depth = sum(ancestor in counted for ancestor in lineage)
    counted.update(lineage)
    return int(parts[depth].partition(":")[2])
