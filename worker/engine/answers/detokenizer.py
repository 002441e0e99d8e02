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


def _start_of_partial_match(text: str, stop: str) -> int:
    start = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return len(text) if start < 0 else start
