"""Whether a value repeats an earlier one."""

import hashlib
import json
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from promptmill.files.jsonl import parse_json

if TYPE_CHECKING:
    from promptmill.pipeline.minhash import Signed

_WORD_OR_SYMBOL = re.compile(r"\w+(?:[.,:]\d+)*|\S")
# Other forms of the same characters. NFKC would also make 23 of 2³, and an x of every mathematical x.
_OTHER_FORMS = re.compile("[\uff01-\uffee\ufb00-\ufb06…]+")
_TYPOGRAPHY = str.maketrans("“”„‘’。、", '"""\'\'.,', "\u00ad\u200b\ufeff¿¡")
_IN_QUOTES = re.compile(r"""(["'])([^"]*)\1[.!?]?""")
_SENTENCE_PUNCTUATION = re.compile(
    r"""[.,;:!?]"""  # ahead of what it looks back at, so that the search can skip to the next mark
    r"""(?<![\d)]!)(?<!\b[a-z]!)"""  # 5! and n! are factorials
    r"""(?:(?<=[^\s.,;:!?].)[.,;:!?]*+(?=["')]*+(?:\s|$))|(?<=\w\s[.!?])[.!?]*+$|(?<=[\u3040-\u9fff].)[.,;:!?]*+)"""
)
_OPENS_BLOCK = re.compile(r":[ \t\r]*\n[ \t]+\S")
_INDENT = re.compile(r"\n([ \t]*+)(?=\S)")


@dataclass(slots=True)
class Look:
    """What `Repeats` makes of a value."""

    reason: str | None  # None if it is new
    number: int  # of the value that it repeats, in the order in which they were added
    digest: bytes
    signed: "Signed | None"


class Repeats:
    def __init__(self, similarity: float | None) -> None:
        """With `similarity`, a value that is at least so like an earlier one is a repeat too."""
        self._seen: dict[bytes, int] = {}
        self._count = 0
        self._similar = None
        if similarity:
            from promptmill.pipeline.minhash import NearDuplicates

            self._similar = NearDuplicates(similarity)

    def reason(self, value: Any) -> str | None:
        """None if the text or JSON value is new. It is then remembered."""
        if (look := self.look(value)).reason is None:
            self.add(look)
        return look.reason

    def look(self, value: Any) -> Look:
        plain = normalised(value) if isinstance(value, str) else _normalised_value(value)
        whole = f"={plain}" if isinstance(plain, str) else json.dumps(plain, sort_keys=True, ensure_ascii=False)
        digest = hashlib.blake2b(whole.encode("utf-8", "replace"), digest_size=16).digest()
        # Only the values: keys are the same in every answer, and would make all of them look alike.
        signed = self._similar.signed(_values(plain)) if self._similar else None
        if digest in self._seen:
            return Look("duplicate", self._seen[digest], digest, signed)
        if signed and signed.like is not None:
            return Look("near_duplicate", signed.like, digest, signed)
        return Look(None, self._count, digest, signed)

    def add(self, look: Look) -> None:
        """Nothing may have been added since the look."""
        self._seen.setdefault(look.digest, self._count)
        if self._similar and look.signed:
            self._similar.add(look.signed)
        self._count += 1


def wording(value: Any) -> str:
    """What an encoder is to read. Of JSON, also as text, only the values."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            return _values(parse_json(value)).strip() or value
    return "" if value is None else _values(value)


def normalised(text: str) -> str:
    """Without differences in letter case, spacing, Unicode form, and the punctuation that ends a clause."""
    if not text.isascii():
        text = _OTHER_FORMS.sub(lambda form: unicodedata.normalize("NFKC", form[0]), text).translate(_TYPOGRAPHY)
        text = unicodedata.normalize("NFC", text)
    text = text.lower().strip()
    if text.replace(" ", "").isalnum():  # words alone
        return " ".join(text.split())
    if quoted := _IN_QUOTES.fullmatch(text):
        text = quoted[2]
    if _OPENS_BLOCK.search(text):  # in Python and YAML, an indent has a meaning
        text = _INDENT.sub(lambda indent: f" \n{len(indent[1].expandtabs(4))} ", text)
    return " ".join(_WORD_OR_SYMBOL.findall(_SENTENCE_PUNCTUATION.sub(" ", text)))


def _normalised_value(value: Any) -> Any:
    """A number is as a table would spell it."""
    if isinstance(value, dict):
        return {key: _normalised_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_normalised_value, value)]
    return normalised("" if value is None else str(value))


def _values(value: Any) -> str:
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    return " ".join(map(_values, value)) if isinstance(value, list) else str(value)
