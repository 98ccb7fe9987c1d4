"""Newton's method and L-BFGS, as directions for ``descend``."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxml.core.lanes import select
from jaxml.core.linalg import epsilon, inner, or_one
from jaxml.optimize.descent import Method, Point


def newton(hessian: Callable[[Array], Array], like: Array) -> Method:
    """Newton's method, given the Hessian of the flattened parameters.

    Damping at the level of rounding makes a singular Hessian harmless. If even that fails to
    factor, the step is the scaled gradient and the damping grows.
    """

    def turn(damping: Array, _: Point, new: Point) -> tuple[Array, Array]:
        matrix, gradient = hessian(new.x), new.gradient.ravel()
        diagonal = or_one(jnp.diagonal(matrix))
        damped = matrix + jnp.diag(damping * diagonal)
        step = cho_solve((lax.linalg.cholesky(damped, symmetrize_input=False), True), gradient)
        factored = jnp.isfinite(step).all()
        step = jnp.where(factored, step, gradient / diagonal)
        return jnp.where(factored, damping, 10 * damping), -step.reshape(new.x.shape)

    return Method(jnp.asarray(4 * epsilon(like), like.dtype), turn)


def lbfgs(precondition: Callable[[Point, Array], Array], like: Array, depth: int = 10) -> Method:
    """L-BFGS over ``depth`` past steps, which correct the inverse Hessian ``precondition``."""
    History = tuple[Array, ...]

    def turn(history: History, old: Point, new: Point) -> tuple[History, Array]:
        step, change = new.x - old.x, new.gradient - old.gradient
        curvature = inner(step, change)
        newest = (step, change, 1 / curvature)
        pushed = tuple(
            jnp.concatenate([entry[None], past[:-1]])
            for entry, past in zip(newest, history, strict=True)
        )
        history = select((curvature > 0) & jnp.isfinite(newest[2]), pushed, history)

        def peel(q: Array, pair: History) -> tuple[Array, Array]:
            s, y, rho = pair
            alpha = rho * inner(s, q)
            return q - alpha * y, alpha

        def restore(r: Array, pair: tuple[History, Array]) -> tuple[Array, None]:
            (s, y, rho), alpha = pair
            return r + (alpha - rho * inner(y, r)) * s, None

        q, alphas = lax.scan(peel, new.gradient, history)
        # The newest step sets the preconditioner's overall size.
        _, y, rho = (past[0] for past in history)
        r, image = jax.vmap(lambda b: precondition(new, b))(jnp.stack([q, y]))
        r = r / or_one(rho * inner(y, image))
        direction, _ = lax.scan(restore, r, (history, alphas), reverse=True)
        return history, -direction

    blank = jnp.zeros((depth, *like.shape), like.dtype)
    return Method((blank, blank, jnp.zeros(depth, like.dtype)), turn)
