"""Deviances of the Tweedie family, for counts and amounts.

The textbook formulas subtract terms that grow with ``y``, which leaves nothing of a large count's
deviance in float32. These work from ``t = log(y / mean)`` instead. With ``a = 2 - power``, half a
row's deviance is ``mean**a * (t**2 / 2! + (1 + a) t**3 / 3! + (1 + a + a**2) t**4 / 4! + ...)``.
"""

import math
import numbers

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.checks import Check
from jaxml.core.inputs import cast
from jaxml.core.linalg import or_one, quotient
from jaxml.core.types import TableLike, VectorLike
from jaxml.metrics._inputs import holds_tracer, weight_checks
from jaxml.metrics._running import run_metric
from jaxml.metrics._sums import from_own_value, mean
from jaxml.metrics._values import mean_squared_error, r2_score, read_values

# The series is used while its argument is under this, where these many terms reach float64's limit.
_SERIES_RADIUS = 0.5
_SERIES_TERMS = 15


def mean_poisson_deviance(
    y_true: TableLike, y_pred: TableLike, *, sample_weight: VectorLike | None = None
) -> Array:
    """:func:`mean_tweedie_deviance` with a power of 1, for counts: shape ``()``."""
    return mean_tweedie_deviance(y_true, y_pred, sample_weight=sample_weight, power=1)


def mean_gamma_deviance(
    y_true: TableLike, y_pred: TableLike, *, sample_weight: VectorLike | None = None
) -> Array:
    """:func:`mean_tweedie_deviance` with a power of 2, for positive amounts: shape ``()``."""
    return mean_tweedie_deviance(y_true, y_pred, sample_weight=sample_weight, power=2)


def mean_tweedie_deviance(
    y_true: TableLike,
    y_pred: TableLike,
    *,
    sample_weight: VectorLike | None = None,
    power: float = 0,
) -> Array:
    """The mean deviance, over rows and targets, for a variance of ``mean**power``: shape ``()``.

    ``power`` is static, and at most 0 or at least 1. At 0 this is the mean squared error. At any
    other, ``y_pred`` must exceed 0. From 1 ``y_true`` must be at least 0, and from 2 above it.
    """
    power = _as_power(power)
    if power == 0:
        return mean_squared_error(y_true, y_pred, sample_weight=sample_weight)
    columns, weights = _read(y_true, y_pred, sample_weight)
    return run_metric(_mean_deviance, _checks, columns, weights, power=power)


def d2_tweedie_score(
    y_true: TableLike,
    y_pred: TableLike,
    *,
    sample_weight: VectorLike | None = None,
    power: float = 0,
) -> Array:
    """The share of the deviance about the mean that is explained, shape ``()``: R² at power 0.

    A constant target scores 1 if it is predicted exactly, and otherwise 0.
    """
    power = _as_power(power)
    if power == 0:
        return r2_score(y_true, y_pred, sample_weight=sample_weight)
    columns, weights = _read(y_true, y_pred, sample_weight)
    return run_metric(_d2, _d2_checks, columns, weights, power=power)


def _as_power(power: object) -> float:
    if holds_tracer(power):
        raise ValueError("power picks the formula, so it cannot be traced. Pass a Python number.")
    number = np.asarray(power).item() if getattr(power, "shape", None) == () else power
    if not isinstance(number, numbers.Real) or not math.isfinite(number) or 0 < float(number) < 1:
        raise ValueError(f"power must be a number that is at most 0 or at least 1, not {power!r}.")
    return float(number)


def _read(
    y_true: TableLike, y_pred: TableLike, sample_weight: VectorLike | None
) -> tuple[tuple[Array, ...], Array]:
    """The true and predicted values; the errors and the true values less one of them; weights."""
    true, predicted, shifted, errors, weights = read_values(y_true, y_pred, sample_weight)
    columns = (true, predicted, errors, shifted)
    return tuple(cast(x, weights.dtype).reshape(len(true), -1) for x in columns), weights


def _mean_deviance(
    true: Array, predicted: Array, errors: Array, shifted: Array, weights: Array, power: float
) -> Array:
    return _by_target(true, predicted, errors, weights, power).mean()


def _d2(
    true: Array, predicted: Array, errors: Array, shifted: Array, weights: Array, power: float
) -> Array:
    shifted = from_own_value(shifted, weights)
    null_errors = mean(shifted, weights) - shifted
    null = _by_target(true, mean(true, weights), null_errors, weights, power)
    deviance = _by_target(true, predicted, errors, weights, power)
    if_constant = jnp.where(deviance == 0, 1, 0)
    is_constant = mean(jnp.abs(shifted), weights) == 0
    return jnp.where(is_constant, if_constant, 1 - quotient(deviance, or_one(null))).mean()


def _by_target(true: Array, predicted: Array, errors: Array, weights: Array, power: float) -> Array:
    # A row of weight 0 may hold anything, which must reach neither a value nor a derivative.
    is_good = checks.usable(true) & checks.usable(predicted) & (predicted > 0)
    is_good &= _is_in_domain(true, power)
    true = jnp.where(is_good, true, 1)
    predicted = jnp.where(is_good, predicted, 1)
    errors = jnp.where(is_good, errors, 0)
    return 2 * mean(_half_deviance(true, predicted, errors, power), weights)


def _half_deviance(true: Array, predicted: Array, errors: Array, power: float) -> Array:
    a = 2 - power
    b = 1 - power
    is_positive = true > 0
    positive = jnp.where(is_positive, true, predicted)
    ratio = positive / predicted
    is_close = jnp.abs(errors) < predicted / 2
    from_errors = jnp.log1p(jnp.where(is_close, -errors / predicted, 0))
    t = jnp.where(is_close, from_errors, jnp.log(ratio))

    def growth(rate: float) -> Array:
        """``(ratio**rate - 1) / rate``, which is smooth through a rate of 0."""
        return jnp.expm1(rate * t) / rate if rate else t

    # Each form divides by whichever of a and b is further from 0.
    if abs(a) > abs(b):
        closed = (ratio * growth(b) - (ratio - 1)) / a
    else:
        closed = (growth(a) - (ratio - 1)) / b
    is_small = jnp.abs(t) * max(abs(a), 1) < _SERIES_RADIUS
    shape = jnp.where(is_small, _series(jnp.where(is_small, t, 0), a), closed)
    if power < 2:
        at_or_below_zero = 1 / a - true / predicted / b if power < 0 else 1 / a
        shape = jnp.where(is_positive, shape, at_or_below_zero)
    return predicted**a * shape


def _series(t: Array, a: float) -> Array:
    total = jnp.zeros_like(t)
    for term in reversed(range(_SERIES_TERMS)):
        powers_of_a = sum(a**exponent for exponent in range(term + 1))
        total = total * t + powers_of_a / math.factorial(term + 2)
    return total * t * t


def _is_in_domain(true: Array, power: float) -> Array:
    if power < 0:
        return jnp.ones_like(true, bool)
    return true >= 0 if power < 2 else true > 0


def _checks(
    true: Array, predicted: Array, errors: Array, shifted: Array, weights: Array, power: float
) -> list[Check]:
    least = "be at least 0" if power < 2 else "exceed 0"
    needs = f"for a deviance of power {power:g} it must"
    return [
        *weight_checks(weights),
        checks.usable_rows("y_true", true, weights),
        checks.usable_rows("y_pred", predicted, weights),
        checks.each_cell("y_true", true, _is_in_domain(true, power), weights, f"{needs} {least}"),
        checks.each_cell("y_pred", predicted, predicted > 0, weights, f"{needs} exceed 0"),
    ]


def _d2_checks(
    true: Array, predicted: Array, errors: Array, shifted: Array, weights: Array, power: float
) -> list[Check]:
    found = _checks(true, predicted, errors, shifted, weights, power)
    if power < 0:
        least = mean(true, weights).min()
        found.append(Check("the mean of y_true", least, least > 0, "D² needs it to exceed 0"))
    return found
