"""The fast route: the normal equations, from one pass for the second moments.

Forming ``X.T @ X`` squares the condition number. So the route measures how far it magnifies
rounding, corrects itself on the data if that is noticeable, and gives up if it is large.
Coefficients here have shape ``(targets, d)``.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core.blocks import block_rows, row_sum
from jaxml.core.checks import clean
from jaxml.core.fit import Status
from jaxml.core.implicit import Operator
from jaxml.core.linalg import diagonal_of, einsum, epsilon, inner, matmul, or_one, penalised_inverse
from jaxml.core.loop import Progress, iterate
from jaxml.core.rows import Rows, weigh
from jaxml.models._affine import zero_unless

# Rounding errors may be magnified this much and stand uncorrected.
_HARMLESS = 250
# Past this magnification times epsilon, a dependence between columns could go unnoticed.
_HOPELESS = 2e-3
_PROBES = 3
_REFINEMENTS = 3
_CORRECTIONS = 4


class Moments(NamedTuple):
    """The weighted mean of ``outer(v, v)``, for ``v = (x - shift, y - y_shift, 1)``."""

    products: Array
    y_shift: Array


class Estimate(NamedTuple):
    """A model of shifted rows, ``y - y_shift = coef @ (x - shift) + offset``, and its error."""

    coef: Array
    offset: Array
    error: Array


class RidgeSolution(NamedTuple):
    """An estimate in the user's terms, with what its derivative needs.

    Attributes:
        coef, offset, error: As in an ``Estimate``.
        intercept, objective: Of the rows as they were given, penalty included.
        used_qr: Whether the Gram route could not be trusted.
    """

    coef: Array
    offset: Array
    error: Array
    intercept: Array
    objective: Array
    covariance: Array
    used_qr: Array


def _outer_sum(x: Array, y: Array, w: Array) -> Array:
    v = jnp.concatenate([x, y, jnp.ones_like(y[:, :1])], axis=1)
    return einsum("ni,nj->ij", v * w[:, None], v)


def moments(rows: Rows, y_shift: Array) -> Moments:
    """The moments of all rows."""
    return Moments(rows.mean(lambda x, y, w: _outer_sum(x, y - y_shift, w)), y_shift)


def fold_moments(rows: Rows, y_shift: Array, members: Array, count: int) -> tuple[Moments, Moments]:
    """The moments outside and inside each of ``count`` folds, reading every row once."""

    def block(w: Array, index: Array) -> Array:
        return _outer_sum(clean(rows.X[index]) - rows.shift, rows.y[index] - y_shift, w)

    def fold(index: Array) -> Array:
        weights = jnp.where(index >= 0, rows.weights[index], 0)
        return row_sum(block, weights, index, block=block_rows(rows.X.shape[1]))

    def as_means(sums: Array) -> Moments:
        return Moments(sums / or_one(sums[:, -1:, -1:]), jnp.tile(y_shift, (len(sums), 1)))

    inside = jnp.pad(lax.map(fold, members), ((0, count - len(members)), (0, 0), (0, 0)))
    # Adding the other folds, not subtracting this one, keeps its outliers out of their sum.
    outside = einsum("fg,gij->fij", 1 - jnp.eye(count, dtype=inside.dtype), inside)
    return as_means(outside), as_means(inside)


def squared_error(moments: Moments, coef: Array, offset: Array) -> tuple[Array, Array]:
    """The mean squared error, and whether enough of it survived cancellation."""
    v = jnp.concatenate([coef, -jnp.eye(len(coef), dtype=coef.dtype), offset[:, None]], axis=1)
    error = inner(matmul(v, moments.products), v)
    size = inner(v * diagonal_of(moments.products), v)
    return error, size <= _HARMLESS * error


def solve(
    rows: Rows, moments: Moments, lam: Array, floor: Array, valid: Array, fit_intercept: bool
) -> tuple[Estimate, Array, Array]:
    """The estimate, the covariance of the columns, and whether the estimate can be trusted.

    ``floor`` is the size of the values that each column was computed from, if it was.
    """
    d = rows.X.shape[1]
    eps = epsilon(lam)
    means = zero_unless(fit_intercept, moments.products[-1, :-1])
    mean_x = means[:d]
    mean_y = means[d:]
    centred = moments.products[:-1, :-1] - jnp.outer(means, means)
    covariance = centred[:d, :d]
    mean_squares = diagonal_of(moments.products)[:d]
    varies = mean_squares > 0
    scale = jnp.where(varies, jnp.sqrt(jnp.maximum(mean_squares, eps**0.5 * floor**2) + lam), 0)
    approximate_inverse = penalised_inverse(covariance, lam)

    def inverse(b: Array) -> Array:
        return jnp.where(varies, approximate_inverse(jnp.where(varies, b, 0)), 0)

    def lengths(x: Array) -> Array:
        return jnp.linalg.norm(x, axis=1)

    # Random right-hand sides, solved alongside, show how far the system magnifies an error.
    probes = np.random.default_rng(0).standard_normal((_PROBES, d)).astype(lam.dtype) * scale
    b = jnp.concatenate([probes, centred[d:, :d]])

    def refine(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, residual = state
        x = x + inverse(residual)
        return x, b - matmul(x, covariance) - lam * x

    x, residual = lax.fori_loop(0, _REFINEMENTS, refine, (jnp.zeros_like(b), b))
    sizes = lengths(x * scale)
    solved = jnp.all(lengths(residual / or_one(scale)) <= 10 * eps * d**0.5 * sizes)
    magnification = jnp.sqrt(jnp.mean(sizes[:_PROBES] ** 2))
    usable = valid & solved & (magnification <= min(_HOPELESS / eps, 1e8))

    coef = x[_PROBES:]
    offset = mean_y - matmul(coef, mean_x)
    error, accurate = squared_error(moments, coef, offset)
    needs_correction = usable & ~(accurate & (magnification <= _HARMLESS))

    def step(old: Estimate, _: Array) -> tuple[Estimate, Progress]:
        new = correct(rows, moments.y_shift, mean_x, lam, old, inverse, fit_intercept)
        error_left = magnification * jnp.linalg.norm((new.coef - old.coef) * scale)
        return new, Progress(error_left, _HARMLESS * jnp.linalg.norm(new.coef * scale))

    end = iterate(step, Estimate(coef, offset, error), _CORRECTIONS - 1, valid=needs_correction)
    trusted = usable & (~needs_correction | (end.status == Status.CONVERGED))
    return end.state, covariance, trusted


def correct(
    rows: Rows,
    y_shift: Array,
    mean_x: Array,
    lam: Array,
    estimate: Estimate,
    inverse: Operator,
    fit_intercept: bool,
) -> Estimate:
    """One Newton step, with the gradient taken from the rows and not from a factor of them."""
    coef, offset, _ = estimate

    def block(x: Array, y: Array, w: Array) -> tuple[Array, Array, Array]:
        residuals = einsum("td,nd->tn", coef, x) + offset[:, None] - (y - y_shift).T
        weighted = weigh(w, residuals)
        return matmul(weighted, x), weighted.sum(axis=1), weigh(w, residuals * residuals).sum()

    by_coef, by_offset, error = rows.mean(block)
    by_offset = zero_unless(fit_intercept, by_offset)
    by_coef = by_coef - jnp.outer(by_offset, mean_x)
    step = -inverse(by_coef + lam * coef)
    # The error is quadratic, so its new value follows without another pass.
    error = error - inner(by_offset, by_offset) + inner(step, by_coef - lam * (coef + step))
    return Estimate(coef + step, offset - by_offset - matmul(step, mean_x), jnp.maximum(error, 0))
