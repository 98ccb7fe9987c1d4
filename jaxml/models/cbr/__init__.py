"""Case-based reasoning: retrieve the most similar case, adapt its solution, and retain new cases.

Cases are a DataFrame, a table, or any pytree of arrays with one row for each case. Categories are
whole numbers, and NaN is a missing value. Of equally similar cases, the earlier is retrieved.

>>> from jaxml.models import cbr
>>> homes = {"area": [50, 80, 120], "town": [0, 1, 1]}
>>> alike = cbr.Weighted({"area": cbr.Near(20), "town": cbr.Equal()}, weights={"town": 2})
>>> def by_area(query, case, price):
...     return price * query["area"] / case["area"]
>>> fit = cbr.fit(homes, [100, 240, 300], similarity=alike, adapt=by_area)
>>> print(cbr.predict(fit.params, {"area": [60], "town": [1]}))
[180.]
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.fit import Fit, nan_where, report, stored
from jaxml.core.inputs import Data, as_count, refuse_stacked
from jaxml.core.neighbours import Distance, nearest_rows
from jaxml.core.padding import count_rows
from jaxml.models.cbr._cases import as_cases, as_weights, float_dtype_of, refuse_unlike
from jaxml.models.cbr._similarity import (
    Equal,
    Lookup,
    Near,
    Weighted,
    as_similarity,
    similarity_checks,
)

__all__ = [
    "STATIC_OPTIONS",
    "Equal",
    "Lookup",
    "Near",
    "Params",
    "Weighted",
    "fit",
    "loss",
    "predict",
    "retain",
    "retrieve",
]

STATIC_OPTIONS = ("adapt", "capacity")


@container("cbr.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """A case base.

    Attributes:
        cases, solutions: Pytrees with a row for each slot.
        weights: Shape ``(slots,)``. A slot of weight 0 is free, and is never retrieved.
        similarity, adapt, capacity: As given to :func:`fit`. The last two are static.
    """

    cases: Any
    solutions: Any
    weights: Array
    similarity: Any
    adapt: Any = dataclasses.field(default=None, metadata={"static": True})
    capacity: int | None = dataclasses.field(default=None, metadata={"static": True})


def fit(
    X: Any,
    y: Any,
    *,
    similarity: Any,
    adapt: Callable[[Any, Any, Any], Any] | None = None,
    weights: Any = None,
    capacity: int | None = None,
) -> Fit[Params]:
    """Store the cases. Nothing is minimised, so the fit's ``loss`` is 0.

    Args:
        X, y: The cases, and their solutions, which may be a pytree too.
        similarity: A JAX function ``(query, case)`` of one number, higher for more alike; or one
            built from :class:`Weighted`, :class:`Near`, :class:`Equal` and :class:`Lookup`.
        adapt: A JAX function ``(query, case, solution)`` that gives the query's solution.
        weights: Shape ``(n,)``. A case of weight 0 is deleted; the size of others is unused.
        capacity: Make this many slots, so that :func:`retain` changes no shape and can be scanned.
    """
    cases, solutions = as_cases("X", X), as_cases("y", y)
    dtype, n = float_dtype_of(cases), count_rows(cases)
    weights, similarity = (
        as_weights(weights, cases, solutions, dtype),
        as_similarity(similarity, dtype),
    )
    capacity = None if capacity is None else as_count("capacity", capacity, n)
    params = Params(cases, solutions, weights, similarity, adapt, capacity)
    return report("cbr.fit", _fit(params), lambda: checks.explain(_fit_checks(params)))


def retrieve(params: Params, X: Any, *, k: int = 1) -> tuple[Array, Array]:
    """The ``k`` most similar cases to each query: ``(similarities, indices)``, both ``(n, k)``.

    Where no case is left that can be compared with the query, they are NaN and -1.
    """
    if (k := as_count("k", k, 1)) > params.weights.shape[-1]:
        raise ValueError(f"k is {k}, but there are only {params.weights.shape[-1]} cases.")
    return _retrieve(params, _as_queries(params, X), k)


def predict(params: Params, X: Any) -> Any:
    """Each query's most similar case's solution, adapted.

    The leaves of ``X``, and of the result, have shape ``(n, ...)``.

    A query that can be compared with no case is an error; when traced, it gives NaN or -1.
    """
    solutions, found = _predict(params, _as_queries(params, X))
    remedy = "it has no field in common with any case. Fill it in"
    if (known := checks.concrete(found)) is not None and np.any(
        checks.concrete(params.weights) > 0
    ):
        checks.explain([checks.Check("the similarity", np.full(len(known), np.nan), known, remedy)])
    return solutions


def retain(params: Params, X: Any, y: Any) -> Params:
    """Add cases with their solutions: at the end or, given a ``capacity``, in free slots.

    Each leaf of ``X`` and ``y`` has shape ``(n, ...)``.

    Too few free slots are an error; when traced, they make the weights NaN, and retrieval fails.
    """
    cases, solutions = _as_queries(params, X), as_cases("y", y)
    refuse_unlike("y", solutions, params.solutions)
    weights = as_weights(None, cases, solutions, params.weights.dtype)
    free = checks.concrete(params.weights)
    if params.capacity and free is not None and np.sum(free == 0) < len(weights):
        raise ValueError(
            f"{len(weights)} cases do not fit in the {np.sum(free == 0)} free slots of capacity."
        )
    return _retain(params, (cases, solutions, weights))


def loss(params: Params, X: Any, y: Any, *, weights: Any = None) -> Array:
    """The error rate or, for floats, half the squared error, summed over a solution's fields.

    A scalar, for leaves of shape ``(n, ...)``.
    """
    queries, solutions = _as_queries(params, X), as_cases("y", y)
    data = Data(queries, solutions, as_weights(weights, queries, solutions, params.weights.dtype))
    return checks.run_checked(_loss, _loss_checks, params, data, table=None)


@functools.partial(jax.jit, static_argnums=2)
def _retrieve(params: Params, queries: Any, k: int) -> tuple[Array, Array]:
    def alike(similarity: Any, query: Any, case: Any) -> Array:
        return jnp.asarray(similarity(query, case), params.weights.dtype)

    frozen = lax.stop_gradient(params.similarity)
    distance = Distance.of(lambda query, case: -alike(frozen, query, case))
    indices = nearest_rows(distance, params.cases, params.weights > 0, queries, k)
    each = jax.vmap(jax.vmap(functools.partial(alike, params.similarity), (None, 0)))
    return nan_where(indices < 0, each(queries, _at(params.cases, indices))), indices


def _at(tree: Any, indices: Array) -> Any:
    return jax.tree.map(lambda x: x[indices], tree)


@jax.jit
def _predict(params: Params, queries: Any) -> tuple[Any, Array]:
    best = _retrieve(params, queries, 1)[1][:, 0]
    solutions = _at(params.solutions, best)
    if params.adapt is not None:
        solutions = jax.vmap(params.adapt)(queries, _at(params.cases, best), solutions)

    def marked(x: Array) -> Array:
        unknown = jnp.array(jnp.nan if jnp.issubdtype(x.dtype, jnp.inexact) else -1).astype(x.dtype)
        return jnp.where(best < 0, unknown, x.T).T

    return jax.tree.map(marked, solutions), best >= 0


@jax.jit
def _retain(params: Params, new: tuple[Any, Any, Array]) -> Params:
    old, count = (params.cases, params.solutions, params.weights), len(new[2])
    if params.capacity is None:
        cases, solutions, weights = jax.tree.map(lambda *x: jnp.concatenate(x), old, new)
    else:
        (slots,) = jnp.nonzero(params.weights == 0, size=count, fill_value=params.capacity)
        # A field of whole numbers becomes floats, if a new case has a fraction or a gap in it.
        cases, solutions, weights = jax.tree.map(
            lambda a, b: a.astype(jnp.result_type(a, b)).at[slots].set(b, mode="drop"), old, new
        )
        weights = nan_where(slots[-1] == params.capacity, weights)
    return dataclasses.replace(params, cases=cases, solutions=solutions, weights=weights)


def _loss(params: Params, data: Data) -> Array:
    def error(predicted: Array, y: Array) -> Array:
        if predicted.shape != y.shape:
            raise ValueError(f"y has shape {y.shape}, but predictions have {predicted.shape}.")
        live = (data.weights > 0).reshape(-1, *(1,) * (y.ndim - 1))
        if jnp.issubdtype(predicted.dtype, jnp.inexact):
            errors = jnp.where(live, predicted - y, 0) ** 2 / 2
        else:
            errors = predicted != y
        return jnp.sum(data.weights * errors.T.astype(data.weights.dtype))

    predicted, found = _predict(params, data.X)
    total = sum(jax.tree.leaves(jax.tree.map(error, predicted, data.y)))
    valid = checks.passes(_loss_checks(params, data)) & jnp.all(found | (data.weights == 0))
    return nan_where(~valid, total / data.weights.sum())


@jax.jit
def _fit(params: Params) -> Fit[Params]:
    valid = checks.passes(_fit_checks(params))
    rows = (params.cases, params.solutions, nan_where(~valid, params.weights))
    if params.capacity:
        spare = [(0, params.capacity - len(params.weights))]
        rows = jax.tree.map(lambda x: jnp.pad(x, spare + [(0, 0)] * (x.ndim - 1)), rows)
    params = Params(*rows, params.similarity, params.adapt, params.capacity)
    return stored(params, valid, params.weights.dtype)


def _loss_checks(params: Params, data: Data) -> list[checks.Check]:
    paths = jax.tree.flatten_with_path(data.y)[0]
    floats = [(p, y) for p, y in paths if jnp.issubdtype(y.dtype, jnp.floating)]
    known = [checks.usable_rows("y" + jax.tree_util.keystr(p), y, data.weights) for p, y in floats]
    return [*checks.some_weight(data.weights), *known]


def _fit_checks(params: Params) -> list[checks.Check]:
    data = Data(params.cases, params.solutions, params.weights)
    return [*_loss_checks(params, data), *similarity_checks(params.similarity)]


def _as_queries(params: Params, X: Any) -> Any:
    refuse_stacked(params.weights.ndim == 1, weights=params.weights)
    queries = as_cases("X", X)
    refuse_unlike("X", queries, params.cases)
    return queries
