"""A tree as arrays with an entry for each node, and the way from the root to a leaf."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import padding, programs
from jaxml.core.containers import STATIC, ColumnTable, Learned, container
from jaxml.core.groups import group_sum
from jaxml.core.inputs import refuse_stacked
from jaxml.core.lanes import while_any_lane
from jaxml.core.linalg import or_one
from jaxml.core.types import Counts
from jaxml.models.tree._config import most_nodes

T = TypeVar("T")

LEAF = -1

# Longer arrays take too long to copy for each prediction.
_MOST_PADDED_NODES = 2**16


@container("tree.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """The nodes, level by level from the root. An entry of weight 0 is unused.

    Attributes:
        feature: The column that a node tests, or -1 for a leaf.
        threshold: A numeric value at or under it goes to the first child.
        first_child, n_children: Children are adjacent.
        missing_child: Where a missing cell goes.
        parent, depth: The root's are 0.
        branch: The category that leads here, or 0 and 1 for the two sides of a threshold.
        value: The classes' shares, or the mean target.
        weight: The training weight that reached it.
        gain: The fall in impurity from its split.
        n_categories, n_classes: As given to ``fit``; the latter is None for regression.
    """

    feature: Array
    threshold: Array
    first_child: Array
    n_children: Array
    missing_child: Array
    parent: Array
    depth: Array
    branch: Array
    value: Array
    weight: Array
    gain: Array
    n_categories: Counts = dataclasses.field(metadata=STATIC)
    n_classes: int | None = dataclasses.field(metadata=STATIC)

    def by_column(self) -> ColumnTable:
        shares = np.asarray(importances(self))
        return ColumnTable(self.column_names, ["importance"], shares[:, None])


def refuse_unless_single(params: Params) -> None:
    """Refuse parameters that are not those of one tree."""
    refuse_stacked(params.feature.ndim == 1, feature=params.feature)


def in_bucket(params: Params) -> Params:
    """The same tree, in arrays of a length that many trees share."""
    length = len(params.feature)
    if length <= _MOST_PADDED_NODES:
        rows = length // 2 + 1
        return resized(params, most_nodes(padding.bucket(rows)))
    # Cutting unused entries copies nothing. Keeping four leading bits cuts at most an eighth.
    step = 2 ** (length.bit_length() - 4)
    shorter = length - length % step
    if np.asarray(params.weight)[shorter:].any():
        return params
    return resized(params, shorter)


def resized(params: Params, length: int) -> Params:
    """With unused entries added or dropped at the end, on the host."""
    if length <= len(params.feature):
        return padding.trim(params, length)
    longer = padding.pad(params, length, fill=0)
    return dataclasses.replace(longer, feature=padding.pad(params.feature, length, fill=LEAF))


def importances(params: Params) -> Array:
    """Each column's share of all the weighted gain."""
    if padding.can_pad(params):
        params = in_bucket(params)
    return programs.run(_importances, params)


def weighted_gains(params: Params) -> Array:
    """Each split's gain, times its node's share of all the weight."""
    return params.gain * (params.weight / params.weight[0])


def _importances(params: Params) -> Array:
    gains = weighted_gains(params)
    # A leaf has no gain, so it may count towards any column.
    columns = jnp.maximum(params.feature, 0)
    totals = group_sum(gains[:, None], columns, len(params.n_categories))[:, 0]
    return totals / or_one(totals.sum())


def final_nodes(params: Params, X: Array) -> Array:
    """Where each row stops: at a leaf, or where its category has no branch."""
    nodes, _ = descend(params, X, lambda *_: None, None)
    return nodes


def descend(
    params: Params, X: Array, visit: Callable[[T, Array, Array], T], state: T
) -> tuple[Array, T]:
    """The final nodes and state. ``visit(state, node, next node)`` must ignore rows that stay."""

    def any_moved(carry: tuple[Array, Array, T]) -> Array:
        moved, _, _ = carry
        return moved

    def step(carry: tuple[Array, Array, T]) -> tuple[Array, Array, T]:
        _, node, state = carry
        below = _next_nodes(params, X, node)
        return jnp.any(below != node), below, visit(state, node, below)

    root = jnp.zeros(len(X), jnp.int32)
    _, nodes, state = while_any_lane(any_moved, step, (jnp.array(True), root, state))
    return nodes, state


def _next_nodes(params: Params, X: Array, node: Array) -> Array:
    """Each row's child of its ``node``, or that node if it has none."""
    feature = params.feature[node]
    x = X[jnp.arange(len(X)), jnp.maximum(feature, 0)]
    side = (x > params.threshold[node]).astype(jnp.int32)
    child = params.first_child[node] + side
    if any(params.n_categories):
        is_numeric = jnp.asarray(np.equal(params.n_categories, 0))[feature]
        child = jnp.where(is_numeric, child, _child_by_category(params, node, x))
    child = jnp.where(jnp.isnan(x), params.missing_child[node], child)
    return jnp.where(feature == LEAF, node, child)


def _child_by_category(params: Params, node: Array, category: Array) -> Array:
    """A binary search of the children, which are in order of category."""
    child = params.first_child[node]
    last_child = child + params.n_children[node] - 1
    steps = (max(params.n_categories) - 1).bit_length()
    for step in reversed(range(steps)):
        further = jnp.minimum(child + 2**step, last_child)
        child = jnp.where(params.branch[further] <= category, further, child)
    return jnp.where(params.branch[child] == category, child, node)
