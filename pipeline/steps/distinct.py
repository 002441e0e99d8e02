"""`distinct`: leaves out the rows that repeat an earlier one, or one of another file."""

from collections.abc import Generator, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar

from pydantic import Field, model_validator

from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.core.fields import FilledText
from promptmill.core.outcomes import RequestError
from promptmill.files.records import InputError
from promptmill.pipeline.cells import Answer, Cell
from promptmill.pipeline.dataset import DEFAULT_MEANING, Meaning
from promptmill.pipeline.encoding import failure_of, vector_cell, vector_in, vector_of
from promptmill.pipeline.known_rows import SAME_MEANING, KnownRows, Newcomer
from promptmill.pipeline.other_files import FileUse, OtherFile, cells_in
from promptmill.pipeline.repeats import wording
from promptmill.pipeline.rows import Rejection, Row
from promptmill.pipeline.steps.base import Context, Name, Needed, Operation, Run, Step, Use, Wait, are_skipped
from promptmill.pipeline.vector_cells import from_base64, to_base64

IN_OTHER_FILE = "in_other_file"
REPEATS = ("duplicate", "near_duplicate", SAME_MEANING, IN_OTHER_FILE)  # its reasons, whose detail names a row
AN_EARLIER_ROW = "an earlier row"
_BLOCK_ROWS = 4096

Item = TypeVar("Item")


class Distinct(Step):
    """Keeps the first of the rows that are alike, apart from letter case, spacing and punctuation."""

    column: Name = Field(description="The column to compare.")
    near: float | None = Field(None, ge=0.3, le=1, description="Also drop rows at least this similar, such as 0.8.")
    meaning: Meaning = Field(
        False, description=f"Also drop rows whose vectors have at least this cosine; true is {DEFAULT_MEANING}."
    )
    model: FilledText | None = Field(None, description="For `meaning`. Defaults to the recipe's encoder.")
    against: OtherFile | None = Field(None, description="Also drop rows that repeat one of this file.")

    @model_validator(mode="after")
    def _uses_its_model(self) -> Self:
        if self.model and not self.meaning:
            raise ValueError("`model` needs `meaning`")
        return self

    def reads(self) -> Iterator[Use]:
        yield Use("column", self.column)

    def encoders(self, default_encoder: str) -> list[Needed]:
        return [Needed(self.model or default_encoder, "vectors", self.model and "model")] if self.meaning else []

    def other_files(self) -> Iterator[FileUse]:
        if self.against:
            column = self.against.column or self.column
            yield FileUse(("against", "file"), self.against.file, partial(cells_in, column=column), column)

    def check_encoder(self, default_encoder: str) -> None:
        """Raises RequestError. Each model has its own scale: some give unrelated texts a cosine of 0.8."""
        if self.meaning is True and DEFAULT_ENCODER.partition("/")[2] not in (self.model or default_encoder):
            raise RequestError(
                f"The default threshold for duplicates by meaning holds only for {DEFAULT_ENCODER}. "
                f"Give a number for this encoder, such as {DEFAULT_MEANING}, and look at the rows that it rejects."
            )

    def operations(self, context: Context) -> list[Operation]:
        gate = context.limit(lambda row: not are_skipped(row, [self.column])) if self.meaning else []
        return [*gate, _Sieve(self, context).run]


class _Sieve:
    def __init__(self, step: Distinct, context: Context) -> None:
        self._step, self._context, self._model = step, context, step.model or context.encoder
        self._column = step.column
        self._threshold = DEFAULT_MEANING if step.meaning is True else step.meaning or None
        self._journal = context.journal("values")
        self._kept = KnownRows(step.near, self._threshold)
        self._known: list[KnownRows] = []  # once it has been read: the other file's, if any, and then the kept rows
        # Of each row: its value, its vector, and a list that gets a newcomer for each of `_known`.
        self._unsearched: list[tuple[Any, Any, list[Newcomer]]] = []

    def run(self, row: Row) -> Run:
        if row.skipped and are_skipped(row, [self._column]):
            yield row
            return
        value = row.cell(self._column)
        newcomers: list[Newcomer] = []
        if self._threshold:
            found = yield from vector_of(row, self._model, wording(value))
            if isinstance(found, Rejection):
                row.rejection = found
                yield row
                return
            self._unsearched.append((value, found, newcomers))
            yield Wait.OTHERS_MOVED
        yield Wait.EARLIER_LEFT
        if not self._known:
            yield from self._read_known()
        if self._threshold and not newcomers:
            self._search()
        own, first = newcomers[-1] if newcomers else Newcomer(value), self._known[0]
        if first is not self._kept and (repeat := first.repetition(newcomers[0] if newcomers else Newcomer(value))):
            row.rejection = repeat._replace(reason=IN_OTHER_FILE)
        elif repeat := self._kept.repetition(own):
            row.rejection = repeat
        else:
            self._kept.add(own, place := f"line {row.origin.line}" if row.origin else AN_EARLIER_ROW)
            self._journal.add(row, (value, place, own.query and to_base64(own.query.codes)))
        yield row

    def _search(self) -> None:
        """For all the rows that have their vectors by now. Which those are changes no result."""
        (values, vectors, lists), self._unsearched = zip(*self._unsearched, strict=True), []
        codes = _as_codes(vectors)
        for known in self._known:
            for newcomers, newcomer in zip(lists, known.newcomers(values, codes, are_compared=True), strict=True):
                newcomers.append(newcomer)

    def _read_known(self) -> Run:
        """The other file, and the rows that were kept before the checkpoint."""
        known = []
        for use in self._step.other_files():
            known.append(other := KnownRows(self._step.near, self._threshold))
            for block in _blocks(iter(self._context.read_file(use))):
                places, values = zip(*block, strict=True)
                _add(other, values, places, (yield from self._vectors(values, places)) if self._threshold else None)
                yield None
        for stored in _blocks(self._journal.earlier()):
            values, places, codes = zip(*stored, strict=True)
            _add(self._kept, values, places, [from_base64(own, "i1") for own in codes] if self._threshold else None)
            yield None
        self._known = [*known, self._kept]

    def _vectors(self, values: Iterable[Any], places: Iterable[str]) -> Generator[list[Cell], Any, list[Any]]:
        """Raises InputError."""
        answers: list[Answer] = yield [vector_cell(self._model, wording(value)) for value in values]
        for answer, place in zip(answers, places, strict=True):
            if answer.state != "completed":
                raise InputError(f"{place} has no vector: {failure_of(answer).detail}")
        unreadable = 0 * self._unsearched[0][1]  # such a text is still compared letter by letter
        return [unreadable if answer.error else vector_in(answer) for answer in answers]


def _add(known: KnownRows, values: tuple[Any, ...], places: tuple[str, ...], vectors: list[Any] | None) -> None:
    newcomers = known.newcomers(values, _as_codes(vectors), are_compared=False) if vectors else map(Newcomer, values)
    for newcomer, place in zip(newcomers, places, strict=True):
        known.add(newcomer, place)


def _as_codes(vectors: Any) -> Any:
    from promptmill.pipeline.vector_search import as_codes  # it imports NumPy

    return as_codes(vectors)


def _blocks(items: Iterator[Item]) -> Iterator[list[Item]]:
    while block := list(islice(items, _BLOCK_ROWS)):
        yield block
