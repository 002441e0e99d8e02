"""`learn` of `decide`: a few rows get answers, and a learner on the rows' vectors labels the others.

Before it has a learner it embeds only a sample. The other rows are embedded as they pass, so no table holds vectors.
"""

import base64
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from promptmill.core.decisions import Decision
from promptmill.core.fields import FilledText
from promptmill.core.outcomes import RequestError
from promptmill.files.records import column_key
from promptmill.files.values import is_vector
from promptmill.pipeline.cells import Cell
from promptmill.pipeline.dataset import TemplateText
from promptmill.pipeline.encoding import EMPTY_TEXT, LONG_TEXT, vector_of
from promptmill.pipeline.labels.gold import Gold
from promptmill.pipeline.labels.labeller import Kind, certainly
from promptmill.pipeline.labels.spec import LearningSpec
from promptmill.pipeline.learning.course import Course
from promptmill.pipeline.learning.examples import row_key
from promptmill.pipeline.learning.known import Known
from promptmill.pipeline.learning.learner import Learner, is_teachable, too_few_labels, unit
from promptmill.pipeline.learning.learner_file import LearnerFile, read_learner
from promptmill.pipeline.learning.review_file import KnownAnswer, read_known, review_row
from promptmill.pipeline.learning.tally import Decider, Findings
from promptmill.pipeline.learning.teacher import Teacher
from promptmill.pipeline.learning.texts import Texts
from promptmill.pipeline.memory import KEPT
from promptmill.pipeline.other_files import FileUse
from promptmill.pipeline.rows import Cells, Rejection, Row
from promptmill.pipeline.steps.base import Context, Run
from promptmill.pipeline.steps.encoding import text_reader
from promptmill.pipeline.tables import Table
from promptmill.pipeline.templates.columns import is_blank

REVIEW, LEARNER = f"{KEPT}review", f"{KEPT}learner"  # the purposes of journals
CANNOT_LEARN = "cannot_learn"  # the code of a batch's error
_KEY = "row_key"  # a row's private cell


class Learn(LearningSpec):
    text: TemplateText = Field(description="The column to learn from, or a template.")
    model: FilledText | None = Field(None, description="Defaults to the recipe's encoder.")

    @property
    def known_files(self) -> list[FileUse]:
        return [FileUse(("learn", "known", index), file, read_known) for index, file in enumerate(self.known)]

    @property
    def learner_file(self) -> FileUse | None:
        return FileUse(("learn", "learner"), self.learner, read_learner) if self.learner else None


LearnOrText = Annotated[
    Learn,
    BeforeValidator(lambda own: {"text": own} if isinstance(own, str) else own, json_schema_input_type=str | Learn),
]


@dataclass
class _Rule:
    """What decides a row, once the table has been seen."""

    known: Known
    texts: Texts
    learner: Learner | None
    teacher: Teacher | None
    asked_keys: set[str]
    confidence_cut: float


class Learning:
    def __init__(
        self,
        spec: Learn,
        context: Context,
        labels: list[str] | None,
        kind: Kind,
        gold: str | None,
        new_teacher: Callable[[], Teacher] | None,
    ) -> None:
        self._spec, self._context, self._labels, self._new_teacher = spec, context, labels, new_teacher
        self._encoder, self._read = spec.model or context.encoder, text_reader(spec.text, context.template)
        self._gold = Gold(gold, []) if gold else None
        self._review, self._learner_file = context.journal(REVIEW), context.journal(LEARNER)
        self.kind, self.is_trial = kind, False
        self._rule: _Rule

    def admit(self, row: Row) -> None:
        """Raises RowError."""
        text = self._read(row)
        row.private = row.private | {_KEY: row_key(text) if text.strip() else ""}

    def learn(self, table: Table) -> Run:
        gold = []
        with closing(Texts(self._encoder, self._text_of)) as texts:
            for row in table:
                texts.add(key := row.private.get(_KEY, ""), row.cells)
                if key and self._gold and (answer := self._gold.cell(row.cells)):
                    gold.append(KnownAnswer(key, answer, True, f"line {row.origin.line}" if row.origin else ""))
                yield None
            try:
                findings: Findings | None = yield from self._take_course(texts, gold)
            except RequestError as error:
                raise RequestError(error.message, code=CANNOT_LEARN) from None
        del gold
        for row in table:
            if findings:
                row.note(findings)
                findings = None
            yield row

    def decide(self, row: Row) -> Generator[Cell, Any, tuple[Decision, Decider] | Rejection | None]:
        """None if the row was passed over, or nothing can decide it yet. Raises RowError."""
        rule, key = self._rule, row.private.pop(_KEY, None)
        labels = rule.known.labels
        own = self._gold.cell(row.cells) if self._gold else None
        if known := rule.known.label_of(own) or rule.known.by_key.get(key):
            return certainly(labels, known), "known"
        if not key:
            return None if key is None else EMPTY_TEXT
        if rule.teacher and key in rule.asked_keys and (recalled := rule.teacher.recall(row.cells)):
            return recalled, "model"
        if rule.learner is None:
            return (yield from _asked(rule.teacher, row)) if rule.teacher and key in rule.asked_keys else None
        if (vector := rule.texts.vectors.get(key)) is None or not vector.any():
            found = yield from vector_of(row, self._encoder, self._text_of(row.cells))
            if isinstance(found, Rejection):
                return found
            vector = unit(found)
        elif key in rule.texts.too_long:
            row.note(LONG_TEXT)
        decision = Decision(labels, rule.learner.probabilities(vector[None])[0].tolist(), 1)
        if rule.teacher and decision.confidence <= rule.confidence_cut:
            return (yield from _asked(rule.teacher, row))
        return decision, "learner"

    def _take_course(self, texts: Texts, gold: list[KnownAnswer]) -> Generator[list[Cell], Any, Findings]:
        """Raises RequestError."""
        spec, given = self._spec, self._given_learner()
        teacher = self._new_teacher() if self._new_teacher else None
        reviewed = [answer for use in spec.known_files for answer in self._context.read_file(use)]
        known = Known(gold, reviewed, given.learner.labels if given else self._labels)
        course = Course(texts, known, self._context.seed, self._context.remembered)
        if not (given or teacher or is_teachable(course.examples)):
            self._check_may_wait(course, texts)  # before anything is embedded
        yield from course.begin()
        if teacher and not given:
            yield from course.ask(teacher, spec.rows_to_ask)
        is_measured_here = course.check(given, self._encoder) if given else True
        made = given or self._new_learner(course)
        if is_waiting := made is None and course.has_open_rows():
            self._check_may_wait(course, texts)
            waits = too_few_labels(course.examples).message if course.examples else "No row has an answer yet."
            course.warnings.append(f"{waits} Fill in the rows to review, and give them as `dataset.known`.")
        learner, certificate = made.learner if made else None, None
        if learner and teacher and spec.agreement:
            certificate = yield from course.certify(learner, teacher, spec.agreement)
        to_review = self._to_review(course, texts, learner)
        asked_keys = {texts.keys[row] for row in teacher.weights} if teacher else set()
        cut = certificate["confidence_cut"] if certificate else 0
        self._rule = _Rule(known, texts, learner, teacher, asked_keys, cut)
        of_model = course.report_on(teacher) if teacher else None
        return {
            "labels": known.labels,
            "encoder": self._encoder,
            "figures": made.about.figures if made else None,
            "is_waiting": is_waiting,
            "is_from_file": bool(given),
            "is_measured_here": is_measured_here,
            "model": of_model,
            "certificate": certificate,
            "review_rows": len(to_review),
            "warnings": [*course.warnings, *(made.about.figures["warnings"] if made else ())],
        }

    def _check_may_wait(self, course: Course, texts: Texts) -> None:
        """For more answers. Raises RequestError."""
        if any(texts.keys) and not (self._spec.review or self.is_trial):
            raise too_few_labels(course.examples, "`dataset.review` chooses rows to fill in.", *course.warnings)

    def _new_learner(self, course: Course) -> LearnerFile | None:
        if not is_teachable(course.examples):
            return None
        made = course.learn(self._encoder, self.kind)
        self._learner_file.add_now(base64.b64encode(made.to_bytes()).decode())
        return made

    def _to_review(self, course: Course, texts: Texts, learner: Learner | None) -> list[Cells]:
        choices = course.to_review(self._spec.review, learner) if self._spec.review else []
        shown = zip(self._shown([texts.cells(row) for row, _ in choices]), choices, strict=True)
        if rows := [review_row(cells, texts.keys[row], drawn) for cells, (row, drawn) in shown]:
            self._review.add_now(rows)
        return rows

    def _given_learner(self) -> LearnerFile | None:
        if not (use := self._spec.learner_file):
            return None
        given: LearnerFile = next(iter(self._context.read_file(use)))
        given.check_labels(self._labels)
        self.kind = self.kind if self._labels else given.about.kind
        return given._replace(learner=given.learner.in_order(self._labels or given.about.labels))

    def _text_of(self, cells: Cells) -> str:
        return self._read(Row(cells))

    def _shown(self, rows: list[Cells]) -> list[Cells]:
        """Without the gold column or an empty one, in which a person might put the answers."""
        gold = self._gold and column_key(self._gold.column)
        filled = {name for row in rows for name, cell in row.items() if not (is_vector(cell) or is_blank(cell))}
        return [
            {name: cell for name, cell in row.items() if name in filled and column_key(name) != gold} for row in rows
        ]


def _asked(teacher: Teacher, row: Row) -> Generator[Cell, Any, tuple[Decision, Decider] | Rejection]:
    found = yield from teacher.ask_one(row.cells)
    return found if isinstance(found, Rejection) else (found, "model")
