"""Turns bytes into text that is safe to show: whole characters, and no part of a stop string."""

import codecs

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Detokenizer:
    """It keeps only the text that it holds back, so a token costs the same however long the answer is."""

    def __init__(self, stop_strings: list[str]) -> None:
        self._decode = _Utf8Decoder(errors="replace").decode
        self._stop_strings = stop_strings
        self._held = ""
        self.stopped = False

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def add(self, data: bytes, may_stop: bool = True) -> str:
        if not self._stop_strings:
            return self._decode(data)
        text = self._held + self._decode(data)
        if may_stop and (start := self._first_stop(text, len(self._held))) is not None:
            self._held, self.stopped = "", True
            return text[:start]
        safe = min(_start_of_partial_match(text, stop) for stop in self._stop_strings)
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        """The held text, which no stop string followed after all. Half a character is left out."""
        held, self._held = self._held, ""
        return held

    def _first_stop(self, text: str, old_length: int) -> int | None:
        starts = (text.find(stop, max(0, old_length - len(stop) + 1)) for stop in self._stop_strings)
        return min((start for start in starts if start >= 0), default=None)


class Unwrapping(Detokenizer):
    """Leaves out a tag at the start of the text and another at its end, with the blank space around them."""

    def __init__(self, stop_strings: list[str], tags: tuple[str, str]) -> None:
        super().__init__(stop_strings)
        self._start, self._end = (tag.encode() for tag in tags)
        self._unsure = b""
        self._has_begun = False

    def add(self, data: bytes, may_stop: bool = True) -> str:
        text = self._unsure + data
        if not self._has_begun:
            inner = text.lstrip().removeprefix(self._start).lstrip()
            if not inner or self._start.startswith(text.lstrip()):
                self._unsure = text
                return ""
            text, self._has_begun = inner, True
        sure, bracket, rest = text.rpartition(self._end[:1])
        if not (bracket and self._end.startswith(bracket + rest.rstrip())):
            sure = text
        sure = sure.rstrip()
        self._unsure = text[len(sure) :]
        return super().add(sure, may_stop)

    def flush(self) -> str:
        unsure, self._unsure = self._unsure, b""
        is_markup = unsure.strip() == (self._end if self._has_begun else self._start)
        return ("" if is_markup or self.stopped else super().add(unsure)) + super().flush()


def _start_of_partial_match(text: str, stop: str) -> int:
    start = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return len(text) if start < 0 else start
