"""Reduced-error pruning."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.checks import clean
from jaxml.core.fixed_point import unit, whole
from jaxml.core.inputs import Data
from jaxml.core.lanes import while_any_lane
from jaxml.core.rows import weigh
from jaxml.models.tree._nodes import LEAF, Params, walk


def pruned(params: Params, data: Data) -> Params:
    """The smallest of the subtrees with least error on these rows."""
    y, winners = clean(data.y), params.value.argmax(axis=-1)

    def errors(node: Array) -> Array:
        if params.n_classes:
            return data.weights * (winners[node] != y)
        return weigh(data.weights, jnp.sum((params.value[node] - y).reshape(len(y), -1) ** 2, 1))

    # In integers, so that a split which changes nothing is worth exactly 0.
    at_root = errors(jnp.zeros(len(y), jnp.int32))
    _, worst = walk(params, data.X, lambda most, _, to: jnp.maximum(most, errors(to)), at_root)
    scale = unit(worst.sum())

    def credit(worth: Array, node: Array, below: Array) -> Array:
        return worth.at[node].add(whole(scale * errors(node)) - whole(scale * errors(below)))

    _, worth = walk(params, data.X, credit, whole(jnp.zeros_like(params.weight)))

    def carry_up(state: tuple[Array, Array]) -> tuple[Array, Array]:
        depth, worth = state
        passed = jnp.where((params.depth == depth) & (depth > 0), jnp.maximum(worth, 0), 0)
        return depth - 1, worth.at[params.parent].add(passed)

    deepest = params.depth.max()
    kept = while_any_lane(lambda state: state[0] > 0, carry_up, (deepest, worth))[1] > 0

    def carry_down(_: Array, reached: Array) -> Array:
        return reached & ((params.depth == 0) | (reached & kept)[params.parent])

    reached = lax.fori_loop(0, deepest, carry_down, params.weight != 0)
    inner = reached & kept
    return dataclasses.replace(
        params,
        feature=jnp.where(inner, params.feature, LEAF),
        n_children=jnp.where(inner, params.n_children, 0),
        gain=jnp.where(inner, params.gain, 0),
        weight=jnp.where(reached, params.weight, 0),
    )
