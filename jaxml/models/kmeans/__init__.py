"""k-means clustering.

With ``m = sum(w)``, the objective, or distortion, is::

    J = sum_i w_i min_j |x_i - centroid_j|^2 / m

For cosine distance, rows and centroids are first scaled to length 1, so each term is
``2 (1 - cos)``.

>>> import jax
>>> from jaxml.models import kmeans
>>> fit = kmeans.fit([[0], [2], [10], [12]], k=2, key=jax.random.key(0))
>>> print(fit.params.centroids.ravel().sort(), fit.loss)
[ 1. 11.] 1.0
"""

import dataclasses
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks, door
from jaxml.core.blocks import block_rows, row_map
from jaxml.core.cells import Layout
from jaxml.core.columns import Features, numbered_features
from jaxml.core.containers import STATIC, ColumnTable, Learned, container
from jaxml.core.distances import nearest, safe_sqrt, squared_distances
from jaxml.core.fit import Fit, Status, failed, nan_where
from jaxml.core.implicit import differentiable
from jaxml.core.inputs import Data, as_choice, refuse_stacked
from jaxml.core.linalg import or_one
from jaxml.core.options import Choice, Count, Flag, Number, Option, Start, Static
from jaxml.core.reading import good_rows
from jaxml.core.rows import Rows
from jaxml.core.spec import Spec, Target
from jaxml.core.types import PyTree, ScalarLike, TableLike, VectorLike
from jaxml.models.kmeans import _settings
from jaxml.models.kmeans._clusters import assign, centres, in_space
from jaxml.models.kmeans._lloyd import lloyd
from jaxml.models.kmeans._restarts import best_start
from jaxml.models.kmeans._settings import DISTANCES, Limits, Settings
from jaxml.models.kmeans._stream import fit_stream

__all__ = [
    "STATIC_OPTIONS",
    "Params",
    "fit",
    "fit_stream",
    "gradient",
    "loss",
    "predict",
    "transform",
]


@container("kmeans.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """A clustering.

    Attributes:
        centroids: Shape ``(k, d)``. If a fit has fewer than ``k`` clusters, they come first and
            the remaining rows repeat the first, so they are never predicted.
        distance: Static: ``"euclidean"`` or ``"cosine"``.
    """

    centroids: Array
    distance: str = dataclasses.field(default="euclidean", metadata=STATIC)

    def by_column(self) -> ColumnTable:
        """Each centroid's value in each column."""
        headings = [f"cluster {label}" for label in range(len(self.centroids))]
        return ColumnTable(self.column_names, headings, np.asarray(self.centroids).T)

    def with_columns(self, order: list[int]) -> Self:
        """The same centroids, with the columns ``order``."""
        return dataclasses.replace(self, centroids=self.centroids[:, order])

    def transformed(self, features: Features | None) -> Features | None:
        """The distance to each centroid."""
        return numbered_features("distance to cluster", self.centroids.shape[-2])


def predict(params: Params | Fit[Params], X: TableLike) -> Array:
    """The nearest centroid, shape ``(n,)``. Ties go to the first; NaN gives -1."""
    return door.run_predict(SPEC, _predict, params, X)


def transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """The distance, not squared, from each row to each centroid: shape ``(n, k)``."""
    return door.run_predict(SPEC, _transform, params, X)


def loss(params: Params | Fit[Params], X: TableLike, *, weights: VectorLike | None = None) -> Array:
    """The distortion ``J``, a scalar, for ``X`` of shape ``(n, d)``."""
    return door.run_loss(SPEC, _loss, params, X, None, weights)


def gradient(
    params: Params | Fit[Params], X: TableLike, *, weights: VectorLike | None = None
) -> Params:
    """The gradient of :func:`loss`, derived by hand and shaped like ``params``.

    For each centroid it is ``2 sum_i w_i (centroid - x_i) / m`` over its own rows. For cosine
    distance, that is projected onto the sphere and divided by the centroid's length.
    """
    return door.run_gradient(SPEC, _gradient, params, X, None, weights)


def fit(
    X: TableLike,
    *,
    k: int | None = None,
    key: Array | None = None,
    weights: VectorLike | None = None,
    restarts: int | None = None,
    init: str | TableLike | Params | Fit[Params] = "k-means++",
    distance: str = "euclidean",
    empty: str = "repair",
    relocate: bool | None = None,
    n_active: ScalarLike | None = None,
    tol: ScalarLike = 0.0,
    max_iter: ScalarLike = 1000,
    history: bool = False,
    devices: Sequence[jax.Device] | None = None,
) -> Fit[Params]:
    """Find a fixed point of Lloyd's algorithm on all rows.

    Args:
        X: Shape ``(n, d)``.
        k: The number of clusters. Given centroids imply it.
        key: Seeds the restarts. Given centroids need none.
        weights: Shape ``(n,)``. A weight of 2 is a repeated row, and of 0 a deleted one; with a
            ``key`` that holds in distribution, not draw for draw.
        restarts: How many starts compete, 10 by default; the winner is then finished exactly.
            On more than ``max(8192, 128 k)`` rows they compete on a sample of half that size.
        init: ``"k-means++"`` (greedy), ``"random"`` rows, centroids of shape ``(k, d)``, or an
            earlier fit or its ``params``.
        distance: ``"euclidean"`` or ``"cosine"``.
        empty: ``"repair"`` moves an empty cluster to the farthest row; ``"drop"`` gives it up.
        relocate: Whether to move redundant centroids into crowded clusters. By default only
            seeded starts do, so given centroids run plain Lloyd.
        n_active: Use only this many of the ``k`` centroids. It is traced, unlike ``k``, so one
            compilation serves every count.
        tol: If positive, also stop when an iteration lowers the distortion by under this share.
        max_iter: The most iterations, for the competition and again for the finish. It cannot be
            traced if ``history`` is on.
        history: Whether to record the distortion at each iteration of the finishing run.
        devices: Spread the restarts over these, such as ``jax.local_devices()``.

    Returns:
        A fit that is differentiable with respect to ``X`` and ``weights``. Its ``info`` holds
        ``"n_clusters"``, the number with any rows; ``"restart_losses"``, shape ``(restarts,)``;
        and on request ``"history"``, shape ``(max_iter + 1,)``, padded with its last value.
    """
    return door.run_fit(
        SPEC,
        X,
        None,
        weights,
        k=k,
        key=key,
        restarts=restarts,
        init=init,
        distance=distance,
        empty=empty,
        relocate=relocate,
        n_active=n_active,
        tol=tol,
        max_iter=max_iter,
        history=history,
        devices=devices,
    )


def _compared(params: Params) -> tuple[Array, Array, bool]:
    """The centroids as they are compared, which of them count, and whether on the sphere."""
    cosine = params.distance == "cosine"
    centroids = in_space(params.centroids, cosine)
    differs_from_first = (centroids != centroids[0]).any(axis=1)
    return centroids, differs_from_first.at[0].set(True), cosine


def _is_usable(params: Params) -> Array:
    """Whether the centroids are those of a fit that succeeded. Comparing them would hide a NaN."""
    return checks.usable(params.centroids).all()


def _predict(params: Params, X: Array) -> Array:
    centroids, active, cosine = _compared(params)

    def of_block(x: Array) -> Array:
        return nearest(centroids, active, in_space(x, cosine), origin=centroids[0])

    labels = row_map(of_block, X, block=block_rows(max(centroids.shape)))
    known = good_rows(SPEC, params, X) & _is_usable(params)
    return jnp.where(known, labels, -1)


def _transform(params: Params, X: Array) -> Array:
    centroids, _, cosine = _compared(params)

    def of_block(x: Array) -> Array:
        return squared_distances(centroids, in_space(x, cosine)).T

    squares = row_map(of_block, X, block=block_rows(centroids.size))
    known = good_rows(SPEC, params, X) & _is_usable(params)
    return jnp.where(known[:, None], safe_sqrt(squares), jnp.nan)


def _loss(params: Params, data: Data) -> Array:
    rows = Rows.of(data).shifted_together()
    distortion = assign(rows, *_compared(params)).loss
    return nan_where(~_is_usable(params), distortion)


def _gradient(params: Params, data: Data) -> Params:
    rows = Rows.of(data).shifted_together()
    centroids, active, cosine = _compared(params)
    slope = -2 * assign(rows, centroids, active, cosine).pull / rows.total
    if cosine:
        radial = centroids * jnp.sum(slope * centroids, axis=1, keepdims=True)
        length = jnp.linalg.norm(params.centroids, axis=1, keepdims=True)
        slope = (slope - radial) / or_one(length)
    return Params(nan_where(~_is_usable(params), slope), params.distance)


def _solve(
    data: Data, valid: Array, start: Array, limits: Limits, settings: Settings
) -> Fit[Params]:
    rows = Rows.of(lax.stop_gradient(data)).shifted_together()
    limits = checks.opaque(lax.stop_gradient(limits))
    active = _first(limits.n_active, settings.k)
    if settings.seeded:
        start, restart_losses = best_start(rows, start, active, limits, valid, settings)
    else:
        start = in_space(lax.stop_gradient(start), settings.cosine)
        restart_losses = None
    end = lloyd(rows, start, active, limits, valid, settings)

    occupied = end.state.mass > 0
    n_clusters = occupied.sum(dtype=jnp.int32)
    occupied_first = end.state.centroids[jnp.argsort(~occupied)]

    def as_params(centroids: Array, n_clusters: Array) -> Params:
        used = _first(n_clusters, settings.k)
        return Params(jnp.where(used[:, None], centroids, centroids[0]), settings.distance)

    # While no row changes cluster, each centroid is a weighted mean: a smooth function.
    def rebuild(found: tuple[Array, Array], data: Data) -> tuple[Params, Array]:
        centroids, n_clusters = found
        rows = Rows.of(data).shifted_together()
        used = _first(n_clusters, settings.k)
        sums = assign(rows, centroids, used, settings.cosine)
        means, _ = centres(centroids, sums.mass, sums.pull, settings.cosine)
        return as_params(means, n_clusters), assign(rows, means, used, settings.cosine).loss

    answer = (as_params(occupied_first, n_clusters), end.state.loss)
    answer = nan_where(failed(end.status), answer)
    converged = end.status == Status.CONVERGED
    found = (occupied_first, n_clusters)
    params, distortion = differentiable(rebuild, answer, converged, found, data)

    if restart_losses is None:
        restart_losses = end.state.loss[None]
    info = {"n_clusters": n_clusters, "restart_losses": restart_losses}
    if settings.history:
        info["history"] = end.history
    return Fit(params, distortion, end.n_iter, end.status, info)


def _first(count: Array, k: int) -> Array:
    """Which of ``k`` centroids are among the first ``count``."""
    return jnp.arange(k) < count


def _caveat(fit: Fit[Params], data: Data, limits: Limits, settings: Settings, **_: PyTree) -> str:
    found = checks.concrete(fit.info["n_clusters"])
    wanted = checks.concrete(limits.n_active)
    converged = checks.concrete(fit.status) == Status.CONVERGED
    if settings.drop_empty or not converged or found == wanted:
        return ""
    return f"found {found} clusters, not {wanted:g}, as X has no more distinct rows; lower k"


def _layout(params: Params) -> Layout:
    refuse_stacked(params.centroids.ndim == 2, centroids=params.centroids)
    as_choice("distance", params.distance, DISTANCES)
    k, columns = params.centroids.shape
    return Layout(columns, features=k)


def _row_checks(params: Params, X: Array, weights: Array | None) -> list[checks.Check]:
    return _settings.direction_checks("X", X, weights, params.distance == "cosine")


SPEC = Spec(
    name="kmeans",
    arbitrary="the order of its clusters",
    target=Target.NONE,
    options={
        "k": Count(optional=True),
        "key": Option(),  # Only a seeded start reads it.
        "restarts": Count(optional=True),
        "init": Start(),
        "distance": Choice(DISTANCES),
        "empty": Choice(("repair", "drop")),
        "relocate": Flag(optional=True),
        "n_active": Number(check=None, optional=True),
        "tol": Number(),
        "max_iter": Option(),  # With history, it must be a Python int.
        "history": Flag(),
        "devices": Static(),
    },
    solve=_solve,
    layout=_layout,
    plan=_settings.plan,
    fit_checks=_settings.fit_checks,
    row_checks=_row_checks,
    caveat=_caveat,
    most_rows=_settings.most_rows,
)
STATIC_OPTIONS = SPEC.static_options
