"""Resamples and permutations as schemes. Each is drawn from its number, whatever chunk holds it."""

import dataclasses
from typing import TypeAlias

import jax
import numpy as np
from jax import Array

from jaxml.core import padding
from jaxml.core.host_memory import aligned
from jaxml.core.inputs import as_count, as_key
from jaxml.core.types import PyTree
from jaxml.experiment._splits import FoldRows, Folds, Scheme

Seed: TypeAlias = tuple[int, ...]

# The generator's period times the golden section, which keeps any two streams far apart.
_JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835
_MOST_DRAWS = 1_000_000
# The jackknife leaves out this many parts, or a tenth as many as there are resamples.
_JACKKNIFE_PARTS = 100
# Dealing a class out evenly leaves each fold within this many rows of its share.
_STRATIFIED_WITHIN = 2


def as_seed(key: Array) -> Seed:
    """A key's bits, for NumPy's generators."""
    return tuple(np.asarray(jax.random.key_data(as_key(key))).tolist())


def as_draw_count(n: PyTree, least: int) -> int:
    """The user's ``n``."""
    count = as_count("n", n, least)
    if count > _MOST_DRAWS:
        raise ValueError(f"n is {count:,}; the limit is {_MOST_DRAWS:,}.")
    return count


class _Streams:
    """A generator for each draw. Jumping one ahead is several times quicker than seeding anew."""

    def __init__(self, seed: Seed) -> None:
        self._bits = np.random.PCG64DXSM(seed)
        self._origin = self._bits.state
        self._generator = np.random.Generator(self._bits)

    def of_draw(self, draw: int) -> np.random.Generator:
        """It is good until the next is asked for."""
        self._bits.state = self._origin
        self._bits.advance(int(draw) * _JUMP % 2**128)
        return self._generator


@dataclasses.dataclass(frozen=True)
class Resamples(Scheme):
    """All the rows, then ``n`` resamples, and then the jackknife's fits, all as weights.

    Attributes:
        unit_of_row: What is drawn, which is a row or its group, numbered from 0.
        part_of_unit: The jackknife leaves out each part in turn.
    """

    n: int
    seed: Seed
    unit_of_row: np.ndarray
    part_of_unit: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray, groups: np.ndarray | None, n: int, seed: Seed) -> "Resamples":
        """A row of weight 0 is never drawn."""
        weighted = np.flatnonzero(weights)
        unit_of_row = np.zeros(len(weights), int)
        labels = weighted if groups is None else groups[weighted]
        _, unit_of_row[weighted] = np.unique(labels, return_inverse=True)
        units = int(unit_of_row.max()) + 1
        if units < 2:
            noun = "row" if groups is None else "group"
            raise ValueError(f"there is only one {noun} to draw from, so every resample is alike.")
        parts = min(units, max(_JACKKNIFE_PARTS, n // 10))
        part_of_unit = _Streams(seed).of_draw(0).permutation(units) % parts
        return cls(1 + n + parts, weights, n, seed, unit_of_row, part_of_unit)

    def rows_of(self, folds: range) -> FoldRows:
        streams = _Streams(self.seed)
        times = aligned((len(folds), len(self.part_of_unit)), self.weights.dtype)
        for place, fold in enumerate(folds):
            times[place] = self._times_drawn(fold, streams)
        train = aligned((len(folds), len(self.weights)), self.weights.dtype)
        times.take(self.unit_of_row, axis=1, out=train, mode="clip")
        train *= self.weights
        return FoldRows(None, None, train, None)

    def identity(self) -> dict[str, PyTree]:
        return {"n": self.n, "key": self.seed, "groups": self.unit_of_row}

    def padded(self, size: int) -> "Resamples":
        weights = padding.pad(self.weights, size, fill=0)
        unit_of_row = padding.pad(self.unit_of_row, size)
        return dataclasses.replace(self, weights=weights, unit_of_row=unit_of_row)

    def _times_drawn(self, fold: int, streams: _Streams) -> np.ndarray:
        units = len(self.part_of_unit)
        if fold == 0:
            return np.ones(units)
        if fold > self.n:
            return self.part_of_unit != fold - self.n - 1
        return np.bincount(streams.of_draw(fold).integers(units, size=units), minlength=units)


@dataclasses.dataclass(frozen=True)
class Permutations(Scheme):
    """Every fold of the targets as they are, and then of each permutation of them.

    Attributes:
        movable: The rows that take part, sorted by group.
        groups: Those of the movable rows, if targets must stay within them.
        folds_follow_targets: Whether each target takes its place in the folds along with it.
    """

    folds: Folds
    targets: np.ndarray
    seed: Seed
    movable: np.ndarray
    groups: np.ndarray | None
    folds_follow_targets: bool

    @classmethod
    def of(
        cls,
        folds: Folds,
        targets: np.ndarray,
        classes: np.ndarray | None,
        groups: np.ndarray | None,
        n: int,
        seed: Seed,
    ) -> "Permutations":
        """Stratified folds stay stratified. Otherwise the real targets would have an advantage."""
        movable = np.flatnonzero(folds.weights)
        if groups is not None:
            movable = movable[np.argsort(groups[movable], kind="stable")]
            groups = groups[movable]
        follow = classes is not None and _are_stratified(folds, classes)
        count = (n + 1) * folds.count
        return cls(count, folds.weights, folds, targets, seed, movable, groups, follow)

    @property
    def changes_nothing(self) -> bool:
        """Whether the targets that may change places are all equal."""
        targets = self.targets[self.movable].reshape(len(self.movable), -1)
        differs_from_next = (targets[1:] != targets[:-1]).any(axis=1)
        if self.groups is not None:
            differs_from_next &= self.groups[1:] == self.groups[:-1]
        return not differs_from_next.any()

    def rows_of(self, folds: range) -> FoldRows:
        draw, fold = np.divmod(np.asarray(folds), self.folds.count)
        streams = _Streams(self.seed)
        orders = np.stack([self._order(each, streams) for each in range(draw[0], draw[-1] + 1)])
        draw -= draw[0]
        targets = self.targets[orders][draw]
        if not self.folds_follow_targets:
            return FoldRows(None, targets, *self.folds.weights_of(fold))
        used, fold = np.unique(fold, return_inverse=True)
        train, test = self.folds.weights_of(used)
        if len(used) > len(orders):
            places = (fold[:, None], orders[draw])
            return FoldRows(None, targets, train[places], test[places])
        moved = [weights.take(orders, axis=1)[fold, draw] for weights in (train, test)]
        return FoldRows(None, targets, *moved)

    def identity(self) -> dict[str, PyTree]:
        n = self.count // self.folds.count - 1
        drawn = {"n": n, "key": self.seed, "groups": [self.movable, self.groups]}
        return self.folds.identity() | drawn

    def padded(self, size: int) -> "Permutations":
        folds = self.folds.padded(size)
        targets = padding.pad(self.targets, size)
        return dataclasses.replace(self, weights=folds.weights, folds=folds, targets=targets)

    def most_at_once(self, budget: float) -> int:
        lane_bytes = 6 * self.weights.nbytes + 2 * self.targets.nbytes
        return max(int(budget // lane_bytes), 1)

    def _order(self, draw: int, streams: _Streams) -> np.ndarray:
        """For each row, the row whose target it gets."""
        order = np.arange(len(self.weights))
        if draw > 0:
            shuffled = streams.of_draw(draw).permutation(len(self.movable))
            if self.groups is not None:
                shuffled = shuffled[np.argsort(self.groups[shuffled], kind="stable")]
            order[self.movable] = self.movable[shuffled]
        return order


def _are_stratified(folds: Folds, classes: np.ndarray) -> bool:
    _, codes = np.unique(classes, return_inverse=True)
    sizes = np.bincount(codes, folds.weights > 0)
    for rows in folds.held_out_rows():
        expected = sizes * len(rows) / sizes.sum()
        found = np.bincount(codes[rows], minlength=len(sizes))
        if np.abs(found - expected).max() >= _STRATIFIED_WITHIN:
            return False
    return True
