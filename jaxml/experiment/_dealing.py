"""Dealing rows, or whole groups of rows, into parts that keep the mix of classes."""

import heapq
from collections.abc import Hashable

import numpy as np

from jaxml.core.labels import cells_of, is_gap
from jaxml.core.types import VectorLike

# Its multiples, less their whole parts, spread evenly between 0 and 1.
_GOLDEN_SECTION = 0.618034


def as_codes(name: str, labels: VectorLike | None, rows: int) -> np.ndarray | None:
    """The labels, numbered in the order in which they first occur."""
    if labels is None:
        return None
    if isinstance(labels, str):
        raise ValueError(f"{name} needs a label for each row, such as table[{labels!r}].")
    cells = cells_of(labels)
    if len(cells) != rows:
        raise ValueError(f"{name} has {len(cells)} rows, not {rows}.")
    for row, cell in enumerate(cells):
        if is_gap(cell, ()):
            raise ValueError(f"{name} is missing in row {row}. Fill it in, or remove the row.")
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(cell, len(codes)) for cell in cells])


def shuffled(count: int, rng: np.random.Generator | None) -> np.ndarray:
    """The numbers below ``count``, which stay in order without ``rng``."""
    return np.arange(count) if rng is None else rng.permutation(count)


def sorted_by(keys: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
    """The order that sorts the keys, with ties shuffled."""
    order = shuffled(len(keys), rng)
    return order[np.argsort(keys[order], kind="stable")]


def evenly_mixed(classes: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
    """An order of the rows, in which every stretch has about the whole's mix of classes."""
    order = sorted_by(classes, rng)
    _, firsts, sizes = np.unique(classes[order], return_index=True, return_counts=True)
    rank_in_class = np.arange(len(order)) - np.repeat(firsts, sizes)
    # Without a phase of their own, all the classes of one row would land in the middle.
    phases = np.where(sizes > 2, 0.5, np.arange(len(sizes)) * _GOLDEN_SECTION % 1)
    share_of_class = (rank_in_class + np.repeat(phases, sizes)) / np.repeat(sizes, sizes)
    return order[np.argsort(share_of_class, kind="stable")]


def folds_of_groups(
    groups: np.ndarray, classes: np.ndarray | None, k: int, rng: np.random.Generator | None
) -> np.ndarray:
    """Each row's fold. The largest groups go first, each to the fold that most lacks its rows."""
    if classes is not None:
        return parts_of_groups(groups, classes, np.full(k, 1 / k), rng)
    sizes = np.bincount(groups)
    folds = np.empty(len(sizes), int)
    heap = [(0, fold) for fold in range(k)]
    for group in sorted_by(-sizes, rng):
        rows, fold = heap[0]
        folds[group] = fold
        heapq.heapreplace(heap, (rows + int(sizes[group]), fold))
    return folds[groups]


def parts_of_groups(
    groups: np.ndarray, classes: np.ndarray, shares: np.ndarray, rng: np.random.Generator | None
) -> np.ndarray:
    """Each row's part, so that groups stay whole and a part has about its share of each class.

    A group goes where it adds least to the sum of ``held**2 / share``, in which ``held`` is the
    fraction of a class that a part holds. That sum is least when every ``held`` equals its share.
    """
    # Numbered by first occurrence, the classes break ties alike however they were labelled.
    _, firsts, by_value = np.unique(classes, return_index=True, return_inverse=True)
    _, classes, class_sizes = np.unique(firsts[by_value], return_inverse=True, return_counts=True)
    pairs, counts = np.unique(groups * len(class_sizes) + classes, return_counts=True)
    group_of_pair, class_of_pair = np.divmod(pairs, len(class_sizes))
    fractions = counts / class_sizes[class_of_pair]
    starts = np.searchsorted(group_of_pair, np.arange(groups.max() + 2))

    open_parts = np.flatnonzero(shares)
    wanted = shares[open_parts]
    held = np.zeros((len(class_sizes), len(wanted)))
    rows_held = np.zeros(len(wanted))
    sizes = np.bincount(groups)
    parts = np.empty(len(sizes), int)
    for placed, group in enumerate(sorted_by(-np.bincount(group_of_pair, fractions), rng)):
        own = slice(starts[group], starts[group + 1])
        added = fractions[own]
        costs = added @ (2 * held[class_of_pair[own]] + added[:, None]) / wanted
        is_empty = rows_held == 0
        if len(sizes) - placed <= is_empty.sum():
            costs[~is_empty] = np.inf
        part = np.lexsort((rows_held / wanted, costs))[0]
        held[class_of_pair[own], part] += added
        rows_held[part] += sizes[group]
        parts[group] = open_parts[part]
    return parts[groups]
