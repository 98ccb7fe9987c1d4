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
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks, door, programs
from jaxml.core.cells import Layout, Numbers
from jaxml.core.containers import STATIC, container
from jaxml.core.distances import safe_sqrt, unit_rows
from jaxml.core.fit import Fit, nan_where
from jaxml.core.groups import take_rows
from jaxml.core.inputs import Data, as_choice, cast
from jaxml.core.linalg import or_one
from jaxml.core.neighbours import Distance, nearest_rows, places_held
from jaxml.core.options import N_CLASSES, TASK, Choice, Count, Number, Static
from jaxml.core.pairs import PairFunction, padding_limit, query_map
from jaxml.core.reading import good_rows, read_params
from jaxml.core.rows import Rows
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import TableLike, VectorLike
from jaxml.models import _stored
from jaxml.models._instances import decide, mean_error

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

_DISTANCES = ("euclidean", "manhattan", "cosine")


@container("knn.Params")
@dataclasses.dataclass(frozen=True)
class Params(_stored.StoredRows):
    """The training rows and the options of :func:`fit`. ``n_classes`` is None for regression."""

    feature_weights: Array
    k: int = dataclasses.field(metadata=STATIC)
    n_classes: int | None = dataclasses.field(metadata=STATIC)
    distance: str | PairFunction = dataclasses.field(metadata=STATIC)
    vote: str = dataclasses.field(metadata=STATIC)


def search(
    X: TableLike,
    queries: TableLike,
    *,
    k: int = 5,
    distance: str | PairFunction = "euclidean",
    feature_weights: VectorLike | None = None,
) -> tuple[Array, Array]:
    """Each query's exact ``k`` nearest rows: ``(distances, indices)``, both ``(queries, k)``.

    The options are those of :func:`fit`. Distances are differentiable.
    """
    rows = door.run_fit(
        _SEARCH, X, None, None, k=k, distance=distance, feature_weights=feature_weights
    )
    return door.run_predict(_SEARCH, _search, rows, queries)


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    k: int = 5,
    task: str = "classification",
    n_classes: int = 2,
    distance: str | PairFunction = "euclidean",
    feature_weights: VectorLike | None = None,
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
    return door.run_fit(
        SPEC,
        X,
        y,
        weights,
        k=k,
        task=task,
        n_classes=n_classes,
        distance=distance,
        feature_weights=feature_weights,
        vote=vote,
    )


def predict(params: Params | Fit[Params], X: TableLike) -> Array:
    """The winning class (-1 for NaN), or the neighbours' mean: ``(n,)`` or ``(n, targets)``."""
    return door.run_predict(SPEC, _predict, params, X)


def predict_proba(params: Params | Fit[Params], X: TableLike) -> Array:
    """Each class's share of the vote, shape ``(n, classes)``."""
    if read_params(SPEC, params).n_classes is None:
        raise ValueError("a regression has no probabilities. Use predict.")
    return door.run_predict(SPEC, _consensus, params, X)


def loss(
    params: Params | Fit[Params], X: TableLike, y: VectorLike, *, weights: VectorLike | None = None
) -> Array:
    """The error rate or, for regression, half the mean squared error.

    A scalar, for ``X`` of shape ``(n, d)``.
    """
    return door.run_loss(SPEC, _loss, params, X, y, weights)


def leave_one_out_losses(params: Params | Fit[Params]) -> Array:
    """The :func:`loss` of each stored row against the others, for every k from 1 to ``params.k``.

    It takes one search, and has shape ``(k,)``. A row is left out with all of its weight.
    """
    fitted = read_params(SPEC, params)
    return programs.run(_leave_one_out_losses, _pad_params(fitted, len(fitted.X)))


class _Metric(NamedTuple):
    """A distance in three steps: ``finish(ranking.exact(prepare(a), prepare(b)))``."""

    ranking: Distance
    prepare: Callable[[Array], Array] = jnp.asarray
    finish: Callable[[Array], Array] = jnp.asarray


def _metric(params: Params) -> _Metric:
    distance = params.distance
    if callable(distance):
        return _Metric(Distance.of(lambda a, b: jnp.asarray(distance(a, b), a.dtype)))
    feature_weights = jnp.broadcast_to(params.feature_weights, params.X.shape[1:])
    if distance == "manhattan":
        return _Metric(Distance.of(lambda a, b: jnp.sum(feature_weights * jnp.abs(a - b))))

    origin = Rows.of(_stored.rows_of(params)).shifted_together().shift
    scale = safe_sqrt(feature_weights)
    if distance == "euclidean":
        return _Metric(Distance.squared_euclidean(origin, scale), finish=safe_sqrt)

    def direction(x: Array) -> Array:
        return unit_rows(x * scale)

    # Half the squared chord between two directions is 1 less their cosine, and does not cancel.
    chords = Distance.squared_euclidean(direction(origin), jnp.ones(1, scale.dtype))
    return _Metric(chords, prepare=direction, finish=lambda squares: squares / 2)


def _neighbours(params: Params, queries: Array, k: int) -> tuple[Array, Array]:
    """Distances and indices, nearest first. They are infinite and -1 where no row is left."""
    rows = checks.clean(params.X)
    queries = checks.clean(queries)
    frozen = _metric(lax.stop_gradient(params))
    indices = nearest_rows(
        frozen.ranking, frozen.prepare(rows), params.weights > 0, frozen.prepare(queries), k
    )

    # The search has no derivative, so the rows that it found are measured again.
    metric = _metric(params)
    to_neighbours = jax.vmap(jax.vmap(metric.ranking.exact, (None, 0)))

    def measure(block: tuple[Array, Array]) -> Array:
        queries, indices = block
        return metric.finish(
            to_neighbours(metric.prepare(queries), metric.prepare(take_rows(rows, indices)))
        )

    distances = query_map(measure, (queries, indices), k * rows.shape[1])
    return jnp.where(indices < 0, jnp.inf, distances), indices


def _answerable(params: Params, queries: Array) -> Array:
    """Which queries are good; none is if the fit was invalid."""
    return good_rows(SPEC, params, queries) & ~jnp.isnan(params.weights[0])


def _search(params: Params, queries: Array) -> tuple[Array, Array]:
    distances, indices = _neighbours(params, queries, params.k)
    unknown = ~_answerable(params, queries)[:, None]
    return nan_where(unknown, distances), jnp.where(unknown, -1, indices)


def _vote(params: Params, distances: Array, indices: Array, k: int | Array) -> Array:
    """The neighbours' mean target, or each class's share; NaN if there are none."""
    missing = indices < 0
    votes = places_held(jnp.where(missing, 0, take_rows(params.weights, indices)), k)
    if params.vote == "distance":
        # Relative to the nearest, 1 / distance cannot overflow, and is 0 behind a row at 0.
        nearest = lax.stop_gradient(distances[:, :1])
        closeness = jnp.where(distances > 0, nearest / or_one(distances), 1)
        votes *= jnp.where(missing, 0, closeness)
    targets = take_rows(checks.clean(params.y), indices)
    if params.n_classes is not None:
        classes = jnp.arange(params.n_classes, dtype=targets.dtype)
        targets = (targets[..., None] == classes).astype(votes.dtype)
    # With the queries last, the votes broadcast against one target or several.
    totals = jnp.sum(votes.T * targets.T, axis=-2)
    return (totals / votes.sum(axis=1)).T


def _consensus(params: Params, X: Array) -> Array:
    distances, indices = _neighbours(params, X, params.k)
    means = _vote(params, distances, indices, params.k)
    return nan_where(~_answerable(params, X), means.T).T


def _predict(params: Params, X: Array) -> Array:
    return decide(_consensus(params, X), params.n_classes)


def _loss(params: Params, data: Data) -> Array:
    return mean_error(_predict(params, data.X), data, params.n_classes)


def _leave_one_out_losses(params: Params) -> Array:
    distances, indices = _neighbours(params, params.X, params.k + 1)
    # Twins may come before the row itself, or even crowd it out.
    is_itself = indices == jnp.arange(len(indices))[:, None]
    past_itself = jnp.cumsum(is_itself, axis=1)[:, :-1] > 0
    distances = jnp.where(past_itself, distances[:, 1:], distances[:, :-1])
    indices = jnp.where(past_itself, indices[:, 1:], indices[:, :-1])

    def loss_at(k: Array) -> Array:
        predicted = decide(_vote(params, distances, indices, k), params.n_classes)
        return mean_error(predicted, _stored.rows_of(params), params.n_classes)

    return lax.map(loss_at, jnp.arange(1, params.k + 1, dtype=params.X.dtype))


def _plan(
    data: Data,
    k: int,
    distance: str | PairFunction,
    feature_weights: Array | None,
    n_classes: int | None = None,
    task: str | None = None,
    vote: str = "uniform",
) -> Options:
    """The defaults are for ``search``, which has no targets."""
    if task == "regression":
        n_classes = None
    if not callable(distance):
        distance = as_choice("distance", distance, _DISTANCES)
    elif feature_weights is not None:
        raise ValueError("feature_weights cannot go with your own distance. Weigh inside it.")
    _stored.refuse_too_few_rows(k, data)
    if feature_weights is None:
        feature_weights = cast(np.ones(()), data.X.dtype)
    return {"empty": Params(*_stored.NO_ROWS, feature_weights, k, n_classes, distance, vote)}


def _row_checks(
    params: Params, X: Array, weights: Array | None, name: str = "X"
) -> list[checks.Check]:
    if params.distance != "cosine":
        return []
    excused = False if weights is None else weights == 0
    return [checks.directions(name, jnp.where(params.feature_weights > 0, X, 0), excused)]


def _fit_checks(data: Data, empty: Params) -> list[checks.Check]:
    return _row_checks(empty, data.X, data.weights)


def _layout(params: Params) -> Layout:
    return _stored.layout(params, params.n_classes)


def _pad_params(params: Params, queries: int) -> Params:
    return _stored.padded(params, queries, pair_cost=params.X.shape[1])


def _most_queries(params: Params, queries: int) -> int | None:
    return padding_limit(queries, len(params.X), pair_cost=params.X.shape[1])


SPEC = Spec(
    name="knn",
    target=Target.BY_TASK,
    options={
        "k": Count(),
        "task": TASK,
        "n_classes": N_CLASSES,
        "distance": Static(),
        "feature_weights": Number(per_column=True, optional=True),
        "vote": Choice(("uniform", "distance")),
    },
    solve=_stored.store,
    layout=_layout,
    plan=_plan,
    fit_checks=_fit_checks,
    row_checks=_row_checks,
    most_rows=_stored.most_rows,
    trim=_stored.trim,
    pad_params=_pad_params,
    most_queries=_most_queries,
    keeps_rows=True,
)
STATIC_OPTIONS = SPEC.static_options


@dataclasses.dataclass(frozen=True)
class _RowsAndQueries(Numbers):
    """``search`` takes two tables, and its messages tell them apart: only ``X`` has weights."""

    def checks(self, rows: Array, weights: Array | None, layout: Layout) -> list[checks.Check]:
        return [checks.usable_rows("queries" if weights is None else "X", rows, weights)]


_SEARCH = dataclasses.replace(
    SPEC,
    cells=_RowsAndQueries(),
    target=Target.NONE,
    row_checks=functools.partial(_row_checks, name="queries"),
)
