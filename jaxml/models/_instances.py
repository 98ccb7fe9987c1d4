"""What the models that keep their training rows, as ``params.X`` and ``params.y``, share."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core import checks
from jaxml.core.inputs import (
    Data,
    as_choice,
    as_count,
    as_data,
    as_matrix,
    as_numbers,
    cast,
    refuse_stacked,
)
from jaxml.core.rows import Rows


def as_task(task: Any, n_classes: Any, y: Array) -> int | None:
    """The number of classes, or None for regression, once ``y`` is shaped to suit."""
    if as_choice("task", task, ("classification", "regression")) == "classification":
        checks.refuse_misshapen_labels(y)
        return as_count("n_classes", n_classes, 2)
    checks.refuse_misshapen_values(y)
    return None


def as_queried(params: Any, X: Any) -> tuple[Any, Array]:
    """One model's parameters and rows to predict, in one dtype."""
    refuse_stacked(params.X.ndim == 2 and params.weights.ndim == 1, weights=params.weights)
    rows = as_matrix(X, params.X, params.X.shape[1])
    return jax.tree.map(lambda leaf: cast(leaf, rows.dtype), params), rows


def as_scored(params: Any, X: Any, y: Any, weights: Any) -> tuple[Any, Data]:
    """The same, with targets and weights."""
    params, rows = as_queried(params, X)
    return params, with_targets(rows, y, weights, params.y.shape[1:])


def with_targets(rows: Array, y: Any, weights: Any, shape: tuple[int, ...]) -> Data:
    """Rows to score, for a model whose prediction for each has this shape."""
    data = as_data(rows, as_numbers("y", y), weights)
    if data.y.shape != (predicted := (len(rows), *shape)):
        raise ValueError(
            f"y has shape {data.y.shape}, but predictions have {predicted}: reshape y."
        )
    return data


def decide(values: Array, n_classes: int | None) -> Array:
    """The class with the highest value, or -1 for NaN; for regression, the values."""
    if n_classes is None:
        return values
    return jnp.where(jnp.isnan(values[:, 0]), -1, values.argmax(axis=1)).astype(jnp.int32)


def target_checks(data: Data, n_classes: int | None) -> list[checks.Check]:
    """The checks on labels or values, if there are any."""
    if n_classes is not None:
        return [checks.labels_in_range(data.y, n_classes, data.weights)]
    return [] if data.y is None else [checks.usable_rows("y", data.y, data.weights)]


def mean_error(predicted: Array, data: Data, n_classes: int | None) -> Array:
    """The error rate, or half the mean squared error. NaN if a weighted row has no prediction."""
    rows = Rows.of(data)
    unknown = jnp.isnan(predicted) if n_classes is None else predicted < 0
    skipped = (unknown.T & (data.weights == 0)).T
    error = jnp.where(skipped, 0, predicted - rows.y)
    errors = (
        error**2 / 2 if n_classes is None else jnp.where(unknown & ~skipped, jnp.nan, error != 0)
    )
    return jnp.sum(rows.weights * errors.T.astype(rows.total.dtype)) / rows.total
