"""Scores for regression. ``y_true`` and ``y_pred`` have one shape, ``(n,)`` or ``(n, targets)``.

``multioutput`` is ``"uniform_average"``, ``"raw_values"``, or a weight for each target.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.checks import Check
from jaxml.core.distances import safe_sqrt
from jaxml.core.inputs import as_choice, as_numbers, cast, float_dtype
from jaxml.core.linalg import or_one, quotient
from jaxml.core.sums import long_sum
from jaxml.core.types import TableLike, VectorLike
from jaxml.metrics._inputs import as_weights, holds_tracer, weight_checks
from jaxml.metrics._running import run_metric
from jaxml.metrics._sums import from_own_value, mean

# From the true values, the errors and the weights to a score for each target.
TargetScores = Callable[[Array, Array, Array], Array]


def mean_squared_error(
    y_true: TableLike,
    y_pred: TableLike,
    *,
    sample_weight: VectorLike | None = None,
    multioutput: str | VectorLike = "uniform_average",
) -> Array:
    """The mean of ``(y_pred - y_true)**2``: a scalar, or ``(targets,)`` for ``"raw_values"``."""
    return _run(_squared_error, y_true, y_pred, sample_weight, multioutput)


def root_mean_squared_error(
    y_true: TableLike,
    y_pred: TableLike,
    *,
    sample_weight: VectorLike | None = None,
    multioutput: str | VectorLike = "uniform_average",
) -> Array:
    """Each target's root mean square: their mean, or ``(targets,)`` for ``"raw_values"``."""
    return _run(_root_squared_error, y_true, y_pred, sample_weight, multioutput)


def mean_absolute_error(
    y_true: TableLike,
    y_pred: TableLike,
    *,
    sample_weight: VectorLike | None = None,
    multioutput: str | VectorLike = "uniform_average",
) -> Array:
    """The mean of ``|y_pred - y_true|``: a scalar, or ``(targets,)`` for ``"raw_values"``."""
    return _run(_absolute_error, y_true, y_pred, sample_weight, multioutput)


def r2_score(
    y_true: TableLike,
    y_pred: TableLike,
    *,
    sample_weight: VectorLike | None = None,
    multioutput: str | VectorLike = "uniform_average",
    force_finite: bool = True,
) -> Array:
    """The share of the variance explained: a scalar, or ``(targets,)`` for ``"raw_values"``.

    A constant target scores 1 if it is predicted exactly, and otherwise 0; without
    ``force_finite``, NaN and ``-inf``. ``multioutput`` may also be ``"variance_weighted"``.
    """
    score = functools.partial(_r2, force_finite=bool(force_finite))
    return _run(score, y_true, y_pred, sample_weight, multioutput)


def _squared_error(true: Array, errors: Array, weights: Array) -> Array:
    return _mean_square(errors, weights)


def _root_squared_error(true: Array, errors: Array, weights: Array) -> Array:
    return safe_sqrt(_mean_square(errors, weights))


def _absolute_error(true: Array, errors: Array, weights: Array) -> Array:
    return mean(jnp.abs(errors), weights)


def _variance(true: Array, weights: Array) -> Array:
    shifted = from_own_value(true, weights)
    return _mean_square(shifted - mean(shifted, weights), weights)


def _r2(true: Array, errors: Array, weights: Array, force_finite: bool) -> Array:
    variance = _variance(true, weights)
    error = _mean_square(errors, weights)
    if_exact, if_wrong = (1, 0) if force_finite else (jnp.nan, -jnp.inf)
    if_constant = jnp.where(error == 0, if_exact, if_wrong)
    return jnp.where(variance > 0, 1 - quotient(error, or_one(variance)), if_constant)


def _mean_square(table: Array, weights: Array) -> Array:
    return long_sum(weights * checks.clean(table).T ** 2, axis=1) / weights.sum()


def _run(
    score: TargetScores,
    y_true: TableLike,
    y_pred: TableLike,
    sample_weight: VectorLike | None,
    multioutput: str | VectorLike,
) -> Array:
    _, _, shifted, errors, weights = read_values(y_true, y_pred, sample_weight)
    tables = tuple(cast(x, weights.dtype).reshape(len(x), -1) for x in (shifted, errors))
    if isinstance(multioutput, str):
        ways = ("uniform_average", "raw_values", "variance_weighted")
        multioutput = as_choice("multioutput", multioutput, ways)
    else:
        multioutput = cast(as_numbers("multioutput", multioutput), weights.dtype)
        if multioutput.shape != tables[0].shape[1:]:
            raise ValueError(
                f"multioutput has shape {multioutput.shape}, not {tables[0].shape[1:]}."
            )
    return run_metric(_over_targets, _checks, tables, weights, score=score, multioutput=multioutput)


def read_values(
    y_true: TableLike, y_pred: TableLike, sample_weight: VectorLike | None
) -> tuple[Array, Array, Array, Array, Array]:
    """The true and predicted values, the true ones less a constant, the errors, and the weights.

    Only the weights are sure to have the dtype of the score.
    """
    true = as_numbers("y_true", y_true)
    predicted = as_numbers("y_pred", y_pred)
    if true.shape != predicted.shape or true.ndim not in (1, 2):
        raise ValueError(
            f"y_true has shape {true.shape} and y_pred {predicted.shape}: both must be (rows,), "
            "or both (rows, targets)."
        )
    dtype = float_dtype(true, predicted)
    weights = as_weights(sample_weight, len(true), dtype)
    if holds_tracer(true, predicted, weights):
        return true, predicted, true, cast(predicted, dtype) - cast(true, dtype), weights
    return true, predicted, *_without_offset(true, predicted, weights), weights


def _without_offset(true: Array, predicted: Array, weights: Array) -> tuple[Array, Array]:
    """The true values less one of them, and the errors.

    Subtracted before they are narrowed, values with a large offset keep their digits.
    """
    wide = np.asarray(true, float)
    offset = np.nan_to_num(wide[np.asarray(weights).argmax()], posinf=0, neginf=0)
    with np.errstate(all="ignore"):
        return wide - offset, np.asarray(predicted, float) - wide


def _over_targets(
    true: Array, errors: Array, weights: Array, score: TargetScores, multioutput: str | Array
) -> Array:
    scores = score(true, errors, weights)
    if not isinstance(multioutput, str):
        return jnp.average(scores, weights=multioutput)
    if multioutput == "variance_weighted":
        variances = _variance(true, weights)
        variances = jnp.where(variances.any(), variances, 1)
        return jnp.sum(scores * quotient(variances, variances.sum()))
    return scores if multioutput == "raw_values" else scores.mean()


def _checks(true: Array, errors: Array, weights: Array, **_: object) -> list[Check]:
    return [
        *weight_checks(weights),
        checks.usable_rows("y_true", true, weights),
        checks.usable_rows("y_pred", errors, weights),
    ]
