"""Nearest neighbours: a query takes the vote, or the mean, of its ``k`` nearest rows.

Of rows at the same distance the earlier is nearer, and of classes with the same vote the lower
wins. With ``vote="distance"`` a neighbour counts as ``1 / distance``, and any at distance 0 decide
alone.

>>> from jaxml.models import knn
>>> fit = knn.fit([[0], [1], [2], [9]], [0, 0, 1, 1], k=3)
>>> print(knn.predict(fit.params, [[0.5], [7]]), knn.search([[0], [1], [9]], [[7]], k=2)[1])
[0 1] [[2 1]]
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.distances import safe_sqrt, unit_rows
from jaxml.core.fit import Fit, nan_where, report, stored
from jaxml.core.inputs import (
    Data,
    as_choice,
    as_count,
    as_matrix,
    as_numbers,
    as_option,
    as_training_data,
    cast,
    refuse_stacked,
)
from jaxml.core.linalg import or_one
from jaxml.core.neighbours import Distance, nearest_rows, places_held
from jaxml.core.pairs import query_map
from jaxml.core.rows import Rows
from jaxml.models import _instances

__all__ = [
    "STATIC_OPTIONS",
    "Params",
    "fit",
    "leave_one_out_losses",
    "loss",
    "predict",
    "predict_proba",
    "search",
]

STATIC_OPTIONS = ("k", "task", "n_classes", "distance", "vote")

_STATIC = {"static": True}


@container("knn.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """The training rows and the options of :func:`fit`. ``n_classes`` is None for regression."""

    X: Array
    y: Any
    weights: Array
    feature_weights: Any
    k: int = dataclasses.field(metadata=_STATIC)
    n_classes: int | None = dataclasses.field(metadata=_STATIC)
    distance: Any = dataclasses.field(metadata=_STATIC)
    vote: str = dataclasses.field(metadata=_STATIC)


def search(
    X: Any, queries: Any, *, k: int = 5, distance: Any = "euclidean", feature_weights: Any = None
) -> tuple[Array, Array]:
    """Each query's exact ``k`` nearest rows: ``(distances, indices)``, both ``(queries, k)``.

    The options are those of :func:`fit`. Distances are differentiable.
    """
    params = _as_params(as_training_data(X, None, None), feature_weights, k, None, distance)
    rows = as_matrix(queries, params.X, params.X.shape[1])
    params = jax.tree.map(lambda leaf: cast(leaf, rows.dtype), params)
    return checks.run_checked(_search, _search_checks, params, rows, table=X)


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    k: int = 5,
    task: str = "classification",
    n_classes: int = 2,
    distance: Any = "euclidean",
    feature_weights: Any = None,
    vote: str = "uniform",
) -> Fit[Params]:
    """Store the rows. Nothing is minimised, so the fit's ``loss`` is 0.

    Args:
        X: Shape ``(n, d)``. Scale the columns first, as distances mix them.
        y: Labels of shape ``(n,)``; for regression, values of shape ``(n,)`` or ``(n, targets)``.
        weights: Shape ``(n,)``. A row of weight 3 fills three of the ``k`` places, and one of 0
            none. A row lighter than 1 fills one place, with a vote of its weight.
        k: The neighbours that vote; all that there are, if weights leave fewer.
        task, n_classes: ``"classification"`` among this many classes, or ``"regression"``.
        distance: ``"euclidean"``, ``"manhattan"``, ``"cosine"`` (1 less the cosine), or a JAX
            function of two rows.
        feature_weights: One for each column, which multiplies its term in the distance's sum.
        vote: ``"uniform"`` or ``"distance"``.
    """
    data = as_training_data(X, as_numbers("y", y), weights)
    classes = _instances.as_task(task, n_classes, data.y)
    vote = as_choice("vote", vote, ("uniform", "distance"))
    params = _as_params(data, feature_weights, k, classes, distance, vote)
    return report("knn.fit", _fit(params), lambda: checks.explain(_fit_checks(params), X))


def predict(params: Params, X: Any) -> Array:
    """The winning class (-1 for NaN), or the neighbours' mean: ``(n,)`` or ``(n, targets)``."""
    return _apply(_predict, params, X)


def predict_proba(params: Params, X: Any) -> Array:
    """Each class's share of the vote, shape ``(n, classes)``."""
    if params.n_classes is None:
        raise ValueError("a regression has no probabilities. Use predict.")
    return _apply(_consensus, params, X)


def loss(params: Params, X: Any, y: Any, *, weights: Any = None) -> Array:
    """The error rate or, for regression, half the mean squared error.

    A scalar, for ``X`` of shape ``(n, d)``.
    """
    params, data = _instances.as_scored(params, X, y, weights)
    return checks.run_checked(_loss, _loss_checks, params, data, table=X)


def leave_one_out_losses(params: Params) -> Array:
    """The :func:`loss` of each stored row against the others, for every k from 1 to ``params.k``.

    It takes one search, and has shape ``(k,)``. A row is left out with all of its weight.
    """
    refuse_stacked(params.X.ndim == 2, X=params.X)
    return _leave_one_out(params)


def _distance(params: Params) -> tuple[Callable[[Array], Array], Distance, Callable]:
    """How to prepare a row, what to rank by, and how that becomes the distance."""
    scale = jnp.broadcast_to(params.feature_weights, params.X.shape[1:])
    if callable(params.distance):
        return jnp.asarray, Distance.of(lambda a, b: _number(params.distance, a, b)), jnp.asarray
    if params.distance == "manhattan":
        return jnp.asarray, Distance.of(lambda a, b: jnp.sum(scale * jnp.abs(a - b))), jnp.asarray
    origin = Rows.of(Data(params.X, None, params.weights)).shifted_together().shift
    if params.distance == "euclidean":
        return jnp.asarray, Distance.squared_euclidean(origin, safe_sqrt(scale)), safe_sqrt

    def direction(x: Array) -> Array:
        return unit_rows(x * safe_sqrt(scale))

    origin = direction(origin)
    return direction, Distance.squared_euclidean(origin, jnp.ones(1, scale.dtype)), _half


def _half(squares: Array) -> Array:
    return squares / 2


def _number(function: Callable, a: Array, b: Array) -> Array:
    return jnp.asarray(function(a, b), a.dtype)


def _neighbours(params: Params, queries: Array, k: int) -> tuple[Array, Array]:
    prepare, frozen, _ = _distance(lax.stop_gradient(params))
    rows, queries = checks.clean(params.X), checks.clean(queries)
    indices = nearest_rows(frozen, prepare(rows), params.weights > 0, prepare(queries), k)
    prepare, live, finish = _distance(params)

    def measured(block: tuple[Array, Array]) -> Array:
        each = jax.vmap(jax.vmap(live.exact, (None, 0)))
        return finish(each(prepare(block[0]), prepare(rows[block[1]])))

    distances = query_map(measured, (queries, indices), k * rows.shape[1])
    return jnp.where(indices < 0, jnp.inf, distances), indices


def _search(params: Params, queries: Array) -> tuple[Array, Array]:
    distances, indices = _neighbours(params, queries, params.k)
    unknown = ~(_known(params, queries) & checks.passes(_fit_checks(params)))[:, None]
    return nan_where(unknown, distances), jnp.where(unknown, -1, indices)


def _vote(params: Params, distances: Array, indices: Array, k: Any) -> Array:
    """The neighbours' mean target, or each class's share; NaN if there are none."""
    votes = places_held(jnp.where(indices < 0, 0, params.weights[indices]), k)
    if params.vote == "distance":
        nearest = lax.stop_gradient(distances[:, :1])
        closeness = jnp.where(distances > 0, nearest / or_one(distances), 1)
        votes *= jnp.where(indices < 0, 0, closeness)
    targets = checks.clean(params.y)[indices]
    if params.n_classes is not None:
        targets = targets[..., None] == jnp.arange(params.n_classes, dtype=targets.dtype)
    return (jnp.sum(votes.T * targets.T, axis=-2) / votes.sum(axis=1)).T


def _consensus(params: Params, X: Array) -> Array:
    shares = _vote(params, *_neighbours(params, X, params.k), params.k)
    return nan_where(~_known(params, X), shares.T).T


def _predict(params: Params, X: Array) -> Array:
    return _instances.decide(_consensus(params, X), params.n_classes)


def _loss(params: Params, data: Data) -> Array:
    value = _instances.mean_error(_predict(params, data.X), data, params.n_classes)
    return nan_where(~checks.passes(_loss_checks(params, data)), value)


@jax.jit
def _leave_one_out(params: Params) -> Array:
    distances, indices = _neighbours(params, params.X, params.k + 1)
    # Twins may come before the row itself, or even crowd it out.
    after_self = jnp.cumsum(indices == jnp.arange(len(indices))[:, None], axis=1)[:, :-1] > 0
    others = [jnp.where(after_self, x[:, 1:], x[:, :-1]) for x in (distances, indices)]
    data = Data(params.X, params.y, params.weights)

    def error(k: Array) -> Array:
        predicted = _instances.decide(_vote(params, others[0], others[1], k), params.n_classes)
        return _instances.mean_error(predicted, data, params.n_classes)

    return lax.map(error, jnp.arange(1, params.k + 1, dtype=params.X.dtype))


@jax.jit
def _fit(params: Params) -> Fit[Params]:
    valid = checks.passes(_fit_checks(checks.opaque(params)))
    params = dataclasses.replace(params, weights=nan_where(~valid, params.weights))
    return stored(params, valid, params.X.dtype)


def _row_checks(params: Params, name: str, X: Array, weights: Array | None) -> list[checks.Check]:
    found = [checks.usable_rows(name, X, weights)]
    if params.distance == "cosine":
        excused = False if weights is None else weights == 0
        found.append(checks.directions(name, X * (params.feature_weights > 0), excused))
    return found


def _known(params: Params, X: Array) -> Array:
    rows = functools.reduce(jnp.logical_and, [x.ok for x in _query_checks(params, X)])
    return rows & ~jnp.isnan(params.weights[0])


def _query_checks(params: Params, X: Array) -> list[checks.Check]:
    return _row_checks(params, "X", X, None)


def _loss_checks(params: Params, data: Data) -> list[checks.Check]:
    found = [*checks.some_weight(data.weights), *_row_checks(params, "X", data.X, data.weights)]
    return found + _instances.target_checks(data, params.n_classes)


def _fit_checks(params: Params) -> list[checks.Check]:
    scales = checks.non_negative("feature_weights", params.feature_weights)
    return [scales, *_loss_checks(params, Data(params.X, params.y, params.weights))]


def _search_checks(params: Params, queries: Array) -> list[checks.Check]:
    return [*_fit_checks(params), *_row_checks(params, "queries", queries, None)]


def _as_params(
    data: Data, scales: Any, k: Any, n_classes: int | None, distance: Any, vote: str = "uniform"
) -> Params:
    if not callable(distance):
        distance = as_choice("distance", distance, ("euclidean", "manhattan", "cosine"))
    elif scales is not None:
        raise ValueError("feature_weights cannot go with your own distance. Weigh inside it.")
    if (k := as_count("k", k, 1)) > len(data.X):
        raise ValueError(f"k is {k}, but X has only {len(data.X)} rows.")
    scales = as_option("feature_weights", 1 if scales is None else scales, *_layout(data.X))
    return Params(data.X, data.y, data.weights, scales, k, n_classes, distance, vote)


def _layout(X: Array) -> tuple[Any, int]:
    return X.dtype, X.shape[1]


def _apply(function: Callable[[Params, Array], Array], params: Params, X: Any) -> Array:
    return checks.run_checked(function, _query_checks, *_instances.as_queried(params, X), table=X)
