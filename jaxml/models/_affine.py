"""What ``linear`` and ``logistic`` share: scores ``X @ coef + intercept``, and an L2 penalty."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.checks import Check, finite
from jaxml.core.fit import nan_where
from jaxml.core.inputs import Data, as_data, as_numbers, as_option, cast, refuse_stacked
from jaxml.core.linalg import einsum
from jaxml.core.rows import Rows, weigh


def as_params(params: Any, several: bool) -> Any:
    """One model's parameters as arrays. ``several`` says that it has more than one output."""
    coef, intercept = as_numbers("coef", params.coef), as_numbers("intercept", params.intercept)
    single = coef.ndim == 1 + several and intercept.shape == coef.shape[1:]
    refuse_stacked(single, coef=coef, intercept=intercept)
    return dataclasses.replace(params, coef=coef, intercept=intercept)


def as_scored(params: Any, X: Any, y: Any, weights: Any, lam: Any) -> tuple[Data, Array]:
    """The data and penalty for ``loss`` or ``gradient``."""
    data = as_data(X, as_numbers("y", y), weights, params.coef, len(params.coef))
    return data, as_option("lam", lam, data.X.dtype, len(params.coef))


def as_start(init: Any, kind: Any, shape: tuple[int, ...], dtype: Any, **static: Any) -> Any:
    """Parameters of this ``kind`` to descend from, whose ``coef`` has this shape."""
    if init is None:
        init = kind(np.zeros(shape), np.zeros(shape[1:]))
    if not isinstance(init, kind):
        raise ValueError(f"init must be this model's Params, such as a fit's, not {type(init)}.")
    if np.shape(init.coef) != shape:
        raise ValueError(f"init.coef has shape {np.shape(init.coef)}, but this fit needs {shape}.")
    init = as_params(init, len(shape) > 1)
    return kind(cast(init.coef, dtype), cast(init.intercept, dtype), **static)


def start_checks(start: Any) -> list[Check]:
    """The checks on ``init``."""
    return [finite("init.coef", start.coef), finite("init.intercept", start.intercept)]


def scores(params: Any, X: Array) -> Array:
    """``X @ coef + intercept``, with the rows last: the layout in which lanes stack for free."""
    return einsum("d...,nd->...n", params.coef, X) + params.intercept[..., None]


def objective(
    row_losses: Callable[[Array, Array], Array], params: Any, data: Data, lam: Array, valid: Array
) -> Array:
    """``J``, given the loss of each row as a function of its scores and its target."""
    rows = Rows.of(data)
    fit = rows.mean(lambda x, y, w: weigh(w, row_losses(scores(params, x), y)).sum())
    penalty = jnp.sum(rows.per_row(lam) * params.coef.T * params.coef.T) / 2
    return nan_where(~valid, fit + penalty)


def objective_gradient(
    residuals: Callable[[Array, Array], Array], params: Any, data: Data, lam: Array, valid: Array
) -> Any:
    """The gradient of ``J``, given the derivative of each row's loss with respect to its scores.

    By the chain rule it is ``(X.T @ (w r) + lam coef) / m`` and ``sum(w r) / m``.
    """
    rows = Rows.of(data)

    def block(x: Array, y: Array, w: Array) -> tuple[Array, Array]:
        r = weigh(w, residuals(scores(params, x), y))
        return einsum("...n,nd->...d", r, x), r.sum(axis=-1)

    coef, intercept = rows.mean(block)
    coef = (coef + rows.per_row(lam) * params.coef.T).T
    return nan_where(~valid, dataclasses.replace(params, coef=coef, intercept=intercept))
