"""Dealing rows, or whole groups of rows, into parts that keep the mix of classes."""

import heapq
from collections.abc import Hashable, Iterable

import numpy as np

from jaxml.core.labels import cells_of, is_gap
from jaxml.core.types import PyTree, VectorLike

# Its multiples, less their whole parts, spread evenly between 0 and 1.
_GOLDEN_SECTION = 0.618034


def as_codes(name: str, labels: VectorLike | None, rows: int) -> np.ndarray | None:
    """The labels, numbered in the order in which they first occur."""
    return None if labels is None else numbered(name, labels, rows)[1]


def numbered(name: str, labels: VectorLike, rows: int) -> tuple[list[Hashable], np.ndarray]:
    """The distinct labels in the order in which they first occur, and each row's place in it."""
    if isinstance(labels, str):
        raise ValueError(f"{name} needs a label for each row, such as table[{labels!r}].")
    if not isinstance(labels, Iterable) and not hasattr(labels, "shape"):
        raise ValueError(f"{name} needs a label for each row, not just {labels!r}.")
    if len(shape := getattr(labels, "shape", (rows,))) != 1:
        raise ValueError(
            f"{name} has shape {tuple(shape)}, but one value for each row is needed. To combine "
            "columns, pass list(zip(first, second))."
        )
    if _are_close_integers(labels):
        distinct, codes = _numbered_by_value(np.asarray(labels))
    else:
        cells = cells_of(labels)
        places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
        distinct = list(places)
        codes = np.fromiter(map(places.__getitem__, cells), int, len(cells))
    if len(codes) != rows:
        raise ValueError(f"{name} has {len(codes)} rows, not {rows}.")
    for code, label in enumerate(distinct):
        if is_gap(label, ()):
            row = np.argmax(codes == code)
            raise ValueError(f"{name} is missing in row {row}. Fill it in, or remove the row.")
    return distinct, codes


def _are_close_integers(labels: PyTree) -> bool:
    """Whether they can index a table no longer than themselves, which beats hashing each."""
    dtype = getattr(labels, "dtype", None)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "iu" or np.ma.isMaskedArray(labels):
        return False
    array = np.asarray(labels)
    return array.ndim == 1 and array.size > 0 and 0 <= array.min() <= array.max() < array.size


def _numbered_by_value(labels: np.ndarray) -> tuple[list[Hashable], np.ndarray]:
    first_rows = np.full(int(labels.max()) + 1, len(labels))
    np.minimum.at(first_rows, labels, np.arange(len(labels)))
    values = np.argsort(first_rows)[: np.count_nonzero(first_rows < len(labels))]
    places = np.zeros(len(first_rows), int)
    places[values] = np.arange(len(values))
    return values.tolist(), places[labels]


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
