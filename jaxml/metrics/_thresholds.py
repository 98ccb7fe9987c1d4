"""The positives above every threshold, and the areas and best point that follow from them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core.linalg import or_one
from jaxml.core.sums import long_sum
from jaxml.metrics._inputs import library_of
from jaxml.metrics._sums import class_sums, f_measure


class Counts(NamedTuple):
    """The weight of true and false positives at falling thresholds, and the row that sets each."""

    true_positives: Array
    false_positives: Array
    rows: Array

    @property
    def is_new(self) -> Array:
        """Tied rows and rows that are not counted, such as padding, repeat another row's point."""
        return library_of(self.rows).diff(self.rows, prepend=-1) != 0

    def steps(self, from_start: Array) -> Array:
        """The change at each point, in values that have one more entry before the first point."""
        # At a repeated point the derivative is 0 but for rounding, which a long tie would add up.
        return jnp.where(self.is_new, jnp.diff(from_start), 0)


def rates(positives: Array) -> Array:
    """Rising counts as shares of the last, after a first point at 0."""
    with np.errstate(invalid="ignore"):
        return library_of(positives).pad(positives / positives[-1], (1, 0))


def count_positives(
    true: Array, scores: Array, weights: Array, *, every_score: bool = False
) -> Counts:
    """At each score with weight, or at ``every_score``, as a derivative at weight 0 needs."""
    # The order does not depend on the weights, so lanes that differ only in them share it.
    order = jnp.argsort(-scores, stable=False).astype(jnp.int32)
    scores = scores[order]
    weights = weights[order]
    is_positive = true[order] == 1

    # Each row takes the point of the last counted row that scores at least as much.
    places = jnp.arange(len(scores), dtype=jnp.int32)
    ends_a_tie = (scores != jnp.roll(scores, -1)).at[-1].set(True)
    end_of_tie = lax.cummin(jnp.where(ends_a_tie, places, len(scores)), reverse=True)
    is_counted = ~jnp.isnan(scores) if every_score else weights > 0
    last_counted = lax.cummax(jnp.where(is_counted, places, -1))
    point = last_counted[end_of_tie]
    # A row that outscores all that are counted takes the first point.
    first_point = point[(point >= 0).argmax()]
    point = jnp.where(point < 0, first_point, point)

    true_positives = jnp.cumsum(jnp.where(is_positive, weights, 0))
    false_positives = jnp.cumsum(jnp.where(is_positive, 0, weights))
    return Counts(true_positives[point], false_positives[point], order[point])


def _areas(true: Array, scores: Array, weights: Array, area: Callable[[Counts], Array]) -> Array:
    """One for each column of scores."""
    if scores.ndim == 1:
        return area(count_positives(true, scores, weights, every_score=True))

    def of_class(column: Array, own_scores: Array) -> Array:
        return _areas((true == column).astype(jnp.int32), own_scores, weights, area)

    return jax.vmap(of_class)(jnp.arange(scores.shape[1]), scores.T)


def area_against_rest(
    true: Array,
    scores: Array,
    weights: Array,
    is_pair: Array,
    average: str | None,
    max_fpr: Array | None,
) -> Array:
    area = functools.partial(_roc_area, max_fpr=max_fpr)
    if scores.ndim == 1:
        return _areas(true, scores, weights, area)
    classes = scores.shape[1]
    if average == "micro":
        is_own = (true[:, None] == jnp.arange(classes)).astype(jnp.int32)
        return _areas(is_own.ravel(), scores.ravel(), jnp.repeat(weights, classes), area)
    areas = _areas(true, scores, weights, area)
    if average is None:
        return areas
    mean = areas.mean()
    if average == "weighted":
        sizes = class_sums(true, weights, classes)
        mean = jnp.sum(sizes * areas, where=sizes > 0) / sizes.sum()
    # The first of two probabilities adds nothing but the ties that rounding makes near 1.
    return jnp.where(is_pair, areas[-1], mean)


def area_in_pairs(true: Array, scores: Array, weights: Array, average: str) -> Array:
    """The mean over each class against each other (Hand and Till, 2001)."""
    classes = jnp.arange(scores.shape[1])

    def against_each(own: Array) -> Array:
        def against(other: Array) -> Array:
            of_pair = jnp.where((true == own) | (true == other), weights, 0)
            return _areas((true == own).astype(jnp.int32), scores[:, own], of_pair, _roc_area)

        return jax.vmap(against)(classes)

    areas = lax.map(against_each, classes)
    sizes = class_sums(true, weights, len(classes))
    occur = (sizes[:, None] > 0) & (sizes > 0) & (classes[:, None] != classes)
    shares = sizes[:, None] + sizes if average == "weighted" else jnp.ones_like(areas)
    return jnp.sum(shares * areas, where=occur) / jnp.sum(shares, where=occur)


def mean_step_area(true: Array, scores: Array, weights: Array) -> Array:
    return _areas(true, scores, weights, _step_area).mean()


def _roc_area(counts: Counts, max_fpr: Array | None = None) -> Array:
    found = rates(counts.true_positives)
    false_alarms = rates(counts.false_positives)
    if max_fpr is None:
        return long_sum(counts.steps(false_alarms) * (found[:-1] + found[1:]) / 2)
    # Each segment of the curve counts as far as it lies under the limit.
    widths = counts.steps(jnp.minimum(false_alarms, max_fpr))
    is_whole = false_alarms[1:] <= max_fpr
    shares = jnp.where(is_whole, 1, widths / or_one(jnp.diff(false_alarms)))
    rises = jnp.diff(found) * shares
    area = long_sum(widths * (found[:-1] + rises / 2))
    by_chance = max_fpr**2 / 2
    return (1 + (area - by_chance) / (max_fpr - by_chance)) / 2


def _step_area(counts: Counts) -> Array:
    true_positives, false_positives, _ = counts
    gains = counts.steps(jnp.pad(true_positives, (1, 0)))
    predicted = true_positives + false_positives
    precision = jnp.where(predicted > 0, true_positives / or_one(predicted), 1)
    return long_sum(gains * precision) / or_one(true_positives[-1])


def best_f_score(true: Array, scores: Array, weights: Array, beta: Array) -> tuple[Array, Array]:
    true_positives, false_positives, rows = count_positives(true, scores, weights)
    predicted = true_positives + false_positives
    f_scores = f_measure(true_positives, predicted, true_positives[-1], beta, 0)
    return rows[f_scores.argmax()], f_scores.max()
