"""The objective as the solvers see it: columns centred, through the coefficients.

``theta`` has shape ``(outputs, d + 1)``. Its last column is the score of the mean row, which is
far better conditioned than the score of the origin. Without an intercept, that column stays 0.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.containers import STATIC, pytree
from jaxml.core.lanes import pool
from jaxml.core.linalg import Inverse, Pencil, diagonal_of, epsilon, matmul, or_one
from jaxml.core.rows import Rows
from jaxml.core.sparse.table import SparseTable
from jaxml.models._engine.design import Design, SparseDesign
from jaxml.models._engine.penalty import Kinks, Penalty
from jaxml.models._likelihood import Likelihood

# Past this many columns, diagonalising their covariance costs more than the passes it saves.
_WIDEST_PENCIL = 512
# A sparse column's size is at most this many times what its usual entries would give it.
_MOST_OVER_USUAL = 10
# A shifted column has lost digits if its mean makes up this share of its mean square.
FAR_FROM_SHIFT = 0.99


class Coefficients(NamedTuple):
    """Shapes ``(outputs, d)`` and ``(outputs,)``."""

    coef: Array
    intercept: Array


class Typical(NamedTuple):
    """The usual size of a row's curvature, and of its residual."""

    curvature: Array
    residual: Array


@pytree
@dataclasses.dataclass(frozen=True)
class Objective:
    """What a model asks the engine to minimise.

    Attributes:
        rows: Not yet shifted. Their targets are in whatever form the likelihood takes.
        penalty: Against the mean loss.
        typical: None for a cross-entropy, whose curvature follows from its residuals.
    """

    rows: Rows
    likelihood: Likelihood
    penalty: Penalty
    typical: Typical | None = None
    fit_intercept: bool = dataclasses.field(default=True, metadata=STATIC)

    @property
    def is_sparse(self) -> bool:
        """Whether the table is."""
        return isinstance(self.rows.X, SparseTable)


class Problem(NamedTuple):
    """An objective with its coordinates.

    Attributes:
        design: The shifted rows.
        centre: The mean of each shifted column, or 0 without an intercept.
        square: The mean square of each shifted column.
        size: What an error in each column's gradient is measured against.
    """

    objective: Objective
    design: Design
    centre: Array
    square: Array
    size: Array

    @classmethod
    def of(cls, objective: Objective, *, shared_shift: bool) -> "Problem":
        """Measure the columns. The measurements only choose coordinates, so they are frozen.

        With ``shared_shift``, lanes that differ in weights still make their pass together.
        """
        rows = objective.rows
        if objective.fit_intercept:
            rows = rows.shifted_together() if shared_shift else rows.shifted()
        design = Design.of(rows)
        centre, square = lax.stop_gradient(design).moments()
        if isinstance(design, SparseDesign):
            # One huge row would make a column seem so large that no error in it counted.
            sizes, density = lax.stop_gradient(design).entries()
            size = jnp.minimum(jnp.sqrt(square), _MOST_OVER_USUAL * sizes * jnp.sqrt(density))
        else:
            size = jnp.sqrt(square)
        if not objective.fit_intercept:
            centre = jnp.zeros_like(centre)
        return cls(objective, design, centre, square, size)

    @property
    def scale(self) -> Array:
        """The size of each column, and 1 for the intercept."""
        return jnp.append(or_one(self.size), 1)

    @property
    def kinks(self) -> Kinks:
        """Those of an L1 penalty, for each column of ``theta``."""
        return self.objective.penalty.kinks(len(self.centre), intercept=True)

    @property
    def ridge(self) -> Array:
        """The L2 penalty's curvature, for each column of ``theta``."""
        return jnp.append(jnp.broadcast_to(self.objective.penalty.lam, self.centre.shape), 0)

    @property
    def is_far_from_shift(self) -> Array:
        """Whether subtracting a shared shift has cost this lane digits in some column."""
        return jnp.any(self.centre**2 > FAR_FROM_SHIFT * self.square)

    def to_theta(self, start: Coefficients) -> Array:
        """From the user's terms."""
        coef, intercept = start
        if self.objective.penalty.positive:
            coef = jnp.maximum(coef, 0)
        mean_score = intercept + matmul(coef, self.design.rows.shift + self.centre)
        return self.balanced(self.movable(jnp.column_stack([coef, mean_score])))

    def from_theta(self, theta: Array) -> Coefficients:
        """The inverse of ``to_theta``."""
        coef = theta[:, :-1]
        intercept = theta[:, -1] - matmul(coef, self.design.rows.shift + self.centre)
        if len(theta) > 1 and self.objective.penalty.l1 is not None:
            # L1 leaves softmax's coefficients unbalanced, and that would show in the intercepts.
            intercept -= intercept.mean()
        return Coefficients(coef, intercept)

    def movable(self, theta: Array) -> Array:
        """With 0 in the place of an intercept that is not fitted."""
        return theta if self.objective.fit_intercept else theta.at[:, -1].set(0)

    def balanced(self, theta: Array) -> Array:
        """Softmax ignores what all classes share, so they sum to 0 wherever L1 does not decide."""
        if len(theta) == 1:
            return theta
        return theta - self._without_kinks(theta.mean(axis=0))

    def evaluate(self, theta: Array, frozen: bool) -> tuple[Array, Array, Typical]:
        """In one pass: the objective, and the gradient of all of it but the L1 term."""
        coef, offset = self._affine(theta)
        penalty = self.objective.penalty
        slopes = self.design.value_and_grad(self.objective.likelihood, coef, offset, frozen)
        by_coef = slopes.by_coef - jnp.outer(slopes.by_offset, self.centre) + penalty.lam * coef
        gradient = self.movable(jnp.column_stack([by_coef, slopes.by_offset]))
        # For a calibrated model the mean of |p - y| is twice that of p (1 - p), and it is cheaper.
        curvature = slopes.misfit / (2 * max(len(theta) - 1, 1))
        typical = self.objective.typical or Typical(curvature, curvature)
        return slopes.loss + penalty.value(coef), gradient, typical

    def hessian(self, theta: Array) -> Array:
        """The Hessian of the flattened ``theta``, with softmax's free direction pinned."""
        outputs = len(theta)
        matrix = self.design.hessian(self.objective.likelihood, *self._affine(theta), self.centre)
        matrix += jnp.diag(jnp.tile(self.ridge, outputs))
        if not self.objective.fit_intercept:
            moves = self.movable(jnp.ones_like(theta)).ravel()
            matrix = matrix * moves * moves[:, None] + jnp.diag(1 - moves)
        if outputs == 1:
            return matrix
        pin = self._without_kinks(diagonal_of(matrix).reshape(theta.shape).min(axis=0) / outputs)
        return matrix + jnp.tile(jnp.diag(pin), (outputs, outputs))

    def scores(self, theta: Array) -> Array:
        """Those of every row, shape ``(outputs, n)``. They are linear in ``theta``."""
        return self.design.scores(*self._affine(theta))

    def pull_back(self, by_score: Array) -> Array:
        """The transpose of ``scores``, for a sparse table."""
        assert isinstance(self.design, SparseDesign)
        total = by_score.sum(axis=1, keepdims=True)
        return self.movable(jnp.hstack([self.design.sums(by_score) - total * self.centre, total]))

    def pooled_covariance(self) -> Array:
        """One for all lanes that share the table. It is never singular, unless a column is 0."""
        mean, products = Design(self.design.rows.pooled()).gram()
        # Dependent columns must not get an endless step.
        ridge = jnp.diag(epsilon(mean) ** 0.5 * diagonal_of(products))
        if self.objective.fit_intercept:
            products -= jnp.outer(mean, mean)
        return products + ridge

    def by_diagonal(self, curvature: Array, b: Array) -> Array:
        """As ``preconditioner`` gives, as if the columns were uncorrelated too."""
        variance = jnp.maximum(self.square - self.centre**2, 0.01 * self.square)
        return b / or_one(curvature * jnp.append(variance, 1) + self.ridge)

    def preconditioner(self) -> Callable[[Array, Array], Array]:
        """``(curvature, b)`` to ``H^-1 b``, as if every row had the same curvature.

        That makes ``H`` a mix of the covariance and the penalty, so one basis serves all lanes.
        """
        n, d = self.design.shape
        if self.objective.is_sparse or d > min(_WIDEST_PENCIL, n):
            return self.by_diagonal
        lam = self.objective.penalty.lam
        covariance = self.pooled_covariance()
        least = 1e-5 * epsilon(lam) ** 0.5 * diagonal_of(covariance).max()
        typical = self.objective.typical
        usual_curvature = 0.1 if typical is None else typical.curvature
        log_lam = jnp.log(or_one(lam.mean() / usual_curvature + 10 * least))
        usual_lam = jnp.exp(pool(log_lam, sharing=self.design.rows.X))
        pencil = Pencil.of(covariance, usual_lam, usual_lam)
        penalty = pencil.penalty(lam)
        # Nothing decides the coefficient of a constant column with no penalty, so it stays put.
        is_determined = (self.square > 0) | (lam > 0)

        def by_pencil(curvature: Array, b: Array) -> Array:
            inverse = Inverse(pencil.basis, 1 / or_one(curvature * pencil.curvature + penalty))
            for_coef = inverse(jnp.where(is_determined, b[:, :-1], 0))
            for_intercept = b[:, -1] / or_one(curvature)
            return jnp.column_stack([jnp.where(is_determined, for_coef, 0), for_intercept])

        return by_pencil

    def _affine(self, theta: Array) -> tuple[Array, Array]:
        """The coefficients, and the score of a shifted row of zeros."""
        coef = theta[:, :-1]
        return coef, theta[:, -1] - matmul(coef, self.centre)

    def _without_kinks(self, by_column: Array) -> Array:
        if self.objective.penalty.l1 is None:
            return by_column
        return jnp.where(self.kinks.left == 0, by_column, 0)
