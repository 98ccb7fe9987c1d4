"""FastICA: the rotation of whitened rows whose columns are least Gaussian (Hyvarinen, 1999)."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxml.core.blocks import block_rows, lanes_at_once
from jaxml.core.implicit import root
from jaxml.core.linalg import conjugate_gradients, epsilon, matmul, max_norm, row_products
from jaxml.core.loop import Outcome, Progress, iterate
from jaxml.core.rows import Rows
from jaxml.models import _restarts
from jaxml.models._restarts import Points

# The mean of log cosh for a standard normal variable.
_GAUSSIAN_LOG_COSH = 0.374567207491
# The standard deviation of one whitened normal row's part in a source's stability.
_GAUSSIAN_SPREAD = 0.35
_RESTART_TOL = 1e-2
_MOST_RESTART_STEPS = 50
# Whole steps can cycle where sources are nearly Gaussian, so later ones go only halfway.
_WHOLE_STEPS = 20


class Limits(NamedTuple):
    """When to stop, and whether to start."""

    tol: Array
    max_iter: Array
    valid: Array


class Sources(NamedTuple):
    """A row of the rotation for each source, and its ``Contrast.stability``."""

    rotation: Array
    stability: Array


class Contrast(NamedTuple):
    """Weighted means for the sources ``s`` of the whitened rows ``z``.

    Attributes:
        log_cosh, slope: Those of ``log cosh(s)`` and of the slope of ``tanh(s)``, shape ``(k,)``.
        pull: That of ``outer(tanh(s), z)``.
    """

    log_cosh: Array
    slope: Array
    pull: Array

    @classmethod
    def of(cls, rotation: Array, white: Rows) -> "Contrast":
        """In one pass."""

        def of_block(z: Array, _: Array, w: Array) -> Contrast:
            sources = row_products(rotation, z)
            squashed = jnp.tanh(sources)
            slopes = 1 - squashed**2
            return cls(matmul(log_cosh(sources), w), matmul(slopes, w), matmul(w * squashed, z))

        return white.mean(of_block)

    def stability(self, rotation: Array) -> Array:
        """It is above 0 for a peaked source, below 0 for a flat one, and 0 for a Gaussian."""
        return self.slope - jnp.sum(self.pull * rotation, axis=1)


def log_cosh(x: Array) -> Array:
    """Without overflow."""
    size = jnp.where(x < 0, -x, x)
    return size + jnp.log((1 + jnp.exp(-2 * size)) / 2)


def sample_size(k: int) -> int:
    """The rows on which restarts compete."""
    return max(4096, 4 * k * k)


def best_start(white: Rows, key: Array, restarts: int, limits: Limits) -> Array:
    """The rotation whose sources are furthest from Gaussian, of those that the restarts reach."""
    k = white.X.shape[1]
    points, draws = _restarts.draw(white, key, sample_size(k), (restarts, k, k))

    def restart(draws: Array, shared: tuple[Points, Limits]) -> tuple[Array, Array]:
        points, limits = shared
        rows = points.as_rows()
        start = _orthogonal(ndtri(jnp.minimum(draws, 1 - epsilon(draws))))
        rotation = rotate(rows, start, limits).state.rotation
        return rotation, -jnp.sum((Contrast.of(rotation, rows).log_cosh - _GAUSSIAN_LOG_COSH) ** 2)

    rough = limits._replace(
        tol=jnp.maximum(limits.tol, _RESTART_TOL),
        max_iter=jnp.minimum(limits.max_iter, _MOST_RESTART_STEPS),
    )
    lanes = lanes_at_once(min(len(points.x), block_rows(k)) * k)
    rotation, _ = _restarts.compete(restart, draws, (points, rough), lanes)
    return rotation


def rotate(white: Rows, start: Array, limits: Limits) -> Outcome[Sources]:
    """Take fixed-point steps until no entry of the rotation moves by more than ``tol``."""

    def step(state: Sources, i: Array) -> tuple[Sources, Progress]:
        old = state.rotation
        contrast = Contrast.of(old, white)
        stability = contrast.stability(old)
        # The usual step flips each peaked source, which would hide that it has settled.
        signs = jnp.where(stability > 0, -1, 1).astype(old.dtype)
        new = _orthogonal(signs[:, None] * (contrast.pull - contrast.slope[:, None] * old))
        moved = max_norm(new - old)
        taken = lax.cond(i < _WHOLE_STEPS, lambda: new, lambda: _orthogonal(new + old))
        return Sources(taken, stability), Progress(moved, limits.tol)

    return iterate(step, Sources(start, jnp.zeros_like(start[0])), limits.max_iter, limits.valid)


def _orthogonal(matrix: Array) -> Array:
    """The nearest orthogonal matrix."""
    left, _, right = jnp.linalg.svd(jnp.nan_to_num(matrix))
    return matmul(left, right)


def could_be_gaussian(stability: Array, white: Rows) -> Array:
    """Which sources are no further from Gaussian than chance, and the search, would put one."""
    rows = jnp.count_nonzero(white.weights).astype(stability.dtype)
    standard_errors = 1.5 + math.sqrt(len(stability))
    return jnp.abs(stability) < standard_errors * _GAUSSIAN_SPREAD * lax.rsqrt(rows)


def smooth(found: Array, peakedness: Array, white: Rows) -> Array:
    """The rotation that was ``found``, differentiable in the whitened rows."""
    identity = jnp.eye(len(found), dtype=found.dtype)

    def turned(change: Array) -> Array:
        """By Cayley's transform of the skew part, which keeps it orthogonal."""
        skew = (change - change.T) / 4
        return jnp.linalg.solve(identity - skew, matmul(identity + skew, found))

    def pinned_contrast(change: Array) -> Array:
        contrast = jnp.sum(peakedness * Contrast.of(turned(change), white).log_cosh)
        return contrast + jnp.sum((change + change.T) ** 2) / 100

    solve = functools.partial(conjugate_gradients, precondition=lambda residual: residual)
    # Unlike zeros_like, this varies by lane, without which JAX fails on the derivative of a vmap.
    return turned(root(jax.grad(pinned_contrast), 0 * found, solve))
