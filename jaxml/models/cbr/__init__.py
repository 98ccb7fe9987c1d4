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

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks, door, padding, programs
from jaxml.core.cells import Layout
from jaxml.core.containers import STATIC, Learned, container, names_of, with_names
from jaxml.core.fit import Fit, nan_where, params_of, stored
from jaxml.core.groups import take_rows
from jaxml.core.inputs import Data, as_count, cast, is_float, refuse_stacked
from jaxml.core.neighbours import Distance, nearest_rows
from jaxml.core.options import Count, Option, Static
from jaxml.core.pairs import PairFunction, padding_limit, width_of
from jaxml.core.reading import read_params, read_scored
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.sums import long_sum
from jaxml.core.types import PyTree, VectorLike
from jaxml.models._stored import NO_ROWS
from jaxml.models.cbr import _slots
from jaxml.models.cbr._cases import Cases, by_field, refuse_unlike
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

# From a query, its most similar case and that case's solution, to the query's solution.
Adaptation = Callable[[PyTree, PyTree, PyTree], PyTree]


@container("cbr.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """A case base.

    Attributes:
        cases, solutions: Pytrees with a row for each slot.
        weights: Shape ``(slots,)``. A slot of weight 0 is free, and is never retrieved.
        similarity, adapt, capacity: As given to :func:`fit`. The last two are static.
    """

    cases: PyTree
    solutions: PyTree
    weights: Array
    similarity: PairFunction
    adapt: Adaptation | None = dataclasses.field(default=None, metadata=STATIC)
    capacity: int | None = dataclasses.field(default=None, metadata=STATIC)


def fit(
    X: PyTree,
    y: PyTree,
    *,
    similarity: PairFunction,
    adapt: Adaptation | None = None,
    weights: VectorLike | None = None,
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
    # These three compare whole rows, so to them a DataFrame is a matrix.
    cases = X if isinstance(similarity, Equal | Lookup | Near) else by_field(X)
    return door.run_fit(
        SPEC, cases, y, weights, similarity=similarity, adapt=adapt, capacity=capacity
    )


def retrieve(params: Params | Fit[Params], X: PyTree, *, k: int = 1) -> tuple[Array, Array]:
    """The ``k`` most similar cases to each query: ``(similarities, indices)``, both ``(n, k)``.

    Where no case is left that can be compared with the query, they are NaN and -1.
    """
    k = as_count("k", k, 1)
    slots = len(read_params(SPEC, params).weights)
    if k > slots:
        raise ValueError(f"k is {k}, but there are only {slots} cases.")
    return door.run_predict(SPEC, functools.partial(_retrieve, k=k), params, _like_cases(params, X))


def predict(params: Params | Fit[Params], X: PyTree) -> PyTree:
    """Each query's most similar case's solution, adapted.

    The leaves of ``X``, and of the result, have shape ``(n, ...)``.

    A query that can be compared with no case is an error; when traced, it gives NaN or -1.
    """
    solutions, found = door.run_predict(SPEC, _predict, params, _like_cases(params, X))
    _refuse_incomparable(params_of(params), found)
    return solutions


def retain(params: Params | Fit[Params], X: PyTree, y: PyTree) -> Params:
    """Add cases with their solutions: at the end or, given a ``capacity``, in free slots.

    Each leaf of ``X`` and ``y`` has shape ``(n, ...)``.

    Too few free slots are an error; when traced, they make the weights NaN, and retrieval fails.
    """
    base, new, _ = read_scored(SPEC, params, _like_cases(params, X), y, None)
    refuse_unlike("X", new.X, base.cases)
    refuse_unlike("y", new.y, base.solutions)
    new = new._replace(weights=cast(new.weights, base.weights.dtype))
    add = _slots.appended if base.capacity is None else _slots.filled
    grown = _holding(base, add(_slots_of(base), new))
    return with_names(grown, names_of(params_of(params)))


def loss(
    params: Params | Fit[Params], X: PyTree, y: PyTree, *, weights: VectorLike | None = None
) -> Array:
    """The error rate or, for floats, half the squared error, summed over a solution's fields.

    A scalar, for leaves of shape ``(n, ...)``.
    """
    return door.run_loss(SPEC, _loss, params, _like_cases(params, X), y, weights)


def _retrieve(params: Params, queries: PyTree, k: int) -> tuple[Array, Array]:
    refuse_unlike("X", queries, params.cases)

    def compare(similarity: PairFunction, query: PyTree, case: PyTree) -> Array:
        return jnp.asarray(similarity(query, case), params.weights.dtype)

    frozen = lax.stop_gradient(params.similarity)
    distance = Distance.of(lambda query, case: -compare(frozen, query, case))
    indices = nearest_rows(distance, params.cases, params.weights > 0, queries, k)
    # The search has no derivative, so the cases that it found are compared again.
    with_retrieved = jax.vmap(functools.partial(compare, params.similarity), (None, 0))
    similarities = jax.vmap(with_retrieved)(queries, _rows_at(params.cases, indices))
    return nan_where(indices < 0, similarities), indices


def _rows_at(tree: PyTree, indices: Array) -> PyTree:
    return jax.tree.map(lambda leaf: take_rows(leaf, indices), tree)


def _predict(params: Params, queries: PyTree) -> tuple[PyTree, Array]:
    """The solutions, and for which queries a case was found."""
    _, indices = _retrieve(params, queries, 1)
    best = indices[:, 0]
    found = best >= 0
    solutions = _rows_at(params.solutions, best)
    if params.adapt is not None:
        solutions = jax.vmap(params.adapt)(queries, _rows_at(params.cases, best), solutions)

    def marked(field: Array) -> Array:
        unknown = jnp.nan if jnp.issubdtype(field.dtype, jnp.inexact) else -1
        return jnp.where(found, field.T, jnp.array(unknown).astype(field.dtype)).T

    return jax.tree.map(marked, solutions), found


def _loss(params: Params, data: Data) -> Array:
    weights = data.weights.astype(params.weights.dtype)

    def total_error(predicted: Array, y: Array) -> Array:
        if predicted.shape != y.shape:
            raise ValueError(
                f"a row of y has shape {y.shape[1:]}, but a prediction has {predicted.shape[1:]}."
            )
        # With the rows last, the weights broadcast against a field of any shape.
        if is_float(predicted):
            errors = jnp.where(weights > 0, (predicted - y).T, 0) ** 2 / 2
        else:
            errors = (predicted != y).T
        return long_sum(weights * errors.astype(weights.dtype))

    predicted, found = _predict(params, data.X)
    by_leaf = jax.tree.leaves(jax.tree.map(total_error, predicted, data.y))
    unanswered = jnp.any(~found & (weights != 0))
    return nan_where(unanswered, sum(by_leaf) / weights.sum())


def _solve(data: Data, valid: Array, empty: Params, count: Array) -> Fit[Params]:
    slots = data._replace(weights=nan_where(~valid, data.weights))
    if empty.capacity is not None:
        slots = _slots.with_free_slots(slots, count, empty.capacity)
    return stored(_holding(empty, slots), valid, data.weights.dtype)


def _slots_of(params: Params) -> Data:
    return Data(params.cases, params.solutions, params.weights)


def _holding(params: Params, slots: Data) -> Params:
    return dataclasses.replace(params, cases=slots.X, solutions=slots.y, weights=slots.weights)


def _like_cases(params: Params | Fit[Params], X: PyTree) -> PyTree:
    """A DataFrame becomes a dict of its columns, unless the cases are a matrix."""
    return X if programs.is_array(read_params(SPEC, params).cases) else by_field(X)


def _refuse_incomparable(params: Params, found: Array) -> None:
    known = checks.concrete(found)
    weights = checks.concrete(params.weights)
    # An invalid fit finds nothing, which is not the fault of a query.
    if known is None or weights is None or not np.any(weights > 0):
        return
    remedy = "it has no field in common with any case. Fill it in"
    similarities = cast(np.full(len(known), np.nan), float)
    checks.explain([checks.Check("the similarity", similarities, known, remedy)])


def _plan(
    data: Data, similarity: PairFunction, adapt: Adaptation | None, capacity: int | None
) -> Options:
    count = len(data.weights)
    if capacity is not None:
        as_count("capacity", capacity, least=count)
    similarity = as_similarity(similarity, data.weights.dtype)
    empty = Params(*NO_ROWS, similarity, adapt, capacity)
    return {"empty": empty, "count": np.int32(count)}


def _layout(params: Params) -> Layout:
    refuse_stacked(params.weights.ndim == 1, weights=params.weights)
    return Layout(width_of(params.cases))


def _without_padding(fit: Fit[Params], rows: int) -> Fit[Params]:
    real_slots = padding.trim(_slots_of(fit.params), rows)
    return dataclasses.replace(fit, params=_holding(fit.params, real_slots))


def _pad_params(params: Params, queries: int) -> Params:
    if params.capacity is not None:
        return params
    most = padding_limit(len(params.weights), queries, pair_cost=width_of(params.cases))
    size = padding.padded_size((params.cases, params.solutions), params, most=most)
    return _holding(params, padding.pad_data(_slots_of(params), size))


def _most_queries(params: Params, queries: int) -> int | None:
    return padding_limit(queries, len(params.weights), pair_cost=width_of(params.cases))


SPEC = Spec(
    name="cbr",
    cells=Cases(),
    target=Target.OTHER,
    options={"similarity": Option(), "adapt": Static(), "capacity": Count(optional=True)},
    solve=_solve,
    layout=_layout,
    plan=_plan,
    fit_checks=lambda data, empty, **_: similarity_checks(empty.similarity),
    most_rows=lambda shape, capacity, **_: capacity,
    reads_row_count=lambda capacity, **_: capacity is not None,
    trim=_without_padding,
    needs_trim=lambda capacity, **_: capacity is None,
    pad_params=_pad_params,
    most_queries=_most_queries,
    keeps_rows=True,
)
STATIC_OPTIONS = SPEC.static_options
