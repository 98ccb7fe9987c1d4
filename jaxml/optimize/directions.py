"""The directions that a line search can follow."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxml.core.lanes import select
from jaxml.core.linalg import epsilon, inner, matmul, or_one
from jaxml.optimize.descent import Method, Point

# Wolfe's conditions. A quasi-Newton update needs only that the slope has risen.
_RISEN = (-float("inf"), 0.9)
_NEARLY_LEVEL = (-0.1, 0.1)
# The steps that L-BFGS remembers.
_DEPTH = 10


def _cautious_rate(point: Point) -> Array:
    """With no curvature known, move the largest entry by a tenth."""
    return 0.1 * or_one(jnp.abs(point.x).max()) / or_one(jnp.abs(point.gradient).max())


def steepest(like: Array) -> Method:
    """Gradient descent with Barzilai and Borwein's rates: the long one where it is safe."""

    def turn(rate: Array, old: Point, new: Point) -> tuple[Array, Array]:
        step, change = new.x - old.x, new.gradient - old.gradient
        curvature = inner(step, change)
        short, long = curvature / inner(change, change), inner(step, step) / curvature
        known = (curvature > 0) & jnp.isfinite(short + long)
        rate = jnp.where(rate > 0, rate, _cautious_rate(new))
        rate = jnp.where(known, jnp.where(short < 0.5 * long, short, long), rate)
        return rate, -rate * new.gradient

    return Method(jnp.zeros((), like.dtype), turn, (-float("inf"), 0.999))


def conjugate(like: Array) -> Method:
    """Polak and Ribiere's conjugate gradients, restarted whenever they would not descend."""

    def turn(last: Array, old: Point, new: Point) -> tuple[Array, Array]:
        gradient = new.gradient
        beta = inner(gradient, gradient - old.gradient) / or_one(inner(old.gradient, old.gradient))
        direction = jnp.maximum(beta, 0) * last - gradient
        direction = jnp.where(inner(direction, gradient) < 0, direction, -gradient)
        # Expect to fall as far as along the last line.
        rate = inner(new.x - old.x, old.gradient) / inner(direction, gradient)
        rate = jnp.where((rate > 0) & jnp.isfinite(rate), rate, _cautious_rate(new))
        return direction, rate * direction

    return Method(jnp.zeros_like(like), turn, _NEARLY_LEVEL)


def bfgs(like: Array) -> Method:
    """BFGS for a vector, with a dense inverse Hessian that is zero until a curvature is seen."""

    def turn(inverse: Array, old: Point, new: Point) -> tuple[Array, Array]:
        step, change = new.x - old.x, new.gradient - old.gradient
        curvature = inner(step, change)
        first = curvature / inner(change, change) * jnp.eye(len(step), dtype=step.dtype)
        start = jnp.where(inverse[0, 0] > 0, inverse, first)
        image = matmul(start, change)
        half = (1 + inner(change, image) / curvature) / 2 * step - image
        update = jnp.outer(half, step / curvature)
        usable = (curvature > 0) & jnp.isfinite(inner(half, step / curvature))
        inverse = jnp.where(usable, start + update + update.T, inverse)
        direction = -matmul(inverse, new.gradient)
        descends = inner(direction, new.gradient) < 0
        return inverse * descends, jnp.where(
            descends, direction, -_cautious_rate(new) * new.gradient
        )

    return Method(jnp.zeros((like.size, like.size), like.dtype), turn, _RISEN)


def plain_lbfgs(like: Array) -> Method:
    """L-BFGS for a problem of which nothing is known."""
    return lbfgs(lambda point, b: _cautious_rate(point) * b, like)._replace(flat=_RISEN)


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


def lbfgs(precondition: Callable[[Point, Array], Array], like: Array) -> Method:
    """L-BFGS over the last few steps, which correct the inverse Hessian ``precondition``."""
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

    blank = jnp.zeros((_DEPTH, *like.shape), like.dtype)
    return Method((blank, blank, jnp.zeros(_DEPTH, like.dtype)), turn)
