"""Principal component analysis.

With ``r = x - mean`` and ``m = sum(w)``, the components ``C`` are the orthonormal rows that give
the least reconstruction error::

    J = sum_i w_i |r_i - r_i @ C.T @ C|^2 / m

They are the leading eigenvectors of the covariance, each with its largest entry positive.

>>> from jaxml.models import pca
>>> fit = pca.fit([[0, 0], [3, 4], [6, 8]], k=1)
>>> print(fit.params.components.round(3), f"{fit.params.variances[0]:.3f}")
[[0.6 0.8]] 25.000
"""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.fit import Fit, nan_where, report, stored
from jaxml.core.implicit import differentiable
from jaxml.core.inputs import (
    Data,
    as_count,
    as_data,
    as_flag,
    as_matrix,
    as_numbers,
    as_option,
    as_training_data,
    cast,
    refuse_stacked,
)
from jaxml.core.linalg import einsum, epsilon, matmul, or_one
from jaxml.core.rows import Rows, weigh
from jaxml.models.pca import _spectrum
from jaxml.models.pca._spectrum import Spectrum
from jaxml.stream.source import Source
from jaxml.stream.summary import summary_of

__all__ = [
    "STATIC_OPTIONS",
    "Params",
    "fit",
    "fit_stream",
    "gradient",
    "inverse_transform",
    "loss",
    "transform",
    "trim",
]

STATIC_OPTIONS = ("k", "whiten")


@container("pca.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """A projection.

    Attributes:
        components: Shape ``(k, d)``. Those past a share to ``retain`` are rows of zeros.
        mean: Shape ``(d,)``.
        variances: Along each component, shape ``(k,)``.
        whiten: Static: whether scores are scaled to unit variance.
    """

    components: Array
    mean: Array
    variances: Array
    whiten: bool = dataclasses.field(default=False, metadata={"static": True})


def transform(params: Params, X: Any) -> Array:
    """The scores ``(X - mean) @ components.T``, shape ``(n, k)``.

    Whitened, a component whose variance is only rounding has a score of 0.
    """
    return _apply(_transform, params, X, axis=1)


def inverse_transform(params: Params, X: Any) -> Array:
    """The rows, shape ``(n, d)``, that have the scores ``X`` of ``(n, k)``."""
    return _apply(_inverse_transform, params, X, axis=0)


def trim(params: Params) -> Params:
    """Without the components past the share retained. It changes shapes, so it cannot be traced.

    The ``components`` that are left have shape ``(kept, d)``.
    """
    components = checks.concrete(_as_params(params).components)
    if components is None:
        raise ValueError("trim changes shapes, so it cannot be traced. Call it on the result.")
    kept = np.s_[: np.count_nonzero(components.any(axis=1))]
    return Params(params.components[kept], params.mean, params.variances[kept], params.whiten)


def loss(params: Params, X: Any, *, weights: Any = None) -> Array:
    """The mean squared reconstruction error ``J``, a scalar.

    ``X`` has shape ``(n, d)``.
    """
    return checks.run_checked(_loss, _checks, *_scored(params, X, weights), table=X)


def gradient(params: Params, X: Any, *, weights: Any = None) -> Params:
    """The gradient of :func:`loss`, derived by hand and shaped like ``params``.

    With scores ``z = r @ C.T`` and errors ``e = r - z @ C``, it is the weighted mean of
    ``-2 (outer(z, e) + outer(C @ e, r))`` for ``C``, and of ``-2 (e - e @ C.T @ C)`` for ``mean``.
    """
    return checks.run_checked(_gradient, _checks, *_scored(params, X, weights), table=X)


def fit(
    X: Any,
    *,
    k: int | None = None,
    retain: Any = None,
    weights: Any = None,
    whiten: bool = False,
    ddof: Any = 1,
) -> Fit[Params]:
    """Find the principal components.

    Args:
        X: Shape ``(n, d)``. ``d`` may exceed ``n``. Columns are centred, but not scaled.
        k: The number of components; ``min(n, d)`` by default.
        retain: Keep only the fewest that hold this share of the variance. It is traced, so shapes
            stay as they are and the rest become zeros, which :func:`trim` removes.
        weights: Shape ``(n,)``. A weight of 2 is a repeated row, and of 0 a deleted one.
        whiten: Whether :func:`transform` scales the scores to unit variance.
        ddof: Variances are divided by ``m - ddof``.

    Returns:
        A fit that is differentiable with respect to ``X`` and ``weights``, where the kept variances
        are distinct. ``info`` holds ``"explained_variance_ratio"``, shape ``(k,)``, and
        ``"n_components"``, the number retained.
    """
    data = as_training_data(X, None, weights)
    k, options = _as_options(k, data.X.shape, data.X.dtype, retain, ddof)
    result = _fit(data, options, k, as_flag("whiten", whiten))
    return report("pca.fit", result, lambda: checks.explain(_fit_checks(data, options), X))


def fit_stream(
    X: Any,
    *,
    k: int | None = None,
    retain: Any = None,
    weights: Any = None,
    whiten: bool = False,
    ddof: Any = 1,
    checkpoint: str | os.PathLike | None = None,
) -> Fit[Params]:
    """The answer of :func:`fit`, from one pass over data that need not fit in memory.

    ``X``, or each batch of it, has shape ``(n, d)``.

    Args:
        X, weights: Tables such as ``np.memmap``; or ``X`` alone, an iterable of batches ``X`` or
            ``(X, None, weights)`` of any sizes.
        k, retain, whiten, ddof: As for :func:`fit`.
        checkpoint: A file in which to keep the progress, and from which to resume.
    """
    source, whiten = Source(X, None, weights, supervised=False), as_flag("whiten", whiten)
    dtype, d = source.first.data.X.dtype, source.first.data.X.shape[1]
    checks.explain(_as_options(k, (d, d), dtype, retain, ddof)[1].checks(np.inf))
    summary, n_rows = summary_of(source, True, checkpoint, model="pca")
    k, options = _as_options(k, (n_rows, d), dtype, retain, ddof)
    checks.explain(options.checks(summary.weight))
    R, mean, weight = (np.asarray(x, dtype) for x in (*summary.centred(), summary.weight))
    result = _of_triangle(R, mean, weight, options, k, whiten)
    return dataclasses.replace(result, info=result.info | {"n_rows": n_rows})


class _Options(NamedTuple):
    retain: Array | None
    ddof: Array

    def checks(self, weight: Any) -> list[checks.Check]:
        remedy = "it must be at least 0, and less than the sum of the weights. Try ddof=0"
        found = [checks.Check("ddof", self.ddof, (self.ddof >= 0) & (self.ddof < weight), remedy)]
        if (share := self.retain) is not None:
            remedy = "it must be a share above 0 and at most 1"
            found.append(checks.Check("retain", share, (share > 0) & (share <= 1), remedy))
        return found


def _gain(params: Params) -> Array:
    if not params.whiten:
        return jnp.ones_like(params.variances)
    # Rounding in a column is in proportion to that column's own spread.
    size = matmul(params.components**2, matmul(params.variances, params.components**2))
    real = params.variances > (16 * epsilon(size)) ** 2 * size
    return jnp.where(real, lax.rsqrt(or_one(params.variances)), 0)


def _transform(params: Params, X: Array) -> Array:
    return einsum("nd,kd->nk", X - params.mean, params.components) * _gain(params)


def _inverse_transform(params: Params, X: Array) -> Array:
    return matmul(X / or_one(_gain(params)), params.components) + params.mean


def _loss(params: Params, data: Data) -> Array:
    def block(r: Array, _: None, w: Array) -> Array:
        error = r - matmul(matmul(r, params.components.T), params.components)
        return weigh(w, jnp.sum(error**2, axis=1)).sum()

    value = Rows.of(data)._replace(shift=params.mean).mean(block)
    return nan_where(~checks.passes(_checks(params, data)), value)


def _gradient(params: Params, data: Data) -> Params:
    C = params.components

    def block(r: Array, _: None, w: Array) -> tuple[Array, Array]:
        z = matmul(r, C.T)
        e = w[:, None] * (r - matmul(z, C))
        return matmul(z.T, e) + matmul(matmul(C, e.T), r), e.sum(axis=0)

    by_components, e = Rows.of(data)._replace(shift=params.mean).mean(block)
    slopes = -2 * by_components, -2 * (e - matmul(matmul(C, e), C)), 0 * params.variances
    return nan_where(~checks.passes(_checks(params, data)), Params(*slopes, params.whiten))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _fit(data: Data, options: _Options, k: int, whiten: bool) -> Fit[Params]:
    frozen, limits = checks.opaque(lax.stop_gradient((data, options)))
    valid = checks.passes(_fit_checks(frozen, limits))
    found = _spectrum.of_rows(Rows.of(frozen), lambda values: _count(values, limits, k), valid)
    result = _result(found, frozen.weights.sum(), limits, k, whiten)

    def live(found: tuple[Spectrum, Array], inputs: tuple[Data, _Options]) -> Any:
        (spectrum, count), (data, options) = found, inputs
        components, values, mean, total = _spectrum.rebuild(spectrum, Rows.of(data), count, k)
        weight = data.weights.sum()
        params = Params(components, mean, values * weight / (weight - options.ddof), whiten)
        return params, total - values.sum(), values / total

    ratio, count = result.info["explained_variance_ratio"], result.info["n_components"]
    answer = nan_where(~valid, (result.params, result.loss, ratio))
    params, value, ratio = differentiable(live, answer, valid, (found, count), (data, options))
    info = result.info | {"explained_variance_ratio": ratio}
    return dataclasses.replace(stored(params, valid, value.dtype), loss=value, info=info)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _of_triangle(
    R: Array, mean: Array, weight: Array, options: _Options, k: int, whiten: bool
) -> Fit[Params]:
    return _result(_spectrum.of_factor(R, mean), weight, options, k, whiten)


def _count(values: Array, options: _Options, k: int) -> Array:
    """How many components to keep. The tail is summed from its small end, so that it is exact."""
    if options.retain is None:
        return jnp.int32(k)
    tails = jnp.cumsum(values[::-1])[::-1]
    return jnp.clip(jnp.sum(tails > (1 - options.retain) * tails[0], dtype=jnp.int32), 1, k)


def _result(found: Spectrum, weight: Array, options: _Options, k: int, whiten: bool) -> Fit[Params]:
    count = _count(found.values, options, k)
    kept = jnp.arange(len(found.values)) < count
    values = (found.values * kept)[:k]
    variances = values * (weight / (weight - options.ddof))
    params = Params((found.vectors * kept[:, None])[:k], found.mean, variances, whiten)
    info = {"explained_variance_ratio": values / or_one(found.values.sum()), "n_components": count}
    fit = stored(params, jnp.array(True), values.dtype)
    return dataclasses.replace(fit, loss=jnp.sum(found.values * ~kept), info=info)


def _checks(params: Params | None, data: Data) -> list[checks.Check]:
    return checks.weighted_rows(data.X, data.weights)


def _fit_checks(data: Data, options: _Options) -> list[checks.Check]:
    return [*_checks(None, data), *options.checks(data.weights.sum())]


def _as_options(k: Any, shape: Any, dtype: Any, retain: Any, ddof: Any) -> tuple[int, _Options]:
    if isinstance(k, float) and 0 < k < 1:
        raise ValueError(f"k counts components. For a share of the variance, use retain={k}.")
    if (k := as_count("k", min(shape) if k is None else k, 1)) > min(shape):
        raise ValueError(f"k is {k}, but X has at most {min(shape)} components.")
    retain = None if retain is None else as_option("retain", retain, dtype)
    return k, _Options(retain, as_option("ddof", ddof, dtype))


def _as_params(params: Params) -> Params:
    leaves = [
        as_numbers(name, getattr(params, name)) for name in ("components", "mean", "variances")
    ]
    single = leaves[0].ndim == 2 and leaves[0].shape == leaves[2].shape + leaves[1].shape
    refuse_stacked(single, components=leaves[0], mean=leaves[1], variances=leaves[2])
    return Params(leaves[0], leaves[1], leaves[2], params.whiten)


def _apply(function: Callable[[Params, Array], Array], params: Params, X: Any, axis: int) -> Array:
    params = _as_params(params)
    rows = as_matrix(X, params.components, params.components.shape[axis])
    params = jax.tree.map(lambda leaf: cast(leaf, rows.dtype), params)
    return checks.run_checked(function, checks.new_rows, params, rows, table=X)


def _scored(params: Params, X: Any, weights: Any) -> tuple[Params, Data]:
    params = _as_params(params)
    data = as_data(X, None, weights, params.components, params.components.shape[1])
    return jax.tree.map(lambda leaf: cast(leaf, data.X.dtype), params), data
