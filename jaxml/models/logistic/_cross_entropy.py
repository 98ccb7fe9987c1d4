"""The objective as the solvers see it: columns centred, through the coefficients.

``theta`` has shape ``(outputs, d + 1)``. Its last column is the score of the mean row, which is
far better conditioned than the score of the origin.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.lanes import pool
from jaxml.core.linalg import Inverse, Pencil, diagonal_of, einsum, epsilon, inner, matmul, or_one
from jaxml.core.rows import Rows
from jaxml.models._likelihood import SIGMOID, SOFTMAX, Likelihood

# Past this many columns, diagonalising their covariance costs more than the passes it saves.
_WIDEST_PENCIL = 512


class CrossEntropy(NamedTuple):
    """One binary or softmax problem.

    Attributes:
        rows: The shifted rows.
        lam: The penalty against the mean loss.
        centre: The mean of each shifted column.
        square: The mean square of each shifted column.
    """

    rows: Rows
    lam: Array
    centre: Array
    square: Array

    @classmethod
    def of(cls, rows: Rows, lam: Array) -> "CrossEntropy":
        """Measure the columns. The measurements only choose coordinates, so they are frozen."""

        def block(x: Array, _: Array, w: Array) -> tuple[Array, Array]:
            return matmul(w, x), matmul(w, x * x)

        centre, square = lax.stop_gradient(rows).mean(block)
        return cls(rows, lam, centre, square)

    @property
    def scale(self) -> Array:
        """The size of each column, and 1 for the intercept."""
        return jnp.append(or_one(jnp.sqrt(self.square)), 1)

    @property
    def is_far_from_shift(self) -> Array:
        """Whether subtracting a shared shift has cost this lane digits in some column."""
        return jnp.any(self.centre**2 > 0.99 * self.square)

    def to_theta(self, coef: Array, intercept: Array) -> Array:
        """From ``coef`` of shape ``(outputs, d)`` and the intercepts."""
        return jnp.column_stack([coef, intercept + matmul(coef, self.rows.shift + self.centre)])

    def from_theta(self, theta: Array) -> tuple[Array, Array]:
        """The inverse of ``to_theta``."""
        coef = theta[:, :-1]
        return coef, theta[:, -1] - matmul(coef, self.rows.shift + self.centre)

    def _scorer(self, theta: Array) -> Callable[[Array], Array]:
        coef = theta[:, :-1]
        offset = theta[:, -1] - matmul(coef, self.centre)
        return lambda x: einsum("kd,nd->kn", coef, x) + offset[:, None]

    def evaluate(self, theta: Array) -> tuple[Array, Array, Array]:
        """The objective, its gradient and the rows' mean curvature, in one pass."""
        scores = self._scorer(theta)
        likelihood = likelihood_of(theta)

        def block(x: Array, y: Array, w: Array) -> tuple[Array, Array, Array, Array]:
            loss, residual = likelihood.terms(scores(x), y)
            weighted = w * residual
            misfit = jnp.abs(weighted).sum()
            return inner(w, loss), matmul(weighted, x), weighted.sum(axis=1), misfit

        loss, by_coef, by_intercept, misfit = self.rows.mean(block, width=len(theta))
        coef = theta[:, :-1]
        by_coef = by_coef - jnp.outer(by_intercept, self.centre) + self.lam * coef
        value = loss + inner(self.lam * coef, coef) / 2
        # For a calibrated model the mean of |p - y| is twice that of p (1 - p), and it is cheaper.
        curvature = misfit / (2 * max(len(theta) - 1, 1))
        return value, jnp.column_stack([by_coef, by_intercept]), curvature

    def hessian(self, theta: Array) -> Array:
        """The Hessian of the flattened ``theta``, with softmax's free direction pinned."""
        scores = self._scorer(theta)
        likelihood = likelihood_of(theta)
        outputs = len(theta)

        def block(x: Array, _: Array, w: Array) -> Array:
            design = jnp.pad((x - self.centre).T, ((0, 1), (0, 0)), constant_values=1)
            return likelihood.hessian(scores(x), design, w)

        penalty = jnp.zeros_like(theta).at[:, :-1].set(self.lam)
        matrix = self.rows.mean(block, width=theta.size) + jnp.diag(penalty.ravel())
        if outputs == 1:
            return matrix
        pin = diagonal_of(matrix).reshape(theta.shape).min(axis=0) / outputs
        return matrix + jnp.tile(jnp.diag(pin), (outputs, outputs))

    def preconditioner(self) -> Callable[[Array, Array], Array]:
        """``(curvature, b)`` to ``H^-1 b``, as if every row had the same curvature.

        That makes ``H`` a mix of the covariance and the penalty, so one basis serves all lanes.
        """
        n, d = self.rows.X.shape
        if d > min(_WIDEST_PENCIL, n):
            variance = jnp.maximum(self.square - self.centre**2, 0.01 * self.square)

            def by_diagonal(curvature: Array, b: Array) -> Array:
                return b / or_one(jnp.append(curvature * variance + self.lam, curvature))

            return by_diagonal

        def block(x: Array, _: Array, w: Array) -> tuple[Array, Array]:
            return matmul(w, x), einsum("ni,nj->ij", x * w[:, None], x)

        mean, products = self.rows.pooled().mean(block)
        # Dependent columns must not get an endless step.
        ridge = epsilon(mean) ** 0.5 * diagonal_of(products)
        log_lam = jnp.log(or_one(self.lam.mean() + 1e-5 * ridge.max()))
        usual_lam = 10 * jnp.exp(pool(log_lam, sharing=self.rows.X))
        covariance = products - jnp.outer(mean, mean) + jnp.diag(ridge)
        pencil = Pencil.of(covariance, usual_lam, usual_lam)
        penalty = pencil.penalty(self.lam)
        # Nothing decides the coefficient of a constant column with no penalty, so it stays put.
        is_determined = (self.square > 0) | (self.lam > 0)

        def by_pencil(curvature: Array, b: Array) -> Array:
            inverse = Inverse(pencil.basis, 1 / or_one(curvature * pencil.curvature + penalty))
            for_coef = inverse(jnp.where(is_determined, b[:, :-1], 0))
            for_intercept = b[:, -1] / or_one(curvature)
            return jnp.column_stack([jnp.where(is_determined, for_coef, 0), for_intercept])

        return by_pencil


def likelihood_of(theta: Array) -> Likelihood:
    """A sigmoid for one output, softmax for more."""
    return SIGMOID if len(theta) == 1 else SOFTMAX


def balanced(theta: Array) -> Array:
    """Softmax ignores what all classes share; the answer is the one that sums to 0 over them."""
    return theta if len(theta) == 1 else theta - theta.mean(axis=0)
