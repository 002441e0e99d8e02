"""Where an encoder's cells get their answers. Each text is a cell of the cache, and a job carries many."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from promptmill.batches.export import error_of
from promptmill.batches.kinds.recipe.pins import Pins
from promptmill.core.outcomes import Encoding, ScoresOutcome, Usage, VectorsOutcome
from promptmill.core.records import BatchJob, Json, job_error
from promptmill.ledger import cells, rows
from promptmill.ledger.cells import StoredCell
from promptmill.pipeline.cells import Answer, Cell, cell_key
from promptmill.pipeline.flow import WINDOW_ROWS, Ask
from promptmill.queueing.backend import Backend

SLOT = "texts"  # with the job's number. These sort after every other slot.
_JOB_TEXTS, _JOB_CHARS = 256, 2**17
_TEXTS_TO_RECALL = 2 * WINDOW_ROWS  # more were not under way at a kill
_JOBS_AT_ONCE = 32
_WAY = {"too_long": "windows"}

Answered = Iterator[tuple[Ask, Answer]]
Keying = Callable[[str, str | None], str]  # from a text and its pair to their cell's key


class Pack(NamedTuple):
    """A job that the batch has yet to get."""

    ask: Ask  # its first
    request: Json


class Texts:
    def __init__(self, backend: Backend, batch_id: str, pins: Pins, save: Callable[[StoredCell], None]) -> None:
        self._backend, self._batch_id, self._pins, self._save = backend, batch_id, pins, save
        self._keying: dict[tuple[str, str], Keying] = {}  # by model and kind
        self.forget_asks()

    def forget_asks(self) -> None:
        self._waiting: dict[str, list[Ask]] = {}  # by key, for every text that has a job or is wanted
        self._unclaimed: dict[str, Answer] = {}  # of jobs that ended before their cells were asked for again
        self._has_recalled = False
        self.wanted: list[Ask] = []

    def of_ended_job(self, job: BatchJob) -> Answered:
        for key, answer in self._answers(job):
            if asks := self._waiting.pop(key, None):
                yield asks[0], answer
                yield from ((ask, answer._replace(is_reused=True)) for ask in asks[1:])
            elif asks is not None and answer.state == "completed":
                self._unclaimed[key] = answer

    def look_up(self, asks: Sequence[Ask], seen_seq: int) -> Answered:
        """The answers at hand. Jobs that end after `seen_seq` will come to `of_ended_job`."""
        if not self._has_recalled:
            self._recall(seen_seq)
        new: dict[str, list[Ask]] = {}
        for ask in asks:
            if (key := self._key(ask.cell)) in self._waiting:
                self._waiting[key].append(ask)
            elif key in self._unclaimed:
                yield ask, self._unclaimed[key]
                self._unclaimed[key] = self._unclaimed[key]._replace(is_reused=True)
            else:
                new.setdefault(key, []).append(ask)
        with self._backend.cell_database.read() as connection:
            stored = cells.find_with_data(connection, list(new))
        for key, value, data in stored:
            answer = Answer(_outcome(value, data), is_reused=True)
            for ask in new.pop(key):
                yield ask, answer
        self._waiting |= new
        self.wanted += [own[0] for own in new.values()]

    def take_packs(self) -> list[Pack]:
        """Of the `wanted`."""
        alike, packs = defaultdict[object, list[list[Ask]]](list), list[Pack]()
        chars: dict[object, int] = {}
        for ask in self.wanted:
            request = ask.cell.request
            groups = alike[way := (ask.row.operation, ask.cell.model, request["kind"], not request.get("pair"))]
            if not groups or len(groups[-1]) == _JOB_TEXTS or chars[way] >= _JOB_CHARS:
                groups.append([])
                chars[way] = 0
            groups[-1].append(ask)
            chars[way] += len(request["text"]) + len(request.get("pair") or "")
        for group in (group for groups in alike.values() for group in groups):
            requests = [ask.cell.request for ask in group]
            pairs = {"pairs": [own["pair"] for own in requests]} if requests[0].get("pair") else {}
            texts = {"kind": requests[0]["kind"], "texts": [own["text"] for own in requests]}
            packs.append(Pack(group[0], texts | pairs | _WAY))
        self.wanted = []
        return packs

    def _recall(self, seen_seq: int) -> None:
        """The latest jobs, which may be under way, or have ended with nobody there to put them in the cache."""
        texts, before = 0, None
        while texts < _TEXTS_TO_RECALL:
            with self._backend.database.read() as connection:
                jobs = rows.in_last_slots(connection, self._batch_id, SLOT, before, _JOBS_AT_ONCE)
            if not jobs:
                break
            for job in jobs:
                if job.finished_at is None or job.finish_seq > seen_seq:
                    self._waiting |= {key: [] for key in self._keys(job)}
                elif job.state == "completed":
                    self._unclaimed.update(self._answers(job))
                texts += len(job.request["texts"])
            before = jobs[-1].slot
        self._has_recalled = True

    def _answers(self, job: BatchJob) -> Iterator[tuple[str, Answer]]:
        """By key. Those that are no failure also go into the cache."""
        if error := error_of(job):
            yield from ((key, Answer(None, error, job.state)) for key in self._keys(job))
            return
        outcome, is_cached = job.result_as(Encoding), self._pins.has_run(job)
        too_long = set(outcome.too_long)
        for index, key in enumerate(self._keys(job)):
            if fault := outcome.errors.get(index):
                yield key, Answer(None, job_error(fault.message, fault.code))
                continue
            value: list[Any] = [outcome.tokens[index], index in too_long]
            if isinstance(outcome, ScoresOutcome):
                value += [outcome.labels, outcome.scores[index]]
            data = outcome.vector(index) if isinstance(outcome, VectorsOutcome) else None
            if is_cached:
                self._save(StoredCell(key, 0, 0, value, data))
            yield key, Answer(_outcome(value, data))

    def _keys(self, job: BatchJob) -> list[str]:
        texts = job.request["texts"]
        pairs = zip(texts, job.request.get("pairs") or [None] * len(texts), strict=True)
        return [self._key(Cell(job.model, {"kind": job.kind, "text": text, "pair": pair})) for text, pair in pairs]

    def _key(self, cell: Cell) -> str:
        request = cell.request
        if (key_of := self._keying.get(way := (cell.model, request["kind"]))) is None:
            pin = self._pins.of(cell.model)
            assert pin is not None
            key_of = self._keying[way] = keying(pin, request["kind"])
        return key_of(request["text"], request.get("pair"))


def keying(pin: Json, kind: str) -> Keying:
    shared = hashlib.blake2b(cell_key(pin, {"kind": kind, **_WAY}).encode(), digest_size=20)

    def key_of(text: str, pair: str | None) -> str:
        digest = shared.copy()
        digest.update(f"{len(text)} {text}{pair or ''}".encode(errors="surrogatepass"))
        return digest.hexdigest()

    return key_of


def _outcome(value: list[Any], vector: bytes | None) -> VectorsOutcome | ScoresOutcome:
    """Of one text."""
    tokens, too_long, usage = value[:1], [0] if value[1] else [], Usage(value[0])
    if vector is None:
        return ScoresOutcome(tokens, too_long, {}, usage, labels=value[2], scores=value[3:])
    return VectorsOutcome(tokens, too_long, {}, usage, dimensions=len(vector) // 4, vectors=vector)
