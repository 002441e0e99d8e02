"""How `group` and `split` grow with the rows, and what one more item costs a `reduce`. No model or service runs.

python -m benchmarks.datasets.tables group|split [ROWS]
python -m benchmarks.datasets.tables reduce [ITEMS]
"""

import math
import random
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from promptmill.core.outcomes import Choice, TextOutcome, Usage
from promptmill.pipeline.cells import Answer
from promptmill.pipeline.flow import Flow
from promptmill.pipeline.memory import scratch_table
from promptmill.pipeline.plan import Environment
from promptmill.pipeline.rows import Row, identity
from promptmill.pipeline.spec import parse_recipe

GROUP_ROWS = 100
MOST_GROWTH = 1.5  # of the time for a row, and of the peak memory, with ten times the rows
MOST_CELLS_PER_DOUBLING = 1.5  # that one more item reruns
CONTEXT_TOKENS, ANSWER_TOKENS, TRIALS = 1024, 100, 8
STEPS = {
    "group": {"columns": "key", "collect": {"text": "texts"}},
    "split": {"into": "part", "group": "key"},
    "reduce": {"column": "items", "into": "sum", "prompt": "{{ items | join(' ') }}", "max_tokens": ANSWER_TOKENS},
}


def run(kind, rows):
    """Gives the digests of the cells. Tables are kept in a file, as a service keeps them, and a word is a token."""
    stored = scratch_table("CREATE TABLE blocks (name TEXT, block TEXT)")
    environment = Environment(
        input_rows=lambda _: (Row(cells, chars=len(str(cells))) for cells in rows),
        has_input=True,
        has_decimal_commas=False,
        max_rows=sys.maxsize,
        blocks=lambda name: (block for (block,) in stored.execute("SELECT block FROM blocks WHERE name = ?", (name,))),
        context_tokens=lambda _: CONTEXT_TOKENS,
    )
    flow, cells = Flow(parse_recipe({"model": "m", "steps": [{kind: STEPS[kind]}]}), environment, {}, {}), set()
    while not flow.is_done:
        asks, checkpoint, _ = flow.move()
        assert not any(row.is_rejected for row in checkpoint.rows)
        stored.executemany("INSERT INTO blocks VALUES (?, ?)", checkpoint.blocks)
        for ask in asks:
            cells.add(digest := identity(ask.cell.request))
            choice = Choice(token_ids=[1], text=digest + " word" * (ANSWER_TOKENS - 1), finish_reason="stop")
            flow.answer(ask, Answer(TextOutcome([choice], Usage(1, 1))))
    return cells


def cost(kind, count):
    """Each group's rows are spread over the whole input."""
    groups, started = max(1, count // GROUP_ROWS), time.process_time()
    run(kind, ({"key": f"key {number % groups}", "text": f"{number:0100}"} for number in range(count)))
    return (time.process_time() - started) / count * 1e6, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def grows_too_fast(kind, most_rows):
    costs = []
    for count in (most_rows // 10, most_rows):
        with ProcessPoolExecutor(1) as process:
            costs.append(process.submit(cost, kind, count).result())
        print(f"{count:>9,} rows: {costs[-1][0]:.0f} CPU microseconds each, and {costs[-1][1]:.0f} MiB at the peak")
    return any(large > MOST_GROWTH * small for small, large in zip(*costs, strict=True))


def reruns_too_many(most_items):
    chance, is_too_many = random.Random(0), False
    for count in (most_items // 100, most_items // 10, most_items):
        items = [f"{number}" + " word" * chance.randint(20, 200) for number in range(count + TRIALS)]
        items, spare = items[:count], items[count:]
        cells = run("reduce", [{"items": items}])
        longer = ([*items[: (at := chance.randint(0, count))], item, *items[at:]] for item in spare)
        rerun = statistics.mean(len(run("reduce", [{"items": own}]) - cells) for own in longer)
        print(f"{count:>6,} items: {len(cells):,} cells, of which one more item reruns {rerun:.1f} on average")
        is_too_many |= rerun > MOST_CELLS_PER_DOUBLING * math.log2(count + 1)
    return is_too_many


def main():
    if not sys.argv[1:] or (kind := sys.argv[1]) not in STEPS:
        sys.exit(__doc__)
    size = int(sys.argv[2]) if sys.argv[2:] else 10_000 if kind == "reduce" else 1_000_000
    sys.exit(reruns_too_many(size) if kind == "reduce" else grows_too_fast(kind, size))


if __name__ == "__main__":
    main()
