"""The ways in which a model may begin its answer with a label."""

from functools import lru_cache

from promptmill.core.outcomes import RequestError
from promptmill.core.validation import shown
from promptmill.models.vocabulary import Vocabulary
from promptmill.worker.engine.answers.decisions.tree import LabelTree, Spelling

_KEPT_TREES = 32


class Speller:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._line_break = self._encode("\n")
        self.tree = lru_cache(_KEPT_TREES)(self._tree)

    def _tree(self, labels: tuple[str, ...], after_chat: bool, param: str) -> LabelTree:
        """A spelling belongs to one label only: the one that is written most like it."""
        owners: dict[Spelling, int] = {}
        for number, label in enumerate(labels):
            written = self._in_mid_text(label)
            if not self._is_text(written):
                raise RequestError(f"The model's tokenizer cannot spell {shown(label)} in `{param}`.", param=param)
            if (owner := owners.setdefault(written, number)) != number:
                pair = f"{shown(labels[owner])} and {shown(label)}"
                raise RequestError(f"The model's tokenizer cannot tell {pair} apart in `{param}`.", param=param)
        for change_case in (str, str.lower, str.upper):
            for number, label in enumerate(labels):
                text = change_case(label[0]) + label[1:]
                # SentencePiece opens a text with a space that it does not show.
                spaced = self._encode(text) if after_chat else self._in_mid_text(f" {text}")
                for spelling in filter(self._is_text, (self._in_mid_text(text), spaced)):
                    owners.setdefault(spelling, number)
        spellings: list[list[Spelling]] = [[] for _ in labels]
        for spelling, number in owners.items():
            spellings[number].append(spelling)
        return LabelTree(spellings)

    def _in_mid_text(self, text: str) -> Spelling:
        token_ids, skipped = self._encode(f"\n{text}"), len(self._line_break)
        return token_ids[skipped:] if token_ids[:skipped] == self._line_break else self._encode(text)

    def _encode(self, text: str) -> Spelling:
        return tuple(self._vocabulary.encode_plain(text))

    def _is_text(self, spelling: Spelling) -> bool:
        """The token for unknown characters is not."""
        return bool(spelling) and all(map(self._vocabulary.text_bytes, spelling))
