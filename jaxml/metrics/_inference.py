"""How far a measured error can be trusted (Mitchell, chapter 5)."""

import dataclasses
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import betainc, ndtri

from jaxml.core import checks
from jaxml.core.checks import Check
from jaxml.core.containers import container
from jaxml.core.inputs import as_choice, as_numbers, as_option, cast, float_dtype
from jaxml.core.linalg import or_one
from jaxml.core.semantics import standard_promotion
from jaxml.core.sums import long_sum
from jaxml.core.types import ScalarLike, VectorLike
from jaxml.metrics._inputs import Codes, as_weights, in_dtype, label_checks, on_host
from jaxml.metrics._pairs import as_predictions
from jaxml.metrics._running import run_metric, run_unpadded
from jaxml.metrics._sums import mean

T = TypeVar("T")

# From t and the degrees of freedom to the chance of a value further from 0.
_Tails: TypeAlias = Callable[[Array, Array], Array]

# Past this, float32 loses the exact tails of the t distribution.
_MOST_EXACT_PAIRS = 200


@container("Interval")
@dataclasses.dataclass(frozen=True)
class Interval:
    """An estimate, and the ends of its confidence interval."""

    estimate: Array
    low: Array
    high: Array

    def __str__(self) -> str:
        if self.low.ndim:
            return repr(self)
        return f"{self.estimate:.3g} ({self.low:.3g} to {self.high:.3g})"


@container("Comparison")
@dataclasses.dataclass(frozen=True)
class Comparison:
    """The first model's figure less the second's, and the two-sided p-value of no difference."""

    difference: Interval
    p_value: Array

    def __str__(self) -> str:
        if self.p_value.ndim:
            return repr(self)
        return f"a difference of {self.difference}, p = {self.p_value:.2g}"


def error_interval(
    error: ScalarLike, n: ScalarLike, *, confidence: ScalarLike = 0.95, method: str = "wilson"
) -> Interval:
    """The interval around an error rate that was measured on ``n`` rows. Both are scalars.

    The result has three fields of shape ``()``.

    The ``"normal"`` approximation needs ``n error (1 - error)`` of 5 or more; Wilson's does not.

    >>> print(error_interval(12 / 40, 40, method="normal"))
    0.3 (0.158 to 0.442)
    """
    dtype = float_dtype(as_numbers("error", error))
    method = as_choice("method", method, ("wilson", "normal"))
    return run_unpadded(
        _rate_interval,
        _rate_checks,
        as_option("error", error, dtype),
        as_option("n", n, dtype),
        as_option("confidence", confidence, dtype),
        method=method,
    )


def compare_errors(
    y_true: VectorLike,
    first: VectorLike,
    second: VectorLike,
    *,
    sample_weight: VectorLike | None = None,
    confidence: ScalarLike = 0.95,
    labels: VectorLike | None = None,
) -> Comparison:
    """Two classifiers' error rates on the same rows, by McNemar's exact test.

    The labels and both sets of predictions have the shape ``(n,)``. Weights count as repeats, and
    the interval is the paired normal approximation, which needs ten or so disagreements.
    ``labels`` lists every class that may occur.

    >>> print(compare_errors([0] * 40, [1] * 12 + [0] * 28, [0] * 37 + [1] * 3))
    a difference of 0.225 (0.0485 to 0.401), p = 0.035
    """
    found = as_predictions(
        {"y_true": y_true, "first": first, "second": second}, sample_weight, labels
    )
    confidence = as_option("confidence", confidence, found.weights.dtype)
    columns = (found.codes,)
    return run_metric(_mcnemar, _mcnemar_checks, columns, found.weights, confidence=confidence)


def compare_scores(
    first: VectorLike, second: VectorLike, *, confidence: ScalarLike = 0.95
) -> Comparison:
    """Two models' scores on the same folds or rows, both ``(n,)``, by the paired t test.

    Folds share training rows, so on them the test is somewhat too ready to see a difference.
    """
    first = on_host(as_numbers("first", first))
    second = on_host(as_numbers("second", second))
    if first.shape != second.shape or first.ndim != 1 or len(first) < 2:
        raise ValueError(f"shapes {first.shape} and {second.shape} are not two or more pairs.")
    dtype = float_dtype(first, second)
    with standard_promotion():
        # As floats, so that flags and unsigned integers subtract, but not yet narrowed.
        differences = cast(1.0 * first - second, dtype)
    return _run_t(_paired_t, _difference_checks, differences, confidence)


def mean_interval(scores: VectorLike, *, confidence: ScalarLike = 0.95) -> Interval:
    """The mean of the scores of some folds, of shape ``(folds,)``, and its t interval.

    Folds share training rows, so on them the interval is somewhat too narrow.

    >>> print(mean_interval([0.81, 0.86, 0.79, 0.84, 0.85]))
    0.83 (0.794 to 0.866)
    """
    values = as_numbers("scores", scores)
    if values.ndim != 1 or len(values) < 2:
        raise ValueError(f"scores has shape {values.shape}: give two or more, one for each fold.")
    return _run_t(_t_interval, _score_checks, in_dtype(values, float_dtype(values)), confidence)


def _run_t(
    function: Callable[..., T],
    conditions: Callable[..., list[Check]],
    values: Array,
    confidence: ScalarLike,
) -> T:
    return run_metric(
        function,
        conditions,
        (values,),
        as_weights(None, len(values), values.dtype),
        confidence=as_option("confidence", confidence, values.dtype),
        tails=_exact_t_tails if len(values) <= _MOST_EXACT_PAIRS else _approximate_t_tails,
    )


def _normal_quantile(confidence: Array) -> Array:
    return -ndtri((1 - confidence) / 2)


def _rate_interval(error: Array, n: Array, confidence: Array, method: str) -> Interval:
    z = _normal_quantile(confidence)
    # Wilson's interval is pulled towards one half. With no pull it is the normal one.
    pull = z**2 / n if method == "wilson" else 0
    middle = (error + pull / 2) / (1 + pull)
    margin = z * jnp.sqrt((error * (1 - error) + pull / 4) / n) / (1 + pull)
    return Interval(error, jnp.clip(middle - margin, 0, error), jnp.clip(middle + margin, error, 1))


def _mcnemar(codes: Codes, weights: Array, confidence: Array) -> Comparison:
    true, first, second = codes
    n = weights.sum()
    only_first_wrong = jnp.sum(weights, where=(first != true) & (second == true))
    only_second_wrong = jnp.sum(weights, where=(second != true) & (first == true))
    difference = (only_first_wrong - only_second_wrong) / n
    variance = ((only_first_wrong + only_second_wrong) / n - difference**2) / n
    margin = _normal_quantile(confidence) * jnp.sqrt(variance)
    interval = Interval(difference, difference - margin, difference + margin)
    return Comparison(interval, _sign_test(only_first_wrong, only_second_wrong))


def _sign_test(heads: Array, tails: Array) -> Array:
    """The chance that a fair coin gives a split at least this uneven."""
    fewer = jnp.minimum(heads, tails)
    more = jnp.maximum(heads, tails)
    exact = jnp.where(more > fewer, 2 * betainc(or_one(more), fewer + 1, 0.5), 1)
    # Float32 loses the exact tail past a thousand rows, where the root of the deviance is normal.
    imbalance = jnp.maximum(more - fewer - 1, 0) / or_one(more + fewer)
    normal = lax.erfc(imbalance * jnp.sqrt((more + fewer) * (1 + imbalance**2 / 6) / 2))
    return jnp.minimum(jnp.where(fewer > 500, normal, exact), 1)


def _paired_t(differences: Array, weights: Array, confidence: Array, tails: _Tails) -> Comparison:
    average, standard_error = _mean_and_error(differences, weights)
    freedom = weights.sum() - 1
    p_value = jnp.where(average == 0, 1, tails(average / standard_error, freedom))
    return Comparison(_t_interval(differences, weights, confidence, tails), p_value)


def _t_interval(scores: Array, weights: Array, confidence: Array, tails: _Tails) -> Interval:
    average, standard_error = _mean_and_error(scores, weights)
    margin = standard_error * _t_quantile(confidence, weights.sum() - 1, tails)
    return Interval(average, average - margin, average + margin)


def _mean_and_error(scores: Array, weights: Array) -> tuple[Array, Array]:
    count = weights.sum()
    average = mean(scores, weights)
    variance = long_sum(weights * (scores - average) ** 2) / (count - 1)
    return average, jnp.sqrt(variance) / jnp.sqrt(count)


def _t_quantile(confidence: Array, freedom: Array, tails: _Tails) -> Array:
    # JAX has no quantile of t, so it is found by bisection, on a logarithmic scale.
    def bisect(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = ends
        middle = (low + high) / 2
        too_far = tails(jnp.exp(middle), freedom) < 1 - confidence
        return jnp.where(too_far, low, middle), jnp.where(too_far, middle, high)

    widest = jnp.asarray(20, freedom.dtype)
    log_quantile, _ = lax.fori_loop(0, 60, bisect, (-widest, widest))
    return jnp.exp(log_quantile)


def _exact_t_tails(t: Array, freedom: Array) -> Array:
    return betainc(freedom / 2, 0.5, freedom / (freedom + t**2))


def _approximate_t_tails(t: Array, freedom: Array) -> Array:
    """Wallace's normal approximation."""
    z = jnp.sqrt(freedom * jnp.log1p(t**2 / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
    return lax.erfc(z / 2**0.5)


def _confidence_check(confidence: Array) -> Check:
    in_range = (confidence > 0) & (confidence < 1)
    return Check("confidence", confidence, in_range, "it must lie between 0 and 1")


def _rate_checks(error: Array, n: Array, confidence: Array, **_: object) -> list[Check]:
    rate = Check("error", error, (error >= 0) & (error <= 1), "it must be from 0 to 1")
    return [rate, checks.positive("n", n), _confidence_check(confidence)]


def _mcnemar_checks(codes: Codes, weights: Array, confidence: Array) -> list[Check]:
    return [*label_checks(codes, weights), _confidence_check(confidence)]


def _difference_checks(
    values: Array, weights: Array, confidence: Array, **_: object
) -> list[Check]:
    return [checks.usable_rows("first - second", values), _confidence_check(confidence)]


def _score_checks(values: Array, weights: Array, confidence: Array, **_: object) -> list[Check]:
    return [checks.usable_rows("scores", values), _confidence_check(confidence)]
