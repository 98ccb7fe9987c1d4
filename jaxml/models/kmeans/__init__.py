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
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.blocks import block_rows, row_map
from jaxml.core.containers import container
from jaxml.core.devices import as_devices
from jaxml.core.distances import nearest, safe_sqrt, squared_distances
from jaxml.core.fit import Fit, Status, failed, nan_where, report
from jaxml.core.implicit import differentiable
from jaxml.core.inputs import (
    Data,
    as_choice,
    as_count,
    as_data,
    as_flag,
    as_key,
    as_matrix,
    as_numbers,
    as_option,
    as_training_data,
    cast,
    refuse_stacked,
)
from jaxml.core.linalg import or_one
from jaxml.core.rows import Rows
from jaxml.models.kmeans._clusters import Assignment, assign, centres, in_space
from jaxml.models.kmeans._lloyd import Limits, Plan, lloyd
from jaxml.models.kmeans._restarts import best_start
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

STATIC_OPTIONS = ("k", "restarts", "distance", "empty", "relocate", "history", "devices")

DISTANCES = ("euclidean", "cosine")


@container("kmeans.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """A clustering.

    Attributes:
        centroids: Shape ``(k, d)``. If a fit has fewer than ``k`` clusters, they come first and
            the remaining rows repeat the first, so they are never predicted.
        distance: Static: ``"euclidean"`` or ``"cosine"``.
    """

    centroids: Array
    distance: str = dataclasses.field(default="euclidean", metadata={"static": True})


def predict(params: Params, X: Any) -> Array:
    """The nearest centroid, shape ``(n,)``. Ties go to the first; NaN gives -1."""
    return _apply(_predict, params, X)


def transform(params: Params, X: Any) -> Array:
    """The distance, not squared, from each row to each centroid: shape ``(n, k)``."""
    return _apply(_transform, params, X)


def loss(params: Params, X: Any, *, weights: Any = None) -> Array:
    """The distortion ``J``, a scalar, for ``X`` of shape ``(n, d)``."""
    return checks.run_checked(_loss, _checks, *_scored(params, X, weights), table=X)


def gradient(params: Params, X: Any, *, weights: Any = None) -> Params:
    """The gradient of :func:`loss`, derived by hand and shaped like ``params``.

    For each centroid it is ``2 sum_i w_i (centroid - x_i) / m`` over its own rows. For cosine
    distance, that is projected onto the sphere and divided by the centroid's length.
    """
    return checks.run_checked(_gradient, _checks, *_scored(params, X, weights), table=X)


def fit(
    X: Any,
    *,
    k: int | None = None,
    key: Array | None = None,
    weights: Any = None,
    restarts: int | None = None,
    init: Any = "k-means++",
    distance: str = "euclidean",
    empty: str = "repair",
    relocate: bool | None = None,
    n_active: Any = None,
    tol: Any = 0.0,
    max_iter: Any = 1000,
    history: bool = False,
    devices: Sequence[Any] | None = None,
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
        init: ``"k-means++"`` (greedy), ``"random"`` rows, or centroids of shape ``(k, d)``.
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
    data = as_training_data(X, None, weights)
    dtype, seeded = data.X.dtype, isinstance(init, str)
    if seeded:
        k = as_count("k", k, 1)
        init, start = as_choice("init", init, ("k-means++", "random")), as_key(key)
    else:
        init, start = "given", as_centroids(init, k, restarts, data)
        k = len(start)
    if k > len(data.X):
        raise ValueError(f"k is {k}, but X has only {len(data.X)} rows.")
    plan = Plan(
        k=k,
        init=init,
        restarts=as_count("restarts", 10 if restarts is None else restarts, 1) if seeded else 1,
        cosine=as_choice("distance", distance, DISTANCES) == "cosine",
        drop=as_choice("empty", empty, ("repair", "drop")) == "drop",
        relocate=as_flag("relocate", seeded if relocate is None else relocate),
        history=as_count("max_iter", max_iter, 0) + 1 if as_flag("history", history) else 0,
        devices=() if devices is None else as_devices(devices),
    )
    limits = Limits(
        as_option("n_active", k if n_active is None else n_active, dtype),
        as_option("tol", tol, dtype),
        as_option("max_iter", max_iter, dtype),
    )
    result = _fit(start, data, limits, plan)

    def caveat() -> str:
        found, wanted = map(checks.concrete, (result.info["n_clusters"], limits.n_active))
        if plan.drop or checks.concrete(result.status) != Status.CONVERGED or found == wanted:
            return ""
        return f"found {found} clusters, not {wanted:g}, as X has no more distinct rows; lower k"

    return report(
        "kmeans.fit",
        result,
        lambda: checks.explain(_fit_checks(start, data, limits, plan), X),
        caveat,
    )


def _centroids(params: Params) -> tuple[Array, Array, bool]:
    """The centroids as they are compared, which of them count, and whether on the sphere."""
    cosine = params.distance == "cosine"
    centroids = in_space(params.centroids, cosine)
    return centroids, (centroids != centroids[0]).any(axis=1).at[0].set(True), cosine


def _assign(params: Params, data: Data) -> tuple[Assignment, Array, Array]:
    rows = Rows.of(data).shifted_together()
    valid = checks.passes(_checks(params, data)) & checks.usable(params.centroids).all()
    return assign(rows, *_centroids(params)), rows.total, valid


def _loss(params: Params, data: Data) -> Array:
    found, _, valid = _assign(params, data)
    return nan_where(~valid, found.loss)


def _gradient(params: Params, data: Data) -> Params:
    found, total, valid = _assign(params, data)
    slope = -2 * found.pull / total
    centroids, _, cosine = _centroids(params)
    if cosine:
        length = or_one(jnp.linalg.norm(params.centroids, axis=1, keepdims=True))
        slope = (slope - centroids * jnp.sum(slope * centroids, axis=1, keepdims=True)) / length
    return Params(nan_where(~valid, slope), params.distance)


def _known(params: Params, X: Array) -> Array:
    rows = functools.reduce(jnp.logical_and, [check.ok for check in _row_checks(params, X)])
    return rows & checks.usable(params.centroids).all()


def _predict(params: Params, X: Array) -> Array:
    centroids, active, cosine = _centroids(params)
    labels = row_map(
        lambda x: nearest(centroids, active, in_space(x, cosine), centroids[0]),
        X,
        block=block_rows(max(centroids.shape)),
    )
    return jnp.where(_known(params, X), labels, -1)


def _transform(params: Params, X: Array) -> Array:
    centroids, _, cosine = _centroids(params)
    squares = row_map(
        lambda x: squared_distances(centroids, in_space(x, cosine)).T,
        X,
        block=block_rows(centroids.size),
    )
    return jnp.where(_known(params, X)[:, None], safe_sqrt(squares), jnp.nan)


@functools.partial(jax.jit, static_argnums=3)
def _fit(start: Array, data: Data, limits: Limits, plan: Plan) -> Fit[Params]:
    frozen, limits = checks.opaque(lax.stop_gradient((data, limits)))
    valid = checks.passes(_fit_checks(start, frozen, limits, plan))
    rows, slots = Rows.of(frozen).shifted_together(), jnp.arange(plan.k)
    active = slots < limits.n_active
    if plan.init == "given":
        start, losses = in_space(lax.stop_gradient(start), plan.cosine), None
    else:
        start, losses = best_start(rows, start, active, limits, valid, plan)
    end = lloyd(rows, start, active, limits, valid, plan)

    occupied = end.state.mass > 0
    centroids = end.state.centroids[jnp.argsort(~occupied)]
    count, distance = occupied.sum(dtype=jnp.int32), DISTANCES[plan.cosine]

    def padded(centroids: Array, count: Array) -> Params:
        used = jnp.arange(plan.k)[:, None] < count
        return Params(jnp.where(used, centroids, centroids[0]), distance)

    # While no row changes cluster, each centroid is a weighted mean: a smooth function.
    def live(found: tuple[Array, Array], data: Data) -> tuple[Params, Array]:
        centroids, count = found
        rows, active = Rows.of(data).shifted_together(), jnp.arange(plan.k) < count
        sums = assign(rows, centroids, active, plan.cosine)
        means, _ = centres(centroids, sums.mass, sums.pull, plan.cosine)
        return padded(means, count), assign(rows, means, active, plan.cosine).loss

    answer = nan_where(failed(end.status), (padded(centroids, count), end.state.loss))
    converged = end.status == Status.CONVERGED
    params, value = differentiable(live, answer, converged, (centroids, count), data)
    info = {
        "n_clusters": count,
        "restart_losses": end.state.loss[None] if losses is None else losses,
    }
    if plan.history:
        info["history"] = end.history
    return Fit(params, value, end.n_iter, end.status, info)


def _row_checks(params: Params, X: Array) -> list[checks.Check]:
    directions = [checks.directions("X", X)] if params.distance == "cosine" else []
    return [*checks.new_rows(params, X), *directions]


def _data_checks(data: Data, cosine: bool) -> list[checks.Check]:
    directions = [checks.directions("X", data.X, data.weights == 0)] if cosine else []
    return [*checks.weighted_rows(data.X, data.weights), *directions]


def _checks(params: Params, data: Data) -> list[checks.Check]:
    return _data_checks(data, params.distance == "cosine")


def _fit_checks(start: Array, data: Data, limits: Limits, plan: Plan) -> list[checks.Check]:
    count = limits.n_active
    whole = (count >= 1) & (count <= plan.k) & (count == jnp.round(count))
    found = [
        *_data_checks(data, plan.cosine),
        checks.Check("n_active", count, whole, f"it must be a whole number from 1 to k={plan.k}"),
        checks.non_negative("tol", limits.tol),
        checks.non_negative("max_iter", limits.max_iter),
    ]
    return found + (start_checks(start, plan.cosine) if plan.init == "given" else [])


def start_checks(start: Array, cosine: bool) -> list[checks.Check]:
    """The checks on given centroids."""
    directions = [checks.directions("init", start)] if cosine else []
    return [checks.usable_rows("init", start), *directions]


def as_centroids(init: Any, k: int | None, restarts: int | None, data: Data) -> Array:
    """Given centroids, for these data."""
    start = as_numbers("init", init.centroids if isinstance(init, Params) else init)
    rows = max(len(start) if start.ndim else 1, 1) if k is None else as_count("k", k, 1)
    if start.shape != (rows, data.X.shape[1]):
        raise ValueError(f"init has shape {start.shape}, not (k, d) = {rows, data.X.shape[1]}.")
    if restarts is not None and as_count("restarts", restarts, 1) > 1:
        raise ValueError("restarts from given centroids would all be the same. Leave restarts out.")
    return cast(start, data.X.dtype)


def _as_params(params: Params) -> Params:
    centroids = as_numbers("centroids", params.centroids)
    refuse_stacked(centroids.ndim == 2, centroids=centroids)
    return Params(centroids, as_choice("distance", params.distance, DISTANCES))


def _apply(function: Callable[[Params, Array], Array], params: Params, X: Any) -> Array:
    params = _as_params(params)
    rows = as_matrix(X, params.centroids, params.centroids.shape[1])
    params = Params(cast(params.centroids, rows.dtype), params.distance)
    return checks.run_checked(function, _row_checks, params, rows, table=X)


def _scored(params: Params, X: Any, weights: Any) -> tuple[Params, Data]:
    params = _as_params(params)
    data = as_data(X, None, weights, params.centroids, params.centroids.shape[1])
    return Params(cast(params.centroids, data.X.dtype), params.distance), data
