"""Validation schemes, as weights."""

import dataclasses
import functools
import math
import numbers
from typing import TypeAlias

import jax
import numpy as np

from jaxml.core import checks, padding
from jaxml.core.containers import container
from jaxml.core.inputs import as_count, as_numbers
from jaxml.core.types import PyTree, VectorLike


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


# A count of folds, a fold number for each row, or any scheme.
FoldsLike: TypeAlias = int | VectorLike | Splits


@dataclasses.dataclass(frozen=True)
class Folds:
    """A checked scheme. Disjoint folds stay one number a row until their weights are needed."""

    count: int
    weights: np.ndarray
    fold_of_row: np.ndarray | None = None
    splits: Splits | None = None

    def padded(self, size: int) -> "Folds":
        """The scheme for ``size`` rows, of which the new ones are in no fold."""
        if size == len(self.weights):
            return self
        weights = padding.pad(self.weights, size, fill=0)
        fold_of_row = padding.pad(self.fold_of_row, size, fill=-1)
        splits = jax.tree.map(lambda part: padding.pad(part.T, size, fill=0).T, self.splits)
        return Folds(self.count, weights, fold_of_row, splits)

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


def as_folds(cv: PyTree, weights: np.ndarray, classes: np.ndarray | None) -> Folds:
    """Read ``sweep``'s ``cv``. A count of folds is stratified by ``classes``, if given."""
    if isinstance(cv, Splits):
        return _from_splits(cv, weights)
    if isinstance(cv, numbers.Number):
        return _dealt(as_count("cv", cv, 2), weights, classes)
    if not hasattr(cv, "__len__") or np.shape(cv) != weights.shape:
        raise ValueError(
            f"cv must be a count, a fold number for each of the {len(weights)} rows, or "
            f"jaxml.Splits(train, test); not {type(cv).__name__} of shape {np.shape(cv)}."
        )
    given = np.asarray(as_numbers("cv", cv))
    whole = (given >= 0) & (given == np.floor(given))
    remedy = "fold numbers must be whole and at least 0. To leave rows out, use jaxml.Splits"
    checks.explain([checks.Check("cv", given, whole, remedy)])
    names, fold_of_row = np.unique(given, return_inverse=True)
    if len(names) < 2:
        raise ValueError("cv names only one fold. For a single holdout, use jaxml.Splits.")
    empty = np.bincount(fold_of_row, weights) == 0
    if empty.any():
        raise ValueError(f"fold {names[empty][0]} of cv has no weight, so it cannot be scored.")
    return Folds(len(names), weights, fold_of_row)


def _dealt(count: int, weights: np.ndarray, classes: np.ndarray | None) -> Folds:
    weighted = np.flatnonzero(weights)
    if count > len(weighted):
        raise ValueError(f"cv is {count}, but only {len(weighted)} rows have any weight.")
    order = np.random.default_rng(0).permutation(weighted)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    fold_of_row = np.full(len(weights), -1)
    fold_of_row[order] = np.arange(len(order)) % count
    return Folds(count, weights, fold_of_row)


def _from_splits(splits: Splits, weights: np.ndarray) -> Folds:
    parts = {
        name: np.atleast_2d(as_numbers(f"cv.{name}", part)).astype(weights.dtype)
        for name, part in (("train", splits.train), ("test", splits.test))
    }
    shape = (max(len(parts["train"]), 1), len(weights))
    for name, part in parts.items():
        if part.shape != shape:
            raise ValueError(
                f"cv.{name} has shape {part.shape}, not {shape}: give a weight for every row "
                "in each split, not a list of row numbers."
            )
        for index, line in enumerate(part):
            checks.explain([checks.non_negative(f"cv.{name}[{index}]", line, "row")])
            if not (line * weights).any():
                raise ValueError(f"cv.{name}[{index}] gives no row any weight.")
    # A row that is in no split is being held back, so a refit must not see it either.
    used = (parts["train"] + parts["test"]).any(axis=0)
    return Folds(shape[0], weights * used, splits=Splits(**parts))
