"""The exact nearest rows to each query, under any distance.

Only the least of a quick lower bound is kept for each group of adjacent rows. Groups are then
measured exactly, most promising first, until no other could hold a nearer row or a tie.

Rows and queries are arrays, or pytrees of columns.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxml.core.blocks import row_map
from jaxml.core.checks import opaque
from jaxml.core.linalg import epsilon, matmul
from jaxml.core.padding import count_rows
from jaxml.core.pairs import each_pair, fitting, query_map, width_of
from jaxml.core.types import PyTree

# The adjacent rows that share one bound.
_GROUP = 32
# The rows searched at a time, which limits the memory of their bounds.
_SPAN = 2**17
# The index of no row. It sorts after every real one.
_NO_ROW = 2**31 - 1


class Distance(NamedTuple):
    """``exact(query, row)``, and a quick lower bound on it.

    The bound is ``cross(a, b) + a_term + b_term``, shape ``(rows, queries)``, where ``split`` gives
    ``(a, a_term)`` for the rows and ``(b, b_term)`` for the queries.
    """

    exact: Callable[[PyTree, PyTree], Array]
    cross: Callable[[PyTree, PyTree], Array]
    split: Callable[[PyTree], tuple[PyTree, ArrayLike]] = lambda rows: (rows, 0)

    @classmethod
    def of(cls, exact: Callable[[PyTree, PyTree], Array]) -> "Distance":
        """Any function. NaN counts as infinitely far."""

        def cross(rows: PyTree, queries: PyTree) -> Array:
            values = each_pair(lambda row, query: exact(query, row), rows, queries)
            # Computed again in another fusion, a value may round differently.
            lower = values * (1 - 64 * epsilon(values) * jnp.sign(values))
            return jnp.where(lower < jnp.inf, lower, jnp.inf)

        return cls(exact, cross)

    @classmethod
    def squared_euclidean(cls, origin: Array, scale: Array) -> "Distance":
        """With each column times ``scale``. ``origin`` is any place near the data."""

        def exact(query: Array, row: Array) -> Array:
            return jnp.sum(((query - row) * scale) ** 2)

        def cross(rows: Array, queries: Array) -> Array:
            return matmul(rows, -2 * queries.T)

        def split(rows: Array) -> tuple[Array, Array]:
            shifted = (rows - origin) * scale
            # Shrinking the squared lengths by the product's rounding keeps the bound below.
            rounding = (8 + 2 * rows.shape[-1] ** 0.5) * epsilon(rows)
            return shifted, (1 - rounding) * jnp.sum(shifted * shifted, axis=-1)

        return cls(exact, cross, split)


class _Span(NamedTuple):
    """Groups of rows, from the index ``first`` on.

    Attributes:
        factors, terms: The two parts of ``Distance.split``. An excluded row's term is infinite.
    """

    first: Array
    rows: PyTree
    factors: PyTree
    terms: Array


class _Nearest(NamedTuple):
    """The best rows found so far, nearest first. Both have shape ``(queries, k)``."""

    distances: Array
    indices: Array


def nearest_rows(
    distance: Distance, rows: PyTree, included: Array, queries: PyTree, k: int
) -> Array:
    """Indices of shape ``(queries, k)``, nearest first; ties go to the earlier row.

    Only ``included`` rows count, and -1 fills the places for which none is left. The distance must
    close over nothing that is being differentiated.
    """
    rows, queries = lax.stop_gradient((rows, queries))
    spans = _in_spans(distance, rows, included)

    def for_queries(queries: PyTree) -> Array:
        def search(best: _Nearest, span: _Span) -> tuple[_Nearest, None]:
            return _search_span(distance, queries, best, span), None

        shape = (count_rows(queries), k)
        infinitely_far = jnp.full(shape, jnp.inf, spans.terms.dtype)
        nothing_yet = _Nearest(infinitely_far, jnp.full(shape, _NO_ROW, jnp.int32))
        best, _ = lax.scan(search, nothing_yet, spans)
        return jnp.where(best.distances < jnp.inf, best.indices, -1)

    # Each query holds a bound for every group, and the cells of the groups that it measures.
    groups = spans.terms.shape[1]
    measured_cells = min(k + 1, groups) * _GROUP * width_of(rows)
    entries = max(groups, measured_cells // 8) // 2 + 1
    return query_map(for_queries, queries, entries)


def _in_spans(distance: Distance, rows: PyTree, included: Array) -> _Span:
    """Equal spans, stacked. Excluded rows fill up the last."""
    n = len(included)
    count = math.ceil(n / _SPAN)
    length = _GROUP * math.ceil(n / (count * _GROUP))
    one_row = jax.tree.map(lambda leaf: leaf[0], rows)
    dtype = jax.eval_shape(distance.exact, one_row, one_row).dtype

    def grouped(leaf: Array) -> Array:
        filled = jnp.pad(leaf, [(0, count * length - n)] + [(0, 0)] * (leaf.ndim - 1))
        return filled.reshape(count, -1, _GROUP, *leaf.shape[1:])

    rows = jax.tree.map(grouped, rows)
    factors, terms = distance.split(rows)
    terms = jnp.where(grouped(included), terms, jnp.inf).astype(dtype)
    return _Span(jnp.arange(count, dtype=jnp.int32) * length, rows, factors, terms)


def _group_bounds(distance: Distance, queries: PyTree, span: _Span) -> Array:
    """No row of a group is nearer than this: shape ``(queries, groups)``."""
    count = count_rows(queries)
    query_factors, query_terms = distance.split(queries)

    def least_in_groups(factors: PyTree, terms: Array) -> Array:
        ungrouped = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), factors)
        bounds = distance.cross(ungrouped, query_factors) + terms.reshape(-1, 1)
        return bounds.reshape(*terms.shape, count).min(axis=1)

    least = row_map(least_in_groups, span.factors, span.terms, block=fitting(_GROUP * count))
    return (least + query_terms).T


def _search_span(distance: Distance, queries: PyTree, best: _Nearest, span: _Span) -> _Nearest:
    """Bring a span's rows into each query's best. A measured group's bound becomes infinite."""
    count, k = best.indices.shape
    groups_at_once = min(k + 1, len(span.terms))
    to_group = jax.vmap(distance.exact, (None, 0))
    to_chosen_groups = jax.vmap(jax.vmap(to_group, (None, 0)))

    def unfinished(state: tuple[_Nearest, Array]) -> Array:
        best, bounds = state
        least = bounds.min(axis=1)
        could_improve = least <= best.distances[:, -1]
        return jnp.any(could_improve & (least < jnp.inf))

    def measure(state: tuple[_Nearest, Array]) -> tuple[_Nearest, Array]:
        best, bounds = state
        _, chosen = smallest(bounds.astype(jnp.float32), groups_at_once)
        # In order of position, so that top_k gives ties to the earlier row.
        chosen = jnp.sort(chosen, axis=1)
        each_query = jnp.arange(count)[:, None]
        unmeasured = bounds[each_query, chosen] < jnp.inf
        eligible = (span.terms[chosen] < jnp.inf) & unmeasured[..., None]

        distances = to_chosen_groups(queries, jax.tree.map(lambda leaf: leaf[chosen], span.rows))
        # Adding 0 turns -0.0 into 0.0, which top_k would otherwise rank apart.
        distances = jnp.where(eligible & (distances < jnp.inf), distances + 0, jnp.inf)
        distances = distances.reshape(count, -1)
        distances, places = smallest(distances, min(k, distances.shape[1]))
        groups = chosen[each_query, places // _GROUP]
        found = _Nearest(distances, span.first + groups * _GROUP + places % _GROUP)
        return _merged(best, found), bounds.at[each_query, chosen].set(jnp.inf)

    best, _ = lax.while_loop(unfinished, measure, (best, _group_bounds(distance, queries, span)))
    return best


def _merged(best: _Nearest, found: _Nearest) -> _Nearest:
    k = best.indices.shape[1]
    distances = jnp.concatenate([best.distances, found.distances], axis=1)
    indices = jnp.concatenate([best.indices, found.indices], axis=1)
    distances, indices = lax.sort((distances, indices), num_keys=2)
    return _Nearest(distances[:, :k], indices[:, :k])


def smallest(values: Array, k: int) -> tuple[Array, Array]:
    """The ``k`` least along the last axis, and their places; ties go to the first."""
    # Without barriers, a later slice turns top_k into a full sort. One around both crashes XLA.
    negated, places = opaque(lax.top_k(-values, k))
    return -negated, places


def places_held(weights: Array, k: int | Array) -> Array:
    """The weight of each neighbour, nearest first, that lies within the first ``k`` places.

    A row of weight ``w`` fills ``w`` places, as its repeats would; a lighter row than 1 fills one.
    """
    places = jnp.where(weights > 0, jnp.maximum(weights, 1), 0)
    # A huge weight would swallow the others in the sum.
    places = jnp.minimum(places, k)
    taken_before = jnp.cumsum(places, axis=-1) - places
    places_left = jnp.maximum(k - taken_before, 0)
    weight_per_place = jnp.minimum(weights, 1)
    return jnp.minimum(weights, places_left * weight_per_place)
