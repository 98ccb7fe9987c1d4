"""Whether the classes can be told apart perfectly, so that no optimum exists."""

import jax.numpy as jnp
from jax import Array

from jaxml.core.lanes import if_any_lane
from jaxml.models._engine.design import scores
from jaxml.models._engine.problem import Coefficients, Objective
from jaxml.models._likelihood import one_hot

# A row whose loss is under log 2, by a margin for rounding, is on the right side.
_RIGHT_SIDE = 0.69


def separates(objective: Objective, found: Coefficients, value: Array) -> Array:
    """Whether the unpenalised parameters alone put every row right."""
    rows = objective.rows
    is_free = objective.penalty.is_absent
    unpenalised = jnp.where(is_free, found.coef, 0)
    outputs = len(unpenalised)

    def weight_in_doubt(x: Array, y: Array, w: Array) -> Array:
        losses = objective.likelihood.terms(scores(unpenalised, found.intercept, x), y).loss
        return jnp.where(losses < _RIGHT_SIDE, 0, w).sum()

    def all_are_right() -> Array:
        return rows.mean(weight_in_doubt, width=outputs) == 0

    possible = jnp.isfinite(value) & (is_free.any() | (value < 1e-3))
    separable = if_any_lane(possible, all_are_right, jnp.array(False))
    if not objective.fit_intercept:
        return separable
    # A class with no rows is separated from the rest by its intercept alone, at any penalty.
    members = one_hot(rows.y, max(outputs, 2)) & (rows.weights > 0)
    lacks_a_class = jnp.isfinite(value) & ~members.any(axis=1).all()
    return separable | lacks_a_class
