"""Keeps a review supplied with rows, and measures its learner. It only adds to what SQL holds, so it may stop anywhere.

A request never waits for it: the next rows are stored ahead of the person.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from promptmill.batches.reviews.request import labels_of, spec_of
from promptmill.batches.reviews.vectors import Embedder
from promptmill.batches.writing import grouped
from promptmill.core.limits import over_limit
from promptmill.core.outcomes import RequestError
from promptmill.files.records import column_key
from promptmill.ledger import files, reviews
from promptmill.ledger.database import Connection
from promptmill.ledger.reviews import Answered, Review, ReviewRow
from promptmill.pipeline.inputs import input_rows
from promptmill.pipeline.labels.gold import Gold
from promptmill.pipeline.learning.choosing import RANDOM_EVERY, Drawn, Pool
from promptmill.pipeline.learning.course import Course
from promptmill.pipeline.learning.examples import row_key
from promptmill.pipeline.learning.known import Known
from promptmill.pipeline.learning.learner import Learner, fit, is_teachable
from promptmill.pipeline.learning.learner_file import PROBE
from promptmill.pipeline.learning.review_file import KnownAnswer
from promptmill.pipeline.learning.study import study
from promptmill.pipeline.learning.texts import Texts
from promptmill.pipeline.rows import Cells, Row
from promptmill.pipeline.steps.encoding import text_reader
from promptmill.pipeline.templates.columns import RowError
from promptmill.pipeline.templates.template import Template
from promptmill.pipeline.translation import check_dataset, recipe_of
from promptmill.queueing.backend import Backend

SUGGESTIONS = 9  # one for each key
_FIRST_ROUND = range(30, 200)  # two rows for each label
_SHORTEST_ROUND = 15
_ANSWERS_PER_ROUND_ROW = 25  # with more answers a study takes longer, and each answer changes less
_ANSWERS_PER_NEW_ANSWER = 10  # while answers keep coming, a study waits for a tenth more of them
_REFIT_EVERY = 5
_CANDIDATES_AT_ONCE = 2000  # rounds choose among those that have vectors, so that nobody waits for the rest
_CANDIDATES_PER_RANDOM_ROW = 20  # those to come are embedded too, so that no round needs a batch of its own


class ReviewWork:
    def __init__(self, backend: Backend, current: Callable[[Connection], Review]) -> None:
        """`current` reads the review, and raises once the work is to stop. Raises RequestError or InputError."""
        self._database, self._current, self._embedder = backend.database, current, Embedder(backend, current)
        with self._database.read() as connection:
            review = current(connection)
        self._id, self._spec = review.id, spec_of(review.dataset)
        self._read: Callable[[Row], str]
        self._texts = Texts(review.dataset["encoder"], lambda cells: self._read(Row(cells)))
        self._gold: list[KnownAnswer] = []
        self._read_table(backend.settings.max_rows)
        self._pool = Pool(self._texts.keys, self._spec.seed or 0)
        self._unembedded, self._pool.candidates = self._pool.candidates, []
        self._fitted_revision = 0
        self._embedder.drive(self._texts.embed_texts({PROBE: PROBE}))  # a text that fails after this is at fault itself

    def advance(self, *, is_paused: bool) -> bool:
        """Does the most urgent thing, and returns whether there was any. `is_paused`: no answer has come of late."""
        with self._database.read() as connection:
            review = self._current(connection)
            offered = reviews.offered(connection, self._id)
        waiting = [row for row in offered if row.answered_revision is None]
        round_rows = max(_SHORTEST_ROUND, (len(offered) - len(waiting)) // _ANSWERS_PER_ROUND_ROW)
        unfitted = review.revision - self._fitted_revision
        unstudied = review.revision - (-1 if review.studied_revision is None else review.studied_revision)
        worth_a_study = 1 if is_paused else max(_REFIT_EVERY, len(offered) // _ANSWERS_PER_NEW_ANSWER)
        can_measure = not (self._gold and self._unembedded)  # gold rows are first compared with all candidates
        if self._unembedded and not self._pool.candidates:
            self._embed_more()
        elif len(waiting) <= round_rows and not review.is_used_up:
            self._add_round(review, offered, round_rows)
        elif unfitted >= (1 if is_paused else _REFIT_EVERY):
            self._suggest(review, offered)
        elif unstudied >= worth_a_study and can_measure:
            self._study(review, offered)
        elif self._unembedded:
            self._embed_more()
        else:
            return False
        return True

    def close(self) -> None:
        self._texts.close()

    def _read_table(self, max_rows: int) -> None:
        with self._database.read() as connection:
            review = self._current(connection)
            file = files.find(connection, review.input_file_id, even_hidden=True)
            lacking = reviews.keys_without_text(connection, self._id)
        assert file is not None  # retention keeps it
        gold, recipe, found = Gold(self._spec.gold or "", []), recipe_of(self._spec), dict[str, int]()
        with files.spooled(self._database, file.id) as path:
            if (report := check_dataset(self._spec, path, file.filename)).errors:
                raise RequestError(f"{file.filename}: {report.errors[0]}")
            template = partial(Template, decimal_comma=report.summary.has_decimal_commas)
            self._read = text_reader(review.dataset["learn"], template)
            for number, row in enumerate(input_rows(recipe, path, file.filename, False)):
                if number == max_rows:
                    raise RequestError(over_limit("The file has too many rows", max_rows, "max_rows"))
                key = ""
                with suppress(RowError):  # the batch that labels all rows will name it
                    key = row_key(text) if (text := self._read(row)).strip() else ""
                self._texts.add(key, row.cells)
                if key in lacking:
                    found.setdefault(key, number)
                if key and self._spec.gold and (answer := gold.cell(row.cells)):
                    self._gold.append(KnownAnswer(key, answer, True, f"line {row.origin.line}" if row.origin else ""))
        imported = (self._row(number, "chosen") for number in found.values())
        for group in grouped(imported, lambda row: len(row.text or "")):
            with self._database.write() as connection:
                changes = {row.key: {"text": row.text, "cells": row.cells} for row in group}
                reviews.change_rows(connection, self._id, changes)
        with self._database.write() as connection:
            reviews.change(connection, self._id, table_rows=len(self._texts.keys))

    def _embed_more(self) -> None:
        rows, self._unembedded = self._unembedded[:_CANDIDATES_AT_ONCE], self._unembedded[_CANDIDATES_AT_ONCE:]
        self._pool.candidates += rows
        random_rows = self._pool.random_rows(len(self._pool.candidates) // _CANDIDATES_PER_RANDOM_ROW, ())
        self._embedder.drive(self._texts.embed([*rows, *random_rows]))

    def _course(self, review: Review, offered: list[Answered]) -> tuple[Known, Course]:
        """The same examples as the batch that labels all rows would have."""
        answers = [KnownAnswer(row.key, row.label, row.drawn == "random", "") for row in offered if row.label]
        known = Known(self._gold, answers, labels_of(review.dataset))
        course = Course(self._texts, known, self._spec.seed or 0, lambda _, compute: compute())
        if is_teachable(course.examples):
            if lacking := {own.key for own in course.examples} - self._texts.vectors.keys():
                self._embedder.drive(self._texts.embed(n for n, key in enumerate(self._texts.keys) if key in lacking))
            if self._gold and not self._unembedded:
                self._embedder.drive(course.begin())
        return known, course

    def _fit(self, known: Known, course: Course) -> Learner | None:
        if not is_teachable(course.examples):
            return None
        return fit(known.labels, course.examples, self._texts.of_keys(own.key for own in course.examples))

    def _add_round(self, review: Review, offered: list[Answered], count: int) -> None:
        known, course = self._course(review, offered)
        if (learner := self._fit(known, course)) is None:
            count = min(max(_FIRST_ROUND.start, 2 * len(known.labels)), _FIRST_ROUND.stop)
        count += -count % RANDOM_EVERY
        choices = self._pool.choose(count, self._texts.of_rows, {*known.keys, *(row.key for row in offered)}, learner)
        rows = [self._row(*choice) for choice in choices]
        for row in rows:
            row.suggestions = self._suggestions(row.key, learner) if row.drawn == "chosen" else None
        with self._database.write() as connection:
            self._current(connection)
            if sum(reviews.count_rows(connection, self._id)) == len(offered):  # or another process has added its own
                reviews.add_rows(connection, self._id, rows)
                reviews.change(connection, self._id, is_used_up=not rows)

    def _suggest(self, review: Review, offered: list[Answered]) -> None:
        learner = self._fit(*self._course(review, offered))
        keys = [row.key for row in offered if row.answered_revision is None and row.drawn == "chosen"]
        changes = {key: {"suggestions": self._suggestions(key, learner)} for key in keys}
        with self._database.write() as connection:
            reviews.change_rows(connection, self._id, changes)
        self._fitted_revision = review.revision

    def _suggestions(self, key: str, learner: Learner | None) -> list[str] | None:
        """The likeliest first. A quick fit is not calibrated, so no probability is shown."""
        if learner is None or (vector := self._texts.vectors.get(key)) is None:
            return None
        [own] = learner.probabilities(vector[None])
        return [learner.labels[number] for number in (-own).argsort(kind="stable")[:SUGGESTIONS] if own[number] > 0]

    def _study(self, review: Review, offered: list[Answered]) -> None:
        known, course = self._course(review, offered)
        figures, warnings = None, course.warnings
        if is_teachable(examples := course.examples):
            vectors = self._texts.of_keys(own.key for own in examples)
            _, figures = study(known.labels, examples, vectors, is_scale=bool(self._spec.scale))
            warnings += figures["warnings"]
        if skipped := sum(row.drawn == "random" and bool(row.answered_revision) and not row.label for row in offered):
            warnings.append(f"You skipped {skipped:,} of the random rows, so the accuracy leaves out rows like those.")
        with self._database.write() as connection:
            if review.revision >= (self._current(connection).studied_revision or 0):
                reviews.change(
                    connection, self._id, figures=figures, warnings=warnings, studied_revision=review.revision
                )

    def _row(self, number: int, drawn: Drawn) -> ReviewRow:
        cells, gold = self._texts.cells(number), column_key(self._spec.gold or "")
        shown: Cells = {name: cell for name, cell in cells.items() if not gold or column_key(name) != gold}
        return ReviewRow(self._texts.keys[number], drawn, text=self._read(Row(cells)), cells=shown)
