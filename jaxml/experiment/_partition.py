"""Dividing rows into parts or folds: shuffled, stratified or by whole groups."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxml.core.containers import container
from jaxml.core.inputs import as_count, as_flag, as_key, as_numbers
from jaxml.core.types import TableLike, VectorLike
from jaxml.experiment._dealing import (
    as_codes,
    evenly_mixed,
    folds_of_groups,
    parts_of_groups,
    shuffled,
    sorted_by,
)
from jaxml.experiment._splits import Splits
from jaxml.experiment._splitters import count_rows


@container("Partition")
@dataclasses.dataclass(frozen=True)
class Partition:
    """Boolean masks of shape ``(n,)``, which serve as weights or to select rows.

    It unpacks into one mask for each share, as in ``train, test = split(X, shares=(0.8, 0.2))``.
    """

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.train, self.validation, self.test))

    @property
    def holdout(self) -> Splits:
        """A ``cv`` that scores on the validation rows. Neither it nor a refit sees a test row."""
        if not np.any(self.validation):
            raise ValueError(
                "there are no validation rows. Give three shares, or pass weights=parts.train to "
                "cross-validate within the training rows."
            )
        return Splits(self.train, self.validation)


@container("Parts")
@dataclasses.dataclass(frozen=True)
class Parts(Partition):
    """Other than three parts. The first is ``train``, the last ``test``, and any between them
    are ``validation``.
    """

    masks: tuple[np.ndarray, ...]

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.masks)


class _Sampling(NamedTuple):
    """How rows are to be drawn.

    Attributes:
        rng: None unless they are shuffled.
        classes, groups: A code for each row, if the user gave labels.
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
        shares: Of two or more parts, summing to 1. Some may be 0.
        stratify: Labels of shape ``(n,)``, whose mix each part keeps.
        groups: Labels of shape ``(n,)``. A group's rows stay together, so the shares and the
            mix of classes are approximate.
        shuffle: Otherwise the parts follow one another, as a time series needs.
        key: Seeds the shuffle, which is otherwise always the same.
    """
    parts = np.asarray(as_numbers("shares", shares), float)
    # Each condition is one that NaN fails.
    valid = parts.ndim == 1 and (parts >= 0).all() and abs(parts.sum() - 1) < 1e-6
    if not valid or len(parts) < 2:
        raise ValueError(f"shares must be two or more numbers from 0 that sum to 1, not {parts}.")
    sampling = _read_sampling(X, stratify, groups, shuffle, key)
    if sampling.groups is not None and sampling.classes is not None:
        part_of_row = parts_of_groups(sampling.groups, sampling.classes, parts, sampling.rng)
    else:
        boundaries = sampling.rows * np.cumsum(parts)[:-1]
        part_of_row = np.searchsorted(boundaries, _positions(sampling))
    last = len(parts) - 1
    left_empty = (np.bincount(part_of_row, minlength=len(parts)) == 0) & (parts > 0)
    for part in np.flatnonzero(left_empty):
        name = {0: "train", last: "test"}.get(int(part), "validation")
        raise ValueError(f"there are too few rows or groups: the {name} part would have none.")
    masks = tuple(part_of_row == part for part in range(len(parts)))
    if len(masks) == 3:
        return Partition(*masks)
    between = (part_of_row > 0) & (part_of_row < last)
    return Parts(masks[0], between, masks[-1], masks)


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
        return folds_of_groups(group_of_row, classes, k, rng)
    folds = np.empty(rows, int)
    if classes is None:
        folds[shuffled(rows, rng)] = np.arange(rows) * k // rows
    else:
        folds[sorted_by(classes, rng)] = np.arange(rows) % k
    return folds


def leave_one_out(X: TableLike | int) -> np.ndarray:
    """A fold for each row of a table, shape ``(n,)``, to pass as ``cv``."""
    return np.arange(count_rows(X))


def _positions(sampling: _Sampling) -> np.ndarray:
    """With the rows laid end to end from 0, the middle of each row, or of its whole group."""
    rows, rng, classes, groups = sampling
    if groups is None:
        order = evenly_mixed(np.zeros(rows, int) if classes is None else classes, rng)
        return np.argsort(order) + 0.5
    sizes = np.bincount(groups)
    order = shuffled(len(sizes), rng)
    middles = np.empty(len(sizes))
    middles[order] = np.cumsum(sizes[order]) - sizes[order] / 2
    return middles[groups]


def _read_sampling(
    X: TableLike | int,
    stratify: VectorLike | None,
    groups: VectorLike | None,
    shuffle: bool,
    key: Array | None,
) -> _Sampling:
    if not as_flag("shuffle", shuffle) and key is not None:
        raise ValueError("key seeds the shuffle, which is turned off.")
    rows = count_rows(X)
    seed = 0 if key is None else np.asarray(jax.random.key_data(as_key(key)))
    rng = np.random.default_rng(seed) if shuffle else None
    classes = as_codes("stratify", stratify, rows)
    return _Sampling(rows, rng, classes, as_codes("groups", groups, rows))
