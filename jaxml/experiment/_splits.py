"""Validation schemes, as weights."""

import dataclasses
import functools
import math

import jax
import numpy as np

from jaxml.core import padding
from jaxml.core.containers import container
from jaxml.core.types import PyTree

_MOST_WEIGHTS = 2**29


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


@dataclasses.dataclass(frozen=True)
class Folds:
    """A checked scheme. Disjoint folds stay one number a row until their weights are needed.

    Attributes:
        asked: Each fold's rows to predict, shape ``(folds, most)``, if any are wanted.
    """

    count: int
    weights: np.ndarray
    fold_of_row: np.ndarray | None = None
    splits: Splits | None = None
    asked: np.ndarray | None = None

    def padded(self, size: int) -> "Folds":
        """The scheme for ``size`` rows, of which the new ones are in no fold."""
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
        """Each disjoint fold's rows, padded with -1; None for other schemes."""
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
