"""The exact nearest rows to each query, under any distance.

Only the least of a quick lower bound is kept for each group of adjacent rows. Groups are then
measured exactly, most promising first, until no other could hold a nearer row or a tie.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.blocks import row_map
from jaxml.core.checks import opaque
from jaxml.core.linalg import epsilon, matmul
from jaxml.core.pairs import each_pair, fitting, query_map, rows_in, width_of

_GROUP = 32
# The rows searched at a time, which bounds the bounds.
_SPAN = 2**17
_NONE = 2**31 - 1


class Distance(NamedTuple):
    """``exact(query, row)``, and a quick lower bound on it.

    The bound is ``cross(a, b) + a_term + b_term``, shape ``(rows, queries)``, where ``split`` gives
    ``(a, a_term)`` for the rows and ``(b, b_term)`` for the queries.
    """

    exact: Callable[[Any, Any], Array]
    cross: Callable[[Any, Any], Array]
    split: Callable[[Any], tuple[Any, Any]] = lambda rows: (rows, 0)

    @classmethod
    def of(cls, exact: Callable[[Any, Any], Array]) -> "Distance":
        """Any function. NaN counts as infinitely far."""

        def cross(rows: Any, queries: Any) -> Array:
            values = each_pair(lambda row, query: exact(query, row), rows, queries)
            # Computed again in another fusion, a value may round differently.
            lower = values * (1 - 64 * epsilon(values) * jnp.sign(values))
            return jnp.where(lower < jnp.inf, lower, jnp.inf)

        return cls(exact, cross)

    @classmethod
    def squared_euclidean(cls, origin: Array, scale: Array) -> "Distance":
        """With each column times ``scale``. ``origin`` is any place near the data."""

        def split(rows: Array) -> tuple[Array, Array]:
            moved = (rows - origin) * scale
            sure = 1 - (8 + 2 * rows.shape[-1] ** 0.5) * epsilon(rows)
            return moved, sure * jnp.sum(moved * moved, axis=-1)

        def exact(query: Array, row: Array) -> Array:
            return jnp.sum(((query - row) * scale) ** 2)

        return cls(exact, lambda rows, queries: matmul(rows, -2 * queries.T), split)


def nearest_rows(distance: Distance, rows: Any, live: Array, queries: Any, k: int) -> Array:
    """Indices of shape ``(queries, k)``, nearest first; ties go to the earlier row.

    Only ``live`` rows count, and -1 fills the places for which none is left. The distance must
    close over nothing that is being differentiated.
    """
    rows, queries = lax.stop_gradient((rows, queries))
    n, one_row = len(live), jax.tree.map(lambda x: x[:1], rows)
    one = jax.tree.map(lambda x: x[0], rows)
    dtype = jax.eval_shape(distance.exact, one, one).dtype
    spans = -(-n // _SPAN)
    span = _GROUP * -(-n // (spans * _GROUP))

    def grouped(x: Array) -> Array:
        x = jnp.pad(x, [(0, spans * span - n)] + [(0, 0)] * (x.ndim - 1))
        return x.reshape(spans, -1, _GROUP, *x.shape[1:])

    rows, live = jax.tree.map(grouped, (rows, live))
    moved, terms = distance.split(rows)
    terms = jnp.where(live, terms, jnp.inf).astype(dtype)
    parts = _Span(jnp.arange(spans, dtype=jnp.int32) * span, rows, moved, terms)

    def for_queries(queries: Any) -> Array:
        def search(best: tuple[Array, Array], part: Any) -> tuple[tuple[Array, Array], None]:
            return _improve(distance, queries, best, part), None

        shape = (rows_in(queries), k)
        first = jnp.full(shape, jnp.inf, dtype), jnp.full(shape, _NONE, jnp.int32)
        values, indices = lax.scan(search, first, parts)[0]
        return jnp.where(values < jnp.inf, indices, -1)

    measured = min((k + 1) * _GROUP, span) * width_of(one_row)
    return query_map(for_queries, queries, max(span // _GROUP, measured // 8) // 2 + 1)


class _Span(NamedTuple):
    """Groups of rows from the index ``first`` on, split. A dead row's term is infinite."""

    first: Array
    rows: Any
    moved: Any
    terms: Array


def _improve(
    distance: Distance, queries: Any, best: tuple[Array, Array], span: _Span
) -> tuple[Array, Array]:
    """Bring a span's rows into each query's best distances and indices."""
    (count, k), groups = best[0].shape, len(span.terms)
    moved, own_terms = distance.split(queries)

    def least_bounds(rows: Any, terms: Array) -> Array:
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rows)
        bounds = distance.cross(flat, moved) + terms.reshape(-1, 1)
        return bounds.reshape(*terms.shape, count).min(axis=1)

    block = fitting(_GROUP * count)
    bounds = (row_map(least_bounds, span.moved, span.terms, block=block) + own_terms).T

    def unfinished(state: tuple[tuple[Array, Array], Array]) -> Array:
        least = state[1].min(axis=1)
        return jnp.any((least <= state[0][0][:, -1]) & (least < jnp.inf))

    def measure(state: tuple[tuple[Array, Array], Array]) -> tuple[tuple[Array, Array], Array]:
        best, bounds = state
        # In order of position, so that top_k gives ties to the earlier row.
        chosen = jnp.sort(smallest(bounds.astype(jnp.float32), min(k + 1, groups))[1], axis=1)
        each = jnp.arange(count)[:, None]
        fresh = (span.terms[chosen] < jnp.inf) & (bounds[each, chosen] < jnp.inf)[..., None]
        exact = jax.vmap(jax.vmap(jax.vmap(distance.exact, (None, 0)), (None, 0)))
        values = exact(queries, jax.tree.map(lambda x: x[chosen], span.rows))
        values = jnp.where(fresh & (values < jnp.inf), values + 0, jnp.inf).reshape(count, -1)
        values, places = smallest(values, min(k, values.shape[1]))
        indices = span.first + chosen[each, places // _GROUP] * _GROUP + places % _GROUP
        joined = [jnp.concatenate(x, axis=1) for x in zip(best, (values, indices), strict=True)]
        values, indices = lax.sort(joined, num_keys=2)
        return (values[:, :k], indices[:, :k]), bounds.at[each, chosen].set(jnp.inf)

    return lax.while_loop(unfinished, measure, (best, bounds))[0]


def smallest(values: Array, k: int) -> tuple[Array, Array]:
    """The ``k`` least along the last axis, and their places; ties go to the first."""
    # Without barriers, a later slice turns top_k into a full sort. One around both crashes XLA.
    negated, places = opaque(lax.top_k(-values, k))
    return -negated, places


def places_held(weights: Array, k: int) -> Array:
    """The weight of each neighbour, nearest first, that lies within the first ``k`` places.

    A row of weight ``w`` fills ``w`` places, as its repeats would; a lighter row than 1 fills one.
    """
    places = jnp.where(weights > 0, jnp.maximum(weights, 1), 0)
    before = jnp.cumsum(jnp.minimum(places, k), axis=-1) - jnp.minimum(places, k)
    return jnp.minimum(weights, jnp.maximum(k - before, 0) * jnp.minimum(weights, 1))
