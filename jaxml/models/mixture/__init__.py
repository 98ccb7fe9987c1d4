"""Gaussian mixtures by expectation maximisation (EM), and anomalies by their density.

With ``p(x) = sum_j proportion_j N(x; mean_j, covariance_j)`` and ``m = sum(w)``, the objective is::

    J = -sum_i w_i log p(x_i) / m  +  sum_j trace(lam inverse(covariance_j)) / 2m

>>> import jax
>>> from jaxml.models import mixture
>>> fit = mixture.fit([[0], [2], [20], [24]], k=2, key=jax.random.key(0))
>>> print(fit.params.means.ravel(), fit.params.covariances.ravel())
[ 1. 22.] [1. 4.]
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks, door, programs
from jaxml.core.blocks import row_map
from jaxml.core.cells import Layout
from jaxml.core.devices import as_devices
from jaxml.core.fit import Fit, nan_where
from jaxml.core.inputs import (
    Data,
    as_choice,
    as_count,
    as_key,
    as_numbers,
    as_option,
    refuse_stacked,
)
from jaxml.core.linalg import matmul
from jaxml.core.options import PENALTY, Choice, Count, Number, Option, Start, Static
from jaxml.core.reading import good_rows, read_params
from jaxml.core.rows import Rows
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import PyTree, ScalarLike, TableLike, VectorLike
from jaxml.models.kmeans._settings import Limits
from jaxml.models.mixture import _anomalies, _em, _fitting, _gaussians
from jaxml.models.mixture._anomalies import Threshold
from jaxml.models.mixture._gaussians import COVARIANCES, Gaussians, Params

__all__ = [
    "STATIC_OPTIONS",
    "Params",
    "Threshold",
    "aic",
    "anomaly_threshold",
    "bic",
    "fit",
    "gradient",
    "log_density",
    "loss",
    "predict",
    "predict_proba",
    "sample",
]

_DEFAULT_RESTARTS = 8


def log_density(params: Params | Fit[Params], X: TableLike) -> Array:
    """``log p(x)`` for each row, shape ``(n,)``."""
    return door.run_predict(SPEC, _log_density, params, X)


def predict_proba(params: Params | Fit[Params], X: TableLike) -> Array:
    """The responsibilities: each component's probability for each row, shape ``(n, k)``."""
    return door.run_predict(SPEC, _predict_proba, params, X)


def predict(params: Params | Fit[Params], X: TableLike) -> Array:
    """The most probable component, shape ``(n,)``; -1 where that is NaN."""
    return door.run_predict(SPEC, _predict, params, X)


def sample(params: Params | Fit[Params], *, key: Array, n: int) -> tuple[Array, Array]:
    """Random rows, shape ``(n, d)``, and the component that each came from, shape ``(n,)``."""
    given = read_params(SPEC, params)
    return programs.run(_sample, given, as_key(key), as_count("n", n, 1))


def loss(
    params: Params | Fit[Params],
    X: TableLike,
    *,
    weights: VectorLike | None = None,
    lam: VectorLike = 0.0,
) -> Array:
    """The objective ``J``, a scalar. Without ``lam`` it is the mean of ``-log p(x)``.

    ``X`` has shape ``(n, d)``.
    """
    return door.run_loss(SPEC, _loss, params, X, None, weights, lam=lam)


def gradient(
    params: Params | Fit[Params],
    X: TableLike,
    *,
    weights: VectorLike | None = None,
    lam: VectorLike = 0.0,
) -> Params:
    """The gradient of :func:`loss`, derived by hand and shaped like ``params``.

    With a component's responsibility ``r``, its inverse covariance ``P`` and ``e = x - mean``, it
    is the weighted mean of ``-r P e`` for its mean, of ``r (P - P e e' P) / 2`` for its covariance,
    and of ``1 - r / proportion`` for its proportion. The penalty adds ``-P lam P / 2m``.
    """
    return door.run_gradient(SPEC, _gradient, params, X, None, weights, lam=lam)


def bic(params: Params | Fit[Params], X: TableLike, *, weights: VectorLike | None = None) -> Array:
    """The Bayesian information criterion of the training rows, a scalar; lower is better.

    ``X`` has shape ``(n, d)``. Only the components in use count.
    """
    return door.run_loss(SPEC, _bic, params, X, None, weights)


def aic(params: Params | Fit[Params], X: TableLike, *, weights: VectorLike | None = None) -> Array:
    """Akaike's criterion, which charges less for a parameter. Shapes: :func:`bic`."""
    return door.run_loss(SPEC, _aic, params, X, None, weights)


def anomaly_threshold(
    params: Params | Fit[Params],
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    steps: int | None = None,
) -> Threshold:
    """The log density under which to flag a row, for the best F1. It cannot be traced.

    Args:
        params: A fit to ordinary rows.
        X, y, weights: Other rows, of shape ``(n, d)``, with a ``y`` of 1 for each anomaly.
        steps: Try only this many even steps from the least density to the greatest, as Andrew Ng's
            course does with 1000. By default every threshold is tried.
    """
    found = checks.concrete(log_density(params, X))
    if found is None:
        raise ValueError("this cannot be traced. Use metrics.best_threshold(y, -log_density(...)).")
    steps = None if steps is None else as_count("steps", steps, 1)
    labels = np.asarray(as_numbers("y", y))
    if labels.shape != found.shape or not np.isin(labels, (0, 1)).all() or not labels.any():
        raise ValueError(
            f"y must hold 1 for an anomaly and 0 for an ordinary row, for each of the {len(found)} "
            "rows, with at least one anomaly. Pass a comparison, such as y == -1."
        )
    return _anomalies.by_f1(found.astype(float), labels, weights, steps)


def fit(
    X: TableLike,
    *,
    k: int | None = None,
    key: Array | None = None,
    weights: VectorLike | None = None,
    restarts: int | None = None,
    covariance: str = "full",
    lam: VectorLike = 0.0,
    n_active: ScalarLike | None = None,
    init: Params | Fit[Params] | None = None,
    tol: ScalarLike = 1e-5,
    max_iter: ScalarLike = 1000,
    devices: Sequence[jax.Device] | None = None,
    added_variance: ScalarLike = 0.0,
) -> Fit[Params]:
    """Find a local minimum of ``J``. The components are in the order of their first means.

    Args:
        X: Shape ``(n, d)``.
        k: The number of components. ``init`` implies it.
        key: Seeds the restarts. One component, or an ``init``, needs none.
        weights: Shape ``(n,)``. A weight of 2 is a repeated row, and of 0 a deleted one; with a
            ``key`` that holds in distribution, not draw for draw.
        restarts: How many starts from k-means compete, 8 by default; the winner is then finished.
            On many rows they run on a sample, and are judged on all.
        covariance: ``"full"``; ``"diag"``, for uncorrelated columns; ``"tied"``, one matrix for all
            components; or ``"spherical"``, one variance for each.
        lam: A scalar or shape ``(d,)``, in the columns' squared units. It is added to each
            component's sum of squares, which prevents a collapse unless rounding loses it.
        n_active: Use only this many of the ``k`` components. It is traced, unlike ``k``, so one
            compilation serves every count.
        init: Parameters to start from, in the place of the restarts. Their order is kept.
        tol: Stop when an iteration lowers ``J`` by no more than this.
        max_iter: The most iterations, for each restart and again for the finish.
        devices: Spread the restarts over these, such as ``jax.local_devices()``.
        added_variance: Added to every variance at each step, as scikit-learn's ``reg_covar`` is.
            The fit is then no minimum of ``J``, and has no derivative.

    Returns:
        A fit that is differentiable with respect to ``X``, ``weights`` and ``lam``.
        ``info["collapsed"]``, shape ``(k,)``, marks each component that has no rows, or no spread
        in some direction. Such a fit is finite and usable, and its status is ``STALLED``.
    """
    return door.run_fit(
        SPEC,
        X,
        None,
        weights,
        k=k,
        key=key,
        restarts=restarts,
        covariance=covariance,
        lam=lam,
        n_active=n_active,
        init=init,
        tol=tol,
        max_iter=max_iter,
        devices=devices,
        added_variance=added_variance,
    )


def _each_row(params: Params, X: Array, pick: Callable[[Array, Array], Array]) -> Array:
    """``pick(responsibilities, log densities)``, with NaN for a bad row."""
    gaussians = Gaussians.of(params)

    def of_block(x: Array) -> Array:
        return pick(*gaussians.posterior(gaussians.offsets(checks.clean(x)))).T

    found = row_map(of_block, X, block=gaussians.block)
    return nan_where(~good_rows(SPEC, params, X), found.T).T


def _log_density(params: Params, X: Array) -> Array:
    return _each_row(params, X, lambda _, log_densities: log_densities)


def _predict_proba(params: Params, X: Array) -> Array:
    return _each_row(params, X, lambda responsibilities, _: responsibilities)


def _predict(params: Params, X: Array) -> Array:
    chances = _predict_proba(params, X)
    return jnp.where(jnp.isnan(chances).any(axis=1), -1, chances.argmax(axis=1)).astype(jnp.int32)


def _sample(params: Params, key: Array, n: int) -> tuple[Array, Array]:
    params = jax.tree.map(lambda leaf: leaf.astype(jnp.result_type(leaf, float)), params)
    label_key, noise_key = jax.random.split(key)
    k, d = params.means.shape
    labels = jax.random.choice(label_key, k, (n,), p=params.proportions / params.proportions.sum())
    noise = jax.random.normal(noise_key, (n, d), params.means.dtype)
    covariances = _gaussians.expanded(params)
    if covariances.ndim == 2:
        return params.means[labels] + jnp.sqrt(covariances)[labels] * noise, labels

    def add_component(rows: Array, own: tuple[Array, Array]) -> tuple[Array, None]:
        label, root = own
        return jnp.where((labels == label)[:, None], matmul(noise, root.T), rows), None

    spread, _ = lax.scan(add_component, noise, (jnp.arange(k), jnp.linalg.cholesky(covariances)))
    return params.means[labels] + spread, labels


def _loss(params: Params, data: Data, lam: Array) -> Array:
    rows = Rows.of(data)
    return _gaussians.objective(params, rows, rows.per_row(lam))


def _gradient(params: Params, data: Data, lam: Array) -> Params:
    rows = Rows.of(data)
    return _gaussians.gradient(params, rows, rows.per_row(lam))


def _bic(params: Params, data: Data) -> Array:
    return _criterion(params, data, cost=jnp.log(data.weights.sum()))


def _aic(params: Params, data: Data) -> Array:
    return _criterion(params, data, cost=2)


def _criterion(params: Params, data: Data, cost: ScalarLike) -> Array:
    """The deviance, plus this cost for each free parameter."""
    d = params.means.shape[1]
    k = jnp.count_nonzero(params.proportions).astype(data.X.dtype)
    in_matrix = d * (d + 1) // 2
    in_covariances: dict[str, PyTree] = {
        "full": k * in_matrix,
        "diag": k * d,
        "tied": in_matrix,
        "spherical": k,
    }
    free = in_covariances[params.covariance] + k * d + k - 1
    weight = data.weights.sum()
    return 2 * weight * _loss(params, data, jnp.zeros_like(weight)) + free * cost


def _plan(
    data: Data,
    k: int | None,
    key: Array | None,
    restarts: int | None,
    covariance: str,
    lam: Array,
    n_active: Array | None,
    init: Params | Fit[Params] | None,
    tol: Array,
    max_iter: Array,
    devices: Sequence[jax.Device] | None,
    added_variance: Array,
) -> Options:
    dtype = data.X.dtype
    start: PyTree
    if init is not None:
        start = _as_start(init, k, restarts, covariance, data)
        k = len(start.means)
        restarts = 0
    elif as_count("k", k, 1) == 1:
        start = as_key(np.zeros(2, np.uint32) if key is None else key)
        restarts = 1
    else:
        start = as_key(key)
        restarts = restarts or _DEFAULT_RESTARTS
    assert k is not None
    spread = () if devices is None else as_devices(devices)
    count = as_option("n_active", k if n_active is None else n_active, dtype)
    return {
        "start": start,
        "lam": lam,
        "added_variance": added_variance,
        "limits": Limits(count, tol, max_iter),
        "settings": _em.Settings(k, covariance, restarts, spread),
    }


def _as_start(
    init: Params | Fit[Params], k: int | None, restarts: int | None, covariance: str, data: Data
) -> Params:
    start = SPEC.cells.in_dtype(read_params(SPEC, init), data.X.dtype)
    if restarts not in (None, 1):
        raise ValueError("restarts from one init would all be the same. Leave restarts out.")
    if start.covariance != covariance:
        raise ValueError(f"init is {start.covariance!r}, but covariance is {covariance!r}.")
    wanted = (k or len(start.means), data.X.shape[1])
    if start.means.shape != wanted:
        raise ValueError(f"init.means has shape {start.means.shape}, not (k, d) = {wanted}.")
    return start


def _layout(params: Params) -> Layout:
    kind = as_choice("covariance", params.covariance, COVARIANCES)
    means = params.means
    is_single = means.ndim == 2 and params.proportions.shape == means.shape[:1]
    refuse_stacked(is_single, proportions=params.proportions, means=means)
    wanted = _gaussians.covariance_shape(kind, *means.shape)
    if params.covariances.shape != wanted:
        raise ValueError(f"{kind} covariances have shape {wanted}, not {params.covariances.shape}.")
    return Layout(means.shape[1], features=len(means))


SPEC = Spec(
    name="mixture",
    arbitrary="the order of its components",
    target=Target.NONE,
    options={
        "k": Count(optional=True),
        "key": Option(),  # Only the restarts read it.
        "restarts": Count(optional=True),
        "covariance": Choice(COVARIANCES),
        "lam": PENALTY,
        "n_active": Number(check=None, optional=True),
        "init": Start(),
        "tol": Number(),
        "max_iter": Number(),
        "devices": Static(),
        "added_variance": Number(),
    },
    solve=_fitting.solve,
    layout=_layout,
    plan=_plan,
    fit_checks=_fitting.fit_checks,
    caveat=_fitting.caveat,
    most_rows=_fitting.most_rows,
)
STATIC_OPTIONS = SPEC.static_options
