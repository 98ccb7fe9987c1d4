"""Landmark features, which make ``linear`` and ``logistic`` kernel methods.

Each feature is a row's similarity to one landmark, ``exp(-gamma |x - landmark|^2)``.

>>> from jaxml.models import landmarks
>>> fit = landmarks.fit([[0, 4, -1]], sigma=2)
>>> print(f"{landmarks.transform(fit.params, [[1, 2, 1]])[0, 0]:.6f}")
0.324652
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.fit import Fit, nan_where, report, stored
from jaxml.core.inputs import (
    Data,
    as_count,
    as_key,
    as_matrix,
    as_numbers,
    as_training_data,
    cast,
    refuse_stacked,
)
from jaxml.core.kernels import Kernel, as_width, gamma_of, width_checks
from jaxml.core.pairs import query_map

__all__ = ["STATIC_OPTIONS", "Params", "fit", "transform"]

STATIC_OPTIONS = ("k",)


@container("landmarks.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """Landmarks.

    Attributes:
        landmarks: Shape ``(k, d)``.
        gamma: A scalar.
        active: Shape ``(k,)``: 1, or 0 for a row of weight 0, whose feature is always 0.
    """

    landmarks: Array
    gamma: Array
    active: Array


def fit(
    X: Any,
    *,
    weights: Any = None,
    gamma: Any = None,
    sigma: Any = None,
    k: int | None = None,
    key: Array | None = None,
) -> Fit[Params]:
    """Take all the rows as landmarks, or a sample of them.

    Args:
        X: Shape ``(n, d)``. Scale the columns first, as distances mix them.
        weights: Shape ``(n,)``: each row's chance in a sample. No row is taken twice.
        gamma, sigma: Either one: ``gamma = 1 / (2 sigma^2)``. By default ``gamma`` is one over the
            sum of the columns' variances.
        k, key: The size of a sample, and its seed.
    """
    data = as_training_data(X, None, weights)
    width = as_width(gamma, sigma, data.X.dtype)
    if k is not None and (k := as_count("k", k, 1)) > len(data.X):
        raise ValueError(f"k is {k}, but X has only {len(data.X)} rows.")
    result = _fit(data, width, None if k is None else as_key(key), k)
    return report("landmarks.fit", result, lambda: checks.explain(_checks(data, width), X))


def transform(params: Params, X: Any) -> Array:
    """Each row's similarity to each landmark, shape ``(n, k)``."""
    params = jax.tree.map(lambda leaf: as_numbers("params", leaf), params)
    refuse_stacked(params.landmarks.ndim == 2, landmarks=params.landmarks)
    rows = as_matrix(X, params.landmarks, params.landmarks.shape[1])
    params = jax.tree.map(lambda leaf: cast(leaf, rows.dtype), params)
    return checks.run_checked(_transform, checks.new_rows, params, rows, table=X)


def _transform(params: Params, X: Array) -> Array:
    def features(x: Array) -> Array:
        squares = Kernel("rbf", params.gamma).raw(x, params.landmarks)
        return params.active * jnp.exp(-params.gamma * squares)

    known = checks.usable(X).all(axis=1, keepdims=True)
    return nan_where(~known, query_map(features, checks.clean(X), len(params.landmarks)))


@functools.partial(jax.jit, static_argnums=3)
def _fit(data: Data, width: dict[str, Array], key: Array | None, k: int | None) -> Fit[Params]:
    data = checks.opaque(data)
    X, weights, valid = checks.clean(data.X), data.weights, checks.passes(_checks(data, width))
    if k is not None and key is not None:
        luck = jax.random.gumbel(key, weights.shape, jnp.float32)
        picked = lax.top_k(jnp.log(lax.stop_gradient(weights)) + luck, k)[1]
        X, weights = X[picked], weights[picked]
    active = nan_where(~valid, (weights > 0).astype(X.dtype))
    return stored(Params(X, gamma_of(width, data), active), valid, X.dtype)


def _checks(data: Data, width: dict[str, Array]) -> list[checks.Check]:
    return [*checks.weighted_rows(data.X, data.weights), *width_checks(width)]
