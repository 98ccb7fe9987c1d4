"""The best split of each node by each column, from histograms.

A histogram has the axes ``(bins, channels, nodes, columns)``, and its bin 0 holds the missing
cells. The channels are the classes' weights or, for regression, the weight and each target's sum.
They are integers, so sums are exact, ties are true ties, and a GPU repeats itself bit for bit.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core.devices import on_cpu
from jaxml.core.lanes import if_any_lane, select
from jaxml.core.linalg import epsilon, or_one

HEAVIEST = -1
_FEW_CHANNELS = 4


class Split(NamedTuple):
    """Each has the axes ``(nodes, columns)`` or, once a column is chosen, ``(nodes,)``.

    Attributes:
        gain: The fall in impurity; ``-inf`` if no split is allowed.
        spread: The entropy of the branches' sizes, by which the gain ratio divides.
        last_bin: The last that goes to a numeric split's first branch.
        missing: The branch for missing cells, or ``HEAVIEST`` if there were none.
    """

    gain: Array
    spread: Array
    last_bin: Array
    missing: Array


def bits(shares: Array) -> Array:
    """``-p log2 p``, the terms of an entropy."""
    return -shares * jnp.log2(or_one(shares))


def _of_channels(x: Array) -> Array:
    """Their sum. Written out, a few fuse with the work around them."""
    if x.shape[-3] > _FEW_CHANNELS:
        return x.sum(axis=-3, dtype=x.dtype)
    return functools.reduce(jnp.add, jnp.unstack(x, axis=-3))


def _running_sum(x: Array) -> Array:
    """``cumsum`` over the first axis, which a CPU does several times faster as a loop."""
    if not on_cpu():
        return jnp.cumsum(x, axis=0)
    return jax.lax.scan(lambda total, row: (total + row,) * 2, jnp.zeros_like(x[0]), x)[1]


class _Node(NamedTuple):
    """What a branch is compared with. ``least`` is the weight that a branch must have."""

    criterion: str
    total: Array
    least: Array

    def weight(self, sums: Array) -> Array:
        return sums[..., 0, :, :] if self.criterion == "variance" else _of_channels(sums)

    def share(self, x: Array) -> Array:
        return x.astype(self.least.dtype) / or_one(self.weight(self.total)).astype(self.least.dtype)

    def impurity(self, sums: Array) -> Array:
        """Times the branch's share of the node, and up to terms that all splits have in common."""
        size, shares = self.share(self.weight(sums)), self.share(sums)
        if self.criterion == "variance":
            offsets = shares / or_one(size)[..., None, :, :] - self.share(self.total)
            return -size * _of_channels(offsets[..., 1:, :, :] ** 2)
        if self.criterion == "gini":
            return -_of_channels(shares**2) / or_one(size)
        return _of_channels(bits(shares)) - bits(size)

    def allows(self, sums: Array) -> Array:
        return self.weight(sums).astype(self.least.dtype) >= jnp.maximum(self.least, 1)


def by_threshold(histogram: Array, criterion: str, least: Array) -> Split:
    """Two branches. Missing cells are tried in each."""
    missing, below = histogram[0], _running_sum(histogram[1:])
    node = _Node(criterion, below[-1] + missing, least)

    def best(left: Array, branch: Array) -> Split:
        right = node.total - left
        gains = node.impurity(node.total) - node.impurity(left) - node.impurity(right)
        allowed = node.allows(left) & node.allows(right) & (node.weight(below) > 0)
        gains = jnp.where(allowed, gains, -jnp.inf)
        place = first_best(gains, slack(gains.max(axis=0), criterion), axis=0)
        size = node.share(jnp.take_along_axis(node.weight(left), place[None], axis=0)[0])
        return Split(gains.max(axis=0), bits(size) + bits(1 - size), place + 1, branch)

    gaps = node.weight(missing) > 0
    plain = best(below, jnp.where(gaps, 1, HEAVIEST).astype(jnp.int32))

    def either() -> Split:
        other = best(below + missing, jnp.zeros_like(plain.missing))
        return select(other.gain > plain.gain + slack(other.gain, criterion), other, plain)

    return if_any_lane(gaps.any(), either, plain)


def by_category(histogram: Array, criterion: str, least: Array) -> Split:
    """A branch for each value. Missing cells count as the node's most common one."""
    node = _Node(criterion, histogram.sum(axis=0), least)
    common = node.weight(histogram[1:]).argmax(axis=0).astype(jnp.int32)
    is_common = jnp.arange(len(histogram) - 1)[:, None, None, None] == common
    branches = histogram[1:] + is_common * histogram[0]
    sizes = node.weight(branches)
    allowed = ((sizes > 0).sum(axis=0) > 1) & (node.allows(branches) | (sizes == 0)).all(axis=0)
    gain = node.impurity(node.total) - node.impurity(branches).sum(axis=0)
    spread = bits(node.share(sizes)).sum(axis=0)
    return Split(jnp.where(allowed, gain, -jnp.inf), spread, jnp.zeros_like(common), common)


def choose(splits: Split, criterion: str) -> tuple[Array, Split]:
    """Each node's column, and its split. Of equal gains, the first column's wins."""
    scores, doubt = splits.gain, slack(splits.gain.max(axis=1, keepdims=True), criterion)
    if criterion == "gain_ratio":
        # Quinlan's guard: a lopsided split has a high ratio for next to no gain.
        usual = jnp.mean(scores, axis=1, where=scores > -jnp.inf, keepdims=True)
        scores = jnp.where(scores >= usual - doubt, scores / or_one(splits.spread), -jnp.inf)
    column = first_best(scores, doubt, axis=1)
    return column, jax.tree.map(lambda x: x[jnp.arange(len(x)), column], splits)


def slack(gain: Array, criterion: str) -> Array:
    """How far rounding can move a gain."""
    size = jnp.maximum(gain, 0) if criterion == "variance" else jnp.ones_like(gain)
    return 8 * epsilon(gain) * size


def first_best(scores: Array, doubt: Array, axis: int) -> Array:
    """The first place within ``doubt`` of the highest score, by float reductions for speed."""
    places = jax.lax.broadcasted_iota(scores.dtype, scores.shape, axis)
    near = scores >= scores.max(axis=axis, keepdims=True) - doubt
    return jnp.where(near, places, scores.shape[axis] - 1).min(axis=axis).astype(jnp.int32)
