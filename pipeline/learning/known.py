"""The answers that people gave: in a column of the table, and in review files."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from promptmill.core.fields import MAX_LABEL_CHARS, MAX_LABELS
from promptmill.core.outcomes import RequestError
from promptmill.core.validation import printable, shown
from promptmill.pipeline.labels.gold import Gold, spelling_key
from promptmill.pipeline.learning.examples import Example
from promptmill.pipeline.learning.figures import listed
from promptmill.pipeline.learning.review_file import KnownAnswer

_MOST_EXAMPLES, _MOST_FITTED_CELLS = 50_000, 2_000_000  # the second counts answers times labels


class Known:
    def __init__(
        self, gold: Collection[KnownAnswer], reviewed: Collection[KnownAnswer], labels: list[str] | None
    ) -> None:
        """Without `labels`, they are the answers' values. Raises RequestError."""
        self.labels = labels or _labels_among(known.answer for known in (*gold, *reviewed))
        self._matcher = Gold("", self.labels)
        self._unmatched: list[KnownAnswer] = []
        self._from_gold, self._reviewed = self._examples(gold), self._examples(reviewed)
        given = Counter(example.key for example in self._from_gold)
        # For rows without a gold cell of their own. A later review corrects an earlier one.
        self.by_key = {example.key: example.label for example in self._from_gold if given[example.key] == 1}
        self.by_key |= {known.key: label for known in reviewed if (label := self.label_of(known.answer))}
        self.keys = {*given, *self.by_key}

    def label_of(self, answer: str | None) -> str | None:
        return None if (number := self._matcher.number_of(answer)) is None else self.labels[number]

    def gold_keys(self) -> list[str]:
        """In an order that is as good as random."""
        return sorted({example.key for example in self._from_gold})

    def examples(self, *, gold_measures: bool) -> list[Example]:
        """Each answer to a text once. Of very many gold rows, an even sample."""
        most = min(_MOST_EXAMPLES, _MOST_FITTED_CELLS // max(1, len(self.labels)))
        found = {own[:2]: own._replace(measures=gold_measures) for own in sorted(self._from_gold)[:most]}
        return list((found | {own[:2]: own for own in self._reviewed if own[:2] not in found}).values())

    def warnings(self) -> Iterator[str]:
        if unmatched := self._unmatched:
            places = listed((f"{shown(known.answer)} ({known.place})" for known in unmatched), "; ")
            yield f"These known answers are none of the labels, and were left out: {places}."

    def _examples(self, answers: Iterable[KnownAnswer]) -> list[Example]:
        found: dict[tuple[str, str], Example] = {}
        for known in answers:
            if (label := self.label_of(known.answer)) is None:
                self._unmatched.append(known)
            else:
                found.setdefault((known.key, label), Example(known.key, label, known.is_random, "known", known.place))
        return list(found.values())


def _labels_among(answers: Iterable[str]) -> list[str]:
    """Each in its commonest spelling."""
    spellings = defaultdict[str, Counter[str]](Counter)
    for answer, times in Counter(answers).items():
        spellings[spelling_key(answer)][printable(answer.strip())] += times
    labels = [min(own, key=lambda label: (-own[label], label)) for _, own in sorted(spellings.items())]
    if len(labels) > MAX_LABELS or any(len(label) > MAX_LABEL_CHARS for label in labels):
        limit = f"{MAX_LABELS:,} labels of {MAX_LABEL_CHARS:,} characters"
        raise RequestError(f"The known answers are past the limit of {limit}. Is that the right column?")
    return labels
