"""Splitters, as scikit-learn has them: objects that give pairs of training and test rows."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Protocol, TypeAlias

import numpy as np

from jaxml.core.inputs import as_count, as_numbers
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.experiment._dealing import as_codes

Pairs: TypeAlias = Iterable[tuple[VectorLike, VectorLike]]


class Splitter(Protocol):
    """One of scikit-learn's, or any other with this method."""

    def split(self, X: PyTree, y: PyTree, groups: PyTree) -> Pairs:
        """The training and test rows of each fold."""


@dataclasses.dataclass(frozen=True)
class TimeSplits:
    """A ``cv`` for rows in time order. Each fold trains on the past and tests on what follows.

    Attributes:
        k: The folds. Each tests on ``n // (k + 1)`` rows, and the last ends with the table.
        gap: The rows left out before each test, for targets that look ahead.
        window: The most rows to train on, which are the latest.

    >>> [(len(train), test.tolist()) for train, test in TimeSplits(k=2).split(range(7))]
    [(3, [3, 4]), (5, [5, 6])]
    """

    k: int = 5
    gap: int = 0
    window: int | None = None

    def get_n_splits(self, X: object = None, y: object = None, groups: object = None) -> int:
        """``k``, for scikit-learn."""
        return self.k

    def split(
        self, X: TableLike, y: object = None, groups: object = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each fold's training and test rows, as vectors of numbers, for a table of ``n`` rows."""
        rows = count_rows(X)
        k = as_count("k", self.k, 1)
        gap = as_count("gap", self.gap, 0)
        window = rows if self.window is None else as_count("window", self.window, 1)
        size = rows // (k + 1)
        first = rows - k * size
        if size == 0 or first <= gap:
            raise ValueError(f"{rows} rows are too few for {k} folds with a gap of {gap}.")
        for start in range(first, rows, size):
            end = start - gap
            yield np.arange(max(end - window, 0), end), np.arange(start, start + size)


@dataclasses.dataclass(frozen=True)
class GroupsInOrder:
    """``TimeSplits`` of whole groups, in the order in which they begin. Its gap counts rows."""

    by_rows: TimeSplits

    def split(self, X: PyTree, y: PyTree, groups: PyTree) -> Pairs:
        """Each fold's training and test rows."""
        codes = as_codes("groups", groups, len(groups))
        assert codes is not None
        for past, next_groups in TimeSplits(self.by_rows.k).split(np.arange(codes.max() + 1)):
            test = np.flatnonzero(np.isin(codes, next_groups))
            train = np.flatnonzero(np.isin(codes, past))
            yield train[train < test[0] - self.by_rows.gap], test


def count_rows(X: PyTree) -> int:
    """Of a table, a dict of columns, or a number that stands for one."""
    if np.isscalar(X):
        return as_count("the number of rows", X, 1)
    if isinstance(X, dict):
        return len(next(iter(X.values())))
    # A sparse matrix has a shape but no length.
    return X.shape[0] if getattr(X, "shape", ()) else len(X)


def is_splitter(cv: object) -> bool:
    """Whether it has a splitter's method. Text and tensors have another of that name."""
    if isinstance(cv, str | bytes) or hasattr(cv, "shape"):
        return False
    return callable(getattr(cv, "split", None))


def holds_pairs(cv: object) -> bool:
    """Whether it lists folds, and not a number for each row."""
    if isinstance(cv, list | tuple):
        return bool(cv) and isinstance(cv[0], list | tuple)
    return isinstance(cv, Iterator)


def times_listed(name: str, listed: VectorLike, rows: int) -> np.ndarray:
    """How often each row is named, by row numbers or by a boolean for each row."""
    given = np.asarray(as_numbers(name, listed))
    # As row numbers, so many zeros and ones would be senseless.
    is_mask = given.dtype == bool or (rows > 2 and np.isin(given, (0, 1)).all())
    if is_mask and given.shape == (rows,):
        return given.astype(int)
    if not given.size:
        raise ValueError(f"{name} has no rows.")
    if given.ndim != 1 or given.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must be row numbers, or a boolean for each of the {rows} rows; not "
            f"{given.dtype} of shape {given.shape}."
        )
    outside = given[(given < 0) | (given >= rows)]
    if outside.size:
        raise ValueError(
            f"{name} names row {outside[0]}, but rows run from 0 to {rows - 1}. Give positions, "
            "not a DataFrame's index."
        )
    return np.bincount(given.astype(np.intp), minlength=rows)
