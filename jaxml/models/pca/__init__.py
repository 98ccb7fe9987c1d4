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

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks, door, padding
from jaxml.core.cells import Layout, Scores
from jaxml.core.fit import Fit, params_of
from jaxml.core.inputs import Data, refuse_stacked
from jaxml.core.linalg import einsum, matmul, or_one
from jaxml.core.options import Flag, Number
from jaxml.core.reading import read_params
from jaxml.core.rows import Rows, weigh
from jaxml.core.spec import Spec, Target
from jaxml.core.types import ScalarLike, TableLike, VectorLike
from jaxml.models.pca import _fitting, _options
from jaxml.models.pca._params import Params, whitening
from jaxml.models.pca._stream import fit_stream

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


def transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """The scores ``(X - mean) @ components.T``, shape ``(n, k)``.

    Whitened, a component whose variance is only rounding has a score of 0.
    """
    return door.run_predict(SPEC, _transform, params, X)


def inverse_transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """The rows, shape ``(n, d)``, that have the scores ``X`` of ``(n, k)``."""
    return door.run_predict(_INVERSE, _inverse_transform, params, X)


def trim(params: Params | Fit[Params]) -> Params:
    """Without the components past the share retained. It changes shapes, so it cannot be traced.

    The ``components`` that are left have shape ``(kept, d)``.
    """
    components = checks.concrete(read_params(SPEC, params).components)
    if components is None:
        raise ValueError("trim changes shapes, so it cannot be traced. Call it on the result.")
    kept = int(np.count_nonzero(components.any(axis=1)))

    def shortened(leaf: Array) -> Array:
        # On the host it compiles nothing, but there a derivative would be lost.
        on_host = isinstance(leaf, Array) and padding.can_pad(leaf)
        return padding.trim(leaf, kept) if on_host else leaf[:kept]

    whole = params_of(params)
    return dataclasses.replace(
        whole, components=shortened(whole.components), variances=shortened(whole.variances)
    )


def loss(params: Params | Fit[Params], X: TableLike, *, weights: VectorLike | None = None) -> Array:
    """The mean squared reconstruction error ``J``, a scalar.

    ``X`` has shape ``(n, d)``.
    """
    return door.run_loss(SPEC, _loss, params, X, None, weights)


def gradient(
    params: Params | Fit[Params], X: TableLike, *, weights: VectorLike | None = None
) -> Params:
    """The gradient of :func:`loss`, derived by hand and shaped like ``params``.

    With scores ``z = r @ C.T`` and errors ``e = r - z @ C``, it is the weighted mean of
    ``-2 (outer(z, e) + outer(C @ e, r))`` for ``C``, and of ``-2 (e - e @ C.T @ C)`` for ``mean``.
    """
    return door.run_gradient(SPEC, _gradient, params, X, None, weights)


def fit(
    X: TableLike,
    *,
    k: int | None = None,
    retain: ScalarLike | None = None,
    weights: VectorLike | None = None,
    whiten: bool = False,
    ddof: ScalarLike = 1,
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
    return door.run_fit(SPEC, X, None, weights, k=k, retain=retain, whiten=whiten, ddof=ddof)


def _transform(params: Params, X: Array) -> Array:
    scores = einsum("nd,kd->nk", X - params.mean, params.components)
    return scores * whitening(params)


def _inverse_transform(params: Params, X: Array) -> Array:
    scores = X / or_one(whitening(params))
    return matmul(scores, params.components) + params.mean


def _centred_rows(params: Params, data: Data) -> Rows:
    return Rows.of(data)._replace(shift=params.mean)


def _loss(params: Params, data: Data) -> Array:
    C = params.components

    def of_block(r: Array, _: Array, w: Array) -> Array:
        scores = matmul(r, C.T)
        errors = r - matmul(scores, C)
        return weigh(w, jnp.sum(errors**2, axis=1)).sum()

    return _centred_rows(params, data).mean(of_block)


def _gradient(params: Params, data: Data) -> Params:
    C = params.components

    def of_block(r: Array, _: Array, w: Array) -> tuple[Array, Array]:
        scores = matmul(r, C.T)
        errors = w[:, None] * (r - matmul(scores, C))
        outer_products = matmul(scores.T, errors) + matmul(matmul(C, errors.T), r)
        return outer_products, errors.sum(axis=0)

    outer_products, error = _centred_rows(params, data).mean(of_block)
    return Params(
        components=-2 * outer_products,
        mean=-2 * (error - matmul(matmul(C, error), C)),
        variances=0 * params.variances,  # Unlike zeros_like, this keeps a failed fit's NaN.
        whiten=params.whiten,
    )


def _layout(params: Params) -> Layout:
    components = params.components
    shapes_agree = components.shape == params.variances.shape + params.mean.shape
    refuse_stacked(
        components.ndim == 2 and shapes_agree,
        components=components,
        mean=params.mean,
        variances=params.variances,
    )
    return Layout(components.shape[1])


def _layout_of_scores(params: Params) -> Layout:
    columns = _layout(params).columns
    return Layout(len(params.components), features=columns)


SPEC = Spec(
    name="pca",
    arbitrary="the sign of each component",
    target=Target.NONE,
    options={
        "k": _options.ComponentCount(optional=True),
        "retain": Number(check=None, optional=True),
        "whiten": Flag(),
        "ddof": Number(check=None),
    },
    solve=_fitting.solve,
    layout=_layout,
    plan=_options.plan,
    fit_checks=_options.fit_checks,
    needs_fallback=_fitting.needs_fallback,
    most_rows=_options.most_rows,
)
STATIC_OPTIONS = SPEC.static_options

_INVERSE = dataclasses.replace(SPEC, cells=Scores(), layout=_layout_of_scores)
