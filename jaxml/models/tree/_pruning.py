"""Reduced-error pruning."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.checks import clean
from jaxml.core.fixed_point import unit, whole
from jaxml.core.inputs import Data
from jaxml.core.lanes import while_any_lane
from jaxml.core.rows import weigh
from jaxml.models.tree._nodes import LEAF, Params, descend


def pruned(params: Params, data: Data) -> Params:
    """The smallest of the subtrees with least error on these rows."""
    helps = _subtree_savings(params, _split_savings(params, data)) > 0
    reached = _reached(params, helps)
    still_splits = reached & helps
    return dataclasses.replace(
        params,
        feature=jnp.where(still_splits, params.feature, LEAF),
        n_children=jnp.where(still_splits, params.n_children, 0),
        gain=jnp.where(still_splits, params.gain, 0),
        weight=jnp.where(reached, params.weight, 0),
    )


def _split_savings(params: Params, data: Data) -> Array:
    """By how much each node's children err less than it does.

    It is in integers, so that a split which changes nothing saves exactly 0.
    """
    y = clean(data.y)
    commonest = params.value.argmax(axis=-1)

    def errors(node: Array) -> Array:
        if params.n_classes is not None:
            return jnp.where(commonest[node] != y, data.weights, 0)
        residuals = (params.value[node] - y).reshape(len(y), -1)
        return weigh(data.weights, jnp.sum(residuals**2, axis=1))

    def keep_worst(worst: Array, _: Array, below: Array) -> Array:
        return jnp.maximum(worst, errors(below))

    root = jnp.zeros(len(y), jnp.int32)
    _, worst = descend(params, data.X, keep_worst, errors(root))
    scale = unit(worst.sum())

    def add_saving(savings: Array, node: Array, below: Array) -> Array:
        saved = whole(scale * errors(node)) - whole(scale * errors(below))
        return savings.at[node].add(saved)

    _, savings = descend(params, data.X, add_saving, whole(jnp.zeros_like(params.weight)))
    return savings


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
        return depth - 1, savings.at[params.parent].add(passed)

    _, savings = while_any_lane(below_root, pass_up, (params.depth.max(), savings))
    return savings


def _reached(params: Params, splits: Array) -> Array:
    """The nodes whose every ancestor still ``splits``."""

    def pass_down(_: Array, reached: Array) -> Array:
        parent_splits = (reached & splits)[params.parent]
        return reached & ((params.depth == 0) | parent_splits)

    return lax.fori_loop(0, params.depth.max(), pass_down, params.weight != 0)
