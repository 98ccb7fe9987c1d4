"""What the transformers share: their input, and weighted statistics of each column."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.blocks import block_rows, row_sum
from jaxml.core.categories import as_categories, cell_checks
from jaxml.core.fit import Fit, nan_where, report, stored
from jaxml.core.fixed_point import unit, whole
from jaxml.core.implicit import zero_if_bad
from jaxml.core.inputs import Data, as_matrix, as_training_data, cast, refuse_stacked
from jaxml.core.linalg import epsilon, matmul, or_one

P = TypeVar("P")
Counts = tuple[int, ...]


def as_table(X: Any, weights: Any, n_categories: Any) -> tuple[Data, Counts]:
    """Rows to fit, and each column's count of categories."""
    data = as_training_data(X, None, weights)
    return data, as_categories(n_categories, data.X.shape[1], numeric=True)


def fitted(
    name: str,
    learn: Callable[..., P],
    source: Any,
    data: Data,
    counts: Counts,
    *static: Any,
    option_checks: Callable[..., list[checks.Check]] | None = None,
    **options: Array,
) -> Fit[P]:
    """Compile ``learn(X, weights, counts, *static, **options)``, and report bad input."""
    result = _fit(data, options, learn, option_checks, counts, static)

    def explain() -> None:
        checks.explain(_checks(data, options, option_checks, counts), source)

    return report(name, result, explain, depth=1)


def _checks(data: Data, options: dict, option_checks: Any, counts: Counts) -> list[checks.Check]:
    own = option_checks(**options) if option_checks else []
    return [*own, *checks.some_weight(data.weights), *cell_checks(data.X, counts, data.weights)]


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5))
def _fit(
    data: Data, options: dict, learn: Any, option_checks: Any, counts: Counts, static: tuple
) -> Fit:
    data = checks.opaque(data)
    valid = checks.passes(_checks(data, options, option_checks, counts))
    X = jnp.where(checks.usable(data.X), data.X, jnp.nan)
    params = learn(X, zero_if_bad(data.weights), counts, *static, **options)
    return stored(nan_where(~valid, params), valid, X.dtype)


def applied(function: Callable[[P, Array], Array], params: P, X: Any, counts: Counts) -> Array:
    """``function(params, X)``, for columns with these counts of categories."""
    leaves = jax.tree.leaves(params)
    if leaves:
        refuse_stacked(leaves[0].ndim == 1, leaf=leaves[0])
    rows = as_matrix(X, leaves[0] if leaves else None, len(counts))
    params = jax.tree.map(lambda leaf: cast(leaf, rows.dtype), params)
    return checks.run_checked(function, _checks_for(counts), params, rows, table=X)


@functools.cache
def _checks_for(counts: Counts) -> Callable[[Any, Array], list[checks.Check]]:
    return lambda _, X: cell_checks(X, counts)


def extent(X: Array, weights: Array) -> tuple[Array, Array]:
    """Each column's least and greatest value; zeros if it has none."""
    present = ~jnp.isnan(X) & (weights > 0)[:, None]
    low, high = jnp.where(present, X, jnp.inf).min(0), jnp.where(present, X, -jnp.inf).max(0)
    return jnp.where(low <= high, low, 0), jnp.where(low <= high, high, 0)


def moments(X: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Each column's weight, mean and variance. A constant column's are exact."""
    low, high = lax.stop_gradient(extent(X, weights))

    def about(origin: Array) -> tuple[Array, Array, Array]:
        def of_block(w: Array, x: Array) -> Array:
            offsets = jnp.where(jnp.isnan(x), 0, x - origin)
            powers = (~jnp.isnan(x)).astype(x.dtype), offsets, offsets**2
            return jnp.stack([matmul(w, power) for power in powers])

        weight, first, second = row_sum(of_block, weights, X, block=block_rows(X.shape[1]))
        return weight, first / or_one(weight), second / or_one(weight)

    nearest = jnp.clip(0, low, high)
    origin = lax.stop_gradient(nearest + about(nearest)[1])
    weight, shift, square = about(origin)
    return weight, origin + shift, jnp.maximum(square - shift**2, 0)


def ordered(X: Array, weights: Array) -> tuple[Array, Array]:
    """Each column's values in order, shape ``(d, n)``, and the exact running weight along them."""
    weights = lax.stop_gradient(weights)
    units = jnp.maximum(whole(weights * unit(weights.sum())), weights > 0)
    # The order does not depend on the weights, so folds share it.
    values, units = jnp.where(jnp.isnan(X), jnp.inf, X).T, jnp.where(jnp.isnan(X).T, 0, units)
    order = jnp.argsort(values, axis=1)
    values, units = (jnp.take_along_axis(x, order, axis=1) for x in (values, units))
    return values, jnp.cumsum(units, axis=1)


def quantiles(X: Array, weights: Array, shares: Array) -> Array:
    """Shape ``(d, shares)``: NumPy's ``averaged_inverted_cdf``, so that weights are repeats."""

    def of_column(values: Array, running: Array) -> Array:
        total = running[-1].astype(values.dtype)
        wanted, doubt = shares * total, 2 * epsilon(total) * total
        ends = (jnp.searchsorted(running, whole(wanted + x)) for x in (-doubt, doubt))
        return jnp.where(total > 0, sum(values[end] / 2 for end in ends), 0)

    return jax.vmap(of_column)(*ordered(X, weights))


def modes(X: Array, weights: Array) -> Array:
    """Each column's commonest value; the least in a tie."""
    values, running = ordered(X, weights)
    last = (values != jnp.roll(values, -1, axis=1)).at[:, -1].set(True)
    ends = jnp.where(last, running, 0)
    sizes = ends - jnp.pad(lax.cummax(ends, axis=1), [(0, 0), (1, 0)])[:, :-1]
    return jnp.where(running[:, -1] > 0, values[jnp.arange(len(values)), sizes.argmax(axis=1)], 0)


def refuse_huge(rows: int, features: int, remedy: str) -> None:
    """Refuse a transformed table that could not be held, before any of it is made."""
    if features > 2**20 or rows * features > 2**31:
        raise ValueError(
            f"{rows:,} rows of {features:,} features are too many: the limits are {2**20:,} "
            f"features and {2**31:,} cells. {remedy}."
        )
