"""Exact search for the likest earlier vector, of those whose cosine reaches a threshold.

A vector is rounded to 8-bit integers, and only their exact products decide, so no thread count, block size or BLAS can
change a result. Few pairs need that product. Each vector also has a sketch: its first principal components, and the
length of the rest. By Cauchy-Schwarz the product of two sketches is at least their cosine, at a fraction of the cost.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int8]
Floats = NDArray[np.float32]

_PAGE_VECTORS, _TILE_QUERIES = 2048, 256  # their products stay in the CPU's cache
_MOST_THREADS = 8
_SKETCH_WIDTHS = (16, 24, 32, 48, 64, 96, 128)
_FIRST_FIT_VECTORS, _GROWTH_BETWEEN_FITS = 4096, 4
_EXACT_PAIR_COST = 30_000  # of one pair on its own, in multiply-adds of a large product
_SLACK = 1e-3  # far above float32's rounding, so that no bound is too low
_EXACT_TERMS = 2**24 // 127**2  # float32 sums so many products of codes without rounding


class Match(NamedTuple):
    number: int  # in the order in which they were added
    cosine: float


@dataclass(slots=True)
class Query:
    codes: Codes
    square: float  # of the codes' length
    sketch: Floats
    basis: Floats | None  # that the sketch was made with
    compared: int = 0  # with so many of the first vectors
    match: Match | None = None

    def meet(self, match: Match) -> None:
        """Of equals, the earliest stays, so they must be met in order."""
        if self.match is None or match.cosine > self.match.cosine:
            self.match = match


@dataclass
class _Page:
    codes: Codes
    squares: NDArray[np.float64]
    sketches: Floats


def as_codes(vectors: Any) -> Codes:
    """A row for each vector, whose largest number becomes 127."""
    numbers = np.asarray(vectors, np.float64)
    peaks = np.abs(numbers).max(axis=1, keepdims=True)
    codes: Codes = np.rint(numbers * (127 / np.where(peaks, peaks, 1))).astype(np.int8)
    return codes


class VectorSearch:
    """Keeps a byte for each number of a vector, and at most 520 more."""

    def __init__(self, threshold: float) -> None:
        self._threshold, self._pages, self._count = threshold, list[_Page](), 0
        self._basis: Floats | None = None  # until there are enough vectors to find one, a sketch is the whole vector
        self._fit_at = _FIRST_FIT_VECTORS

    def queries(self, codes: Codes) -> list[Query]:
        squares = _squares(codes)
        own = zip(codes, squares.tolist(), _sketches(codes, squares, self._basis), strict=True)
        return [Query(*each, self._basis) for each in own]

    def search(self, queries: Sequence[Query]) -> None:
        """Compares new queries with every vector so far. Many at once cost far less than each alone."""
        if not self._count:
            return
        pages = range(-(-self._count // _PAGE_VECTORS))
        with ThreadPoolExecutor(min(_MOST_THREADS, len(os.sched_getaffinity(0)), len(pages))) as pool:
            for first in range(0, len(queries), _TILE_QUERIES):
                tile = queries[first : first + _TILE_QUERIES]
                codes, squares = np.stack([one.codes for one in tile]), np.array([one.square for one in tile])
                compare = partial(self._matches, codes, squares, _sketches(codes, squares, self._basis), 0)
                for matches in pool.map(compare, pages):
                    for index, match in matches:
                        tile[index].meet(match)
        for query in queries:
            query.compared = self._count

    def nearest(self, query: Query) -> Match | None:
        """Also among the vectors that were added since its `search`."""
        self._renew(query)
        while query.compared < self._count:
            number, start = divmod(query.compared, _PAGE_VECTORS)
            page, stop = self._pages[number], min(_PAGE_VECTORS, self._count - number * _PAGE_VECTORS)
            if (page.sketches[start:stop] @ query.sketch).max() >= self._threshold - _SLACK:
                for _, match in self._matches(
                    query.codes[None], np.array([query.square]), query.sketch[None], start, number
                ):
                    query.meet(match)
            query.compared += stop - start
        return query.match

    def add(self, query: Query) -> None:
        self._renew(query)
        if (row := self._count % _PAGE_VECTORS) == 0:
            codes = np.zeros((_PAGE_VECTORS, len(query.codes)), np.int8)
            sketches = np.zeros((_PAGE_VECTORS, len(query.sketch)), np.float32)
            self._pages.append(_Page(codes, np.ones(_PAGE_VECTORS), sketches))
        page = self._pages[-1]
        page.codes[row], page.squares[row], page.sketches[row] = query.codes, query.square, query.sketch
        self._count += 1
        if self._count == self._fit_at:
            self._fit()

    def _renew(self, query: Query) -> None:
        if query.basis is not self._basis:
            (query.sketch,) = _sketches(query.codes[None], np.array([query.square]), self._basis)
            query.basis = self._basis

    def _matches(
        self, codes: Codes, squares: NDArray[np.float64], sketches: Floats, start: int, page_number: int
    ) -> list[tuple[int, Match]]:
        """In a page, from `start` on. The best of each query that has any, with the query's index."""
        page, first = self._pages[page_number], page_number * _PAGE_VECTORS + start
        span = slice(start, min(_PAGE_VECTORS, self._count - page_number * _PAGE_VECTORS))
        bounds = sketches @ page.sketches[span].T
        pairs = np.flatnonzero(bounds >= self._threshold - _SLACK)
        if not len(pairs):
            return []
        own, others = np.divmod(pairs, bounds.shape[1])
        if len(pairs) * _EXACT_PAIR_COST < bounds.size * codes.shape[1]:
            products = np.einsum("ij,ij->i", codes[own], page.codes[span][others], dtype=np.int32)
        else:
            products = _products(codes, page.codes[span]).ravel()[pairs]
        cosines = products / np.sqrt(squares[own] * page.squares[span][others])
        close = np.flatnonzero(cosines >= self._threshold)
        ranked = close[np.lexsort((-cosines[close], own[close]))]
        best = ranked[np.unique(own[ranked], return_index=True)[1]].tolist()
        return [(int(own[pair]), Match(first + int(others[pair]), float(cosines[pair]))) for pair in best]

    def _fit(self) -> None:
        """Chooses the sketch that makes the search cheapest, by a sample. It decides only the speed."""
        step = self._count // _FIRST_FIT_VECTORS
        codes = np.concatenate([page.codes[::step] for page in self._pages])
        squares = _squares(codes)
        units = _sketches(codes[::2], squares[::2], None)
        axes = np.linalg.eigh(units.T.astype(np.float64) @ units)[1][:, ::-1].astype(np.float32)

        def cost(basis: Floats) -> float:
            left, right = (_sketches(codes[first::4], squares[first::4], basis) for first in (1, 3))
            share = float(np.mean(left @ right.T >= self._threshold - _SLACK))
            return len(left.T) + min(share * _EXACT_PAIR_COST, len(axes))

        self._basis = min((np.ascontiguousarray(axes[:, : width - 1]) for width in _SKETCH_WIDTHS), key=cost)
        self._fit_at *= _GROWTH_BETWEEN_FITS
        for page in self._pages:
            page.sketches = _sketches(page.codes, page.squares, self._basis)


def _squares(codes: Codes) -> NDArray[np.float64]:
    """A vector of zeros is like no other."""
    squares: NDArray[np.float64] = np.einsum("ij,ij->i", codes, codes, dtype=np.int32).clip(1).astype(np.float64)
    return squares


def _sketches(codes: Codes, squares: NDArray[np.float64], basis: Floats | None) -> Floats:
    units: Floats = codes * (squares**-0.5).astype(np.float32)[:, None]
    if basis is None:
        return units
    components = units @ basis
    rest = np.sqrt(np.maximum(0, 1 - np.einsum("ij,ij->i", components, components)) + _SLACK)
    return np.column_stack([components, rest])


def _products(left: Codes, right: Codes) -> Any:
    """Of every pair, exactly."""
    exact: Any = np.float32 if left.shape[1] <= _EXACT_TERMS else np.float64
    return left.astype(exact) @ right.astype(exact).T
