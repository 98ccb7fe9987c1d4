"""Independent component analysis: unmixing signals, as at a cocktail party.

The sources are ``s = (x - mean) @ unmixing.T``. Each is taken to be peaked, as speech is, or flat,
as a tone is. With a ``peakedness`` of 1 or -1 to say which, the objective is their negated log
likelihood::

    J = sum_ij w_i (s_ij^2 / 2 + peakedness_j log cosh(s_ij) + constant_j) / m
        - log det(unmixing @ unmixing.T) / 2

FastICA minimises it among the unmixings whose sources are uncorrelated and have variance 1.

>>> import jax, numpy as np
>>> from jaxml.models import ica
>>> signals = np.random.default_rng(0).uniform(-(3**0.5), 3**0.5, (5000, 2))
>>> fit = ica.fit(signals @ [[3, 2], [1, 2]], key=jax.random.key(0))
>>> print(fit.params.mixing.T.round())
[[3. 2.]
 [1. 2.]]
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks, door
from jaxml.core.blocks import block_rows, row_map
from jaxml.core.cells import Layout, Scores
from jaxml.core.columns import Features, numbered_features
from jaxml.core.containers import ColumnTable, Learned, container
from jaxml.core.fit import Fit, Status, failed, nan_where, worse_if
from jaxml.core.implicit import differentiable
from jaxml.core.inputs import Data, refuse_stacked
from jaxml.core.linalg import diagonal_of, einsum, matmul, or_one, points_down
from jaxml.core.options import Count, Key, Number
from jaxml.core.padding import same_route_up_to, tightest
from jaxml.core.rows import Rows, weigh
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import PyTree, ScalarLike, TableLike, VectorLike
from jaxml.models import pca
from jaxml.models._restarts import most_unsampled_rows
from jaxml.models.ica import _rotation
from jaxml.models.ica._rotation import Limits, Sources, log_cosh
from jaxml.models.pca import _fitting as pca_fitting
from jaxml.models.pca import _options as pca_options
from jaxml.models.pca._params import whitening

__all__ = ["STATIC_OPTIONS", "Params", "fit", "gradient", "inverse_transform", "loss", "transform"]

# The logs of the integrals of exp(-s^2 / 2) divided by cosh(s), and multiplied by it.
_LOG_AREA_IF_PEAKED = 0.6195404612
_LOG_AREA_IF_FLAT = 1.4189385332


@container("ica.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """``k`` sources, with the one that adds most variance to ``X`` first.

    Attributes:
        unmixing: Shape ``(k, d)``.
        mixing: Shape ``(d, k)``: what a unit of each source adds to a row. The largest entry for
            each source is positive.
        mean: Shape ``(d,)``.
        peakedness: Shape ``(k,)``: 1 for a peaked source, and -1 for a flat one.
    """

    unmixing: Array
    mixing: Array
    mean: Array
    peakedness: Array

    def transformed(self, features: Features | None) -> Features | None:
        """One for each source."""
        return numbered_features("source", self.unmixing.shape[-2])

    def by_column(self) -> ColumnTable:
        """What each source adds to each column."""
        headings = [f"source {number}" for number in range(len(self.unmixing))]
        return ColumnTable(self.column_names, headings, np.asarray(self.mixing))


def transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """The sources, shape ``(n, k)``. In the training rows, each has mean 0 and variance 1."""
    return door.run_predict(SPEC, _transform, params, X)


def inverse_transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """The rows, shape ``(n, d)``, that the sources ``X`` of ``(n, k)`` mix to."""
    return door.run_predict(_INVERSE, _inverse_transform, params, X)


def loss(params: Params | Fit[Params], X: TableLike, *, weights: VectorLike | None = None) -> Array:
    """The objective ``J``, a scalar, for ``X`` of shape ``(n, d)``. It cannot compare two ``k``."""
    return door.run_loss(SPEC, _loss, params, X, None, weights)


def gradient(
    params: Params | Fit[Params], X: TableLike, *, weights: VectorLike | None = None
) -> Params:
    """The gradient of :func:`loss`, derived by hand and shaped like ``params``.

    With ``r = s + peakedness tanh(s)`` and ``U = unmixing``, it is the weighted mean of
    ``outer(r, x - mean) - pinv(U).T`` for ``U``, and of ``-r @ U`` for ``mean``.
    """
    return door.run_gradient(SPEC, _gradient, params, X, None, weights)


def fit(
    X: TableLike,
    *,
    key: Array,
    k: int | None = None,
    weights: VectorLike | None = None,
    restarts: int = 4,
    tol: ScalarLike = 1e-4,
    max_iter: ScalarLike = 500,
) -> Fit[Params]:
    """Whiten the rows by PCA, and rotate them until their columns are least Gaussian.

    Args:
        X: Shape ``(n, d)``: a row for each moment, and a column for each microphone.
        key: Seeds the restarts.
        k: The number of sources; ``d`` by default. Fewer are sought among the first ``k``
            principal components.
        weights: Shape ``(n,)``. A weight of 2 is a repeated row, and of 0 a deleted one.
        restarts: How many random starts compete, on a sample if there are many rows.
        tol: Stop when no entry of the rotation moves by more than this.
        max_iter: The most iterations.

    Returns:
        A fit that is differentiable with respect to ``X`` and ``weights``. ``info["rank"]`` is the
        number of the ``k`` directions in which ``X`` varies; if it is less, the fit is ``STALLED``.
        ``info["gaussian"]``, shape ``(k,)``, marks each source that could pass for a Gaussian. Two
        or more of those cannot be told apart.
    """
    return door.run_fit(
        SPEC, X, None, weights, key=key, k=k, restarts=restarts, tol=tol, max_iter=max_iter
    )


def _transform(params: Params, X: Array) -> Array:
    return einsum("nd,kd->nk", X - params.mean, params.unmixing)


def _inverse_transform(params: Params, X: Array) -> Array:
    return einsum("nk,dk->nd", X, params.mixing) + params.mean


def _log_areas(peakedness: Array) -> Array:
    return ((1 + peakedness) * _LOG_AREA_IF_PEAKED + (1 - peakedness) * _LOG_AREA_IF_FLAT) / 2


def _factored(unmixing: Array) -> tuple[Array, Array]:
    """QR of its transpose. With the largest rows first, the small ones keep their digits."""
    order = jnp.argsort(-jnp.abs(lax.stop_gradient(unmixing)).max(axis=0))
    shuffle = (order[:, None] == jnp.arange(len(order))).astype(unmixing.dtype)
    basis, triangle = jnp.linalg.qr(matmul(shuffle, unmixing.T))
    return matmul(shuffle.T, basis), triangle


def _loss(params: Params, data: Data) -> Array:
    def of_block(x: Array, _: Array, w: Array) -> Array:
        sources = einsum("kd,nd->kn", params.unmixing, x)
        terms = sources**2 / 2 + params.peakedness[:, None] * log_cosh(sources)
        return weigh(w, terms.sum(axis=0)).sum()

    _, triangle = _factored(params.unmixing)
    log_volume = jnp.log(jnp.abs(diagonal_of(triangle))).sum()
    fitted = Rows.of(data)._replace(shift=params.mean).mean(of_block)
    return fitted + _log_areas(params.peakedness).sum() - log_volume


def _gradient(params: Params, data: Data) -> Params:
    def of_block(x: Array, _: Array, w: Array) -> tuple[Array, Array, Array]:
        sources = einsum("kd,nd->kn", params.unmixing, x)
        pulls = w * (sources + params.peakedness[:, None] * jnp.tanh(sources))
        return matmul(pulls, x), pulls.sum(axis=1), matmul(log_cosh(sources), w)

    products, pull, log_coshes = Rows.of(data)._replace(shift=params.mean).mean(of_block)
    basis, triangle = _factored(params.unmixing)
    by_volume = lax.linalg.triangular_solve(triangle, basis.T, left_side=True)
    return Params(
        unmixing=products - by_volume,
        mixing=0 * params.mixing,  # Unlike zeros_like, this keeps a failed fit's NaN.
        mean=-matmul(pull, params.unmixing),
        peakedness=log_coshes + (_LOG_AREA_IF_PEAKED - _LOG_AREA_IF_FLAT) / 2,
    )


def _solve(
    data: Data, valid: Array, key: Array, k: int, restarts: int, tol: Array, max_iter: Array
) -> Fit[Params]:
    no_correction = jnp.zeros((), data.X.dtype)
    axes = pca_fitting.solve(data, valid, k, None, True, no_correction, fallback=True).params
    frozen_axes, frozen, limits = lax.stop_gradient((axes, data, Limits(tol, max_iter, valid)))
    white = _whitened(frozen_axes, frozen)
    end = _rotation.rotate(white, _rotation.best_start(white, key, restarts, limits), limits)
    rotation, stability = _in_order(end.state, frozen_axes)
    peakedness = jnp.where(stability > 0, 1, -1).astype(rotation.dtype)

    def answer_of(rotation: Array, peakedness: Array, axes: pca.Params, data: Data) -> PyTree:
        params = _as_params(rotation, peakedness, axes)
        return params, _loss(params, data)

    def rebuild(found: tuple[Array, Array], inputs: tuple[pca.Params, Data]) -> PyTree:
        rotation, peakedness = found
        smooth = _rotation.smooth(rotation, peakedness, _whitened(*inputs))
        return answer_of(smooth, peakedness, *inputs)

    rank = jnp.count_nonzero(whitening(frozen_axes)).astype(jnp.int32)
    status = worse_if(rank < k, Status.STALLED, end.status)
    found = (rotation, peakedness)
    answer = nan_where(failed(status), answer_of(*found, frozen_axes, frozen))
    params, value = differentiable(rebuild, answer, status == Status.CONVERGED, found, (axes, data))
    info = {"rank": rank, "gaussian": _rotation.could_be_gaussian(stability, white)}
    return Fit(params, value, end.n_iter, status, info)


def _whitener(axes: pca.Params) -> Array:
    return whitening(axes)[:, None] * axes.components


def _whitened(axes: pca.Params, data: Data) -> Rows:
    def of_block(x: Array) -> Array:
        return einsum("nd,kd->nk", checks.clean(x) - axes.mean, _whitener(axes))

    return Rows.of(data._replace(X=row_map(of_block, data.X, block=block_rows(data.X.shape[1]))))


def _as_params(rotation: Array, peakedness: Array, axes: pca.Params) -> Params:
    spreads = jnp.where(whitening(axes) > 0, jnp.sqrt(or_one(axes.variances)), 0)
    mixing = matmul(axes.components.T * spreads, rotation.T)
    return Params(matmul(rotation, _whitener(axes)), mixing, axes.mean, peakedness)


def _in_order(sources: Sources, axes: pca.Params) -> Sources:
    """With the order and the signs that ``Params`` promises."""
    rotation, stability = sources
    by_source = _as_params(rotation, stability, axes).mixing.T
    signed = jnp.where(points_down(by_source), -rotation, rotation)
    order = jnp.argsort(-jnp.sum(by_source**2, axis=1))
    return Sources(signed[order], stability[order])


def _plan(data: Data, k: int | None, **options: PyTree) -> Options:
    rows, columns = data.X.shape
    return {"k": pca_options.components_for(k, rows, columns), **options}


def _most_rows(shape: tuple[int, int], k: int | None, **_: PyTree) -> int | None:
    """Padding must change neither the whitening's route nor whether the restarts use a sample."""
    rows, columns = shape
    unsampled = most_unsampled_rows(_rotation.sample_size(k or columns))
    return tightest([pca_options.most_rows(shape, k), same_route_up_to(rows, unsampled)])


def _caveat(fit: Fit[Params], data: Data, k: int, **_: PyTree) -> str:
    rank = checks.concrete(fit.info["rank"])
    if rank < k:
        return f"X varies in only {rank} directions, so it cannot hold {k} sources; lower k"
    gaussian = np.flatnonzero(checks.concrete(fit.info["gaussian"]))
    if len(gaussian) < 2:
        return ""
    return (
        f"sources {gaussian[:10].tolist()} are too nearly Gaussian, for so few rows, to be told "
        "apart, so each may be any mix of them"
    )


def _layout(params: Params) -> Layout:
    unmixing = params.unmixing
    shapes_agree = unmixing.shape == params.peakedness.shape + params.mean.shape
    is_single = unmixing.ndim == 2 and shapes_agree and params.mixing.shape == unmixing.shape[::-1]
    refuse_stacked(is_single, unmixing=unmixing, mixing=params.mixing, mean=params.mean)
    return Layout(unmixing.shape[1])


def _layout_of_sources(params: Params) -> Layout:
    return Layout(len(params.unmixing), features=_layout(params).columns)


SPEC = Spec(
    name="ica",
    arbitrary="the order of sources that are about equally loud",
    target=Target.NONE,
    options={
        "key": Key(),
        "k": Count(optional=True, picks_loss=True),
        "restarts": Count(),
        "tol": Number(),
        "max_iter": Number(),
    },
    solve=_solve,
    layout=_layout,
    plan=_plan,
    caveat=_caveat,
    most_rows=_most_rows,
)
STATIC_OPTIONS = SPEC.static_options

_INVERSE = dataclasses.replace(SPEC, cells=Scores(), layout=_layout_of_sources)
