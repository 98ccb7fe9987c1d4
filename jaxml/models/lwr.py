"""Locally weighted regression: each query gets a polynomial of its own, fitted to the rows near it.

Which rows, and how much, follows from the options given:

- ``k``: the ``k`` nearest, equally.
- ``bandwidth``: all, each by ``exp(-distance^2 / (2 bandwidth^2))``.
- both: the ``k`` nearest, each by that kernel.

A direction in which the neighbourhood does not vary gets no slope, so the answer is finite on
collinear rows, and far from the data it levels off at the nearest rows' value.

>>> from jaxml.models import lwr
>>> fit = lwr.fit([[x] for x in range(10)], [2 * x + 1 for x in range(10)], bandwidth=0.03)
>>> print(f"{lwr.predict(fit.params, [[4.5]])[0]:.3f}")
10.000
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxml.core import checks, door
from jaxml.core.blocks import row_sum
from jaxml.core.containers import STATIC, container
from jaxml.core.fit import Fit, nan_where
from jaxml.core.groups import take_rows
from jaxml.core.inputs import Data
from jaxml.core.linalg import einsum, epsilon, matmul, or_one
from jaxml.core.neighbours import Distance, nearest_rows, places_held
from jaxml.core.options import Count, Number
from jaxml.core.pairs import padding_limit, query_map
from jaxml.core.reading import good_rows
from jaxml.core.rows import Rows
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import ScalarLike, TableLike, VectorLike
from jaxml.models import _stored
from jaxml.models._instances import mean_error

__all__ = ["STATIC_OPTIONS", "Params", "fit", "loss", "predict"]

_MOST_TERMS = 2048
# The rows summed at a time, when all are neighbours.
_BLOCK = 1024
_REFINEMENTS = 4


@container("lwr.Params")
@dataclasses.dataclass(frozen=True)
class Params(_stored.StoredRows):
    """The training rows, and the options of :func:`fit`."""

    bandwidth: Array | None
    k: int | None = dataclasses.field(metadata=STATIC)
    degree: int = dataclasses.field(metadata=STATIC)


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    bandwidth: ScalarLike | None = None,
    k: int | None = None,
    degree: int = 1,
) -> Fit[Params]:
    """Store the rows. Nothing is minimised until a query comes, so the fit's ``loss`` is 0.

    Args:
        X: Shape ``(n, d)``. Scale the columns first, as distances mix them.
        y: Shape ``(n,)``, or ``(n, targets)``.
        weights: Shape ``(n,)``. They multiply the kernel, and fill ``k``'s places as in ``knn``.
        bandwidth: The kernel's width. Predictions are differentiable with respect to it.
        k: The number of neighbours.
        degree: 0 for a constant, 1 for a plane, or 2 for a quadratic with all products of columns.
            A polynomial may have up to 2,048 terms.
    """
    return door.run_fit(SPEC, X, y, weights, bandwidth=bandwidth, k=k, degree=degree)


def predict(params: Params | Fit[Params], X: TableLike) -> Array:
    """Each query's own polynomial at that query: shape ``(n,)`` or ``(n, targets)``, as ``y``."""
    return door.run_predict(SPEC, _predict, params, X)


def loss(
    params: Params | Fit[Params], X: TableLike, y: VectorLike, *, weights: VectorLike | None = None
) -> Array:
    """Half the mean squared error. A scalar, for ``X`` of shape ``(n, d)``."""
    return door.run_loss(SPEC, _loss, params, X, y, weights)


def _loss(params: Params, data: Data) -> Array:
    return mean_error(_predict(params, data.X), data, None)


def _predict(params: Params, X: Array) -> Array:
    n, columns = params.X.shape
    rows = Rows.of(Data(checks.clean(params.X), params.y.reshape(n, -1), params.weights))
    queries = checks.clean(X)
    frozen = lax.stop_gradient(rows).shifted_together()
    distance = Distance.squared_euclidean(frozen.shift, jnp.ones(1, X.dtype))
    neighbours = nearest_rows(distance, rows.X, rows.weights > 0, queries, params.k or 1)
    spread = or_one(frozen.pooled().spread())

    def predict_block(block: tuple[Array, Array]) -> Array:
        queries, indices = block
        # Picked outside the vmap, the rows have one derivative for all queries.
        near = jax.tree.map(
            lambda by_row: take_rows(by_row, indices), Data(rows.X, rows.y, params.weights)
        )
        near = near._replace(weights=jnp.where(indices < 0, 0, near.weights))
        return jax.vmap(functools.partial(_predict_one, params, rows, spread))(queries, near)

    terms = _term_count(columns, params.degree)
    rows_at_once = params.k or min(n, _BLOCK)
    entries = max(terms, columns) * max(rows_at_once, terms)
    values = query_map(predict_block, (queries, neighbours), entries)
    answerable = good_rows(SPEC, params, X) & ~jnp.isnan(params.weights[0])
    return nan_where(~answerable[:, None], values).reshape(len(X), *params.y.shape[1:])


def _predict_one(params: Params, rows: Rows, spread: Array, query: Array, near: Data) -> Array:
    """``near`` holds its neighbours, nearest first, and ``spread`` the unit of each column."""
    # About the nearest row, a constant column is exactly 0, and the kernel cannot underflow.
    anchor = lax.stop_gradient(near.X[0])
    anchor_y = lax.stop_gradient(near.y[0])

    def moments(w: Array, x: Array, y: Array) -> Array:
        offsets = (x - anchor).T
        if params.bandwidth is not None:
            w = w * _relative_kernel(offsets, anchor - query, w > 0, params.bandwidth)
        terms = _terms(offsets / spread[:, None], params.degree)
        return einsum("in,jn->ij", terms * w, jnp.concatenate([terms, (y - anchor_y).T]))

    if params.k is None:
        sums = row_sum(moments, rows.weights, rows.X, rows.y, block=_BLOCK)
    else:
        held = places_held(near.weights, params.k)
        sums = moments(held / rows.unit, near.X, near.y)
    total_weight = sums[0, 0]
    query_terms = _terms(((query - anchor) / spread)[:, None], params.degree)[:, 0]
    return anchor_y + _least_squares_at(query_terms, sums / total_weight, len(query))


def _relative_kernel(
    offsets: Array, query_to_anchor: Array, included: Array, bandwidth: Array
) -> Array:
    """The Gaussian of rows at these ``(d, n)`` offsets from the anchor, over the anchor's own."""
    # This is |row - query|^2 - |anchor - query|^2, in a form that does not cancel.
    excess = jnp.sum(offsets * (offsets + 2 * query_to_anchor[:, None]), axis=0)
    # The square of a tiny bandwidth would underflow.
    exponent = jnp.where(included, excess, 0) / bandwidth / bandwidth / 2
    # Rounding can make a row seem nearer than the anchor, and its weight must not overflow.
    return jnp.exp(-jnp.clip(exponent, -20, 1e4))


def _term_count(columns: int, degree: int) -> int:
    of_each_degree = (1, columns, columns * (columns + 1) // 2)
    return sum(of_each_degree[: degree + 1])


def _terms(u: Array, degree: int) -> Array:
    """1, the columns, and their products, for ``u`` of shape ``(d, n)``."""
    parts = [jnp.ones_like(u[:1])]
    if degree >= 1:
        parts.append(u)
    if degree == 2:
        left, right = np.triu_indices(len(u))
        parts.append(take_rows(u, left) * take_rows(u, right))
    # A row of no weight may lie anywhere, and must not overflow.
    limit = checks.largest_value(u.dtype)
    return jnp.clip(jnp.concatenate(parts), -limit, limit)


def _least_squares_at(query_terms: Array, means: Array, columns: int) -> Array:
    """The least-squares polynomial at a query.

    ``means`` holds the mean product of each term with each term, and then with each target.
    """
    slopes = len(query_terms) - 1
    mean_terms = means[0, 1 : slopes + 1]
    mean_targets = means[0, slopes + 1 :]
    if not slopes:
        return mean_targets

    # Each term is scaled to unit size, unless it is 0 throughout the neighbourhood.
    mean_squares = lax.stop_gradient(jnp.diagonal(means)[1:])
    varies = mean_squares > jnp.finfo(means.dtype).tiny / epsilon(means)
    scale = jnp.where(varies, lax.rsqrt(or_one(mean_squares)), 0)
    centred = (means[1:, 1:] - jnp.outer(mean_terms, means[0, 1:])) * scale[:, None]
    covariance = centred[:, :slopes] * scale
    with_targets = centred[:, slopes:]

    # The plane comes first, so that the curve bends only where the rows ask it to.
    flat = jnp.zeros_like(with_targets[:columns])
    coef = _nearest_solution(flat, covariance[:columns, :columns], with_targets[:columns])
    if slopes > columns:
        plane = jnp.pad(coef, ((0, slopes - columns), (0, 0)))
        coef = _nearest_solution(plane, covariance, with_targets)
    return mean_targets + matmul(query_terms[1:] - mean_terms, coef * scale[:, None])


def _nearest_solution(start: Array, covariance: Array, b: Array) -> Array:
    """The solution of ``covariance @ coef = b`` that is nearest to ``start``.

    Damped twice, a direction that is only rounding gets nothing; repeating undoes that elsewhere.
    """
    damping = 16 * len(b) ** 0.5 * epsilon(b) * jnp.eye(len(b), dtype=b.dtype)
    lower_factor = (jnp.linalg.cholesky(covariance + damping), True)

    def refine(coef: Array, _: None) -> tuple[Array, None]:
        damped_step = cho_solve(lower_factor, b - matmul(covariance, coef))
        return coef + cho_solve(lower_factor, matmul(covariance, damped_step)), None

    coef, _ = lax.scan(refine, start, length=_REFINEMENTS)
    return coef


def _plan(data: Data, bandwidth: Array | None, k: int | None, degree: int) -> Options:
    if bandwidth is None and k is None:
        raise ValueError("give a bandwidth, a number of neighbours k, or both.")
    _stored.refuse_too_few_rows(k, data)
    if degree > 2:
        raise ValueError(f"degree must be 0, 1 or 2, not {degree}.")
    terms = _term_count(data.X.shape[1], degree)
    if terms > _MOST_TERMS:
        raise ValueError(
            f"the polynomial has {terms:,} terms; the limit is {_MOST_TERMS:,}. Lower degree."
        )
    return {"empty": Params(*_stored.NO_ROWS, bandwidth, k, degree)}


def _pair_cost(params: Params) -> int:
    """The operations of one query, shared out over the stored rows."""
    n, columns = params.X.shape
    terms = _term_count(columns, params.degree)
    least_squares = ((params.k or n) + terms) * terms**2
    return columns + least_squares // n


def _pad_params(params: Params, queries: int) -> Params:
    return _stored.padded(params, queries, _pair_cost(params))


def _most_queries(params: Params, queries: int) -> int | None:
    return padding_limit(queries, len(params.X), _pair_cost(params))


SPEC = Spec(
    name="lwr",
    target=Target.VALUES,
    options={
        "bandwidth": Number(checks.positive, optional=True),
        "k": Count(optional=True),
        "degree": Count(least=0),
    },
    solve=_stored.store,
    layout=_stored.layout,
    plan=_plan,
    most_rows=_stored.most_rows,
    trim=_stored.trim,
    pad_params=_pad_params,
    most_queries=_most_queries,
    keeps_rows=True,
)
STATIC_OPTIONS = SPEC.static_options
