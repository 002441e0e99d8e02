"""A cancel or an expiry ends most rows alike. Their lines are filled into a stencil, which is five times quicker."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, repeat

from promptmill.core.ids import new_id, new_seed
from promptmill.core.records import BatchJob, Json
from promptmill.ledger import rows
from promptmill.ledger.columns import to_json
from promptmill.ledger.database import Database

STRETCH_ROWS = 2000

ResultLines = Iterable[Json | str]  # text is whole lines, as ASCII JSON
LinesOf = Callable[[BatchJob], Iterable[Json]]


def result_file(database: Database, batch_id: str, stop: int, lines_of: LinesOf, logprobs: bool = True) -> ResultLines:
    """Of a row without an answer, `lines_of` may copy the id, custom id, seed and fields, but not depend on them."""
    for start in range(0, stop, STRETCH_ROWS):
        end = min(stop, start + STRETCH_ROWS)
        with database.read() as connection:
            alike = rows.ended_alike(connection, batch_id, start, end)
        if alike:
            yield from _filled(*alike, lines_of)
        else:
            for row in rows.in_input_order(database, batch_id, start, end, logprobs=logprobs):
                yield from lines_of(row)


def _filled(first: BatchJob, each: Iterable[rows.OwnColumns], lines_of: LinesOf) -> Iterator[str]:
    mark, seed = new_id(""), 2**64 + new_seed()  # which no error's text holds
    blank = replace(first, id=f"job_{mark}id", custom_id=mark, seed=seed, fields={mark: 0})
    if stencil := "".join(f"{to_json(line)}\n" for line in lines_of(blank)):
        job_ids, fields, custom_ids, seeds = zip(*each, strict=True)
        holes: dict[str, Iterable[str]] = {
            f"{mark}id": [job_id.removeprefix("job_") for job_id in job_ids],
            f'"{mark}":0,': [f"{own[1:-1]}," if len(own) > 2 else "" for own in fields],
            f'"{mark}"': custom_ids,
            str(seed): list(map(str, seeds)),
        }
        parts = re.split(f"({'|'.join(map(re.escape, holes))})", stencil)
        columns = [holes[part] if part in holes else repeat(part, len(seeds)) for part in parts]
        yield "".join(chain.from_iterable(zip(*columns, strict=True)))
