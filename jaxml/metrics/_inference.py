"""How far a measured error can be trusted (Mitchell, chapter 5)."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import betainc, ndtri

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.inputs import as_choice, as_numbers, as_option, cast, float_dtype
from jaxml.core.linalg import or_one
from jaxml.metrics._classes import Codes
from jaxml.metrics._inputs import as_labels, label_checks, scored


@container("Interval")
@dataclasses.dataclass(frozen=True)
class Interval:
    """An estimate, and the ends of its confidence interval."""

    estimate: Array
    low: Array
    high: Array

    def __str__(self) -> str:
        return (
            repr(self)
            if self.low.ndim
            else f"{self.estimate:.3g} ({self.low:.3g} to {self.high:.3g})"
        )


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
    error: Any, n: Any, *, confidence: Any = 0.95, method: str = "wilson"
) -> Interval:
    """The interval around an error rate that was measured on ``n`` rows. Both are scalars.

    The result has three fields of shape ``()``.

    The ``"normal"`` approximation needs ``n error (1 - error)`` of 5 or more; Wilson's does not.

    >>> print(error_interval(12 / 40, 40, method="normal"))
    0.3 (0.158 to 0.442)
    """
    given = {"error": error, "n": n, "confidence": confidence}
    dtype = float_dtype(as_numbers("error", error))
    options = (as_option(name, x, dtype) for name, x in given.items())
    wilson = as_choice("method", method, ("wilson", "normal")) == "wilson"
    return scored(_of_rate, _rate_checks, *options, wilson=wilson)


def compare_errors(
    y_true: Any, first: Any, second: Any, *, sample_weight: Any = None, confidence: Any = 0.95
) -> Comparison:
    """Two classifiers' error rates on the same rows, by McNemar's exact test.

    The labels and both sets of predictions have the shape ``(n,)``. Weights count as repeats, and
    the interval is the paired normal approximation, which needs ten or so disagreements.

    >>> print(compare_errors([0] * 40, [1] * 12 + [0] * 28, [0] * 37 + [1] * 3))
    a difference of 0.225 (0.0485 to 0.401), p = 0.035
    """
    labels = as_labels({"y_true": y_true, "first": first, "second": second}, sample_weight)
    confidence = as_option("confidence", confidence, labels.weights.dtype)
    return scored(_mcnemar, _pair_checks, labels.codes, labels.weights, confidence)


def compare_scores(first: Any, second: Any, *, confidence: Any = 0.95) -> Comparison:
    """Two models' scores on the same folds or rows, both ``(n,)``, by the paired t test.

    Folds share training rows, so on them the test is somewhat too ready to see a difference.
    """
    first, second = as_numbers("first", first), as_numbers("second", second)
    if first.shape != second.shape or first.ndim != 1 or len(first) < 2:
        raise ValueError(f"shapes {first.shape} and {second.shape} are not two or more pairs.")
    dtype = float_dtype(first, second)
    differences = cast(1.0 * first - second, dtype)
    return scored(_paired_t, _t_checks, differences, as_option("confidence", confidence, dtype))


def _confidence_check(x: Array) -> checks.Check:
    return checks.Check("confidence", x, (x > 0) & (x < 1), "it must lie between 0 and 1")


def _rate_checks(error: Array, n: Array, confidence: Array) -> list[checks.Check]:
    rate = checks.Check("error", error, (error >= 0) & (error <= 1), "it must be from 0 to 1")
    return [rate, checks.positive("n", n), _confidence_check(confidence)]


def _of_rate(error: Array, n: Array, confidence: Array, wilson: bool) -> Interval:
    z = -ndtri((1 - confidence) / 2)
    pull = z**2 / n * wilson
    middle = (error + pull / 2) / (1 + pull)
    reach = z * jnp.sqrt((error * (1 - error) + pull / 4) / n) / (1 + pull)
    return Interval(error, jnp.clip(middle - reach, 0, error), jnp.clip(middle + reach, error, 1))


def _pair_checks(codes: Codes, weights: Array, confidence: Array) -> list[checks.Check]:
    return [*label_checks(codes, weights), _confidence_check(confidence)]


def _mcnemar(codes: Codes, weights: Array, confidence: Array) -> Comparison:
    wrong, n = [x != codes[0] for x in codes[1:]], weights.sum()
    first, second = (jnp.sum(weights * (own & ~other)) for own, other in (wrong, wrong[::-1]))
    difference, fewer, more = (first - second) / n, *jnp.sort(jnp.stack([first, second]))
    reach = -ndtri((1 - confidence) / 2) * jnp.sqrt(((first + second) / n - difference**2) / n)
    # Float32 loses the exact tail past a thousand rows, where the root of the deviance is normal.
    lean = jnp.maximum(more - fewer - 1, 0) / or_one(more + fewer)
    normal = lax.erfc(lean * jnp.sqrt((more + fewer) * (1 + lean**2 / 6) / 2))
    exact = jnp.where(more > fewer, 2 * betainc(or_one(more), fewer + 1, 0.5), 1)
    p_value = jnp.minimum(jnp.where(fewer > 500, normal, exact), 1)
    return Comparison(Interval(difference, difference - reach, difference + reach), p_value)


def _t_checks(differences: Array, confidence: Array) -> list[checks.Check]:
    return [checks.usable_rows("first - second", differences), _confidence_check(confidence)]


def _paired_t(differences: Array, confidence: Array) -> Comparison:
    freedom, average = len(differences) - 1, differences.mean()
    error = differences.std(ddof=1) / len(differences) ** 0.5

    def tails(t: Array) -> Array:
        if freedom < 200:
            return betainc(freedom / 2, 0.5, freedom / (freedom + t**2))
        # Wallace's normal approximation, as float32 loses the exact one.
        z = jnp.sqrt(freedom * jnp.log1p(t**2 / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
        return lax.erfc(z / 2**0.5)

    def halve(_: int, ends: Array) -> Array:
        middle = ends.mean()
        return ends.at[(tails(jnp.exp(middle)) < 1 - confidence).astype(int)].set(middle)

    reach = error * jnp.exp(lax.fori_loop(0, 60, halve, jnp.array([-20, 20], error.dtype))[0])
    p_value = jnp.where(average == 0, 1, tails(average / error))
    return Comparison(Interval(average, average - reach, average + reach), p_value)
