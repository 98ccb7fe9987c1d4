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
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxml.core import checks
from jaxml.core.blocks import row_sum
from jaxml.core.containers import container
from jaxml.core.fit import Fit, nan_where, report, stored
from jaxml.core.inputs import Data, as_count, as_numbers, as_option, as_training_data
from jaxml.core.linalg import einsum, epsilon, matmul, or_one
from jaxml.core.neighbours import Distance, nearest_rows, places_held
from jaxml.core.pairs import query_map
from jaxml.core.rows import Rows
from jaxml.models import _instances

__all__ = ["STATIC_OPTIONS", "Params", "fit", "loss", "predict"]

STATIC_OPTIONS = ("k", "degree")

_MOST_TERMS = 2048
_BLOCK = 1024


@container("lwr.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """The training rows, and the options of :func:`fit`."""

    X: Array
    y: Array
    weights: Array
    bandwidth: Any
    k: int | None = dataclasses.field(metadata={"static": True})
    degree: int = dataclasses.field(metadata={"static": True})


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    bandwidth: Any = None,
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
    data = as_training_data(X, as_numbers("y", y), weights)
    checks.refuse_misshapen_values(data.y)
    if bandwidth is None and k is None:
        raise ValueError("give a bandwidth, a number of neighbours k, or both.")
    if k is not None and (k := as_count("k", k, 1)) > len(data.X):
        raise ValueError(f"k is {k}, but X has only {len(data.X)} rows.")
    if (degree := as_count("degree", degree, 0)) > 2:
        raise ValueError(f"degree must be 0, 1 or 2, not {degree}.")
    if (terms := _term_count(data.X.shape[1], degree)) > _MOST_TERMS:
        raise ValueError(f"the polynomial has {terms:,} terms; the limit is 2,048. Lower degree.")
    bandwidth = None if bandwidth is None else as_option("bandwidth", bandwidth, data.X.dtype)
    params = Params(data.X, data.y, data.weights, bandwidth, k, degree)
    return report("lwr.fit", _fit(params), lambda: checks.explain(_fit_checks(params), X))


def predict(params: Params, X: Any) -> Array:
    """Each query's own polynomial at that query: shape ``(n,)`` or ``(n, targets)``, as ``y``."""
    return checks.run_checked(_predict, checks.new_rows, *_instances.as_queried(params, X), table=X)


def loss(params: Params, X: Any, y: Any, *, weights: Any = None) -> Array:
    """Half the mean squared error. A scalar, for ``X`` of shape ``(n, d)``."""
    scored = _instances.as_scored(params, X, y, weights)
    return checks.run_checked(_loss, _checks, *scored, table=X)


def _term_count(d: int, degree: int) -> int:
    return 1 + d * (degree > 0) + d * (d + 1) // 2 * (degree > 1)


def _terms(u: Array, degree: int) -> Array:
    """1, the columns, and their products, for ``u`` of shape ``(d, n)``."""
    parts = [jnp.ones_like(u[:1]), u][: degree + 1]
    if degree == 2:
        left, right = np.triu_indices(len(u))
        parts.append(u[left] * u[right])
    # A row of no weight may lie anywhere, and must not overflow.
    limit = checks.largest_value(u.dtype)
    return jnp.clip(jnp.concatenate(parts), -limit, limit)


def _predict(params: Params, X: Array) -> Array:
    targets = params.y.reshape(len(params.y), -1)
    rows, queries = Rows.of(Data(checks.clean(params.X), targets, params.weights)), checks.clean(X)
    frozen = lax.stop_gradient(rows).shifted_together()
    distance = Distance.squared_euclidean(frozen.shift, jnp.ones(1, X.dtype))
    neighbours = nearest_rows(distance, rows.X, rows.weights > 0, queries, params.k or 1)
    unit = or_one(frozen.pooled().spread())

    def one(query: Array, near: Array) -> Array:
        # About the nearest row, a constant column is exactly 0, and the kernel cannot underflow.
        anchor, base = lax.stop_gradient((rows.X[near[0]], rows.y[near[0]]))

        def products(w: Array, x: Array, y: Array) -> Array:
            offsets = (x - anchor).T
            if params.bandwidth is not None:
                further = jnp.sum(offsets * (offsets + 2 * (anchor - query)[:, None]), axis=0)
                exponent = jnp.where(w > 0, further, 0) / params.bandwidth / params.bandwidth
                w = w * jnp.exp(-jnp.clip(exponent / 2, -20, 1e4))
            terms = _terms(offsets / unit[:, None], params.degree)
            return einsum("in,jn->ij", terms * w, jnp.concatenate([terms, (y - base).T]))

        if params.k is None:
            sums = row_sum(products, rows.weights, rows.X, rows.y, block=_BLOCK)
        else:
            held = places_held(jnp.where(near < 0, 0, params.weights[near]), params.k)
            sums = products(held / rows.unit, rows.X[near], rows.y[near])
        at = _terms(((query - anchor) / unit)[:, None], params.degree)[:, 0]
        return base + _evaluate(sums / sums[0, 0], at, len(query))

    terms = _term_count(X.shape[1], params.degree)
    entries = max(terms, X.shape[1]) * max(params.k or min(len(targets), _BLOCK), terms)
    values = query_map(lambda block: jax.vmap(one)(*block), (queries, neighbours), entries)
    unknown = ~checks.usable(X).all(axis=1, keepdims=True) | jnp.isnan(params.weights[0])
    return nan_where(unknown, values).reshape(len(X), *params.y.shape[1:])


def _evaluate(means: Array, at: Array, d: int) -> Array:
    """The least-squares polynomial at the terms ``at``, from mean products of terms and targets."""
    size, eps = len(at) - 1, epsilon(at)
    if not size:
        return means[0, 1:]
    mean, mean_y = means[0, 1 : size + 1], means[0, size + 1 :]
    square = lax.stop_gradient(jnp.diagonal(means)[1:])
    gain = jnp.where(square > jnp.finfo(at.dtype).tiny / eps, lax.rsqrt(or_one(square)), 0)
    centred = (means[1:, 1:] - jnp.outer(mean, means[0, 1:])) * gain[:, None]
    covariance, b = centred[:, :size] * gain, centred[:, size:]
    # The plane comes first, so that the curve bends only where the rows ask it to.
    coef = _improved(jnp.zeros_like(b[:d]), covariance[:d, :d], b[:d])
    if size > d:
        coef = _improved(jnp.pad(coef, ((0, size - d), (0, 0))), covariance, b)
    return mean_y + matmul(at[1:] - mean, coef * gain[:, None])


def _improved(coef: Array, covariance: Array, b: Array) -> Array:
    """The nearest solution of ``covariance @ coef = b``.

    Damped twice, a direction that is only rounding gets nothing; repeating undoes that elsewhere.
    """
    damping = 16 * len(b) ** 0.5 * epsilon(b) * jnp.eye(len(b), dtype=b.dtype)
    factor = jnp.linalg.cholesky(covariance + damping), True

    def improve(coef: Array, _: None) -> tuple[Array, None]:
        rough = cho_solve(factor, b - matmul(covariance, coef))
        return coef + cho_solve(factor, matmul(covariance, rough)), None

    return lax.scan(improve, coef, length=4)[0]


def _loss(params: Params, data: Data) -> Array:
    value = _instances.mean_error(_predict(params, data.X), data, None)
    return nan_where(~checks.passes(_checks(params, data)), value)


@jax.jit
def _fit(params: Params) -> Fit[Params]:
    valid = checks.passes(_fit_checks(checks.opaque(params)))
    params = dataclasses.replace(params, weights=nan_where(~valid, params.weights))
    return stored(params, valid, params.X.dtype)


def _checks(params: Params, data: Data) -> list[checks.Check]:
    return [*checks.weighted_rows(data.X, data.weights), *_instances.target_checks(data, None)]


def _fit_checks(params: Params) -> list[checks.Check]:
    width = [] if params.bandwidth is None else [checks.positive("bandwidth", params.bandwidth)]
    return [*_checks(params, Data(params.X, params.y, params.weights)), *width]
