"""Dividing rows into parts or folds: shuffled, stratified or by whole groups."""

import dataclasses
import heapq
import numbers
from collections.abc import Hashable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxml.core.containers import container
from jaxml.core.inputs import as_count, as_flag, as_key, as_numbers
from jaxml.core.labels import cells_of, is_gap
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.experiment._splits import Splits

# Its multiples, less their whole parts, spread evenly between 0 and 1.
_GOLDEN_SECTION = 0.618034


@container("Partition")
@dataclasses.dataclass(frozen=True)
class Partition:
    """Three boolean masks of shape ``(n,)``, which serve as weights or to select rows."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @property
    def holdout(self) -> Splits:
        """A ``cv`` that scores on the validation rows. Neither it nor a refit sees a test row."""
        return Splits(self.train, self.validation)


class _Sampling(NamedTuple):
    """How rows are to be drawn.

    Attributes:
        rng: None unless they are shuffled.
        classes, groups: A code for each row, if the user gave labels. At most one has them.
    """

    rows: int
    rng: np.random.Generator | None
    classes: np.ndarray | None
    groups: np.ndarray | None


def split(
    X: TableLike | int,
    *,
    shares: VectorLike = (0.6, 0.2, 0.2),
    stratify: VectorLike | None = None,
    groups: VectorLike | None = None,
    shuffle: bool = True,
    key: Array | None = None,
) -> Partition:
    """Training, validation and test rows.

    Args:
        X: A table of ``n`` rows, or that number.
        shares: Of the three parts, summing to 1. One may be 0.
        stratify: Labels of shape ``(n,)``, whose mix each part keeps.
        groups: Labels of shape ``(n,)``. A group's rows stay together, so shares are approximate.
        shuffle: Otherwise the parts follow one another, as a time series needs.
        key: Seeds the shuffle, which is otherwise always the same.
    """
    parts = np.asarray(as_numbers("shares", shares), float)
    # Each condition is one that NaN fails.
    valid = parts.shape == (3,) and (parts >= 0).all() and abs(parts.sum() - 1) < 1e-6
    if not valid:
        raise ValueError(f"shares must be three numbers from 0 that sum to 1, not {parts}.")
    sampling = _read_sampling(X, stratify, groups, shuffle, key)
    boundaries = sampling.rows * np.cumsum(parts)[:2]
    part_of_row = np.searchsorted(boundaries, _positions(sampling))
    left_empty = (np.bincount(part_of_row, minlength=3) == 0) & (parts > 0)
    if left_empty.any():
        name = dataclasses.fields(Partition)[left_empty.argmax()].name
        raise ValueError(f"there are too few rows or groups: the {name} part would have none.")
    return Partition(part_of_row == 0, part_of_row == 1, part_of_row == 2)


def k_fold(
    X: TableLike | int,
    *,
    k: int = 5,
    stratify: VectorLike | None = None,
    groups: VectorLike | None = None,
    shuffle: bool = True,
    key: Array | None = None,
) -> np.ndarray:
    """Each row's fold, shape ``(n,)``, to pass as ``cv``. The options are :func:`split`'s."""
    rows, rng, classes, group_of_row = _read_sampling(X, stratify, groups, shuffle, key)
    k = as_count("k", k, 2)
    most_folds = rows if group_of_row is None else group_of_row.max(initial=-1) + 1
    if k > most_folds:
        raise ValueError(f"k is {k}, but there are only {most_folds} rows or groups.")
    if group_of_row is not None:
        return _folds_of_groups(np.bincount(group_of_row), k, rng)[group_of_row]
    folds = np.empty(rows, int)
    if classes is None:
        folds[_shuffled(rows, rng)] = np.arange(rows) * k // rows
    else:
        folds[_sorted_by(classes, rng)] = np.arange(rows) % k
    return folds


def leave_one_out(X: TableLike | int) -> np.ndarray:
    """A fold for each row of a table, shape ``(n,)``, to pass as ``cv``."""
    return np.arange(_count_rows(X))


def evenly_mixed(classes: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
    """An order of the rows, in which every stretch has about the whole's mix of classes."""
    order = _sorted_by(classes, rng)
    _, firsts, sizes = np.unique(classes[order], return_index=True, return_counts=True)
    rank_in_class = np.arange(len(order)) - np.repeat(firsts, sizes)
    # Without a phase of their own, all the classes of one row would land in the middle.
    phases = np.where(sizes > 2, 0.5, np.arange(len(sizes)) * _GOLDEN_SECTION % 1)
    share_of_class = (rank_in_class + np.repeat(phases, sizes)) / np.repeat(sizes, sizes)
    return order[np.argsort(share_of_class, kind="stable")]


def _positions(sampling: _Sampling) -> np.ndarray:
    """With the rows laid end to end from 0, the middle of each row, or of its whole group."""
    rows, rng, classes, groups = sampling
    if groups is None:
        order = evenly_mixed(np.zeros(rows, int) if classes is None else classes, rng)
        return np.argsort(order) + 0.5
    sizes = np.bincount(groups)
    order = _shuffled(len(sizes), rng)
    middles = np.empty(len(sizes))
    middles[order] = np.cumsum(sizes[order]) - sizes[order] / 2
    return middles[groups]


def _folds_of_groups(sizes: np.ndarray, k: int, rng: np.random.Generator | None) -> np.ndarray:
    """The largest groups go first, each to the fold that has the fewest rows."""
    folds = np.empty(len(sizes), int)
    heap = [(0, fold) for fold in range(k)]
    for group in _sorted_by(-sizes, rng):
        rows, fold = heap[0]
        folds[group] = fold
        heapq.heapreplace(heap, (rows + int(sizes[group]), fold))
    return folds


def _shuffled(count: int, rng: np.random.Generator | None) -> np.ndarray:
    return np.arange(count) if rng is None else rng.permutation(count)


def _sorted_by(keys: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
    """The order that sorts the keys, with ties shuffled."""
    order = _shuffled(len(keys), rng)
    return order[np.argsort(keys[order], kind="stable")]


def _count_rows(X: PyTree) -> int:
    if isinstance(X, numbers.Number):
        return as_count("the number of rows", X, 1)
    if isinstance(X, dict):
        return len(next(iter(X.values())))
    # A sparse matrix has a shape but no length.
    return X.shape[0] if getattr(X, "shape", ()) else len(X)


def _read_sampling(
    X: TableLike | int,
    stratify: VectorLike | None,
    groups: VectorLike | None,
    shuffle: bool,
    key: Array | None,
) -> _Sampling:
    if stratify is not None and groups is not None:
        raise ValueError("stratify and groups cannot both hold exactly. Give one.")
    if not as_flag("shuffle", shuffle) and key is not None:
        raise ValueError("key seeds the shuffle, which is turned off.")
    rows = _count_rows(X)
    seed = 0 if key is None else np.asarray(jax.random.key_data(as_key(key)))
    rng = np.random.default_rng(seed) if shuffle else None
    return _Sampling(rows, rng, _codes("stratify", stratify, rows), _codes("groups", groups, rows))


def _codes(name: str, labels: VectorLike | None, rows: int) -> np.ndarray | None:
    """The labels, numbered in the order in which they first occur."""
    if labels is None:
        return None
    cells = cells_of(labels)
    if len(cells) != rows:
        raise ValueError(f"{name} has {len(cells)} rows, not {rows}.")
    for row, cell in enumerate(cells):
        if is_gap(cell, ()):
            raise ValueError(f"{name} is missing in row {row}. Fill it in, or remove the row.")
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(cell, len(codes)) for cell in cells])
