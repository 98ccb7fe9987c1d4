"""Pruning: by held-out error, by a cost for each leaf, or to a number of leaves."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.checks import clean
from jaxml.core.fixed_point import unit, whole
from jaxml.core.groups import group_sum
from jaxml.core.inputs import Data
from jaxml.core.lanes import while_any_lane
from jaxml.core.linalg import epsilon
from jaxml.core.rows import weigh
from jaxml.models.tree._nodes import LEAF, Params, descend, weighted_gains


def pruned(params: Params, data: Data) -> Params:
    """The smallest of the subtrees with least error on these rows."""
    return _keeping(params, _subtree_savings(params, _split_savings(params, data)) > 0)


def by_leaf_cost(params: Params, cost: Array) -> Params:
    """The smallest of the subtrees with least impurity plus ``cost`` for each leaf (CART's)."""
    gains = weighted_gains(params)
    added_leaves = jnp.maximum(params.n_children - 1, 0).astype(gains.dtype)
    # The margin prunes a subtree that only breaks even.
    charge = cost * (1 + 64 * epsilon(cost)) * added_leaves
    savings = jnp.where(added_leaves > 0, gains - charge, 0)
    return _keeping(params, (_subtree_savings(params, savings) > 0) | (cost == 0))


def best_first(params: Params, most_leaves: Array) -> Params:
    """What growth would have made by always splitting the leaf with the most weighted gain."""
    gains = weighted_gains(params)
    is_root = params.depth == 0

    def candidates(splits: Array, leaves: Array) -> Array:
        is_leaf = (is_root | splits[params.parent]) & ~splits
        has_room = leaves + params.n_children - 1 <= most_leaves
        return is_leaf & (params.feature != LEAF) & has_room

    def split_best(state: tuple[Array, Array]) -> tuple[Array, Array]:
        splits, leaves = state
        allowed = candidates(splits, leaves)
        best = jnp.where(allowed, gains, -1).argmax()
        added = jnp.where(allowed[best], params.n_children[best] - 1, 0)
        return splits.at[best].set(splits[best] | allowed[best]), leaves + added

    first = (jnp.zeros_like(is_root), jnp.int32(1))
    splits, _ = while_any_lane(lambda state: candidates(*state).any(), split_best, first)
    return _keeping(params, splits)


def _keeping(params: Params, splits: Array) -> Params:
    """With only these splits, and only those of them that the root still leads to."""
    reached = _reached(params, splits)
    still_splits = reached & splits
    return dataclasses.replace(
        params,
        feature=jnp.where(still_splits, params.feature, LEAF),
        n_children=jnp.where(still_splits, params.n_children, 0),
        gain=jnp.where(still_splits, params.gain, 0),
        weight=jnp.where(reached, params.weight, 0),
    )


def _split_savings(params: Params, data: Data) -> Array:
    """By how much each node's children err less than it does.

    Mistaken labels are weighed in integers, so that equal mistakes cancel exactly. Squared errors
    stay floats, as no one unit suits both the root and the leaves.
    """
    y = clean(data.y)
    commonest = params.value.argmax(axis=-1)
    whole_weights = whole(unit(data.weights.sum()) * data.weights)

    def errors(node: Array) -> Array:
        if params.n_classes is not None:
            return jnp.where(commonest[node] != y, whole_weights, 0)
        residuals = (params.value[node] - y).reshape(len(y), -1)
        return weigh(data.weights, jnp.sum(residuals**2, axis=1))

    def add_saving(savings: Array, node: Array, below: Array) -> Array:
        saved = jnp.where(below != node, errors(node) - errors(below), 0)
        return _added_at(savings, node, saved)

    dtype = data.weights.dtype if params.n_classes is None else whole_weights.dtype
    _, savings = descend(params, data.X, add_saving, jnp.zeros_like(params.weight, dtype))
    return savings


def _added_at(savings: Array, nodes: Array, amounts: Array) -> Array:
    if jnp.issubdtype(savings.dtype, jnp.integer):
        return savings.at[nodes].add(amounts)
    return savings + group_sum(amounts[:, None].astype(savings.dtype), nodes, len(savings))[:, 0]


def _subtree_savings(params: Params, savings: Array) -> Array:
    """What each split saves together with the best pruning of all below it."""

    def below_root(state: tuple[Array, Array]) -> Array:
        depth, _ = state
        return depth > 0

    def pass_up(state: tuple[Array, Array]) -> tuple[Array, Array]:
        depth, savings = state
        # A lane that has reached its root goes on stepping while others are deeper.
        on_level = (params.depth == depth) & (depth > 0)
        passed = jnp.where(on_level, jnp.maximum(savings, 0), 0)
        return depth - 1, _added_at(savings, params.parent, passed)

    _, savings = while_any_lane(below_root, pass_up, (params.depth.max(), savings))
    return savings


def _reached(params: Params, splits: Array) -> Array:
    """The nodes whose every ancestor still ``splits``."""

    def pass_down(_: Array, reached: Array) -> Array:
        parent_splits = (reached & splits)[params.parent]
        return reached & ((params.depth == 0) | parent_splits)

    return lax.fori_loop(0, params.depth.max(), pass_down, params.weight != 0)
