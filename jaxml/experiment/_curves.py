"""Training and held-out scores against the rows, or against an option. Both are sweeps."""

import dataclasses
from collections.abc import Mapping

import jax
import numpy as np

from jaxml.core.inputs import as_count, as_numbers
from jaxml.core.spec import Options
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.experiment._class_weights import ClassWeightLike
from jaxml.experiment._dealing import evenly_mixed
from jaxml.experiment._folding import FoldsLike, as_folds
from jaxml.experiment._result import SweepResult
from jaxml.experiment._scoring import Metrics, MetricsLike
from jaxml.experiment._splits import Folds, Splits, refuse_huge_splits
from jaxml.experiment._study import Resources, Study
from jaxml.experiment._sweep import sweep, swept
from jaxml.experiment._undefined import undefined_folds


def validation_curve(
    model: object,
    X: TableLike,
    y: VectorLike | None = None,
    *,
    grid: Mapping[str, VectorLike],
    **options: PyTree,
) -> SweepResult:
    """:func:`jaxml.sweep` along one option, with no refit. Scores: shape ``(values, folds)``."""
    if not isinstance(grid, Mapping) or len(grid) != 1:
        raise ValueError(f"grid must name one option, such as {{'lam': [0.1, 1]}}, not {grid!r}.")
    return sweep(model, X, y, grid=grid, refit=False, **options)


def learning_curve(
    model: object,
    X: TableLike,
    y: VectorLike | None = None,
    *,
    sizes: PyTree = 10,
    grid: Mapping[str, VectorLike] | None = None,
    cv: FoldsLike = 5,
    weights: VectorLike | None = None,
    metric: MetricsLike = "loss",
    options: Options | None = None,
    class_weight: ClassWeightLike = None,
    groups: VectorLike | None = None,
    **others: PyTree,
) -> SweepResult:
    """Fit to more and more of each fold's training rows, all in one sweep.

    The subsets are nested and shuffled, and for a classifier keep its mix of classes.

    Args:
        model, X, y, cv, weights, metric, options, class_weight, groups, others: As for
            :func:`jaxml.sweep`.
        sizes: A count of even steps from a tenth of the rows to all; or shares; or numbers of rows.
        grid: Options to vary as well, such as the model's complexity.

    Returns:
        A result whose last axis is ``"rows"``: its scores have shape ``(*grid, sizes, folds)``.
    """
    metrics = Metrics.of(metric, others.pop("higher_is_better", None))
    study = Study.of(
        model,
        X,
        y,
        grid=grid or {},
        options=options,
        weights=weights,
        class_weight=class_weight,
        groups=groups,
        key=others.pop("key", None),
        repeats=others.pop("repeats", 1),
        metrics=metrics,
    )
    refit = others.pop("refit", False)
    keep_params = others.pop("keep_params", False)
    resources = Resources(**others)
    folds = as_folds(cv, study.sample)
    undefined = undefined_folds(metrics, study.sample, folds)
    sizes, scheme = _growing(folds, sizes, study.sample.classes)
    # The weights are in the scheme already.
    unweighted = study.sample._replace(weights=np.ones_like(folds.weights), groups=None)
    at_each_size = {name: np.tile(mask, len(sizes)) for name, mask in undefined.items()}
    every_fold = as_folds(scheme, unweighted)
    found = swept(study, every_fold, metrics, at_each_size, resources, refit, keep_params)

    def by_size(x: np.ndarray) -> np.ndarray:
        return x.reshape(*x.shape[:-1], len(sizes), folds.count)

    def params_by_size(x: np.ndarray, axis: int) -> np.ndarray:
        if x.dtype == object:
            each = (jax.tree.map(lambda y: params_by_size(y, 0), tree) for tree in x.flat)
            return np.fromiter(each, object).reshape(x.shape)
        return x.reshape(*x.shape[:axis], len(sizes), folds.count, *x.shape[axis + 1 :])

    return dataclasses.replace(
        found,
        params=jax.tree.map(lambda x: params_by_size(x, len(found.names)), found.params),
        scores=by_size(found.scores),
        train_scores=by_size(found.train_scores),
        status=by_size(found.status),
        other_scores={name: by_size(scores) for name, scores in found.other_scores.items()},
        undefined=undefined,
        values=(*found.values, sizes.tolist()),
        names=(*found.names, "rows"),
    )


def _growing(folds: Folds, sizes: PyTree, classes: np.ndarray | None) -> tuple[np.ndarray, Splits]:
    """The numbers of rows, and a split for each of them on each fold."""
    total = len(folds.weights)
    count = len(sizes) if np.ndim(sizes) else as_count("sizes", sizes, 1)
    refuse_huge_splits(count * folds.count, total)
    train, test = folds.weights_of(np.arange(folds.count))
    sizes = _as_sizes(sizes, np.count_nonzero(train, axis=1).min())
    ranks = np.full(train.shape, total)
    for rank, rows in zip(ranks, map(np.flatnonzero, train), strict=True):
        mix = np.zeros(len(rows)) if classes is None else classes[rows]
        rank[rows[evenly_mixed(mix, np.random.default_rng(0))]] = np.arange(len(rows))
    subsets = np.where(ranks < sizes[:, None, None], train, 0)
    return sizes, Splits(subsets.reshape(-1, total), np.tile(test, (len(sizes), 1)))


def _as_sizes(sizes: PyTree, most: int) -> np.ndarray:
    given = np.asarray(as_numbers("sizes", sizes)) if np.ndim(sizes) else np.linspace(1, 0.1, sizes)
    if given.dtype.kind == "f" and (given <= 1).all() and (given > 0).all():
        given = np.maximum(np.round(given * most), 1)
    if given.ndim != 1 or not len(given) or not np.isin(given, np.arange(1, most + 1)).all():
        raise ValueError(
            f"sizes must be shares up to 1, or whole numbers up to {most}, the rows in the "
            f"smallest training fold; not {sizes!r}."
        )
    return np.unique(given).astype(int)
