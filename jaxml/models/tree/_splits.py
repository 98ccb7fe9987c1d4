"""The best split of each node by each column, from histograms.

A histogram has the axes ``(bins, channels, nodes, columns)``, and its bin 0 holds the missing
cells. The channels are the classes' weights or, for regression, the weight and each target's sum.
They are integers, so sums are exact, ties are true ties, and a GPU repeats itself bit for bit.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxml.core.devices import on_cpu
from jaxml.core.lanes import any_lane, select
from jaxml.core.linalg import epsilon, or_one
from jaxml.core.types import PyTree

HEAVIEST = -1

_LEFT = 0
_RIGHT = 1
_CHANNEL_AXIS = -3
_MOST_WRITTEN_OUT = 10


class Split(NamedTuple):
    """Each has the axes ``(nodes, columns)`` or, once a column is chosen, ``(nodes,)``.

    Attributes:
        gain: The fall in impurity; ``-inf`` if no split is allowed.
        split_information: The entropy of the branches' sizes, by which the gain ratio divides.
        last_bin: The last that goes to a numeric split's first branch.
        missing: The branch for missing cells, or ``HEAVIEST`` if there were none.
    """

    gain: Array
    split_information: Array
    last_bin: Array
    missing: Array

    @classmethod
    def in_two(cls, gain: Array, left_share: Array, last_bin: Array, missing: Array) -> "Split":
        """At a threshold."""
        information = entropy_terms(left_share) + entropy_terms(1 - left_share)
        return cls(gain, information, last_bin, missing)


class RowLimit(NamedTuple):
    """The ``least`` rows in a branch, and their ``counts`` by bin, node and column."""

    least: Array
    counts: Array


class Parent(NamedTuple):
    """The node to split, against whose ``total`` sums and ``weight`` a branch is measured."""

    criterion: str
    total: Array
    weight: Array
    least_weight: Array

    @classmethod
    def of(cls, criterion: str, total: Array, least_weight: Array) -> "Parent":
        return cls(criterion, total, _weight_of(total, criterion), least_weight)

    def weight_of(self, sums: Array) -> Array:
        return _weight_of(sums, self.criterion)

    def share(self, amount: Array) -> Array:
        dtype = self.least_weight.dtype
        return amount.astype(dtype) / or_one(self.weight).astype(dtype)

    def impurity(self, sums: Array) -> Array:
        """Times the branch's share of the node, and up to terms that all splits have in common."""
        weight = self.weight_of(sums)
        if self.criterion != "variance":
            return self.impurity_of_terms(_sum_channels(self.class_terms(sums)), weight)
        size = self.share(weight)
        means = self.share(sums) / or_one(size)[..., None, :, :]
        offsets = means - self.share(self.total)
        return -size * _sum_channels(offsets[..., 1:, :, :] ** 2)

    def class_terms(self, class_weights: Array) -> Array:
        """What each class adds to the sum from which an impurity follows."""
        shares = self.share(class_weights)
        return shares**2 if self.criterion == "gini" else entropy_terms(shares)

    def impurity_of_terms(self, terms: Array, weight: Array) -> Array:
        """``impurity``, from the sum of the ``class_terms``."""
        size = self.share(weight)
        return -terms / or_one(size) if self.criterion == "gini" else terms - entropy_terms(size)

    def gain(self, left: Array, right: Array) -> Array:
        return self.impurity(self.total) - self.impurity(left) - self.impurity(right)

    def allows(self, weight: Array) -> Array:
        """Whether a branch is heavy enough. An empty one never is."""
        return weight.astype(self.least_weight.dtype) >= jnp.maximum(self.least_weight, 1)


def _weight_of(sums: Array, criterion: str) -> Array:
    return sums[..., 0, :, :] if criterion == "variance" else _sum_channels(sums)


def entropy_terms(shares: Array) -> Array:
    """``-p log2 p``, which is 0 where ``p`` is."""
    return -shares * jnp.log2(or_one(shares))


def by_threshold(
    histogram: Array, criterion: str, least_weight: Array, rows: RowLimit | None
) -> Split:
    """Two branches. Missing cells are tried in each."""
    _, channels, nodes, columns = histogram.shape
    if channels > _MOST_WRITTEN_OUT:
        return _best_thresholds(histogram, criterion, least_weight, rows)

    # A CPU vectorises only the last axis, so the nodes join the columns there.
    def in_one_line(x: Array) -> Array:
        return x.reshape(*x.shape[:-2], 1, nodes * columns)

    least_weight = in_one_line(jnp.broadcast_to(least_weight, (nodes, columns)))
    if rows is not None:
        rows = rows._replace(counts=in_one_line(rows.counts))
    splits = _best_thresholds(in_one_line(histogram), criterion, least_weight, rows)
    return jax.tree.map(lambda x: x.reshape(nodes, columns), splits)


def _best_thresholds(
    histogram: Array, criterion: str, least_weight: Array, rows: RowLimit | None
) -> Split:
    sums = _running_sum(histogram)
    missing = sums[0]
    parent = Parent.of(criterion, sums[-1], least_weight)

    def best(missing_go_left: Array, missing_branch: Array) -> Split:
        left = sums[1:] - jnp.where(missing_go_left, 0, missing)
        right = parent.total - left
        left_weight = parent.weight_of(left)
        allowed = parent.allows(left_weight) & parent.allows(parent.weight_of(right))
        # A threshold needs a known value under it.
        allowed &= left_weight > jnp.where(missing_go_left, parent.weight_of(missing), 0)
        if rows is not None:
            left_rows = _running_sum(rows.counts[1:])
            left_rows += jnp.where(missing_go_left, rows.counts[0], 0)
            right_rows = rows.counts.sum(axis=0, dtype=left_rows.dtype) - left_rows
            allowed &= jnp.minimum(left_rows, right_rows) >= rows.least
        gains = jnp.where(allowed, parent.gain(left, right), -jnp.inf)
        gain = gains.max(axis=0)
        place = _first_best(gains, slack(gain, criterion), axis=0)
        left_share = parent.share(jnp.take_along_axis(left_weight, place[None], axis=0)[0])
        return Split.in_two(gain, left_share, place + 1, missing_branch)

    has_missing = parent.weight_of(missing) > 0
    return better_side_for_missing(best, has_missing, criterion, least_weight.dtype)


def better_side_for_missing(
    best: Callable[[Array, Array], Split], has_missing: Array, criterion: str, dtype: DTypeLike
) -> Split:
    """From ``best(whether missing cells go left, the branch to record for them)``."""

    def try_side(attempt: Array, so_far: Split) -> Split:
        go_left = attempt == 1
        branch = jnp.where(has_missing, jnp.where(go_left, _LEFT, _RIGHT), HEAVIEST)
        found = best(go_left, branch.astype(jnp.int32))
        is_better = has_missing & (found.gain > so_far.gain + slack(found.gain, criterion))
        return select(~go_left | is_better, found, so_far)

    # As a loop, the search is compiled once for both sides.
    sides = jnp.where(any_lane(has_missing.any()), 2, 1)
    floats = jnp.zeros(has_missing.shape, dtype)
    integers = jnp.zeros(has_missing.shape, jnp.int32)
    return lax.fori_loop(0, sides, try_side, Split(floats, floats, integers, integers))


def by_category(
    histogram: Array, criterion: str, least_weight: Array, rows: RowLimit | None
) -> Split:
    """A branch for each value. Missing cells count as the node's most common one."""
    missing = histogram[0]
    known = histogram[1:]
    parent = Parent.of(criterion, histogram.sum(axis=0), least_weight)
    commonest = parent.weight_of(known).argmax(axis=0).astype(jnp.int32)
    is_commonest = jnp.arange(len(known))[:, None, None, None] == commonest
    branches = known + jnp.where(is_commonest, missing, 0)

    weights = parent.weight_of(branches)
    several_branches = (weights > 0).sum(axis=0) > 1
    heavy_enough = (parent.allows(weights) | (weights == 0)).all(axis=0)
    if rows is not None:
        in_branch = rows.counts[1:] + jnp.where(is_commonest[:, 0], rows.counts[0], 0)
        heavy_enough &= ((in_branch >= rows.least) | (in_branch == 0)).all(axis=0)
    gain = parent.impurity(parent.total) - parent.impurity(branches).sum(axis=0)
    return Split(
        gain=jnp.where(several_branches & heavy_enough, gain, -jnp.inf),
        split_information=entropy_terms(parent.share(weights)).sum(axis=0),
        last_bin=jnp.zeros_like(commonest),
        missing=commonest,
    )


def among_random_columns(splits: Split, nodes: Array, count: Array, key: PyTree) -> Split:
    """With only ``count`` of the columns that can split each node. Its number seeds the draw."""

    def draw(node: Array) -> Array:
        return jax.random.uniform(jax.random.fold_in(key, node), splits.gain.shape[1:], jnp.float32)

    draws = jnp.where(splits.gain > -jnp.inf, jax.vmap(draw)(nodes), jnp.inf)
    last_place = jnp.clip(count, 1, draws.shape[1]).astype(jnp.int32) - 1
    is_drawn = draws <= jnp.sort(draws, axis=1)[:, last_place, None]
    return splits._replace(gain=jnp.where(is_drawn, splits.gain, -jnp.inf))


def choose(splits: Split, criterion: str) -> tuple[Array, Split]:
    """Each node's column, and its split. Of equal gains, the first column's wins."""
    scores = splits.gain
    tolerance = slack(splits.gain.max(axis=1, keepdims=True), criterion)
    if criterion == "gain_ratio":
        # Quinlan's guard: a lopsided split has a high ratio for next to no gain.
        mean_gain = jnp.mean(splits.gain, axis=1, where=splits.gain > -jnp.inf, keepdims=True)
        ratios = splits.gain / or_one(splits.split_information)
        scores = jnp.where(splits.gain >= mean_gain - tolerance, ratios, -jnp.inf)
    column = _first_best(scores, tolerance, axis=1)
    nodes = jnp.arange(len(column))
    return column, jax.tree.map(lambda field: field[nodes, column], splits)


def slack(gain: Array, criterion: str) -> Array:
    """How far rounding can move a gain."""
    size = jnp.maximum(gain, 0) if criterion == "variance" else jnp.ones_like(gain)
    return 8 * epsilon(gain) * size


def _first_best(scores: Array, tolerance: Array, axis: int) -> Array:
    """The first place within ``tolerance`` of the highest score, by float reductions for speed."""
    places = lax.broadcasted_iota(scores.dtype, scores.shape, axis)
    near_best = scores >= scores.max(axis=axis, keepdims=True) - tolerance
    last_place = scores.shape[axis] - 1
    return jnp.where(near_best, places, last_place).min(axis=axis).astype(jnp.int32)


def _sum_channels(x: Array) -> Array:
    """Written out, a sum of a few fuses with the work around it."""
    if x.shape[_CHANNEL_AXIS] > _MOST_WRITTEN_OUT:
        return x.sum(axis=_CHANNEL_AXIS, dtype=x.dtype)
    return functools.reduce(jnp.add, jnp.unstack(x, axis=_CHANNEL_AXIS))


def _running_sum(x: Array) -> Array:
    """``cumsum`` over the first axis, which a CPU does several times faster as a loop."""
    if not on_cpu():
        return jnp.cumsum(x, axis=0)

    def add_in_place(place: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        total, sums = state
        total += lax.dynamic_slice_in_dim(sums, place, 1, allow_negative_indices=False)
        sums = lax.dynamic_update_slice_in_dim(sums, total, place, 0, allow_negative_indices=False)
        return total, sums

    _, sums = lax.fori_loop(1, len(x), add_in_place, (x[:1], x))
    return sums
