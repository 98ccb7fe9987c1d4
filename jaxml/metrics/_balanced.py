"""Scores of predicted classes that a large class cannot dominate."""

import jax.numpy as jnp
from jax import Array

from jaxml.core.linalg import or_one
from jaxml.core.types import VectorLike
from jaxml.metrics._inputs import Codes, label_checks
from jaxml.metrics._pairs import as_predictions
from jaxml.metrics._running import run_metric
from jaxml.metrics._sums import class_sums, mean, ratio


def balanced_accuracy_score(
    y_true: VectorLike,
    y_pred: VectorLike,
    *,
    sample_weight: VectorLike | None = None,
    adjusted: bool = False,
    labels: VectorLike | None = None,
    n_classes: int | None = None,
) -> Array:
    """The mean recall of the classes in ``y_true``, a scalar, for labels of shape ``(n,)``.

    ``adjusted`` moves it so that chance gives 0.
    Traced labels need ``n_classes``, or ``labels``, which lists every class that may occur.
    """
    pair = as_predictions({"y_true": y_true, "y_pred": y_pred}, sample_weight, labels, n_classes)
    return run_metric(
        _balanced_accuracy,
        label_checks,
        (pair.codes,),
        pair.weights,
        count=pair.count_classes("n_classes"),
        adjusted=bool(adjusted),
    )


def matthews_corrcoef(
    y_true: VectorLike,
    y_pred: VectorLike,
    *,
    sample_weight: VectorLike | None = None,
    labels: VectorLike | None = None,
    n_classes: int | None = None,
) -> Array:
    """The correlation of true and predicted classes, both ``(n,)``; 0 if either is constant.

    Traced labels need ``n_classes``, or ``labels``, which lists every class that may occur.
    """
    pair = as_predictions({"y_true": y_true, "y_pred": y_pred}, sample_weight, labels, n_classes)
    count = pair.count_classes("n_classes")
    return run_metric(_matthews, label_checks, (pair.codes,), pair.weights, count=count)


def _balanced_accuracy(codes: Codes, weights: Array, count: int, adjusted: bool) -> Array:
    true, predicted = codes
    found = class_sums(true, jnp.where(true == predicted, weights, 0), count)
    actual = class_sums(true, weights, count)
    occurs = (actual > 0).astype(weights.dtype)
    score = mean(ratio(found, actual, 0), occurs)
    if not adjusted:
        return score
    chance = 1 / occurs.sum()
    return (score - chance) / (1 - chance)


def _matthews(codes: Codes, weights: Array, count: int) -> Array:
    """Summed over each class against the rest, since the usual ``n^2 - sum(t^2)`` cancels."""
    true, predicted = codes
    right = jnp.where(true == predicted, weights, 0)
    wrong = jnp.where(true == predicted, 0, weights)
    # As shares of the total, whose products cannot overflow.
    total = weights.sum()
    true_positives = class_sums(true, right, count) / total
    false_negatives = class_sums(true, wrong, count) / total
    false_positives = class_sums(predicted, wrong, count) / total

    actual = true_positives + false_negatives
    called = true_positives + false_positives
    not_actual = _sum_of_others(actual)
    not_called = _sum_of_others(called)
    # Both differences are equal, and the one between smaller numbers keeps more digits.
    true_negatives = jnp.where(
        not_actual < not_called, not_actual - false_positives, not_called - false_negatives
    )

    covariance = jnp.sum(true_positives * true_negatives - false_positives * false_negatives)
    true_variance = jnp.sum(actual * not_actual)
    predicted_variance = jnp.sum(called * not_called)
    spread = jnp.sqrt(or_one(true_variance)) * jnp.sqrt(or_one(predicted_variance))
    both_vary = (true_variance > 0) & (predicted_variance > 0)
    return jnp.where(both_vary, jnp.clip(covariance / spread, -1, 1), 0)


def _sum_of_others(shares: Array) -> Array:
    """For each entry, the sum of the rest. Taking the largest from the total would cancel."""
    is_largest = jnp.arange(len(shares)) == shares.argmax()
    return jnp.where(is_largest, jnp.sum(shares, where=~is_largest), shares.sum() - shares)
