"""Scores for every threshold at once. ``y_true`` and ``y_score`` have the shape ``(n,)``.

A row is called positive when its score is at least the threshold. Traced, a curve has a point for
each row, and tied rows repeat theirs: the same line and area, in a fixed shape.

``labels`` gives the class of each column of scores. For one column it is ``[negative, positive]``,
and a ``pos_label`` that is passed overrides it.
"""

from collections.abc import Callable, Hashable
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.checks import Check
from jaxml.core.fit import nan_where
from jaxml.core.inputs import as_choice, as_numbers, as_option, cast, float_dtype
from jaxml.core.semantics import standard_promotion
from jaxml.core.types import PyTree, ScalarLike, TableLike, VectorLike
from jaxml.metrics._columns import DEFAULT_POSITIVE, Scored, as_score_columns, as_two_sides
from jaxml.metrics._inputs import (
    beta_check,
    holds_tracer,
    in_dtype,
    label_checks,
    library_of,
)
from jaxml.metrics._running import run_metric
from jaxml.metrics._thresholds import (
    area_against_rest,
    area_in_pairs,
    best_f_score,
    count_positives,
    mean_step_area,
    rates,
)

T = TypeVar("T")

# NumPy's arrays, unless the call is traced.
Curve: TypeAlias = tuple[Array, Array, Array]

# Float32 holds every rank up to this.
_MOST_RANKS = 2**24


def roc_curve(
    y_true: VectorLike,
    y_score: VectorLike,
    *,
    pos_label: Hashable = DEFAULT_POSITIVE,
    labels: VectorLike | None = None,
    sample_weight: VectorLike | None = None,
    drop_intermediate: bool = True,
) -> Curve:
    """False and true positive rates, and thresholds that fall from infinity; all ``(points,)``."""
    ranked = as_two_sides("y_score", y_true, y_score, sample_weight, labels, pos_label)
    true_positives, false_positives, thresholds = _points(ranked)
    library = library_of(thresholds)
    if drop_intermediate and library is np and len(thresholds) > 2:
        bends = (np.diff(true_positives, 2) != 0) | (np.diff(false_positives, 2) != 0)
        corners = np.pad(bends, 1, constant_values=True)
        true_positives = true_positives[corners]
        false_positives = false_positives[corners]
        thresholds = thresholds[corners]
    thresholds = library.pad(thresholds, (1, 0), constant_values=np.inf)
    return rates(false_positives), rates(true_positives), thresholds


def precision_recall_curve(
    y_true: VectorLike,
    y_score: VectorLike,
    *,
    pos_label: Hashable = DEFAULT_POSITIVE,
    labels: VectorLike | None = None,
    sample_weight: VectorLike | None = None,
    drop_intermediate: bool = False,
) -> Curve:
    """Precision and recall, of shape ``(points + 1,)``, at rising thresholds, of ``(points,)``."""
    ranked = as_two_sides("y_score", y_true, y_score, sample_weight, labels, pos_label)
    true_positives, false_positives, thresholds = _points(ranked)
    library = library_of(thresholds)
    if drop_intermediate and library is np and len(thresholds) > 2:
        # Of the points that have one recall, only the first and the last show in a plot.
        rises = np.diff(true_positives) != 0
        ends = np.pad(rises[:-1] | rises[1:], 1, constant_values=True)
        true_positives = true_positives[ends]
        false_positives = false_positives[ends]
        thresholds = thresholds[ends]
    precision = true_positives / (true_positives + false_positives)
    positives = true_positives[-1]
    # With no positive row to find, recall is 1.
    found = library.where(positives == 0, 1, true_positives)
    recall = found / found[-1]
    return library.append(precision[::-1], 1), library.append(recall[::-1], 0), thresholds[::-1]


def auc(x: VectorLike, y: VectorLike) -> Array:
    """The area under a curve, by trapezoids. Both are ``(points,)``, and ``x`` rises or falls."""
    across = as_numbers("x", x)
    up = as_numbers("y", y)
    if across.shape != up.shape or across.ndim != 1 or len(across) < 2:
        raise ValueError(f"x has shape {across.shape} and y {up.shape}: give two or more points.")
    dtype = float_dtype(across, up)
    columns = (in_dtype(across, dtype), in_dtype(up, dtype))
    return run_metric(_area, _monotonic, columns, cast(np.ones(len(across)), dtype))


def roc_auc_score(
    y_true: VectorLike,
    y_score: TableLike,
    *,
    sample_weight: VectorLike | None = None,
    multi_class: str = "ovr",
    labels: VectorLike | None = None,
    average: str | None = "macro",
    max_fpr: ScalarLike | None = None,
) -> Array:
    """The chance that a row of the later class outscores one of the other; NaN without both.

    Args:
        y_true, y_score: Shapes ``(n,)``, and ``(n,)`` or ``(n, classes)``.
        sample_weight, labels: As for the other scores.
        multi_class: Each class against the rest, ``"ovr"``, or against each other, ``"ovo"``.
        average: ``"macro"``, or ``"weighted"`` by the rows. Against the rest it may also be
            ``"micro"``, which ranks all scores together, or None for shape ``(classes,)``.
        max_fpr: For two classes, the area up to this false positive rate, scaled so that chance
            still gives 0.5 (McClish, 1989).
    """
    in_pairs = as_choice("multi_class", multi_class, ("ovr", "ovo", "raise")) == "ovo"
    ranked = _one_against_rest(y_true, y_score, sample_weight, labels, None)
    classes = ranked.scores.shape[1] if ranked.scores.ndim == 2 else 2
    if classes > 2 and multi_class == "raise":
        raise ValueError("for more than two classes, multi_class must be 'ovr' or 'ovo'.")
    if classes > 2 and max_fpr is not None:
        raise ValueError(f"max_fpr is for two classes, not {classes}.")
    in_pairs = in_pairs and classes > 2
    if average is not None or in_pairs:
        ways = ("macro", "weighted") if in_pairs else ("macro", "weighted", "micro")
        average = as_choice("average", average, ways)
    if average == "micro" and ranked.scores.size > _MOST_RANKS:
        ranked = ranked._replace(scores=in_dtype(ranked.scores, float_dtype(ranked.scores)))
    if in_pairs:
        return _run(area_in_pairs, ranked, average=average)
    if max_fpr is not None:
        max_fpr = as_option("max_fpr", max_fpr, ranked.weights.dtype)
    is_pair = _are_two_probabilities(ranked)
    return _run(area_against_rest, ranked, is_pair=is_pair, average=average, max_fpr=max_fpr)


def average_precision_score(
    y_true: VectorLike,
    y_score: TableLike,
    *,
    pos_label: Hashable = DEFAULT_POSITIVE,
    labels: VectorLike | None = None,
    sample_weight: VectorLike | None = None,
) -> Array:
    """The area under the precision-recall curve's steps.

    For ``y_score`` of shape ``(n, classes)``, it is the mean of each class against the rest.
    """
    ranked = _one_against_rest(y_true, y_score, sample_weight, labels, pos_label)
    return _run(mean_step_area, ranked)


def best_threshold(
    y_true: VectorLike,
    y_score: VectorLike,
    *,
    beta: ScalarLike = 1.0,
    pos_label: Hashable = DEFAULT_POSITIVE,
    labels: VectorLike | None = None,
    sample_weight: VectorLike | None = None,
) -> tuple[ScalarLike, Array]:
    """The threshold with the highest F-beta, the highest in a tie, and that F-beta: scalars.

    ``y_true`` and ``y_score`` have shape ``(n,)``.
    """
    ranked = as_two_sides("y_score", y_true, y_score, sample_weight, labels, pos_label)
    row, f_score = _run(best_f_score, ranked, beta=as_option("beta", beta, ranked.weights.dtype))
    if not holds_tracer(row):
        return np.asarray(ranked.scores)[int(row)], f_score
    with standard_promotion():
        threshold = jnp.asarray(ranked.scores)[row]
        threshold = threshold.astype(jnp.result_type(threshold, f_score))
        return nan_where(jnp.isnan(f_score), threshold), f_score


def _one_against_rest(
    y_true: VectorLike,
    y_score: TableLike,
    weights: VectorLike | None,
    labels: VectorLike | None,
    pos_label: Hashable,
) -> Scored:
    if as_numbers("y_score", y_score).ndim == 2:
        return as_score_columns("y_score", y_true, y_score, weights, labels)
    return as_two_sides("y_score", y_true, y_score, weights, labels, pos_label)


def _are_two_probabilities(ranked: Scored) -> Array:
    """Whether there are two columns, which sum to 1 in every row that has weight."""
    library = library_of(ranked.scores, ranked.weights)
    if ranked.scores.shape[1:] != (2,):
        return library.asarray(False)
    with np.errstate(all="ignore"):
        excess = library.abs(library.asarray(ranked.scores).sum(axis=1) - 1)
    return library.asarray(library.all(excess < 1e-5, where=library.asarray(ranked.weights) > 0))


def _run(function: Callable[..., T], ranked: Scored, **options: PyTree) -> T:
    columns = (ranked.true, _sort_keys(ranked.scores))
    # NaN sorts last, so padding changes neither the places of real rows nor how their sums round.
    return run_metric(function, _checks, columns, ranked.weights, fill=np.nan, **options)


def _sort_keys(scores: Array) -> Array:
    """Floats in the order of the scores. Where narrowing would tie some, they are ranks."""
    dtype = float_dtype(scores)
    if holds_tracer(scores) or np.can_cast(scores.dtype, dtype) or len(scores) > _MOST_RANKS:
        return in_dtype(scores, dtype)
    known = np.asarray(scores)
    if known.size <= _MOST_RANKS:
        ranks = np.unique_inverse(known).inverse_indices  # These also compare across columns.
    else:
        ranks = np.apply_along_axis(
            lambda column: np.unique_inverse(column).inverse_indices, 0, known
        )
    return cast(np.where(np.isnan(known), np.nan, ranks), dtype)


def _points(ranked: Scored) -> Curve:
    """True and false positives at falling thresholds, and those thresholds."""
    counts = _run(count_positives, ranked)
    if holds_tracer(*counts):
        thresholds = jnp.asarray(ranked.scores, counts.true_positives.dtype)[counts.rows]
        return counts.true_positives, counts.false_positives, thresholds
    counts = jax.device_get(counts)
    true_positives, false_positives, rows = counts
    is_new = counts.is_new
    known = np.asarray(ranked.scores)[rows[is_new]]
    thresholds = cast(known, np.result_type(known.dtype, np.inf))
    return true_positives[is_new], false_positives[is_new], thresholds


def _checks(
    true: Array,
    scores: Array,
    weights: Array,
    beta: Array | None = None,
    max_fpr: Array | None = None,
    **_: object,
) -> list[Check]:
    found = label_checks((true,), weights)
    found.append(checks.each_cell("y_score", scores, ~jnp.isnan(scores), weights, "give a number"))
    if beta is not None:
        found.append(beta_check(beta))
    if max_fpr is not None:
        is_rate = (max_fpr > 0) & (max_fpr <= 1)
        found.append(Check("max_fpr", max_fpr, is_rate, "it must be above 0 and at most 1"))
    return found


def _area(x: Array, y: Array, weights: Array) -> Array:
    trapezoids = jnp.diff(x) * (y[1:] + y[:-1]) / 2
    # Padding repeats the last point, which would add NaN if that is infinite.
    return jnp.sum(trapezoids, where=weights[1:] > 0) * _direction(x)


def _monotonic(x: Array, y: Array, weights: Array) -> list[Check]:
    onward = jnp.diff(x, prepend=x[:1]) * _direction(x) >= 0
    return [Check("x", x, onward | (weights == 0), "it must only rise, or only fall", "entry")]


def _direction(x: Array) -> Array:
    return jnp.where(x[-1] < x[0], -1, 1)
