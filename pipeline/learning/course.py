"""From a table and some answers to a learner, its certificate, and the rows to review next."""

import base64
import hashlib
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeVar

from promptmill.core.outcomes import RequestError
from promptmill.core.validation import shown
from promptmill.pipeline.cells import Cell
from promptmill.pipeline.labels.labeller import Kind
from promptmill.pipeline.labels.report import LabelReport
from promptmill.pipeline.learning.certificate import confidence_cut, sample_size
from promptmill.pipeline.learning.choosing import RANDOM_EVERY, Choice, Pool
from promptmill.pipeline.learning.examples import Example
from promptmill.pipeline.learning.figures import measure
from promptmill.pipeline.learning.known import Known
from promptmill.pipeline.learning.learner import Learner, fit
from promptmill.pipeline.learning.learner_file import PROBE, About, LearnerFile
from promptmill.pipeline.learning.study import are_unlike, study
from promptmill.pipeline.learning.tally import Certificate
from promptmill.pipeline.learning.teacher import Teacher
from promptmill.pipeline.learning.texts import Texts
from promptmill.pipeline.rows import identity

Found = TypeVar("Found")
Asking = Generator[list[Cell], Any, Found]

ROUNDS = 5
_REVISION = 1  # of stored fits and choices; raise it when the same answers should give others
_UNLIKE = (
    "The rows of `dataset.gold` are unlike the others, as at the top of a sorted file, so {}. "
    "Fill it in rows that are drawn at random, or use `dataset.review`."
)


class Course:
    """Fits and choices are stored as cells. They can differ between machines, and a resumed run must not."""

    def __init__(
        self, texts: Texts, known: Known, seed: int, remembered: Callable[[str, Callable[[], Any]], Any]
    ) -> None:
        self._texts, self._known, self._remembered, self._seed = texts, known, remembered, seed
        self._pool, self._table_digest = Pool(texts.keys, seed), identity(texts.keys)
        self._known_rows = {key: row for row, key in enumerate(texts.keys) if key in known.keys}
        self._asked: list[Choice] = []
        self.examples, self.warnings = self._known_examples(gold_measures=True), list(known.warnings())
        if absent := len(known.keys - self._known_rows.keys()):
            self.warnings.append(f"No row has the text of {absent:,} of the known answers, so those were left out.")

    def begin(self) -> Asking[None]:
        """Embeds the known rows, and those that may be chosen."""
        texts, gold_keys = self._texts, set(self._known.gold_keys())
        yield from texts.embed_texts({PROBE: PROBE})
        yield from texts.embed([*self._pool.candidates, *(self._known_rows[own.key] for own in self.examples)])
        gold = texts.of_keys(own.key for own in self.examples if own.key in gold_keys)
        if are_unlike(gold, texts.of_rows([row for row in self._pool.candidates if texts.keys[row] not in gold_keys])):
            others = self._known_examples(gold_measures=False)
            has_others = any(own.measures for own in others)
            self.examples = others if has_others else self.examples
            self.warnings.append(_UNLIKE.format("they do not measure" if has_others else "the accuracy may not hold"))

    def ask(self, teacher: Teacher, most_rows: int) -> Asking[None]:
        """Its rounds take no notice of known answers, so that more of those cost the model nothing."""
        texts, known = self._texts, self._known
        checked = [self._known_rows[key] for key in known.gold_keys()[: most_rows // RANDOM_EVERY]]
        rows_left, typical, taught = most_rows - len(checked), list[int](), list[Example]()
        for rounds_left in range(max(1, min(ROUNDS, rows_left // (2 * RANDOM_EVERY))), 0, -1):
            learner = fit(known.labels, taught, texts.of_keys(own.key for own in taught)) if taught else None
            asked = {texts.keys[row] for row, _ in self._asked}
            choices = self._choose(rows_left // rounds_left, asked, learner, self._digest(taught))
            rows_left, self._asked = rows_left - len(choices), self._asked + choices
            yield from texts.embed(row for row, _ in choices)
            yield from teacher.ask({row: texts.cells(row) for row, _ in choices})
            if teacher.failures and not teacher.weights:
                raise RequestError(f"The model answered none of its rows: {teacher.failures[0].detail}")
            typical += [row for row, drawn in choices if drawn == "random" or learner is None]
            teacher.calibrate(typical)
            answered = (choice for choice in self._asked if choice.row in teacher.weights)
            taught = [teacher.example(row, texts.keys[row], drawn == "random") for row, drawn in answered]
        yield from teacher.ask({row: texts.cells(row) for row in checked if row not in teacher.weights})
        self.examples += [own for own in taught if own.key not in known.keys]

    def has_open_rows(self) -> bool:
        """That neither a person nor the model has answered."""
        answered = {"", *self._known.keys, *(own.key for own in self.examples)}
        return not answered.issuperset(self._texts.keys)

    def report_on(self, teacher: Teacher) -> LabelReport:
        """Known answers measure it, except to the rows that were chosen for being hard."""
        measuring = {own.key: own.label for own in self.examples if own.by == "known" and own.measures}
        chosen = {row for row, drawn in self._asked if drawn == "chosen"}
        rows = {self._texts.keys[row]: row for row in teacher.weights if row not in chosen}
        report = teacher.report({row: measuring[key] for key, row in rows.items() if key in measuring})
        self.warnings += [*teacher.warnings(), *(f"Of the model's answers: {own}" for own in report["warnings"])]
        return report

    def learn(self, encoder: str, kind: Kind) -> LearnerFile:
        """Raises RequestError."""
        labels, keys = self._known.labels, [own.key for own in self.examples]

        def as_text() -> str:
            learner, figures = study(labels, self.examples, self._texts.of_keys(keys), is_scale=kind == "scale")
            about = About(labels=labels, kind=kind, encoder=encoder, figures=figures, taught_keys=sorted({*keys}))
            return base64.b64encode(LearnerFile(learner, self._texts.vectors[PROBE], about).to_bytes()).decode()

        key = identity("learner", labels, kind, encoder, self._digest(self.examples))
        return LearnerFile.from_bytes(base64.b64decode(self._remembered(key, as_text)))

    def check(self, given: LearnerFile, encoder: str) -> bool:
        """Whether known answers that it never saw have measured it anew. Raises RequestError."""
        given.check_encoder(encoder, self._texts.vectors[PROBE])
        taught, figures = set(given.about.taught_keys), given.about.figures
        figures |= {"doubted": [], "warnings": list(_never_given(given))}
        if new := {own.key: own.label for own in self.examples if own.measures and own.key not in taught}:
            probabilities, is_scale = given.learner.probabilities(self._texts.of_keys(new)), given.about.kind == "scale"
            accuracy = measure(given.learner.labels, probabilities, list(new.values()), is_scale)
            figures |= {"accuracy": accuracy, "agreement": None, "growth": []}
        return bool(new)

    def certify(self, learner: Learner, teacher: Teacher, agreement: float) -> Asking[Certificate]:
        texts, rows = self._texts, self._pool.fresh_sample(sample_size(agreement), self._known.by_key)
        yield from texts.embed(rows)
        yield from teacher.ask({row: texts.cells(row) for row in rows if row not in teacher.weights})
        if not self._asked:
            teacher.calibrate(rows)
        sample = []
        for row, own in zip(rows, learner.probabilities(texts.of_rows(rows)) if rows else (), strict=True):
            given = teacher.decision(teacher.weights[row]).label if row in teacher.weights else None
            sample.append((float(own.max()), given == learner.labels[own.argmax()]))
        cut = min(1.0, confidence_cut(sample, agreement))
        return {"agreement": agreement, "sample_rows": len(rows), "confidence_cut": cut}

    def to_review(self, count: int, learner: Learner | None) -> list[Choice]:
        weights = hashlib.blake2b(learner.weights.tobytes()).hexdigest() if learner else self._digest([])
        return self._choose(count, self._known.keys, learner, weights)

    def _known_examples(self, *, gold_measures: bool) -> list[Example]:
        return [own for own in self._known.examples(gold_measures=gold_measures) if own.key in self._known_rows]

    def _choose(self, count: int, answered: set[str], learner: Learner | None, learner_digest: str) -> list[Choice]:
        key = identity(_REVISION, count, sorted(answered), learner_digest, self._table_digest, self._seed)
        found = self._remembered(key, lambda: self._pool.choose(count, self._texts.of_rows, answered, learner))
        return [Choice(*choice) for choice in found]

    def _digest(self, examples: Sequence[Example]) -> str:
        vectors = self._texts.of_keys([PROBE, *(own.key for own in examples)])
        return identity(_REVISION, examples, hashlib.blake2b(vectors.tobytes()).hexdigest())


def _never_given(given: LearnerFile) -> Iterator[str]:
    for label, answers in given.about.figures["answers_by_label"].items():
        if not answers:
            yield f"The learner had no answer with the label {shown(label)}, so it never gives it."
