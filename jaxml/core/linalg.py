"""Full-precision products, and inverses of a covariance plus a penalty."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from jaxml.core.devices import on_cpu
from jaxml.core.fit import Status
from jaxml.core.loop import Outcome, Progress, iterate
from jaxml.core.semantics import standard_promotion
from jaxml.core.sparse.table import Sparse

# The default rounds float32 to TF32 on recent GPUs, and to bfloat16 on TPUs.
einsum = functools.partial(jnp.einsum, precision=lax.Precision.HIGHEST)

# One eigendecomposition costs about as much as this many Cholesky inverses.
_LANES_WORTH_A_PENCIL = 8
_MOST_SUBSTITUTED = 256
_MOST_IN_PANELS = 64
_MOST_UNTHREADED_ENTRIES = 1023
# From this size on, a CPU gains by skipping the upper tiles of a symmetric product.
_LEAST_TILED = 256
_TILES = 4


def matmul(a: ArrayLike | Sparse, b: ArrayLike | Sparse) -> Array:
    """``a @ b``, of which either may be a sparse table."""
    if isinstance(a, Sparse) or isinstance(b, Sparse):
        return a @ b  # type: ignore[operator, return-value]
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def row_products(vectors: Array, X: Array | Sparse) -> Array:
    """Each vector times each row, with the rows last: the layout in which lanes stack for free."""
    if isinstance(X, Sparse):
        return (X @ vectors.T).T
    return einsum("kd,nd->kn", vectors, X)


def symmetric_product(a: Array, b: Array) -> Array:
    """``a.T @ b``, which is known to be symmetric, as when ``a`` is ``b`` with weighted rows."""
    if a.shape[1] < _LEAST_TILED or not on_cpu():
        return einsum("ni,nj->ij", a, b)
    lefts = jnp.array_split(a, _TILES, axis=1)
    rights = jnp.array_split(b, _TILES, axis=1)

    @functools.cache
    def tile(i: int, j: int) -> Array:
        return einsum("ni,nj->ij", lefts[i], rights[j]) if j <= i else tile(j, i).T

    return jnp.block([[tile(i, j) for j in range(_TILES)] for i in range(_TILES)])


def epsilon(x: Array) -> float:
    """The spacing of floats near 1, in the dtype of ``x``."""
    return float(jnp.finfo(x.dtype).eps)


def inner(a: Array, b: Array) -> Array:
    """The sum of the products of all entries."""
    return jnp.sum(a * b)


def max_norm(x: Array) -> Array:
    """The largest magnitude; infinite for a NaN, which ``max`` of a large array can drop."""
    return jnp.where(jnp.isnan(x), jnp.inf, jnp.abs(x)).max()


def diagonal_of(matrix: Array) -> Array:
    """``jnp.diagonal`` of a square matrix as a slice, which needs no kernel of its own."""
    return lax.slice_in_dim(matrix.ravel(), 0, None, stride=len(matrix) + 1)


def or_one(x: Array) -> Array:
    """``x`` with 1 wherever it is not positive, ready to divide by."""
    return jnp.where(x > 0, x, 1)


@jax.custom_jvp
def quotient(part: Array, total: Array) -> Array:
    """``part / total``, for a total as large or as small as a square, such as a variance."""
    return part / total


@quotient.defjvp
def _quotient_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # JAX's own rule squares the total, which leaves float32's range beyond 1e19 or 1e-19.
    part, total = primals
    part_change, total_change = tangents
    result = quotient(part, total)
    return result, quotient(part_change - result * total_change, total)


def points_down(vectors: Array) -> Array:
    """Whether each row's largest entry is negative, shape ``(rows, 1)``. Such a row is flipped."""
    places = jnp.abs(vectors).argmax(axis=1, keepdims=True)
    return jnp.take_along_axis(vectors, places, axis=1) < 0


def whitener(matrix: Array) -> Array:
    """``V`` with ``V @ V.T`` the inverse of a positive definite matrix; NaN if it is not one."""
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
    if len(matrix) > _MOST_SUBSTITUTED or not on_cpu():
        return solve_triangular(lower, identity, lower=True, trans="T")

    # A larger solve leaves LAPACK's threads spinning for 0.1 s, which slows what follows.
    if len(matrix) <= _MOST_IN_PANELS:
        width = min(_MOST_UNTHREADED_ENTRIES // len(matrix), len(matrix))
        columns = jnp.pad(identity, ((0, -len(matrix) % width), (0, 0)))
        panels = columns.reshape(-1, width, len(matrix)).mT
        repeated = jnp.broadcast_to(lower, (len(panels), *lower.shape))
        solved = solve_triangular(repeated, panels, lower=True)
        return solved.mT.reshape(columns.shape)[: len(matrix)]

    def substitute(row: Array, inverse: Array) -> Array:
        # Unlike indexing, these compile no test of the index.
        entries = lax.dynamic_index_in_dim(lower, row, keepdims=False, allow_negative_indices=False)
        pivot = lax.dynamic_index_in_dim(entries, row, allow_negative_indices=False)
        unit = (jnp.arange(len(matrix)) == row).astype(matrix.dtype)
        solved = (unit - matmul(entries, inverse)) / pivot
        return lax.dynamic_update_index_in_dim(
            inverse, solved, row, 0, allow_negative_indices=False
        )

    return lax.fori_loop(0, len(matrix), substitute, jnp.zeros_like(lower)).T


class Pencil(NamedTuple):
    """A basis that makes both a covariance and the identity diagonal, so any mix of them too.

    Attributes:
        basis: ``V``, shape ``(d, d)``.
        curvature: The diagonal of ``V.T @ covariance @ V``.
    """

    basis: Array
    curvature: Array

    @classmethod
    def of(cls, covariance: Array, low: Array, high: Array) -> "Pencil":
        """Diagonalise ``covariance``, for use with penalties from ``low`` to ``high``.

        Its own eigenvectors would lose the small columns of raw data. Whitening first, by the
        covariance plus a penalty in the middle of the range that matters, keeps them.
        """
        variance = jnp.diagonal(covariance)
        largest = or_one(variance.max())
        least = jnp.where(variance > 0, variance, largest).min()
        middle = jnp.sqrt(jnp.clip(low, least, largest)) * jnp.sqrt(jnp.clip(high, least, largest))
        # The jitter keeps Cholesky alive when large columns are dependent.
        jitter = 10 * len(variance) * epsilon(variance) * jnp.abs(variance)
        white = whitener(covariance + jnp.diag(middle + jitter))
        _, rotation = jnp.linalg.eigh(matmul(white.T, matmul(covariance, white)))
        basis = matmul(white, rotation)
        return cls(basis, jnp.sum(basis * matmul(covariance, basis), axis=0))

    @classmethod
    def filling_zeros(cls, covariance: Array, low: Array, high: Array) -> "Pencil":
        """The same, but a column of zeros gets a variance, lest it make ``lam = 0`` singular."""
        variance = jnp.diagonal(covariance)
        filled = covariance + jnp.diag(jnp.where(variance == 0, or_one(variance.max()), 0))
        return cls.of(filled, low, high)

    def penalty(self, lam: Array) -> Array:
        """The diagonal of ``V.T @ diag(lam) @ V``, which is all of it when ``lam`` is a scalar."""
        squares = self.basis**2
        if lam.ndim:
            return matmul(lam, squares)
        return lam * squares.sum(axis=0)


class Inverse(NamedTuple):
    """The matrix ``basis @ diag(gain) @ basis.T``."""

    basis: Array
    gain: Array

    def __call__(self, b: Array) -> Array:
        """Apply it to each row of ``b``."""
        along = einsum("td,dk->tk", b, self.basis) * self.gain
        return einsum("tk,dk->td", along, self.basis)


def penalised_inverse(covariance: Array, lam: Array) -> Inverse:
    """Approximately invert ``covariance + diag(lam)``, leaving out all-zero rows and columns.

    One ``lam`` takes a Cholesky factor. Under ``vmap`` over many scalar values, the lanes that
    share a covariance share one basis instead, and differ only in their gains.
    """
    if lam.ndim:
        return cholesky_inverse(covariance, lam)
    return Inverse(*_inverse(covariance, lam))


def shared_inverse(covariance: Array, lam: Array) -> Inverse:
    """One basis for a scalar penalty on each row of ``b``, given in the shape ``(rows, 1)``."""
    pencil = Pencil.filling_zeros(covariance, lam.min(), lam.max())
    penalty = pencil.penalty(jnp.ones((), lam.dtype))
    return Inverse(pencil.basis, 1 / (pencil.curvature + lam * penalty))


def cholesky_inverse(covariance: Array, lam: Array) -> Inverse:
    """``penalised_inverse`` with a factor for each lane."""
    absent = diagonal_of(covariance) + lam == 0
    # An all-zero column gets a pivot of 1 so that the factor exists, and a gain of 0.
    added = jnp.where(absent, 1, lam)
    gain = jnp.where(absent, 0, 1).astype(lam.dtype)
    return Inverse(whitener(covariance + jnp.diag(added)), gain)


@custom_vmap
def _inverse(covariance: Array, lam: Array) -> tuple[Array, Array]:
    basis, gain = jnp.vectorize(cholesky_inverse, signature="(d,d),()->(d,d),(d)")(covariance, lam)
    return basis, gain


@_inverse.def_vmap
@standard_promotion()
def _inverse_batched(
    size: int, batched: list[bool], covariance: Array, lam: Array
) -> tuple[tuple[Array, Array], tuple[bool, bool]]:
    covariance_varies, lam_varies = batched
    if covariance_varies or size < _LANES_WORTH_A_PENCIL:
        if not covariance_varies:
            covariance = jnp.broadcast_to(covariance, (size, *covariance.shape))
        if not lam_varies:
            lam = jnp.broadcast_to(lam, (size, *lam.shape))
        return _inverse(covariance, lam), (True, True)

    def spectrum(covariance: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
        pencil = Pencil.filling_zeros(covariance, low, high)
        return *pencil, pencil.penalty(jnp.ones((), lam.dtype))

    basis, curvature, penalty = jnp.vectorize(spectrum, signature="(d,d),(),()->(d,d),(d),(d)")(
        covariance, lam.min(axis=0), lam.max(axis=0)
    )
    gain = jax.vmap(lambda lam: 1 / (curvature + lam[..., None] * penalty))(lam)
    return (basis, gain), (False, True)


def conjugate_gradients(
    matvec: Callable[[Array], Array], b: Array, precondition: Callable[[Array], Array]
) -> Array:
    """Solve a positive definite system to near working precision, or give NaN."""
    most_steps = 100 + 4 * min(b.size, 2000)
    end = truncated_conjugate_gradients(matvec, b, precondition, epsilon(b) ** 0.75, most_steps)
    return jnp.where(end.status == Status.CONVERGED, end.state, jnp.nan)


def truncated_conjugate_gradients(
    matvec: Callable[[Array], Array],
    b: Array,
    precondition: Callable[[Array], Array],
    share: ArrayLike,
    most_steps: int,
) -> Outcome[Array]:
    """Step until the residual is this ``share`` of the first. Every step descends."""
    size = or_one(jnp.abs(b).max())
    b = b / size
    first = precondition(b)
    tol = share**2 * inner(b, first)

    def step(state: tuple[Array, ...], _: Array) -> tuple[tuple[Array, ...], Progress]:
        x, residual, direction, error = state
        image = matvec(direction)
        length = error / or_one(inner(direction, image))
        residual = residual - length * image
        smoothed = precondition(residual)
        new_error = inner(residual, smoothed)
        x = x + length * direction
        direction = smoothed + new_error / or_one(error) * direction
        return (x, residual, direction, new_error), Progress(new_error, tol)

    start: tuple[Array, ...] = (jnp.zeros_like(b), b, first, inner(b, first))
    end = iterate(step, start, most_steps)
    solution, *_ = end.state
    return Outcome(solution * size, end.n_iter, end.status)
