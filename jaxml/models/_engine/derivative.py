"""The optimum as a smooth function of the data and the penalty.

The gradient is 0 in the active coefficients, and the others stay at exactly 0. That holds for any
small change, unless a coefficient is just about to enter or leave.
"""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.implicit import Operator, root
from jaxml.core.linalg import cholesky_inverse, conjugate_gradients, epsilon, or_one
from jaxml.models._engine.problem import Coefficients, Objective, Problem
from jaxml.models._engine.solver import Optimum, newton_is_cheap

# Under an L1 penalty, a Hessian up to this size is formed, as no shared one suits the active set.
_LARGEST_ACTIVE_HESSIAN = 256


def rebuild(objective: Objective, found: Optimum) -> tuple[Coefficients, Array]:
    """The coefficients and the objective's value, differentiable in ``objective``."""
    theta = jnp.column_stack([found.coefficients.coef, found.mean_score])
    is_smooth = objective.penalty.l1 is None
    is_small = not is_smooth and theta.size <= _LARGEST_ACTIVE_HESSIAN
    exact = (is_small and not objective.is_sparse) or newton_is_cheap(objective, theta.size)
    problem = Problem.of(objective, shared_shift=not exact)
    frozen = lax.stop_gradient(problem)
    _, _, typical = frozen.evaluate(theta, frozen=True)
    active = jnp.ones(theta.shape, bool) if is_smooth else frozen.kinks.is_active(theta)
    active = frozen.movable(active.astype(theta.dtype)) > 0
    stiffness = or_one(typical.curvature) * frozen.scale**2
    signs = theta

    precondition: Operator
    if exact:
        precondition = _inverse_hessian(frozen, theta, active, stiffness)
    else:
        inverse = frozen.preconditioner() if is_smooth else frozen.by_diagonal
        precondition = functools.partial(inverse, typical.curvature)

    def condition(theta: Array) -> Array:
        moving = jnp.where(active, theta, 0)
        _, gradient, _ = problem.evaluate(moving, frozen=False)
        gradient += jnp.pad(objective.penalty.slope_of_l1(signs[:, :-1]), ((0, 0), (0, 1)))
        # Softmax ignores what the classes share, so without this the root would not be unique.
        pin = stiffness * (moving - frozen.balanced(moving))
        return jnp.where(active, gradient + pin, stiffness * theta)

    solve = functools.partial(conjugate_gradients, precondition=precondition)
    theta = jnp.where(active, root(condition, theta, solve), 0)
    value, _, _ = problem.evaluate(theta, frozen=False)
    return problem.from_theta(theta), value


def _inverse_hessian(problem: Problem, theta: Array, active: Array, stiffness: Array) -> Operator:
    held = jnp.diag(jnp.where(active, 0, stiffness).ravel())
    hessian = jnp.where(active.ravel() & active.reshape(-1, 1), problem.hessian(theta), held)
    inverse = cholesky_inverse(hessian, 100 * epsilon(theta) * jnp.diagonal(hessian))
    return lambda b: inverse(b.reshape(1, -1)).reshape(b.shape)
