"""The careful route: Householder QR of the rows, for dependent or nearly dependent columns.

Rank is judged on columns scaled to equal length, so that units do not decide it. The penalty and
the minimum-norm condition, which are in the user's units, are then further rows under ``R``.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxml.core.implicit import Operator
from jaxml.core.lanes import any_lane, lane_by_lane, pool
from jaxml.core.linalg import epsilon, matmul, or_one
from jaxml.core.rows import Rows
from jaxml.core.triangle import factor_beside, row_triangle
from jaxml.models.linear._gram import Estimate, correct
from jaxml.models.linear._penalty import by_penalty

# A singular value under this many epsilons of the largest is rounding, not signal.
_RANK_CUTOFF = 16


class Triangle(NamedTuple):
    """The centred problem as ``|R @ coef - z|^2``. It depends on the weights, not on ``lam``.

    Attributes:
        R, z: Shapes ``(d, d)`` and ``(d, targets)``.
        scale: The length of each column.
        null: Rows that span the null space of ``R / scale``, padded with zeros.
        shift: The lane's own shift of ``x`` and ``y``, side by side.
        mean: Their means after that shift.
    """

    R: Array
    z: Array
    scale: Array
    null: Array
    shift: Array
    mean: Array


def triangle_where(needed: Array, rows: Rows, floor: Array, fit_intercept: bool) -> Triangle:
    """Factor the rows once for each set of weights that some lane needs; zeros elsewhere."""
    d = rows.X.shape[1]
    targets = rows.y.shape[1]
    zeros = functools.partial(jnp.zeros, dtype=floor.dtype)
    blank = Triangle(
        R=zeros((d, d)),
        z=zeros((d, targets)),
        scale=zeros(d),
        null=zeros((d, d)),
        shift=zeros(d + targets),
        mean=zeros(d + targets),
    )
    # Lanes that differ only in lam share one factor, so this flag must not vary among them.
    wanted = any_lane(needed) & (pool(needed.astype(floor.dtype), sharing=(rows, floor)) > 0)
    factor = functools.partial(_triangle, fit_intercept=fit_intercept)
    return lane_by_lane(wanted, factor, blank, rows, floor)


def _triangle(rows: Rows, floor: Array, fit_intercept: bool) -> Triangle:
    d = rows.X.shape[1]
    full, shift = row_triangle(rows, fit_intercept)
    if fit_intercept:
        # The first row and column belong to the column of ones.
        mean = full[0, 1:] / full[0, 0]
        uncentred = full[:, 1 : d + 1]
        centred = full[1:, 1:]
    else:
        mean = jnp.zeros_like(shift)
        uncentred = full[:, :d]
        centred = full
    R = centred[:d, :d]
    z = centred[:d, d:]
    scale = or_one(jnp.maximum(_column_lengths(uncentred), floor))
    null = _echelon(_null_projector(R / scale, floor.any()), scale)
    return Triangle(R, z, scale, null, shift, mean)


def _column_lengths(matrix: Array) -> Array:
    # Scaled first, so that no square overflows.
    largest = or_one(jnp.abs(matrix).max(axis=0))
    return largest * jnp.linalg.norm(matrix / largest, axis=0)


def _null_projector(scaled: Array, rotated: Array) -> Array:
    """Entries between unrelated columns are made exactly 0. Rotated columns are all related."""
    eps = epsilon(scaled)
    _, singular, directions = jnp.linalg.svd(scaled)
    cutoff = _RANK_CUTOFF * eps * jnp.maximum(singular[0], 1)
    null = singular <= cutoff
    projector = matmul(jnp.where(null, directions.T, 0), directions)
    # In the user's units, noise on a small column would outweigh a dependence among large ones.
    noise = jnp.minimum(cutoff / jnp.where(null, 1, singular).min(), eps**0.5)
    involved = jnp.diagonal(projector) > noise**2
    linked = (jnp.abs(projector) > noise) | jnp.diag(involved)
    linked = (linked & involved & involved[:, None]).astype(scaled.dtype)
    # Within a group of columns that depend on one another, small entries are real.
    return jnp.where(rotated | (matmul(linked, linked) > 0), projector, 0)


def _echelon(projector: Array, scale: Array) -> Array:
    """A basis of the projector's range by pivoted Cholesky, taking the smallest columns first.

    Each row is then led by a column of its own, so the rows stay independent in the user's units.
    """

    def add_row(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        basis, remaining = state
        is_candidate = remaining >= 1e-3 * remaining.max()
        pivot = jnp.where(is_candidate, jnp.sqrt(remaining) / scale, -1).argmax()
        row = projector[pivot] - matmul(basis[:, pivot], basis)
        # An exact zero marks a column that is spent or was never involved.
        row = jnp.where(remaining != 0, row, 0) / jnp.sqrt(remaining[pivot])
        remaining = jnp.maximum(remaining - row**2, epsilon(row) * remaining)
        return basis.at[i].set(row), remaining.at[pivot].set(0)

    rank = jnp.trace(projector).round().astype(int)
    start = (jnp.zeros_like(projector), jnp.diagonal(projector))
    basis, _ = lax.fori_loop(0, rank, add_row, start)
    return basis


def positive_penalty(lam: Array) -> Array:
    """The norm that breaks ties: ``lam``, with zeros just above 0, as a share of the least."""
    least = jnp.where(lam > 0, lam, jnp.inf).min()
    relative = jnp.where(lam > 0, lam / least, epsilon(lam))
    return relative / relative.min()


def _stack(triangle: Triangle, lam: Array, pinned: Array) -> tuple[Array, Array, Array]:
    """The triangular factor of all rows with the targets beside it, the scale, and the pins."""
    d = len(triangle.R)
    root = jnp.broadcast_to(jnp.sqrt(lam), (d,))
    scale = jnp.hypot(triangle.scale, root)
    # At the least penalty, its gradient is orthogonal to every direction that the data ignore.
    pins = jnp.where(pinned[:, None], triangle.null, 0) * (triangle.scale.min() / triangle.scale)
    # Normalised between the products too, which might otherwise underflow.
    pins = _normalised(_normalised(pins) * positive_penalty(lam) / scale)
    design = jnp.concatenate([jnp.diag(root / scale), triangle.R / scale, pins])
    targets = jnp.pad(triangle.z, ((d, d), (0, 0)))
    factor = factor_beside(jnp.concatenate([design, targets], axis=1), targets.shape[1])
    return factor[:d], scale, pins


def _normalised(rows: Array) -> Array:
    return rows / or_one(jnp.abs(rows).max(axis=1, keepdims=True))


class _Factor(NamedTuple):
    """The penalised problem as ``|upper @ (scale * coef) - rotated|^2``."""

    upper: Array
    rotated: Array
    scale: Array

    @classmethod
    def of(cls, triangle: Triangle, lam: Array) -> "_Factor":
        d = len(triangle.R)
        factor, scale, _ = _stack(triangle, lam, jnp.ones(d, bool))
        return cls(factor[:, :d], factor[:, d:], scale)

    def solution(self, rotated: Array) -> Array:
        return solve_triangular(self.upper, rotated).T / self.scale

    def inverse(self, b: Array) -> Array:
        return self.solution(solve_triangular(self.upper, (b / self.scale).T, trans="T"))


def _together(triangle: Triangle, lam: Array) -> tuple[Array, Operator]:
    """The coefficients, and the inverse of the Hessian."""
    factor = _Factor.of(triangle, lam)
    return factor.solution(factor.rotated), factor.inverse


def _by_target(triangle: Triangle, lam: Array) -> tuple[Array, Operator]:
    """The same, for a penalty on each target. All share the factor of the rows."""
    # With the identity for its targets, a factor holds the rotation to apply to any of them.
    rotation = triangle._replace(z=jnp.eye(len(triangle.R), dtype=lam.dtype))

    def solution(factor: _Factor, z: Array) -> Array:
        return factor.solution(matmul(factor.rotated, z.T))

    coef = by_penalty(functools.partial(_Factor.of, rotation), solution, lam, triangle.z.T)
    factorise = functools.partial(_Factor.of, without_targets(triangle))
    return coef, functools.partial(by_penalty, factorise, _Factor.inverse, lam)


def without_targets(triangle: Triangle) -> Triangle:
    """The part that belongs to the columns."""
    d = len(triangle.R)
    return triangle._replace(z=triangle.z[:, :0], shift=triangle.shift[:d], mean=triangle.mean[:d])


def solve(
    rows: Rows, triangle: Triangle, lam: Array, fit_intercept: bool
) -> tuple[Estimate, Array]:
    """One lane's estimate, and its intercept."""
    d = len(triangle.R)
    coef, inverse = _by_target(triangle, lam) if lam.ndim == 2 else _together(triangle, lam)
    shift, y_shift = jnp.split(triangle.shift, [d])
    mean_x, mean_y = jnp.split(triangle.mean, [d])
    first = Estimate(coef, mean_y - matmul(coef, mean_x), jnp.zeros_like(mean_y))
    best = correct(rows._replace(shift=shift), y_shift, mean_x, lam, first, inverse, fit_intercept)
    return best, y_shift - matmul(best.coef, shift) + best.offset


def pseudo_inverse(triangle: Triangle, lam: Array) -> tuple[Array, Array]:
    """``V`` with ``V @ V.T`` the Hessian's pseudo-inverse, and the projector on its null space."""
    d = len(triangle.R)
    unpenalised = ~jnp.any((triangle.null != 0) & (lam > 0), axis=1)
    factor, scale, pins = _stack(triangle, lam, unpenalised)
    root = solve_triangular(factor[:, :d], jnp.eye(d, dtype=scale.dtype))
    pinned = matmul(pins, root)
    null_root = matmul(root, pinned.T) / scale[:, None]
    half_inverse = root / scale[:, None] - matmul(null_root, pinned)
    return half_inverse, matmul(null_root, pins * scale)
