"""Scores for regression. ``y_true`` and ``y_pred`` have one shape, ``(n,)`` or ``(n, targets)``."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.inputs import as_choice, as_numbers, cast, float_dtype
from jaxml.core.linalg import or_one
from jaxml.metrics._inputs import as_weights, mean, scored, traced, weight_checks


def mean_squared_error(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: str = "uniform_average"
) -> Array:
    """The mean of ``(y_pred - y_true)**2``: a scalar, or ``(targets,)`` for ``"raw_values"``."""
    return _score("squared", y_true, y_pred, sample_weight, multioutput)


def mean_absolute_error(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: str = "uniform_average"
) -> Array:
    """The mean of ``|y_pred - y_true|``: a scalar, or ``(targets,)`` for ``"raw_values"``."""
    return _score("absolute", y_true, y_pred, sample_weight, multioutput)


def r2_score(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: str = "uniform_average"
) -> Array:
    """The share of the variance explained: a scalar, or ``(targets,)`` for ``"raw_values"``.

    A constant target scores 1 if it is predicted exactly, and otherwise 0.
    """
    return _score("r2", y_true, y_pred, sample_weight, multioutput)


def _score(kind: str, y_true: Any, y_pred: Any, weights: Any, multioutput: str) -> Array:
    each = as_choice("multioutput", multioutput, ("uniform_average", "raw_values")) == "raw_values"
    true, predicted = as_numbers("y_true", y_true), as_numbers("y_pred", y_pred)
    if true.shape != predicted.shape or true.ndim not in (1, 2):
        raise ValueError(
            f"y_true has shape {true.shape} and y_pred {predicted.shape}: both must be (rows,), "
            "or both (rows, targets)."
        )
    dtype = float_dtype(true, predicted)
    weights = as_weights(weights, len(true), dtype)
    if traced(true, predicted, weights):
        errors = cast(predicted, dtype) - cast(true, dtype)
    else:
        # Subtracted before they are narrowed, values with a large offset keep their digits.
        with np.errstate(all="ignore"):
            true = np.asarray(true, float)
            errors = np.asarray(predicted, float) - true
            true = true - np.nan_to_num(true[np.argmax(weights)], posinf=0, neginf=0)
    tables = (cast(x, dtype).reshape(len(true), -1) for x in (true, errors))
    return scored(_of_errors, _checks, *tables, weights, kind=kind, each=each)


def _checks(true: Array, errors: Array, weights: Array) -> list[checks.Check]:
    named = ("y_true", true), ("y_pred", errors)
    return [*weight_checks(weights), *(checks.usable_rows(*x, weights) for x in named)]


def _of_errors(true: Array, errors: Array, weights: Array, kind: str, each: bool) -> Array:
    def mean_square(x: Array) -> Array:
        return jnp.sum(weights * checks.clean(x).T ** 2, axis=1) / weights.sum()

    scores = mean(jnp.abs(errors), weights) if kind == "absolute" else mean_square(errors)
    if kind == "r2":
        moved = checks.clean(true) - true[weights.argmax()]
        variance = mean_square(moved - mean(moved, weights))
        scores = jnp.where(variance > 0, 1 - scores / or_one(variance), scores == 0)
    return scores if each else scores.mean()
