"""The fast route: the normal equations, from one pass for the second moments.

Forming ``X.T @ X`` squares the condition number. So the route measures how far it magnifies
rounding, corrects itself on the data if that is noticeable, and gives up if it is large.
Coefficients here have shape ``(targets, d)``.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core.blocks import block_rows, row_sum
from jaxml.core.checks import clean
from jaxml.core.fit import Status
from jaxml.core.linalg import einsum, epsilon, inner, matmul, or_one, penalised_inverse
from jaxml.core.loop import Progress, iterate
from jaxml.core.rows import Rows, weigh

# Rounding errors may be magnified this much and stand uncorrected.
_HARMLESS = 250
# Past this magnification times epsilon, a dependence between columns could go unnoticed.
_HOPELESS = 2e-3
_PROBES = 3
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
    """An estimate in the user's terms, with what its derivative needs."""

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
    size = inner(v * jnp.diagonal(moments.products), v)
    return error, size <= _HARMLESS * error


def solve(
    rows: Rows, moments: Moments, lam: Array, floor: Array, valid: Array, fit_intercept: bool
) -> tuple[Estimate, Array, Array]:
    """The estimate, the covariance of the columns, and whether the estimate can be trusted.

    ``floor`` is the size of the values that each column was computed from, if it was.
    """
    d, eps = rows.X.shape[1], epsilon(lam)
    means = moments.products[-1, :-1] * fit_intercept
    centred = moments.products[:-1, :-1] - jnp.outer(means, means)
    covariance, mean_x = centred[:d, :d], means[:d]
    square = jnp.diagonal(moments.products)[:d]
    varies = square > 0
    scale = varies * jnp.sqrt(jnp.maximum(square, eps**0.5 * floor**2) + lam)
    factor = penalised_inverse(covariance, lam)

    def inverse(b: Array) -> Array:
        return varies * factor(varies * b)

    def length(x: Array) -> Array:
        return jnp.linalg.norm(x, axis=1)

    # Random right-hand sides, solved alongside, show how far the system magnifies an error.
    probes = np.random.default_rng(0).standard_normal((_PROBES, d)).astype(lam.dtype) * scale
    b = jnp.concatenate([probes, centred[d:, :d]])

    def improve(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x = state[0] + inverse(state[1])
        return x, b - matmul(x, covariance) - lam * x

    x, residual = lax.fori_loop(0, 3, improve, (jnp.zeros_like(b), b))
    sizes = length(x * scale)
    solved = jnp.all(length(residual / or_one(scale)) <= 10 * eps * d**0.5 * sizes)
    magnification = jnp.sqrt(jnp.mean(sizes[:_PROBES] ** 2))
    usable = valid & solved & (magnification <= min(_HOPELESS / eps, 1e8))

    coef = x[_PROBES:]
    offset = means[d:] - matmul(coef, mean_x)
    error, accurate = squared_error(moments, coef, offset)
    rough = usable & ~(accurate & (magnification <= _HARMLESS))

    def step(old: Estimate, _: Array) -> tuple[Estimate, Progress]:
        new = correct(rows, moments.y_shift, mean_x, lam, old, inverse, fit_intercept)
        left = magnification * jnp.linalg.norm((new.coef - old.coef) * scale)
        return new, Progress(left, _HARMLESS * jnp.linalg.norm(new.coef * scale))

    end = iterate(step, Estimate(coef, offset, error), _CORRECTIONS - 1, valid=rough)
    return end.state, covariance, usable & (~rough | (end.status == Status.CONVERGED))


def correct(
    rows: Rows,
    y_shift: Array,
    mean_x: Array,
    lam: Array,
    estimate: Estimate,
    inverse: Callable[[Array], Array],
    fit_intercept: bool,
) -> Estimate:
    """One Newton step, with the gradient taken from the rows and not from a factor of them."""
    coef, offset, _ = estimate

    def block(x: Array, y: Array, w: Array) -> tuple[Array, Array, Array]:
        r = einsum("td,nd->tn", coef, x) + offset[:, None] - (y - y_shift).T
        weighted = weigh(w, r)
        return matmul(weighted, x), weighted.sum(axis=1), weigh(w, r * r).sum()

    slope, bias, error = rows.mean(block)
    bias = bias * fit_intercept
    slope = slope - jnp.outer(bias, mean_x)
    step = -inverse(slope + lam * coef)
    # The error is quadratic, so its new value follows without another pass.
    error = error - inner(bias, bias) + inner(step, slope - lam * (coef + step))
    return Estimate(coef + step, offset - bias - matmul(step, mean_x), jnp.maximum(error, 0))
