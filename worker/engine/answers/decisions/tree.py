"""The spellings of a list of labels as a tree of tokens, so that those that begin alike are computed once."""

from dataclasses import dataclass, field
from itertools import accumulate, chain

import numpy as np
from numpy.typing import NDArray

from promptmill.core.portable_math import exp_each, log_each

Spelling = tuple[int, ...]
_LEAST_SHARE = 1e-9  # float32 cannot tell how little a longer label leaves of a shorter one


@dataclass
class _Node:
    children: dict[int, "_Node"] = field(default_factory=dict)
    edge: int = -1  # the number of the edge that leads here


@dataclass(eq=False)
class Stretch:
    """Tokens that the model reads in one go, up to where the spellings part. The root's is the prompt's last."""

    parent: "Stretch | None"
    token_ids: list[int]  # from the root on; the last len(asked) are its own
    asked: list[list[int]] = field(default_factory=list)  # after each own token, those that some spelling goes on with
    first_edges: list[int] = field(default_factory=list)  # where each of those lists begins among the tree's edges
    is_forked: bool = False


class _Groups:
    """Lists of indices, none of them empty, to reduce an array by."""

    def __init__(self, lists: list[list[int]]) -> None:
        self.lists = lists
        self._flat = np.fromiter(chain.from_iterable(lists), np.intp)
        self._starts = np.array([0, *accumulate(map(len, lists[:-1]))])
        self._owners = np.repeat(np.arange(len(lists)), list(map(len, lists)))

    def reduce(self, operation: np.ufunc, values: NDArray[np.generic]) -> NDArray[np.float64]:
        reduced: NDArray[np.float64] = operation.reduceat(values[self._flat], self._starts)
        return reduced

    def log_sums(self, logs: NDArray[np.float64]) -> NDArray[np.float64]:
        peaks = self.reduce(np.maximum, logs)
        shares = exp_each(logs[self._flat] - peaks[self._owners])
        return peaks + log_each(np.bincount(self._owners, shares))


class LabelTree:
    """An edge is one token after the tokens before it. A tree holds no results, so every row shares it."""

    def __init__(self, spellings_by_label: list[list[Spelling]]) -> None:
        """No spelling is empty or there twice. A label's first is the label as it was written."""
        spellings = list(chain.from_iterable(spellings_by_label))
        self.written = [own[0] for own in spellings_by_label]
        self.longest_tokens = max(map(len, spellings))
        self.stretch_by_edge: list[Stretch] = []
        nodes = self._grow(spellings)
        self._paths = _Groups([[node.edge for node in path] for path in nodes])

        # Each spelling that goes on from another, and the longest one that it goes on from.
        ending_at = {path[-1]: number for number, path in enumerate(self._paths.lists)}
        pairs = [
            (number, shorter[-1])
            for number, path in enumerate(self._paths.lists)
            if (shorter := [ending_at[edge] for edge in path[:-1] if edge in ending_at])
        ]
        self._longer, self._shorter = np.array(pairs, np.intp).reshape(-1, 2).T

        ends = list(accumulate(map(len, spellings_by_label)))
        self._spellings = _Groups([list(range(start, end)) for start, end in zip([0, *ends], ends, strict=False)])
        needed = [path.copy() for path in self._paths.lists]
        for longer, shorter_one in pairs:
            needed[shorter_one] += self._paths.lists[longer]
        self._needed = _Groups([[edge for number in own for edge in needed[number]] for own in self._spellings.lists])

    def edges_of_written(self, label: int) -> list[int]:
        return self._paths.lists[self._spellings.lists[label][0]]

    def edges_needed_by(self, label: int) -> list[int]:
        return self._needed.lists[label]

    def settled(self, known: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which labels have their final weight."""
        return self._needed.reduce(np.logical_and, known).astype(bool)

    def log_weights(self, logprobs: NDArray[np.float64], known: NDArray[np.bool_]) -> NDArray[np.float64]:
        """An edge that is not known has the log-probability 0, so an unsettled label gets an upper bound."""
        spelled = self._paths.reduce(np.add, logprobs)
        if len(self._longer):
            is_whole = self._paths.reduce(np.logical_and, known)[self._longer]
            shares = exp_each(spelled[self._longer] - spelled[self._shorter]) * is_whole
            spelled += log_each(np.maximum(1 - np.bincount(self._shorter, shares, len(spelled)), _LEAST_SHARE))
        return self._spellings.log_sums(spelled)

    def _grow(self, spellings: list[Spelling]) -> list[list[_Node]]:
        """Numbers the edges, and returns the nodes along each spelling."""
        top, paths = _Node(), []
        for spelling in spellings:
            node = top
            paths.append([node := node.children.setdefault(token_id, _Node()) for token_id in spelling])
        self.root = Stretch(None, [])
        pending = [(self.root, top)]
        while pending:
            stretch, node = pending.pop()
            stretch.asked.append(list(node.children))
            stretch.first_edges.append(len(self.stretch_by_edge))
            for child in node.children.values():
                child.edge = len(self.stretch_by_edge)
                self.stretch_by_edge.append(stretch)
            # A spelling's last token is only asked for, never read.
            onward = [(token_id, child) for token_id, child in node.children.items() if child.children]
            if len(onward) == 1 and stretch is not self.root:
                stretch.token_ids.append(onward[0][0])
                pending.append((stretch, onward[0][1]))
            else:
                stretch.is_forked = bool(onward)
                pending += [(Stretch(stretch, [*stretch.token_ids, token_id]), child) for token_id, child in onward]
        return paths
