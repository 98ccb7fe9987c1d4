"""Training and held-out scores against the rows, or against an option. Both are sweeps."""

import dataclasses
from collections.abc import Mapping

import jax
import numpy as np

from jaxml.core.inputs import as_count, as_numbers
from jaxml.core.spec import Options
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.experiment._contract import Model
from jaxml.experiment._partition import evenly_mixed
from jaxml.experiment._result import SweepResult
from jaxml.experiment._scoring import Metric, as_metric
from jaxml.experiment._splits import FoldsLike, Splits, as_folds
from jaxml.experiment._sweep import classes_of, host_data, sweep

_MOST_WEIGHTS = 2**29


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
    metric: str | Metric = "loss",
    options: Options | None = None,
    **others: PyTree,
) -> SweepResult:
    """Fit to more and more of each fold's training rows, all in one sweep.

    The subsets are nested and shuffled, and for a classifier keep its mix of classes.

    Args:
        model, X, y, cv, weights, metric, options, others: As for :func:`jaxml.sweep`.
        sizes: A count of even steps from a tenth of the rows to all; or shares; or numbers of rows.
        grid: Options to vary as well, such as the model's complexity.

    Returns:
        A result whose last axis is ``"rows"``: its scores have shape ``(*grid, sizes, folds)``.
    """
    contract = Model.of(model)
    name = as_metric(metric, others.get("higher_is_better"))[0]
    _, targets, row_weights = host_data(contract, X, y, weights)
    classes = classes_of(contract, targets, name, dict(options or {}))
    folds = as_folds(cv, row_weights, classes)
    count = len(sizes) if np.ndim(sizes) else as_count("sizes", sizes, 1)
    if (entries := count * folds.count * len(row_weights)) > _MOST_WEIGHTS:
        raise ValueError(f"sizes x folds x rows is {entries:,}; the limit is {_MOST_WEIGHTS:,}.")
    train, test = folds.weights_of(np.arange(folds.count))
    sizes = _as_sizes(sizes, np.count_nonzero(train, axis=1).min())
    ranks = np.full(train.shape, len(row_weights))
    for rank, rows in zip(ranks, map(np.flatnonzero, train), strict=True):
        mix = np.zeros(len(rows)) if classes is None else classes[rows]
        rank[rows[evenly_mixed(mix, np.random.default_rng(0))]] = np.arange(len(rows))
    subsets = np.where(ranks < sizes[:, None, None], train, 0)
    scheme = Splits(subsets.reshape(-1, len(row_weights)), np.tile(test, (len(sizes), 1)))
    given: Options = {
        "grid": grid or {},
        "metric": metric,
        "options": options,
        "refit": False,
        **others,
    }
    found = sweep(model, X, y, cv=scheme, **given)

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
        values=(*found.values, sizes.tolist()),
        names=(*found.names, "rows"),
    )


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
