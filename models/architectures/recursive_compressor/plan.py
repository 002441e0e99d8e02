"""Which vectors meet in a step. Each row has its own chunk phase, and the indices are the same in every layer.

At level k a row has S^k streams, where S is the number of summary slots. Their new inputs lie end to end, row by row.
A step's *entries* are those that the rows kept of their unfinished chunks, followed by one for each new input.
Its *contexts* are those that the rows kept, followed by one for each new summary.
"""

import math
from typing import NamedTuple

import numpy as np

from promptmill.models.ops.interface import Indices


class Span(NamedTuple):
    """A row's inputs at one level, counted for each of its streams."""

    row: int  # among the step's feeds
    seen: int
    new: int


class Routes(NamedTuple):
    peers: Indices  # [input][C] the entries of its chunk
    visible: Indices  # [input] how many of its peers it attends to
    read: Indices  # [input][S] its contexts
    members: Indices  # [summary][C] the entries of the chunk that it summarises
    slots: Indices  # [summary]
    inherited: Indices  # [summary] its query among those that the layer below hands on


class Level(NamedTuple):
    rows: list[int]
    streams: int
    routes: Routes
    kept_entries: list[Indices]  # for each of `rows`
    kept_contexts: list[Indices]
    by_stream: Indices  # [stream][query to hand on] the summaries that the query is the mean of


def plan_levels(spans: list[Span], chunk_size: int, slot_count: int) -> list[Level]:
    levels: list[Level] = []
    while spans:
        levels.append(_plan_level(spans, slot_count ** len(levels), chunk_size, slot_count))
        above = (Span(row, seen // chunk_size, (seen % chunk_size + new) // chunk_size) for row, seen, new in spans)
        spans = [span for span in above if span.new]
    return levels


class _Numbering:
    def __init__(self, first: int = 0) -> None:
        self._next = first

    def take(self, *shape: int) -> Indices:
        numbers = np.arange(self._next, self._next + math.prod(shape), dtype=np.int32)
        self._next += len(numbers)
        return numbers.reshape(shape)


def _plan_level(spans: list[Span], streams: int, chunk_size: int, slot_count: int) -> Level:
    old_entries, new_entries = _Numbering(), _Numbering(streams * sum(span.seen % chunk_size for span in spans))
    old_contexts, summaries, queries = _Numbering(), _Numbering(), _Numbering()
    first_new_context = len(spans) * streams * slot_count
    routes, kept_entries, kept_contexts, by_stream = [], [], [], []
    for _, seen, new in spans:
        phase = seen % chunk_size
        complete = (phase + new) // chunk_size
        entries = np.concatenate([old_entries.take(streams, phase), new_entries.take(streams, new)], axis=1)
        # The unfinished chunk is filled up with its last entry, which nothing then looks at.
        places = np.minimum(np.arange((complete + 1) * chunk_size), phase + new - 1)
        chunks = entries[:, places].reshape(streams, complete + 1, chunk_size)
        made = summaries.take(streams, slot_count, complete)  # in the order of the next level's inputs
        contexts = np.concatenate(
            [old_contexts.take(streams, 1, slot_count), first_new_context + made.swapaxes(1, 2)], axis=1
        )
        chunk_of, place_in_chunk = np.divmod(np.arange(phase, phase + new, dtype=np.int32), chunk_size)
        routes.append(
            Routes(
                peers=chunks[:, chunk_of].reshape(-1, chunk_size),
                visible=np.tile(place_in_chunk + 1, streams),
                read=contexts[:, chunk_of].reshape(-1, slot_count),
                members=chunks[:, :complete].repeat(slot_count, axis=0).reshape(-1, chunk_size),
                slots=np.tile(np.arange(slot_count, dtype=np.int32).repeat(complete), streams),
                inherited=np.tile(queries.take(slot_count * complete), streams),
            )
        )
        kept_entries.append(entries[:, complete * chunk_size :].ravel())
        kept_contexts.append(contexts[:, complete].ravel())
        by_stream.append(made.reshape(streams, -1))
    joined = Routes(*map(np.concatenate, zip(*routes, strict=True)))
    rows = [span.row for span in spans]
    return Level(rows, streams, joined, kept_entries, kept_contexts, np.concatenate(by_stream, axis=1))
