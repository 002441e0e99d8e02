"""Hands out the slots of several arenas under one budget. A slot with a key outlives its holders, as a cache."""

import itertools
from collections import OrderedDict
from collections.abc import Iterable

from promptmill.models.ops.cache import Arena

_MOST_UNLIKELY_BYTES = 128 * 2**20


class Slots:
    """One arena's. Only `Budget` changes them."""

    def __init__(self, arena: Arena) -> None:
        self.arena = arena
        self.size_bytes = arena.slot_bytes
        self.by_key: dict[bytes, int] = {}
        self.keys: dict[int, bytes] = {}
        self.holders: list[int] = []  # for each slot that was ever taken
        self.free: list[int] = []
        self.discarded: list[int] = []  # free, and their memory is back with the system


_Place = tuple[Slots, int]


class Budget:
    """Idle slots that are likely to be wanted again may fill the whole budget. The others get a small part of it."""

    def __init__(self, total_bytes: int, kinds: Iterable[Slots]) -> None:
        self.total_bytes = total_bytes
        self.held_bytes = self._resident_bytes = self._unlikely_bytes = 0
        self._kinds = list(kinds)
        self._is_likely: set[_Place] = set()
        # Idle slots, least recently held first, each with the time at which it became idle.
        self._likely: OrderedDict[_Place, int] = OrderedDict()
        self._unlikely: OrderedDict[_Place, int] = OrderedDict()
        self._clock = itertools.count()

    def has_room(self, size_bytes: int) -> bool:
        return self.held_bytes + size_bytes <= self.total_bytes

    def take(self, kind: Slots) -> int:
        """There must be room."""
        while not kind.free:
            if self._unlikely_bytes > _MOST_UNLIKELY_BYTES:
                self._evict(*next(iter(self._unlikely)))
            elif self._resident_bytes + kind.size_bytes <= self.total_bytes:
                self._add_fresh(kind)
            elif other := next((other for other in self._kinds if other.free), None):
                self._discard(other, other.free.pop())
            else:
                oldest = (next(iter(idle.items())) for idle in (self._likely, self._unlikely) if idle)
                self._evict(*min(oldest, key=lambda entry: entry[1])[0])
        slot = kind.free.pop()
        kind.holders[slot] = 1
        self.held_bytes += kind.size_bytes
        return slot

    def name(self, kind: Slots, slot: int, key: bytes, is_likely: bool) -> None:
        """Lets others find a held slot, unless another has that key."""
        if kind.by_key.setdefault(key, slot) == slot:
            kind.keys[slot] = key
            if is_likely:
                self._is_likely.add((kind, slot))

    def hold(self, kind: Slots, key: bytes) -> int:
        slot = kind.by_key[key]
        if not kind.holders[slot]:
            self._wake(kind, slot)
            self.held_bytes += kind.size_bytes
        kind.holders[slot] += 1
        self._is_likely.add((kind, slot))
        return slot

    def let_go(self, kind: Slots, slot: int) -> None:
        kind.holders[slot] -= 1
        if kind.holders[slot]:
            return
        self.held_bytes -= kind.size_bytes
        if slot not in kind.keys:
            kind.free.append(slot)
        elif (kind, slot) in self._is_likely:
            self._likely[kind, slot] = next(self._clock)
        else:
            self._unlikely[kind, slot] = next(self._clock)
            self._unlikely_bytes += kind.size_bytes

    def give_back(self, kept_bytes: int) -> None:
        """Returns to the system the memory of all that nobody holds, beyond the start of each arena."""
        for kind, slot in [*self._likely, *self._unlikely]:
            if slot * kind.size_bytes >= kept_bytes:
                self._evict(kind, slot)
        for kind in self._kinds:
            kind.free.sort()
            while kind.free and kind.free[-1] * kind.size_bytes >= kept_bytes:
                self._discard(kind, kind.free.pop())

    def _add_fresh(self, kind: Slots) -> None:
        if not kind.discarded:
            kind.discarded.append(len(kind.holders))
            kind.holders.append(0)
        kind.free.append(kind.discarded.pop())
        self._resident_bytes += kind.size_bytes

    def _discard(self, kind: Slots, slot: int) -> None:
        kind.arena.discard(slot)
        kind.discarded.append(slot)
        self._resident_bytes -= kind.size_bytes

    def _evict(self, kind: Slots, slot: int) -> None:
        self._wake(kind, slot)
        self._is_likely.discard((kind, slot))
        del kind.by_key[kind.keys.pop(slot)]
        kind.free.append(slot)

    def _wake(self, kind: Slots, slot: int) -> None:
        if self._likely.pop((kind, slot), None) is None:
            del self._unlikely[kind, slot]
            self._unlikely_bytes -= kind.size_bytes
