"""A mixture's parameters, its densities, and the sums that one pass over the rows gives.

Within a block, arrays have the components first and the rows last. Every kind of covariance is
first *expanded* to one for each component: matrices of ``(k, d, d)``, or diagonals of ``(k, d)``.
Distances come from differences, so they stay right far from the origin.
"""

import dataclasses
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core.blocks import block_rows
from jaxml.core.containers import STATIC, ColumnTable, Learned, container
from jaxml.core.linalg import diagonal_of, einsum, matmul, or_one, whitener
from jaxml.core.rows import Rows

COVARIANCES = ("full", "diag", "tied", "spherical")


@container("mixture.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """A mixture of ``k`` Gaussians.

    Attributes:
        proportions: Shape ``(k,)``. They count relative to their sum. That of an unused component
            is 0.
        means: Shape ``(k, d)``.
        covariances: Shape ``(k, d, d)`` if full, ``(k, d)`` if diag, ``(d, d)`` if tied and
            ``(k,)`` if spherical.
        covariance: Static: which of those four.
    """

    proportions: Array
    means: Array
    covariances: Array
    covariance: str = dataclasses.field(default="full", metadata=STATIC)

    def by_column(self) -> ColumnTable:
        """Each component's mean in each column."""
        shares = np.asarray(self.proportions) / np.sum(self.proportions)
        headings = [f"mean {label} ({share:.0%})" for label, share in enumerate(shares)]
        return ColumnTable(self.column_names, headings, np.asarray(self.means).T)

    def with_columns(self, order: list[int]) -> Self:
        """The same mixture, with the columns ``order``."""
        covariances = self.covariances
        if self.covariance != "spherical":
            covariances = covariances[..., order]
        if has_matrices(self.covariance):
            covariances = covariances[..., order, :]
        return dataclasses.replace(self, means=self.means[:, order], covariances=covariances)


def has_matrices(covariance: str) -> bool:
    """Whether the columns of a component may be correlated."""
    return covariance in ("full", "tied")


def covariance_shape(covariance: str, k: int, d: int) -> tuple[int, ...]:
    """That of ``Params.covariances``."""
    return {"full": (k, d, d), "diag": (k, d), "tied": (d, d), "spherical": (k,)}[covariance]


def expanded(params: Params) -> Array:
    """A symmetric matrix, or a diagonal, for each component."""
    k, d = params.means.shape
    if not has_matrices(params.covariance):
        return jnp.broadcast_to(params.covariances.reshape(k, -1), (k, d))
    return jnp.broadcast_to((params.covariances + params.covariances.mT) / 2, (k, d, d))


def pooled(covariance: str, by_component: Array) -> Array:
    """The transpose of ``expanded``: it adds up the entries that share a parameter."""
    if covariance == "tied":
        return by_component.sum(axis=0)
    return by_component.sum(axis=1) if covariance == "spherical" else by_component


def diagonals(by_component: Array) -> Array:
    """Shape ``(k, d)``, from an expanded array."""
    return jax.vmap(diagonal_of)(by_component) if by_component.ndim == 3 else by_component


def plus_diagonals(by_component: Array, added: Array) -> Array:
    """An expanded array, with ``added`` of shape ``(k, d)`` on its diagonals."""
    if by_component.ndim == 2:
        return by_component + added
    return by_component + added[..., None] * jnp.eye(added.shape[-1], dtype=added.dtype)


def like(by_component: Array, values: Array) -> Array:
    """``values`` of shape ``(k,)``, broadcast against an expanded array."""
    axes = tuple(range(1, by_component.ndim))
    return jnp.broadcast_to(jnp.expand_dims(values, axes), by_component.shape)


def whiteners(covariances: Array) -> Array:
    """``V`` with ``V @ V.T`` the inverse of each expanded covariance."""
    if covariances.ndim == 3:
        return jax.vmap(whitener)(covariances)
    # The derivative of rsqrt is a power of -3/2, which overflows for a small variance.
    return 1 / jnp.sqrt(covariances)


class Gaussians(NamedTuple):
    """Components that are ready to be evaluated.

    Attributes:
        log_peaks: The log of each one's proportion times its density at its mean.
    """

    means: Array
    whiteners: Array
    log_peaks: Array

    @classmethod
    def of(cls, params: Params) -> "Gaussians":
        """NaN if a covariance is not positive definite."""
        white = whiteners(expanded(params))
        shares = params.proportions / params.proportions.sum()
        log_shares = jnp.where(shares == 0, -jnp.inf, jnp.log(jnp.where(shares == 0, 1, shares)))
        columns = params.means.shape[1]
        log_heights = jnp.log(diagonals(white)).sum(axis=1) - columns * math.log(2 * math.pi) / 2
        return cls(params.means, white, log_shares + log_heights)

    @property
    def block(self) -> int:
        """The rows to take at a time."""
        return block_rows(4 * self.means.size)

    @property
    def precisions(self) -> Array:
        """The expanded inverses of the covariances."""
        white = self.whiteners
        return matmul(white, white.mT) if white.ndim == 3 else white**2

    def offsets(self, x: Array) -> Array:
        """Each row less each mean, shape ``(k, d, n)``."""
        # Without the ones, the derivative in the means is a bare broadcast. JAX 0.10 on a CPU fuses
        # that into the product that follows, and gets it wrong.
        ones = 1 + 0 * lax.stop_gradient(x[:, 0])
        return x.T - self.means[:, :, None] * ones

    def log_joint(self, offsets: Array) -> Array:
        """``log P(component) + log p(x | component)``, shape ``(k, n)``."""
        if self.whiteners.ndim == 3:
            white = einsum("ked,kdn->ken", self.whiteners.mT, offsets)
        else:
            white = self.whiteners[:, :, None] * offsets
        # Far out the squares overflow, and a row of weight 0 must still add nothing.
        squares = jnp.sum(white * white, axis=1)
        largest = jnp.finfo(white.dtype).max / 4
        return self.log_peaks[:, None] - jnp.where(squares > largest, largest, squares) / 2

    def posterior(self, offsets: Array) -> tuple[Array, Array]:
        """The responsibilities, shape ``(k, n)``, and each row's log density."""
        log_joint = self.log_joint(offsets)
        top = lax.stop_gradient(log_joint).max(axis=0)
        odds = jnp.exp(log_joint - top)
        total = odds.sum(axis=0)
        return odds / total, top + jnp.log(total)


class Sums(NamedTuple):
    """Weighted means over the rows.

    Attributes:
        mass, pull, scatter: Those of a component's responsibility, of that times ``x - mean``, and
            of that times ``x - mean`` again. The last is expanded.
        loss: That of the negated log density.
    """

    mass: Array
    pull: Array
    scatter: Array
    loss: Array


def block_sums(offsets: Array, members: Array, loss: Array, matrices: bool) -> Sums:
    """``members`` holds each row's weight in each component, shape ``(k, n)``."""
    pulls = members[:, None] * offsets
    if matrices:
        scatter = einsum("kdn,ken->kde", pulls, offsets)
    else:
        scatter = jnp.sum(pulls * offsets, axis=2)
    return Sums(members.sum(axis=1), pulls.sum(axis=2), scatter, loss)


def unshifted(rows: Rows) -> Rows:
    """Differences need no shift."""
    return rows._replace(shift=jnp.zeros_like(rows.shift))


def expectation(gaussians: Gaussians, rows: Rows) -> Sums:
    """The E step."""

    def of_block(x: Array, _: Array, w: Array) -> Sums:
        offsets = gaussians.offsets(x)
        responsibilities, log_densities = gaussians.posterior(offsets)
        loss = -jnp.sum(w * log_densities)
        return block_sums(offsets, w * responsibilities, loss, gaussians.whiteners.ndim == 3)

    return unshifted(rows).mean(of_block, width=4 * gaussians.means.size)


def penalty(params: Params, gaussians: Gaussians, lam: Array) -> Array:
    """Half of ``lam`` times the diagonal of each inverse covariance that is in use."""
    in_use = params.proportions[:, None] > 0
    return jnp.sum(jnp.where(in_use, lam * diagonals(gaussians.precisions), 0)) / 2


def objective(params: Params, rows: Rows, lam: Array) -> Array:
    """``J``, for a ``lam`` against the mean loss."""
    gaussians = Gaussians.of(params)
    return expectation(gaussians, rows).loss + penalty(params, gaussians, lam)


def gradient(params: Params, rows: Rows, lam: Array) -> Params:
    """That of ``objective``."""
    gaussians = Gaussians.of(params)
    sums = expectation(gaussians, rows)
    precisions = gaussians.precisions
    in_use = params.proportions > 0
    scatter = plus_diagonals(
        sums.scatter, jnp.where(in_use[:, None], lam, jnp.zeros_like(sums.pull))
    )
    if has_matrices(params.covariance):
        by_mean = -einsum("kde,ke->kd", precisions, sums.pull)
        seen = matmul(precisions, matmul(scatter, precisions))
    else:
        by_mean = -precisions * sums.pull
        seen = precisions * scatter * precisions
    by_covariance = (like(precisions, sums.mass) * precisions - seen) / 2
    by_proportion = 1 / params.proportions.sum() - sums.mass / or_one(params.proportions)
    return Params(
        by_proportion, by_mean, pooled(params.covariance, by_covariance), params.covariance
    )
