"""Validation schemes, as weights."""

import dataclasses
import functools
import math
from typing import ClassVar, NamedTuple

import jax
import numpy as np

from jaxml.core import padding
from jaxml.core.containers import container
from jaxml.core.routes import Route
from jaxml.core.types import PyTree

_MOST_WEIGHTS = 2**29
_MOST_EXACT_WIDTH = 64
_WIDTH_STEP = 16
# From this many lanes, and rows in all of them, it pays to share passes over the table.
_MANY_LANES = 256
_MANY_ROWS = 2**20


@container("Splits")
@dataclasses.dataclass(frozen=True)
class Splits:
    """Any validation scheme: a holdout, or repeated, grouped or nested folds.

    A row with no weight in any split is left out of the refit too.

    Attributes:
        train: Each row's weight when fitting, shape ``(splits, n)``; or ``(n,)`` for one split.
        test: Each row's weight when scoring, of the same shape.
    """

    train: PyTree
    test: PyTree


class FoldRows(NamedTuple):
    """The rows of one fold or, with a first axis of folds, of several.

    Attributes:
        X, y: Among several folds, None if they all have the study's own.
        train, test: Each row's weight when fitting and when scoring.
        asked: The rows to predict, if any are wanted.
    """

    X: PyTree
    y: PyTree
    train: PyTree
    test: PyTree
    asked: PyTree = None

    def filled(self, X: PyTree, y: PyTree) -> "FoldRows":
        """With this table and these targets, unless it has its own."""
        return self._replace(X=X if self.X is None else self.X, y=y if self.y is None else self.y)


@dataclasses.dataclass(frozen=True)
class Scheme:
    """What each of ``count`` fits is shown. It is made on the host, a chunk of folds at a time.

    Attributes:
        weights: Those of the study's rows.
        shares_table: Whether its folds read the study's table, and not tables of their own.
    """

    count: int
    weights: np.ndarray

    shares_table: ClassVar[bool] = True

    def rows_of(self, folds: range) -> FoldRows:
        """These folds."""
        raise NotImplementedError

    def identity(self) -> dict[str, PyTree]:
        """What a checkpoint knows it by, under the names of the user's arguments."""
        raise NotImplementedError

    def padded(self, size: int) -> "Scheme":
        """The scheme for ``size`` rows, of which the new ones are in no fold."""
        return dataclasses.replace(self, weights=padding.pad(self.weights, size, fill=0))

    @property
    def members(self) -> np.ndarray | None:
        """Each fold's rows, padded with -1, if the folds are disjoint."""
        return None

    @property
    def route(self) -> Route:
        """What to ask of jaxml's own solvers."""
        is_many = self.count >= _MANY_LANES and self.count * len(self.weights) >= _MANY_ROWS
        return Route(shares_passes=self.shares_table and is_many, defers_fallback=True)

    def most_at_once(self, budget: float) -> int:
        """The folds in a chunk. Each one's weights exist about four times, outside XLA's count."""
        return max(int(budget // (4 * self.weights.nbytes)), 1)

    def with_spares(self, width: int) -> int:
        """A chunk's folds, rounded up so that another count of them rarely compiles."""
        return width if width <= _MOST_EXACT_WIDTH else width + -width % _WIDTH_STEP


@dataclasses.dataclass(frozen=True)
class Folds(Scheme):
    """Checked folds. Disjoint ones stay one number a row until their weights are needed.

    Attributes:
        asked: Each fold's rows to predict, shape ``(folds, most)``, if any are wanted.
    """

    fold_of_row: np.ndarray | None = None
    splits: Splits | None = None
    asked: np.ndarray | None = None

    def rows_of(self, folds: range) -> FoldRows:
        which = np.asarray(folds)
        asked = None if self.asked is None else self.asked[which]
        return FoldRows(None, None, *self.weights_of(which), asked)

    def identity(self) -> dict[str, PyTree]:
        return {"cv": [self.fold_of_row, self.splits]}

    @property
    def route(self) -> Route:
        # A grid often reaches the hard cases that need a fallback, and would then run twice.
        return Route()

    def with_spares(self, width: int) -> int:
        return width

    def padded(self, size: int) -> "Folds":
        if size == len(self.weights):
            return self
        weights = padding.pad(self.weights, size, fill=0)
        fold_of_row = padding.pad(self.fold_of_row, size, fill=-1)
        splits = jax.tree.map(lambda part: padding.pad(part.T, size, fill=0).T, self.splits)
        return Folds(self.count, weights, fold_of_row, splits, self.asked)

    def weights_of(self, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The training and test weights of these folds. Fold ``count`` trains on every row."""
        if self.splits is None:
            held_out = self.fold_of_row == which[:, None]
            return np.where(held_out, 0, self.weights), np.where(held_out, self.weights, 0)
        is_split = (which < self.count)[:, None]
        index = np.minimum(which, self.count - 1)
        train = np.where(is_split, self.splits.train[index], 1)
        test = np.where(is_split, self.splits.test[index], 0)
        return train * self.weights, test * self.weights

    def held_out_rows(self) -> list[np.ndarray]:
        """The rows that have weight in each fold's score."""
        if self.splits is not None:
            return [np.flatnonzero(test * self.weights) for test in self.splits.test]
        assert self.fold_of_row is not None
        weighted = np.flatnonzero(self.weights)
        folds = self.fold_of_row[weighted]
        ends = np.cumsum(np.bincount(folds, minlength=self.count))
        return np.split(weighted[np.argsort(folds, kind="stable")], ends[:-1])

    @functools.cached_property
    def members(self) -> np.ndarray | None:
        if self.fold_of_row is None:
            return None
        rows = [np.flatnonzero(self.fold_of_row == fold) for fold in range(self.count)]
        longest = max(map(len, rows))
        even_share = math.ceil(len(self.weights) / self.count)
        # The width must follow the bucket and not the rows, or each size would compile.
        width = even_share if longest <= even_share else padding.bucket(longest)
        members = np.full((self.count, width), -1, np.int32)
        for line, inside in zip(members, rows, strict=True):
            line[: len(inside)] = inside
        return members


def refuse_huge_splits(count: int, rows: int) -> None:
    """Refuse a scheme whose weights could not be held, before they are made."""
    if count * rows > _MOST_WEIGHTS:
        raise ValueError(
            f"{count:,} splits x {rows:,} rows is {count * rows:,} weights; the limit is "
            f"{_MOST_WEIGHTS:,}. Use fewer folds or sizes."
        )
