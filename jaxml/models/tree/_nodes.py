"""A tree as arrays with an entry for each node, and the way from a node to its child."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.containers import container
from jaxml.core.lanes import while_any_lane

T = TypeVar("T")

LEAF = -1
_STATIC = {"static": True}


@container("tree.Params")
@dataclasses.dataclass(frozen=True)
class Params:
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
    n_categories: tuple[int, ...] = dataclasses.field(metadata=_STATIC)
    n_classes: int | None = dataclasses.field(metadata=_STATIC)


def child(params: Params, X: Array, node: Array) -> Array:
    """Each row's next node; the same at a leaf, or where its category has no branch."""
    feature, first = params.feature[node], params.first_child[node]
    x = X[jnp.arange(len(X)), jnp.maximum(feature, 0)]
    found = first + (x > params.threshold[node])
    if any(params.n_categories):
        last, at = first + params.n_children[node] - 1, first
        for step in reversed(range((max(params.n_categories) - 1).bit_length())):
            further = jnp.minimum(at + 2**step, last)
            at = jnp.where(params.branch[further] <= x, further, at)
        numeric = jnp.asarray(np.equal(params.n_categories, 0))[feature]
        found = jnp.where(numeric, found, jnp.where(params.branch[at] == x, at, node))
    found = jnp.where(jnp.isnan(x), params.missing_child[node], found)
    return jnp.where(feature == LEAF, node, found)


def walk(
    params: Params, X: Array, visit: Callable[[T, Array, Array], T], state: T
) -> tuple[Array, T]:
    """Where each row stops. ``visit(state, node, next node)`` must ignore rows that stay."""

    def step(carry: tuple[Array, Array, T]) -> tuple[Array, Array, T]:
        _, node, state = carry
        below = child(params, X, node)
        return jnp.any(below != node), below, visit(state, node, below)

    start = (jnp.array(True), jnp.zeros(len(X), jnp.int32), state)
    return while_any_lane(lambda carry: carry[0], step, start)[1:]
