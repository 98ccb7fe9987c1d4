"""Scores for predicted probabilities. ``y_true`` has the shape ``(n,)``."""

from collections.abc import Callable, Hashable
from typing import Literal

import jax.numpy as jnp
from jax import Array

from jaxml.core import checks
from jaxml.core.checks import Check
from jaxml.core.inputs import as_numbers, float_dtype
from jaxml.core.linalg import epsilon
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.metrics._columns import Scored, as_score_columns, as_two_sides
from jaxml.metrics._inputs import in_dtype, label_checks, on_host, probability_check
from jaxml.metrics._running import run_metric
from jaxml.metrics._sums import mean, mean_or_sum


def log_loss(
    y_true: VectorLike,
    y_proba: TableLike,
    *,
    sample_weight: VectorLike | None = None,
    labels: VectorLike | None = None,
    normalize: bool = True,
) -> Array:
    """The mean of ``-log P(true class)``, with probabilities clipped at the dtype's epsilon.

    ``y_proba`` has the shape ``(n, classes)``, or ``(n,)`` for the second of two. ``labels`` gives
    the class of each column. Without ``normalize`` it is the sum.
    """
    rows = as_score_columns("y_proba", y_true, y_proba, sample_weight, labels)
    return _run(_log_loss, rows, normalize=bool(normalize))


def brier_score_loss(
    y_true: VectorLike,
    y_proba: TableLike,
    *,
    sample_weight: VectorLike | None = None,
    pos_label: Hashable = None,
    labels: VectorLike | None = None,
    scale_by_half: bool | Literal["auto"] = "auto",
) -> Array:
    """The mean squared distance from the probabilities to the true class, a scalar.

    Args:
        y_proba: Shape ``(n, classes)``, or ``(n,)`` for the positive class of two.
        pos_label: The class that a ``y_proba`` of one column is for; by default the later.
        labels: The class of each column.
        scale_by_half: Whether it runs up to 1, and not 2. By default it does for two classes.
    """
    if scale_by_half not in (True, False, "auto"):
        raise ValueError(f"scale_by_half must be True, False or 'auto', not {scale_by_half!r}.")
    proba = as_numbers("y_proba", y_proba)
    if proba.shape[1:] == (1,):
        y_proba = proba = on_host(proba)[:, 0]
    if proba.ndim == 1 and pos_label is not None:
        rows = as_two_sides("y_proba", y_true, proba, sample_weight, labels, pos_label)
    else:
        rows = as_score_columns("y_proba", y_true, y_proba, sample_weight, labels)
    if scale_by_half == "auto":
        scale_by_half = proba.ndim == 1 or proba.shape[1] == 2
    return _run(_brier, rows, halved=bool(scale_by_half))


def _run(function: Callable[..., Array], rows: Scored, **options: PyTree) -> Array:
    dtype = float_dtype(rows.scores)
    columns = (rows.true, in_dtype(rows.scores, dtype))
    return run_metric(function, _checks, columns, in_dtype(rows.weights, dtype), **options)


def _log_loss(true: Array, proba: Array, weights: Array, normalize: bool) -> Array:
    proba = checks.clean(proba)
    table = proba if proba.ndim == 2 else jnp.column_stack([1 - proba, proba])
    of_true_class = table[jnp.arange(len(table)), true]
    margin = epsilon(of_true_class)
    return mean_or_sum(-jnp.log(jnp.clip(of_true_class, margin, 1 - margin)), weights, normalize)


def _brier(true: Array, proba: Array, weights: Array, halved: bool) -> Array:
    proba = checks.clean(proba)
    if proba.ndim == 1:
        # Both classes are equally far out, and 1 - proba would round a small one away.
        squares = 2 * jnp.where(true == 1, 1 - proba, proba) ** 2
    else:
        is_true_class = true[:, None] == jnp.arange(proba.shape[1])[None, :]
        squares = jnp.sum(jnp.where(is_true_class, 1 - proba, proba) ** 2, axis=1)
    score = mean(squares, weights)
    return score / 2 if halved else score


def _checks(true: Array, proba: Array, weights: Array, **_: object) -> list[Check]:
    return [*label_checks((true,), weights), probability_check("y_proba", proba, weights)]
