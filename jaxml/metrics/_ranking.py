"""Scores for every threshold at once. ``y_true`` and ``y_score`` have the shape ``(n,)``.

A row is called positive when its score is at least the threshold. Traced, a curve has a point for
each row, and tied rows repeat theirs: the same line and area, in a fixed shape.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.inputs import as_choice, as_numbers, as_option, cast, float_dtype
from jaxml.core.linalg import or_one
from jaxml.metrics._classes import Codes, as_columns, beta_check, f_measure, refuse_unless_binary
from jaxml.metrics._inputs import as_labels, label_checks, scored, traced


class _Counts(NamedTuple):
    """The weight of true and false positives at falling thresholds, and the row that sets each."""

    hits: Array
    alarms: Array
    rows: Array


def roc_curve(
    y_true: Any,
    y_score: Any,
    *,
    pos_label: Any = 1,
    sample_weight: Any = None,
    drop_intermediate: bool = True,
) -> tuple[Any, Any, Any]:
    """False and true positive rates, and thresholds that fall from infinity; all ``(points,)``."""
    (hits, alarms, _), thresholds, xp = _points(y_true, y_score, pos_label, sample_weight)
    if drop_intermediate and xp is np and len(hits) > 2:
        corners = np.r_[True, (np.diff(hits, 2) != 0) | (np.diff(alarms, 2) != 0), True]
        hits, alarms, thresholds = hits[corners], alarms[corners], thresholds[corners]
    with np.errstate(invalid="ignore"):
        false, true = (xp.pad(x / x[-1], (1, 0)) for x in (alarms, hits))
    return false, true, xp.pad(thresholds, (1, 0), constant_values=np.inf)


def precision_recall_curve(
    y_true: Any, y_score: Any, *, pos_label: Any = 1, sample_weight: Any = None
) -> tuple[Any, Any, Any]:
    """Precision and recall, of shape ``(points + 1,)``, at rising thresholds, of ``(points,)``."""
    (hits, alarms, _), thresholds, xp = _points(y_true, y_score, pos_label, sample_weight)
    none = hits[-1] == 0
    precision, recall = hits / (hits + alarms), (hits + none) / (hits[-1] + none)
    return xp.append(precision[::-1], 1), xp.append(recall[::-1], 0), thresholds[::-1]


def auc(x: Any, y: Any) -> Array:
    """The area under a curve, by trapezoids. Both are ``(points,)``, and ``x`` rises or falls."""
    x, y = as_numbers("x", x), as_numbers("y", y)
    if x.shape != y.shape or x.ndim != 1 or len(x) < 2:
        raise ValueError(f"x has shape {x.shape} and y {y.shape}: give two or more points.")
    return scored(_area, _monotonic, *(cast(each, float_dtype(x, y)) for each in (x, y)))


def roc_auc_score(
    y_true: Any, y_score: Any, *, sample_weight: Any = None, multi_class: str = "ovr"
) -> Array:
    """The chance that a row of the greater class outscores one of the other; NaN without both.

    For ``y_score`` of shape ``(n, classes)``, it is the mean of each class against the rest.
    """
    as_choice("multi_class", multi_class, ("ovr",))
    return _area_of(_roc_area, y_true, y_score, sample_weight, None)


def average_precision_score(
    y_true: Any, y_score: Any, *, pos_label: Any = 1, sample_weight: Any = None
) -> Array:
    """The area under the precision-recall curve's steps.

    For ``y_score`` of shape ``(n, classes)``, it is the mean of each class against the rest.
    """
    return _area_of(_step_area, y_true, y_score, sample_weight, pos_label)


def best_threshold(
    y_true: Any, y_score: Any, *, beta: Any = 1.0, pos_label: Any = 1, sample_weight: Any = None
) -> tuple[Any, Array]:
    """The threshold with the highest F-beta, the highest in a tie, and that F-beta: scalars.

    ``y_true`` and ``y_score`` have shape ``(n,)``.
    """
    codes, weights, scores = _binary(y_true, y_score, pos_label, sample_weight)
    beta = as_option("beta", beta, weights.dtype)
    row, value = scored(_best, _beta_checks, codes, weights, _keys(scores), beta)
    return (jnp.asarray(scores)[row] + 0 * value if traced(row) else np.asarray(scores)[row]), value


def _binary(y_true: Any, y_score: Any, pos_label: Any, weights: Any) -> tuple[Codes, Array, Any]:
    true = as_labels({"y_true": y_true}, weights, 2 if traced(y_true) else None)
    scores, classes = as_numbers("y_score", y_score), true.classes or ()
    if scores.shape != true.weights.shape:
        raise ValueError(
            f"y_score has shape {scores.shape}, not {true.weights.shape}. From predict_proba, "
            "take the positive class's column."
        )
    pos_label = classes[-1] if pos_label is None else pos_label
    refuse_unless_binary(true, pos_label, "Compare y_true with one of them")
    sides = np.array([*(label == pos_label for label in classes), -1], np.int32)
    return (jnp.asarray(sides)[true.codes[0]],), true.weights, scores


def _keys(scores: Any) -> Array:
    """In the order of the scores. Where narrowing would tie some, they are ranks."""
    dtype = float_dtype(scores)
    if traced(scores) or np.can_cast(scores.dtype, dtype) or len(scores) > 2**24:
        return cast(scores, dtype)
    ranks = np.apply_along_axis(lambda x: np.unique(x, return_inverse=True)[1], 0, scores)
    return cast(np.where(np.isnan(scores), np.nan, ranks), dtype)


def _points(y_true: Any, y_score: Any, pos_label: Any, weights: Any) -> tuple[_Counts, Any, Any]:
    codes, weights, scores = _binary(y_true, y_score, pos_label, weights)
    counts = scored(_counts, _score_checks, codes, weights, _keys(scores))
    if traced(*counts):
        return counts, jnp.asarray(scores, counts.hits.dtype)[counts.rows], jnp
    fresh = np.diff(counts.rows, prepend=-1) != 0
    counts = jax.tree.map(lambda x: np.asarray(x)[fresh], counts)
    return counts, np.asarray(scores)[counts.rows] * 1.0, np


def _area_of(area: Callable, y_true: Any, y_score: Any, weights: Any, pos_label: Any) -> Array:
    scores = as_numbers("y_score", y_score)
    if scores.ndim == 2:
        codes, weights, _ = as_columns(y_true, scores, weights)
    else:
        codes, weights, _ = _binary(y_true, scores, pos_label, weights)
    return scored(_mean_area, _score_checks, codes, weights, _keys(scores), area=area)


def _score_checks(codes: Codes, weights: Array, scores: Array) -> list[checks.Check]:
    numbers = checks.each_cell("y_score", scores, ~jnp.isnan(scores), weights, "give a number")
    return [*label_checks(codes, weights), numbers]


def _beta_checks(codes: Codes, weights: Array, scores: Array, beta: Array) -> list[checks.Check]:
    return [*_score_checks(codes, weights, scores), beta_check(beta)]


def _counts(codes: Codes, weights: Array, scores: Array) -> _Counts:
    n, places = len(scores), jnp.arange(len(scores), dtype=jnp.int32)
    # The order does not depend on the weights, so lanes that differ only in them share it.
    order = jnp.argsort(-scores, stable=False).astype(jnp.int32)
    scores, weights, positive = scores[order], weights[order], codes[0][order] == 1
    ends_a_run = (scores != jnp.roll(scores, -1)).at[-1].set(True)
    run_end = lax.cummin(jnp.where(ends_a_run, places, n), reverse=True)
    latest_live = lax.cummax(jnp.where(weights > 0, places, -1))
    point = latest_live[run_end]
    point = jnp.where(point < 0, point[(point >= 0).argmax()], point)
    hits, alarms = (jnp.cumsum(weights * side)[point] for side in (positive, ~positive))
    return _Counts(hits, alarms, order[point])


def _mean_area(codes: Codes, weights: Array, scores: Array, area: Callable) -> Array:
    if scores.ndim == 1:
        return area(_counts(codes, weights, scores))
    sides = (codes[0] == jnp.arange(scores.shape[1])[:, None]).astype(jnp.int32)
    return jax.vmap(lambda side, own: area(_counts((side,), weights, own)))(sides, scores.T).mean()


def _roc_area(counts: _Counts) -> Array:
    false, true = (jnp.pad(x / x[-1], (1, 0)) for x in (counts.alarms, counts.hits))
    return _area(false, true)


def _step_area(counts: _Counts) -> Array:
    hits, alarms, _ = counts
    return jnp.sum(jnp.diff(jnp.pad(hits, (1, 0))) * (hits / (hits + alarms))) / or_one(hits[-1])


def _area(x: Array, y: Array) -> Array:
    return jnp.trapezoid(y, x) * jnp.where(x[-1] < x[0], -1, 1)


def _monotonic(x: Array, y: Array) -> list[checks.Check]:
    ok = jnp.diff(x, prepend=x[:1]) * jnp.where(x[-1] < x[0], -1, 1) >= 0
    return [checks.Check("x", x, ok, "it must only rise, or only fall", "entry")]


def _best(codes: Codes, weights: Array, scores: Array, beta: Array) -> tuple[Array, Array]:
    hits, alarms, rows = _counts(codes, weights, scores)
    values = f_measure(hits, hits + alarms, hits[-1], beta, 0)
    return rows[values.argmax()], values.max()
