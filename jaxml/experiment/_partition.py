"""Dealing rows into parts or folds: shuffled, stratified or by whole groups."""

import dataclasses
import heapq
import numbers
from typing import Any

import jax
import numpy as np

from jaxml.core.containers import container
from jaxml.core.inputs import as_count, as_flag, as_key, as_numbers
from jaxml.core.labels import cells_of, is_gap
from jaxml.experiment._splits import Splits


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


def split(
    X: Any,
    *,
    shares: Any = (0.6, 0.2, 0.2),
    stratify: Any = None,
    groups: Any = None,
    shuffle: bool = True,
    key: Any = None,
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
    shares = np.asarray(as_numbers("shares", shares), float)
    if shares.shape != (3,) or not (shares >= 0).all() or not abs(shares.sum() - 1) < 1e-6:
        raise ValueError(f"shares must be three numbers from 0 that sum to 1, not {shares}.")
    n, rng, classes, units = _as_dealing(X, stratify, groups, shuffle, key)
    if units is None:
        places = np.argsort(evenly_mixed(np.zeros(n, int) if classes is None else classes, rng))
        middles = places + 0.5
    else:
        sizes = np.bincount(units)
        order = _order(len(sizes), rng)
        middles = (np.cumsum(sizes[order]) - sizes[order] / 2)[np.argsort(order)][units]
    part = np.searchsorted(n * np.cumsum(shares)[:2], middles)
    if (empty := (np.bincount(part, minlength=3) == 0) & (shares > 0)).any():
        name = dataclasses.fields(Partition)[empty.argmax()].name
        raise ValueError(f"there are too few rows or groups: the {name} part would have none.")
    return Partition(part == 0, part == 1, part == 2)


def k_fold(
    X: Any,
    *,
    k: int = 5,
    stratify: Any = None,
    groups: Any = None,
    shuffle: bool = True,
    key: Any = None,
) -> np.ndarray:
    """Each row's fold, shape ``(n,)``, to pass as ``cv``. The options are :func:`split`'s."""
    n, rng, classes, units = _as_dealing(X, stratify, groups, shuffle, key)
    sizes = np.ones(n, int) if units is None else np.bincount(units)
    if (k := as_count("k", k, 2)) > len(sizes):
        raise ValueError(f"k is {k}, but there are only {len(sizes)} rows or groups.")
    order, folds = _order(len(sizes), rng), np.empty(len(sizes), int)
    if classes is not None:
        folds[order[np.argsort(classes[order], kind="stable")]] = np.arange(n) % k
    elif units is None:
        folds[order] = np.arange(n) * k // n
    else:
        # The largest groups first, each to the lightest fold.
        loads = [(0, fold) for fold in range(k)]
        for group in order[np.argsort(-sizes[order], kind="stable")]:
            load, folds[group] = loads[0]
            heapq.heapreplace(loads, (load + int(sizes[group]), loads[0][1]))
    return folds if units is None else folds[units]


def leave_one_out(X: Any) -> np.ndarray:
    """A fold for each row of a table, shape ``(n,)``, to pass as ``cv``."""
    return np.arange(_rows(X))


def evenly_mixed(classes: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
    """An order of the rows, in which every stretch has about the whole's mix of classes."""
    order = _order(len(classes), rng)
    order = order[np.argsort(classes[order], kind="stable")]
    _, firsts, sizes = np.unique(classes[order], return_index=True, return_counts=True)
    ranks = np.arange(len(order)) - np.repeat(firsts, sizes)
    # Without a phase of their own, all the classes of one row would land in the middle.
    phases = np.where(sizes > 2, 0.5, np.arange(len(sizes)) * 0.618034 % 1)
    return order[
        np.argsort((ranks + np.repeat(phases, sizes)) / np.repeat(sizes, sizes), kind="stable")
    ]


def _order(n: int, rng: np.random.Generator | None) -> np.ndarray:
    return np.arange(n) if rng is None else rng.permutation(n)


def _rows(X: Any) -> int:
    if isinstance(X, numbers.Number):
        return as_count("the number of rows", X, 1)
    return len(next(iter(X.values()))) if isinstance(X, dict) else len(X)


def _as_dealing(X: Any, stratify: Any, groups: Any, shuffle: bool, key: Any) -> tuple[Any, ...]:
    if stratify is not None and groups is not None:
        raise ValueError("stratify and groups cannot both hold exactly. Give one.")
    if not as_flag("shuffle", shuffle) and key is not None:
        raise ValueError("key seeds the shuffle, which is turned off.")
    n, seed = _rows(X), 0 if key is None else np.asarray(jax.random.key_data(as_key(key)))
    rng = np.random.default_rng(seed) if shuffle else None
    return n, rng, _codes("stratify", stratify, n), _codes("groups", groups, n)


def _codes(name: str, labels: Any, n: int) -> np.ndarray | None:
    if labels is None:
        return None
    if len(cells := cells_of(labels)) != n:
        raise ValueError(f"{name} has {len(cells)} rows, not {n}.")
    codes: dict[Any, int] = {}
    for row, cell in enumerate(cells):
        if is_gap(cell, ()):
            raise ValueError(f"{name} is missing in row {row}. Fill it in, or remove the row.")
    return np.array([codes.setdefault(cell, len(codes)) for cell in cells])
