"""The tangents along which parameters are moved, and the cotangents by which results are read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxml.gradcheck._layout import Layout, Leaves

# A leaf this small costs little more by entries than by directions.
_FEW_ENTRIES = 4


class Direction(NamedTuple):
    """A vector in one flattened leaf: ``weights`` from entry ``first`` on, and 0 elsewhere.

    ``unit`` is the size of the values there, which is the natural length of a step.
    """

    leaf: int
    first: int
    weights: np.ndarray
    unit: float

    @property
    def is_entry(self) -> bool:
        """Whether it moves a single entry."""
        return len(self.weights) == 1

    @property
    def span(self) -> slice:
        """The entries that it moves."""
        return slice(self.first, self.first + len(self.weights))

    @property
    def length(self) -> float:
        """Its Euclidean length."""
        return float(np.linalg.norm(self.weights))

    def dot(self, leaves: Leaves) -> float:
        """Its inner product with a list of leaves."""
        return float(leaves[self.leaf].reshape(-1)[self.span] @ self.weights)

    def size_of_terms(self, leaves: Leaves) -> float:
        """The sum of the absolute values of the terms in ``dot``."""
        return float(np.abs(leaves[self.leaf].reshape(-1)[self.span]) @ np.abs(self.weights))

    def dense(self, layout: Layout) -> Leaves:
        """It as a list of leaves."""
        return combine([self], np.ones(1), layout)

    def halves(self) -> tuple["Direction", "Direction"]:
        """Two directions that add up to it."""
        middle = len(self.weights) // 2
        first = self._replace(weights=self.weights[:middle])
        second = self._replace(first=self.first + middle, weights=self.weights[middle:])
        return first, second

    def place(self, layout: Layout) -> tuple[int, ...] | None:
        """The entry's place in its leaf; None unless it is an entry."""
        if not self.is_entry:
            return None
        indices = np.unravel_index(self.first, layout.values[self.leaf].shape)
        return tuple(map(int, indices[: len(layout.shape(self.leaf))]))

    def part(self, layout: Layout) -> str | None:
        """Which part of a complex entry it is; None for anything else."""
        if not (self.is_entry and layout.is_complex(self.leaf)):
            return None
        return ("real", "imaginary")[self.first % 2]


def combine(directions: Sequence[Direction], factors: np.ndarray, layout: Layout) -> Leaves:
    """A linear combination of directions."""
    leaves = [np.zeros(value.shape) for value in layout.values]
    for direction, factor in zip(directions, factors, strict=True):
        leaves[direction.leaf].reshape(-1)[direction.span] += factor * direction.weights
    return leaves


def project(leaves: Leaves, directions: Sequence[Direction]) -> np.ndarray:
    """The inner product with each direction."""
    return np.array([direction.dot(leaves) for direction in directions])


def random_factors(rng: np.random.Generator, shape: int | tuple[int, ...]) -> np.ndarray:
    """Numbers of either sign, none so small that what it multiplies goes unseen."""
    draws = rng.uniform(-1, 1, shape)
    return draws + np.copysign(0.5, draws)


def typical_size(values: np.ndarray) -> float:
    """The median size of the finite entries other than 0, or 1 if there are none."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if sizes.size == 0:
        return 1.0
    return max(float(np.median(sizes)), 1e-30)


def entry(layout: Layout, leaf: int, first: int) -> Direction:
    """The direction of a single entry."""
    values = layout.values[leaf].reshape(-1)
    here = values[first : first + 1]
    unit = typical_size(here if here.any() else values)
    return Direction(leaf, first, np.ones(1), unit)


def entries(layout: Layout, leaf: int) -> list[Direction]:
    """One direction for each entry of a leaf."""
    return [entry(layout, leaf, first) for first in range(layout.values[leaf].size)]


def cover(layout: Layout, by_entries: bool, rng: np.random.Generator) -> list[Direction]:
    """Directions that between them see every entry: one for each, or two for each leaf.

    One of the two moves all entries about equally. The other moves each by its own size, which
    suits a leaf whose entries are in different units.
    """
    directions = []
    for leaf, values in enumerate(layout.values):
        if by_entries or values.size <= _FEW_ENTRIES:
            directions += entries(layout, leaf)
            continue
        unit = typical_size(values)
        has_size = np.isfinite(values) & (values != 0)
        own_sizes = np.abs(np.where(has_size, values / unit, 1))
        for sizes in (1, own_sizes):
            weights = random_factors(rng, values.shape) * sizes
            directions.append(Direction(leaf, 0, weights.reshape(-1), unit))
    return directions
