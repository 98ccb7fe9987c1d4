"""The fast route: the normal equations, from one pass for the second moments.

Forming ``X.T @ X`` squares the condition number. So the route measures how far it magnifies
rounding, corrects itself on the data if that is noticeable, and gives up if it is large.
Coefficients here have shape ``(targets, d)``, and ``lam`` broadcasts against them. Each target is
judged by its own size.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxml.core.blocks import block_rows, row_sum
from jaxml.core.checks import clean
from jaxml.core.fit import Status
from jaxml.core.implicit import Operator
from jaxml.core.linalg import (
    diagonal_of,
    einsum,
    epsilon,
    matmul,
    max_norm,
    or_one,
    penalised_inverse,
    shared_inverse,
    symmetric_product,
)
from jaxml.core.loop import Progress, iterate
from jaxml.core.rows import Rows, weigh
from jaxml.models._affine import zero_unless
from jaxml.models.linear._penalty import by_penalty, varies_both_ways

# Rounding errors may be magnified this much and stand uncorrected.
HARMLESS = 250
# Past this magnification times epsilon, a dependence between columns could go unnoticed.
_HOPELESS = 2e-3
_PROBES = 3
_REFINEMENTS = 3
_CORRECTIONS = 4


class Moments(NamedTuple):
    """Weighted mean products of the design ``(x - shift, 1)`` and the targets ``y - y_shift``.

    Attributes:
        products: A row for each of the design's columns, and then for each target. A row holds the
            products with the design and, last, a target's with itself. With one target that is a
            plain matrix of products, and takes one kernel. Read it through the properties.
    """

    products: Array
    y_shift: Array

    @property
    def design(self) -> Array:
        """Shape ``(d + 1, d + 1)``. Its last row holds the columns' means, and then 1."""
        width = self.products.shape[-1] - 1
        return self.products[..., :width, :width]

    @property
    def cross(self) -> Array:
        """Shape ``(targets, d + 1)``. Its last column holds the targets' means."""
        width = self.products.shape[-1] - 1
        return self.products[..., width:, :width]

    @property
    def squares(self) -> Array:
        """Each target's mean square."""
        width = self.products.shape[-1] - 1
        return self.products[..., width:, width]

    def centred(self, fit_intercept: bool) -> "Centred":
        """About the means; or about 0 for a fit with no intercept."""
        mean_x = zero_unless(fit_intercept, self.design[-1, :-1])
        mean_y = zero_unless(fit_intercept, self.cross[:, -1])
        covariance = self.design[:-1, :-1] - jnp.outer(mean_x, mean_x)
        return Centred(covariance, self.cross[:, :-1] - jnp.outer(mean_y, mean_x), mean_x, mean_y)


class Centred(NamedTuple):
    """The covariance of the columns, ``(d, d)``; that of each target with them; and the means."""

    covariance: Array
    cross: Array
    mean_x: Array
    mean_y: Array


class Estimate(NamedTuple):
    """A model of shifted rows, ``y - y_shift = coef @ (x - shift) + offset``.

    ``error`` is each target's mean squared error.
    """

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


def _product_sums(x: Array, y: Array, w: Array) -> Array:
    """A block's part of ``Moments.products``."""
    if y.shape[1] == 1:
        v = jnp.concatenate([x, jnp.ones_like(y), y], axis=1)
        return symmetric_product(v * w[:, None], v)
    design = _with_ones(x)
    by_design = symmetric_product(design * w[:, None], design)
    return jnp.concatenate([jnp.pad(by_design, ((0, 0), (0, 1))), _target_sums(x, y, w)])


def _target_sums(x: Array, y: Array, w: Array) -> Array:
    cross = einsum("nt,nj->tj", y, _with_ones(x) * w[:, None])
    return jnp.concatenate([cross, matmul(w, y * y)[:, None]], axis=1)


def _with_ones(x: Array) -> Array:
    return jnp.pad(x, ((0, 0), (0, 1)), constant_values=1)


def moments(rows: Rows, y_shift: Array) -> Moments:
    """The moments of all rows."""
    return Moments(rows.mean(lambda x, y, w: _product_sums(x, y - y_shift, w)), y_shift)


def fold_moments(rows: Rows, y_shift: Array, members: Array, count: int) -> tuple[Moments, Moments]:
    """The moments outside and inside each of ``count`` folds, reading every row once."""
    d = rows.X.shape[1]

    def as_means(sums: Array) -> Moments:
        weight = sums[:, d, d, None, None]
        return Moments(sums / or_one(weight), jnp.tile(y_shift, (count, 1)))

    inside = _fold_sums(_product_sums, rows, y_shift, members)
    inside = jnp.pad(inside, ((0, count - len(members)), (0, 0), (0, 0)))
    return as_means(_outside(inside)), as_means(inside)


def fold_target_moments(rows: Rows, y_shift: Array, members: Array) -> tuple[Array, Array]:
    """Only the targets' rows of those products, for when the design's are known."""
    inside = _fold_sums(_target_sums, rows, y_shift, members)
    weight = jnp.where(members >= 0, rows.weights[members], 0).sum(axis=1)[:, None, None]
    return _outside(inside) / or_one(_outside(weight)), inside / or_one(weight)


def _fold_sums(
    function: Callable[[Array, Array, Array], Array], rows: Rows, y_shift: Array, members: Array
) -> Array:
    def block(w: Array, index: Array) -> Array:
        return function(clean(rows.X[index]) - rows.shift, rows.y[index] - y_shift, w)

    def fold(index: Array) -> Array:
        weights = jnp.where(index >= 0, rows.weights[index], 0)
        return row_sum(block, weights, index, block=block_rows(rows.X.shape[1]))

    return lax.map(fold, members)


def _outside(inside: Array) -> Array:
    # Adding the other folds, not subtracting this one, keeps its outliers out of their sum.
    return einsum("fg,gij->fij", 1 - jnp.eye(len(inside), dtype=inside.dtype), inside)


def squared_error(moments: Moments, coef: Array, offset: Array) -> tuple[Array, Array]:
    """Each target's mean squared error, and whether enough of every one survived cancellation."""
    v = jnp.concatenate([coef, offset[:, None]], axis=1)
    error = moments.squares + _row_inner(matmul(v, moments.design) - 2 * moments.cross, v)
    size = moments.squares + _row_inner(v * diagonal_of(moments.design), v)
    return error, jnp.all(size <= HARMLESS * error)


def _row_inner(a: Array, b: Array) -> Array:
    return jnp.sum(a * b, axis=1)


def is_solvable(magnification: Array) -> Array:
    """Whether products can solve a system that magnifies rounding this much."""
    return magnification <= min(_HOPELESS / epsilon(magnification), 1e8)


def approximate_inverse(covariance: Array, lam: Array) -> Operator:
    """Of ``covariance + diag(lam)``, where a matrix ``lam`` has a row for each row of ``b``."""
    if lam.ndim < 2:
        return penalised_inverse(covariance, lam).__call__
    if not varies_both_ways(lam):
        return shared_inverse(covariance, lam).__call__

    def factorise(lam: Array) -> Array:
        # An all-zero column gets a pivot of 1, so that the factor exists.
        added = jnp.where(diagonal_of(covariance) + lam == 0, 1, lam)
        return lax.linalg.cholesky(covariance + jnp.diag(added), symmetrize_input=False)

    return functools.partial(by_penalty, factorise, lambda L, b: cho_solve((L, True), b.T).T, lam)


def refined(inverse: Operator, covariance: Array, lam: Array, b: Array) -> tuple[Array, Array]:
    """The solution for each row of ``b`` by iterative refinement, and what is left of ``b``."""

    def refine(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, residual = state
        x = x + inverse(residual)
        return x, b - matmul(x, covariance) - lam * x

    return lax.fori_loop(0, _REFINEMENTS, refine, (jnp.zeros_like(b), b))


def solve(
    rows: Rows, moments: Moments, lam: Array, floor: Array, valid: Array, fit_intercept: bool
) -> tuple[Estimate, Array, Array]:
    """The estimate, the covariance of the columns, and whether the estimate can be trusted.

    ``floor`` is the size of the values that each column was computed from, if it was.
    """
    d = rows.X.shape[1]
    eps = epsilon(lam)
    covariance, cross, mean_x, mean_y = moments.centred(fit_intercept)
    mean_squares = diagonal_of(moments.design)[:d]
    varies = mean_squares > 0
    by_target = lam.ndim == 2
    least_lam = lam.min(axis=0) if by_target else lam
    # Random right-hand sides, solved alongside, show how far the system magnifies an error.
    # They get the least penalty of any target, under which it is magnified most.
    every_lam = jnp.concatenate([jnp.tile(least_lam, (_PROBES, 1)), lam]) if by_target else lam
    rough_inverse = approximate_inverse(covariance, every_lam)

    def scale_under(lam: Array) -> Array:
        return jnp.where(varies, jnp.sqrt(jnp.maximum(mean_squares, eps**0.5 * floor**2) + lam), 0)

    def inverse(b: Array) -> Array:
        return jnp.where(varies, rough_inverse(jnp.where(varies, b, 0)), 0)

    def inverse_for_targets(b: Array) -> Array:
        return inverse(jnp.pad(b, ((_PROBES, 0), (0, 0))))[_PROBES:] if by_target else inverse(b)

    def lengths(x: Array) -> Array:
        return jnp.linalg.norm(x, axis=1)

    probes = np.random.default_rng(0).standard_normal((_PROBES, d)).astype(lam.dtype)
    b = jnp.concatenate([probes * scale_under(least_lam), cross])
    x, residual = refined(inverse, covariance, every_lam, b)
    scale = scale_under(every_lam)
    sizes = lengths(x * scale)
    solved = jnp.all(lengths(residual / or_one(scale)) <= 10 * eps * d**0.5 * sizes)
    magnification = jnp.sqrt(jnp.mean(sizes[:_PROBES] ** 2))
    usable = valid & solved & is_solvable(magnification)

    coef = x[_PROBES:]
    offset = mean_y - matmul(coef, mean_x)
    error, accurate = squared_error(moments, coef, offset)
    needs_correction = usable & ~(accurate & (magnification <= HARMLESS))
    target_scale = scale[_PROBES:] if by_target else scale

    def step(old: Estimate, _: Array) -> tuple[Estimate, Progress]:
        new = correct(rows, moments.y_shift, mean_x, lam, old, inverse_for_targets, fit_intercept)
        change = lengths((new.coef - old.coef) * target_scale)
        worst_change = max_norm(change / or_one(lengths(new.coef * target_scale)))
        return new, Progress(magnification * worst_change, HARMLESS)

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
        squares = weigh(w, residuals * residuals)
        return matmul(weighted, x), weighted.sum(axis=1), squares.sum(axis=1)

    by_coef, by_offset, error = rows.mean(block)
    by_offset = zero_unless(fit_intercept, by_offset)
    by_coef = by_coef - jnp.outer(by_offset, mean_x)
    step = -inverse(by_coef + lam * coef)
    # The error is quadratic, so its new value follows without another pass.
    error = error - by_offset**2 + _row_inner(step, by_coef - lam * (coef + step))
    return Estimate(coef + step, offset - by_offset - matmul(step, mean_x), jnp.maximum(error, 0))
