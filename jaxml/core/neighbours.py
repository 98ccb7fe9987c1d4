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
from jaxml.core.linalg import einsum, epsilon
from jaxml.core.pairs import each_pair, query_map, rows_in, tile_entries, width_of

_GROUP = 16
# The rows searched at a time, which bounds the bounds.
_SPAN = 2**17
_NONE = 2**31 - 1


class Distance(NamedTuple):
    """``exact(query, row)``, and a lower ``bound(queries, rows)`` of shape ``(rows, queries)``."""

    exact: Callable[[Any, Any], Array]
    bound: Callable[[Any, Any], Array]

    @classmethod
    def of(cls, exact: Callable[[Any, Any], Array]) -> "Distance":
        """Any function. NaN counts as infinitely far."""

        def bound(queries: Any, rows: Any) -> Array:
            values = each_pair(lambda row, query: exact(query, row), rows, queries)
            # Computed again in another fusion, a value may round differently.
            return values * (1 - 64 * epsilon(values) * jnp.sign(values))

        return cls(exact, bound)

    @classmethod
    def squared_euclidean(cls, origin: Array, scale: Array) -> "Distance":
        """With each column times ``scale``. ``origin`` is any place near the data."""

        def bound(queries: Array, rows: Array) -> Array:
            q, x = (queries - origin) * scale, (rows - origin) * scale
            sure = 1 - (8 + 2 * x.shape[1] ** 0.5) * epsilon(x)
            lengths = [sure * jnp.sum(v * v, axis=1) for v in (x, q)]
            return einsum("nd,qd->nq", x, -2 * q) + lengths[0][:, None] + lengths[1]

        return cls(lambda query, row: jnp.sum(((query - row) * scale) ** 2), bound)


def nearest_rows(distance: Distance, rows: Any, live: Array, queries: Any, k: int) -> Array:
    """Indices of shape ``(queries, k)``, nearest first; ties go to the earlier row.

    Only ``live`` rows count, and -1 fills the places for which none is left. The distance must
    close over nothing that is being differentiated.
    """
    rows, queries = lax.stop_gradient((rows, queries))
    n, one = len(live), jax.tree.map(lambda x: x[0], rows)
    dtype = jax.eval_shape(distance.exact, one, one).dtype
    spans = -(-n // _SPAN)
    span = _GROUP * -(-n // (spans * _GROUP))

    def grouped(x: Array) -> Array:
        x = jnp.pad(x, [(0, spans * span - n)] + [(0, 0)] * (x.ndim - 1))
        return x.reshape(spans, -1, _GROUP, *x.shape[1:])

    parts = (jnp.arange(spans, dtype=jnp.int32) * span, *jax.tree.map(grouped, (rows, live)))

    def for_queries(queries: Any) -> Array:
        def search(best: tuple[Array, Array], part: Any) -> tuple[tuple[Array, Array], None]:
            return _improve(distance, queries, best, *part), None

        shape = (rows_in(queries), k)
        first = jnp.full(shape, jnp.inf, dtype), jnp.full(shape, _NONE, jnp.int32)
        values, indices = lax.scan(search, first, parts)[0]
        return jnp.where(values < jnp.inf, indices, -1)

    measured = min(_taken(k) * _GROUP, span) * width_of(rows)
    return query_map(for_queries, queries, max(span // _GROUP, measured) // 4 + 1)


def _taken(k: int) -> int:
    """The groups measured in a round: enough, nearly always, for it to be the only one."""
    return k + 1


def _improve(
    distance: Distance,
    queries: Any,
    best: tuple[Array, Array],
    first: Array,
    rows: Any,
    live: Array,
) -> tuple[Array, Array]:
    """Bring one span's groups of rows into each query's best distances and indices."""
    (count, k), groups = best[0].shape, len(live)

    def least_bounds(rows: Any, live: Array) -> Array:
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rows)
        bounds = distance.bound(queries, flat).reshape(*live.shape, count)
        return jnp.where(live[..., None] & (bounds < jnp.inf), bounds, jnp.inf).min(axis=1)

    block = max(tile_entries() // (4 * _GROUP * count), 1)
    bounds = row_map(least_bounds, rows, live, block=block).T

    def unfinished(state: tuple[tuple[Array, Array], Array]) -> Array:
        least = state[1].min(axis=1)
        return jnp.any((least <= state[0][0][:, -1]) & (least < jnp.inf))

    def measure(state: tuple[tuple[Array, Array], Array]) -> tuple[tuple[Array, Array], Array]:
        best, bounds = state
        # In order of position, so that top_k gives ties to the earlier row.
        chosen = jnp.sort(_least(bounds.astype(jnp.float32), min(_taken(k), groups))[1], axis=1)
        each = jnp.arange(count)[:, None]
        fresh = live[chosen] & (bounds[each, chosen] < jnp.inf)[..., None]
        exact = jax.vmap(jax.vmap(jax.vmap(distance.exact, (None, 0)), (None, 0)))
        values = exact(queries, jax.tree.map(lambda x: x[chosen], rows))
        values = jnp.where(fresh & (values < jnp.inf), values + 0, jnp.inf).reshape(count, -1)
        values, places = _least(values, min(k, values.shape[1]))
        indices = first + chosen[each, places // _GROUP] * _GROUP + places % _GROUP
        joined = [jnp.concatenate(x, axis=1) for x in zip(best, (values, indices), strict=True)]
        values, indices = lax.sort(joined, num_keys=2)
        return (values[:, :k], indices[:, :k]), bounds.at[each, chosen].set(jnp.inf)

    return lax.while_loop(unfinished, measure, (best, bounds))[0]


def _least(values: Array, k: int) -> tuple[Array, Array]:
    # Without the barrier, a later slice turns top_k into a full sort.
    negated, places = lax.optimization_barrier(lax.top_k(-values, k))
    return -negated, places


def places_held(weights: Array, k: int) -> Array:
    """The weight of each neighbour, nearest first, that lies within the first ``k`` places.

    A row of weight ``w`` fills ``w`` places, as its repeats would; a lighter row than 1 fills one.
    """
    places = jnp.where(weights > 0, jnp.maximum(weights, 1), 0)
    before = jnp.cumsum(jnp.minimum(places, k), axis=-1) - jnp.minimum(places, k)
    return jnp.minimum(weights, jnp.maximum(k - before, 0) * jnp.minimum(weights, 1))
