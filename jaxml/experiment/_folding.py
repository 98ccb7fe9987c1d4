"""Reading ``cv``, in any of its forms, as folds."""

import dataclasses
import numbers
from typing import NamedTuple, TypeAlias

import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.inputs import as_count, as_numbers
from jaxml.core.labels import cells_of
from jaxml.core.sparse.reading import on_host, take_rows
from jaxml.core.types import PyTree, VectorLike
from jaxml.core.warn import warn
from jaxml.experiment._dealing import as_codes, folds_of_groups
from jaxml.experiment._splits import Folds, Splits, refuse_huge_splits
from jaxml.experiment._splitters import Pairs, Splitter, holds_pairs, is_splitter, times_listed

# A count of folds, a fold number for each row, or any scheme.
FoldsLike: TypeAlias = int | VectorLike | Splits | Splitter | Pairs


class Sample(NamedTuple):
    """The rows of an experiment, as numbers.

    Attributes:
        classes: The targets again, if they are classes.
        groups, group_labels: Each row's group, as a code and as the user gave it.
    """

    table: Array
    targets: PyTree
    weights: np.ndarray
    classes: np.ndarray | None
    groups: np.ndarray | None
    group_labels: np.ndarray | None

    @classmethod
    def of(
        cls,
        table: Array,
        targets: PyTree,
        weights: np.ndarray,
        classes: np.ndarray | None,
        groups: VectorLike | None,
    ) -> "Sample":
        """Read the user's ``groups``."""
        codes = as_codes("groups", groups, len(weights))
        labels = None if groups is None else np.fromiter(cells_of(groups), object)
        return cls(table, targets, weights, classes, codes, labels)

    def take(self, rows: np.ndarray) -> "Sample":
        """Only these rows."""
        columns: list[PyTree] = [None if x is None else take_rows(x, rows) for x in self]
        return Sample(*columns)


def as_folds(cv: PyTree, sample: Sample, name: str = "cv") -> Folds:
    """A count of folds is stratified if there are classes. No fold may divide a group."""
    folds = read_folds(cv, sample, name)
    if not isinstance(cv, numbers.Number):
        _refuse_divided_groups(name, folds, sample)
    return folds


def read_folds(cv: PyTree, sample: Sample, name: str = "cv") -> Folds:
    """``as_folds``, but folds that the user made may divide groups."""
    if isinstance(cv, numbers.Number):
        return _dealt(name, as_count(name, cv, 2), sample)
    if isinstance(cv, type):
        raise ValueError(f"{name} is the class {cv.__name__}. Pass {cv.__name__}(...).")
    if isinstance(cv, Splits):
        return _from_splits(name, cv, sample.weights)
    if is_splitter(cv):
        pairs = cv.split(on_host(sample.table), sample.targets, sample.group_labels)
        # A row that a splitter happens to miss is not being held back from the refit.
        folds = _from_pairs(name, pairs, sample.weights)
        return dataclasses.replace(folds, weights=sample.weights)
    if holds_pairs(cv):
        return _from_pairs(name, cv, sample.weights)
    return _from_numbers(name, cv, sample.weights)


def _dealt(name: str, count: int, sample: Sample) -> Folds:
    weights = sample.weights
    weighted = np.flatnonzero(weights)
    if count > len(weighted):
        raise ValueError(f"{name} is {count}, but only {len(weighted)} rows have any weight.")
    rng = np.random.default_rng(0)
    fold_of_row = np.full(len(weights), -1)
    if sample.groups is None:
        order = rng.permutation(weighted)
        if sample.classes is not None:
            order = order[np.argsort(sample.classes[order], kind="stable")]
        fold_of_row[order] = np.arange(len(order)) % count
        return Folds(count, weights, fold_of_row)

    present, groups = np.unique(sample.groups[weighted], return_inverse=True)
    if count > len(present):
        raise ValueError(f"{name} is {count}, but only {len(present)} groups have any weight.")
    classes = None if sample.classes is None else sample.classes[weighted]
    fold_of_row[weighted] = folds_of_groups(groups, classes, count, rng)
    return Folds(count, weights, fold_of_row)


def _from_numbers(name: str, cv: PyTree, weights: np.ndarray) -> Folds:
    given = np.asarray(as_numbers(name, cv)) if hasattr(cv, "__len__") else np.empty(())
    if given.shape != weights.shape:
        raise ValueError(
            f"{name} must be a count, a fold number for each of the {len(weights)} rows, a "
            "splitter, a list of (train, test) row numbers, or jaxml.Splits(train, test); not "
            f"{type(cv).__name__} of shape {given.shape}."
        )
    whole = (given >= 0) & (given == np.floor(given))
    remedy = "fold numbers must be whole and at least 0. To leave rows out, use jaxml.Splits"
    checks.explain([checks.Check(name, given, whole, remedy)])
    names, fold_of_row = np.unique(given, return_inverse=True)
    if len(names) < 2:
        raise ValueError(f"{name} names only one fold. For a single holdout, use jaxml.Splits.")
    empty = np.bincount(fold_of_row, weights) == 0
    if empty.any():
        raise ValueError(f"fold {names[empty][0]} of {name} has no weight, so it cannot be scored.")
    return Folds(len(names), weights, fold_of_row)


def _from_pairs(name: str, pairs: Pairs, weights: np.ndarray) -> Folds:
    """Folds that partition the rows are recognised, as they are smaller and can share a pass."""
    rows = len(weights)
    fold_of_row = np.full(rows, -1)
    disjoint = 0
    train_counts: list[np.ndarray] = []
    test_counts: list[np.ndarray] = []
    for fold, pair in enumerate(pairs):
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise ValueError(f"{name}[{fold}] must be a pair: the training and the test rows.")
        train = times_listed(f"the training part of {name}[{fold}]", pair[0], rows)
        test = times_listed(f"the test part of {name}[{fold}]", pair[1], rows)
        held_out = test > 0
        if train[held_out].any():
            warn(f"{name} trains on some of the rows that it tests, so its scores are too good.")
        is_new_part = (train + test == 1).all() and (fold_of_row[held_out] < 0).all()
        if is_new_part and fold == disjoint:
            fold_of_row[held_out] = fold
            disjoint += 1
        else:
            refuse_huge_splits(fold + 1, rows)
            train_counts.append(train.astype(weights.dtype))
            test_counts.append(test.astype(weights.dtype))
    if not disjoint and not train_counts:
        raise ValueError(f"{name} gives no folds. A generator can be read only once: list it.")
    if not train_counts and fold_of_row.min() >= 0:
        return _from_numbers(name, fold_of_row, weights)
    refuse_huge_splits(disjoint, rows)
    first_tests = fold_of_row == np.arange(disjoint)[:, None]
    splits = Splits(
        np.vstack([~first_tests, *train_counts]), np.vstack([first_tests, *test_counts])
    )
    return _from_splits(name, splits, weights)


def _from_splits(name: str, splits: Splits, weights: np.ndarray) -> Folds:
    parts = {
        side: np.atleast_2d(as_numbers(f"{name}.{side}", part)).astype(weights.dtype)
        for side, part in (("train", splits.train), ("test", splits.test))
    }
    shape = (max(len(parts["train"]), 1), len(weights))
    for side, part in parts.items():
        if part.shape != shape:
            raise ValueError(
                f"{name}.{side} has shape {part.shape}, not {shape}: give a weight for every row "
                "in each split, not a list of row numbers."
            )
        for index, line in enumerate(part):
            checks.explain([checks.non_negative(f"{name}.{side}[{index}]", line, "row")])
            if not (line * weights).any():
                raise ValueError(f"{name}.{side}[{index}] gives no row any weight.")
    # A row that is in no split is being held back, so a refit must not see it either.
    used = (parts["train"] + parts["test"]).any(axis=0)
    return Folds(shape[0], weights * used, splits=Splits(**parts))


def _refuse_divided_groups(name: str, folds: Folds, sample: Sample) -> None:
    if sample.groups is None or sample.group_labels is None:
        return
    for fold, held_out in enumerate(folds.held_out_rows()):
        [train], _ = folds.weights_of(np.array([fold]))
        is_trained_on = np.bincount(sample.groups, train) > 0
        divided = held_out[is_trained_on[sample.groups[held_out]]]
        if divided.size:
            raise ValueError(
                f"fold {fold} of {name} both trains and tests on the group "
                f"{sample.group_labels[divided[0]]!r}. Pass a count of folds or a splitter that "
                "keeps groups whole, or leave groups out."
            )
