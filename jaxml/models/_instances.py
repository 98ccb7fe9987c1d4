"""Predictions and errors of the models that give a vote or a mean for each row."""

import jax.numpy as jnp
from jax import Array

from jaxml.core.inputs import Data
from jaxml.core.rows import Rows
from jaxml.core.sums import long_sum


def decide(values: Array, n_classes: int | None) -> Array:
    """The class with the highest value, or -1 for NaN; for regression, the values."""
    if n_classes is None:
        return values
    unknown = jnp.isnan(values[:, 0])
    return jnp.where(unknown, -1, values.argmax(axis=1)).astype(jnp.int32)


def mean_error(predicted: Array, data: Data, n_classes: int | None) -> Array:
    """The error rate, or half the mean squared error. NaN if a weighted row has no prediction."""
    rows = Rows.of(data)
    # With the rows last, the weights broadcast against one target or several.
    differences = (predicted - rows.y).T
    weighted = data.weights != 0
    if n_classes is None:
        excused = jnp.isnan(predicted.T) & ~weighted
        errors = jnp.where(excused, 0, differences) ** 2 / 2
    else:
        if_unknown = jnp.where(weighted, jnp.nan, 0)
        errors = jnp.where(predicted < 0, if_unknown, differences != 0)
    return long_sum(rows.weights * errors.astype(rows.total.dtype)) / rows.total
