"""Whether a value repeats an earlier one."""

import hashlib
import json
import re
import unicodedata
from typing import Any

_WORD_OR_SYMBOL = re.compile(r"""\w+(?:[.,:]\d+)*|[^\w\s.,;:!?'"“”‘’…。、]""")


class Repeats:
    def __init__(self, similarity: float | None) -> None:
        """With `similarity`, a value that is at least so like an earlier one is a repeat too."""
        self._seen: set[bytes] = set()
        self._similar = None
        if similarity:
            from promptmill.pipeline.minhash import NearDuplicates

            self._similar = NearDuplicates(similarity)

    def reason(self, value: Any) -> str | None:
        """None if the text or JSON value is new. It is then remembered."""
        whole = value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)
        digest = hashlib.blake2b(normalised(whole).encode(errors="replace"), digest_size=16).digest()
        if digest in self._seen:
            return "duplicate"
        # Only the values: keys are the same in every answer, and would make all of them look alike.
        if self._similar and not self._similar.add_if_new(normalised(_values(value))):
            return "near_duplicate"
        self._seen.add(digest)
        return None


def normalised(text: str) -> str:
    """Without differences in letter case, spacing, sentence punctuation and Unicode form."""
    return " ".join(_WORD_OR_SYMBOL.findall(unicodedata.normalize("NFKC", text).casefold()))


def _values(value: Any) -> str:
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    return " ".join(map(_values, value)) if isinstance(value, list) else str(value)
