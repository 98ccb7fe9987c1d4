"""The directions that a line search can follow."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxml.core.lanes import select
from jaxml.core.linalg import diagonal_of, epsilon, inner, matmul, or_one
from jaxml.optimize.descent import Method, Point

# Wolfe's conditions. A quasi-Newton update needs only that the slope has risen.
_RISEN = (-math.inf, 0.9)
_RISEN_AT_ALL = (-math.inf, 0.999)
_NEARLY_LEVEL = (-0.1, 0.1)
# The steps that L-BFGS remembers.
_DEPTH = 10


def _cautious_rate(point: Point) -> Array:
    """With no curvature known, move the largest entry by a tenth."""
    return 0.1 * or_one(jnp.abs(point.x).max()) / or_one(jnp.abs(point.gradient).max())


def _secant(old: Point, new: Point) -> tuple[Array, Array, Array]:
    """The step, the change in the gradient, and their product, which measures curvature."""
    step = new.x - old.x
    change = new.gradient - old.gradient
    return step, change, inner(step, change)


def steepest(like: Array) -> Method:
    """Gradient descent with Barzilai and Borwein's rates: the long one where it is safe."""

    def turn(last_rate: Array, old: Point, new: Point) -> tuple[Array, Array]:
        step, change, curvature = _secant(old, new)
        short = curvature / inner(change, change)
        long = inner(step, step) / curvature
        measured = jnp.where(short < 0.5 * long, short, long)
        usable = (curvature > 0) & jnp.isfinite(short + long)
        guessed = jnp.where(last_rate > 0, last_rate, _cautious_rate(new))
        rate = jnp.where(usable, measured, guessed)
        return rate, -rate * new.gradient

    return Method(jnp.zeros((), like.dtype), turn, _RISEN_AT_ALL)


def conjugate(like: Array) -> Method:
    """Polak and Ribiere's conjugate gradients, restarted whenever they would not descend."""

    def turn(last_direction: Array, old: Point, new: Point) -> tuple[Array, Array]:
        gradient = new.gradient
        beta = inner(gradient, gradient - old.gradient) / or_one(inner(old.gradient, old.gradient))
        direction = jnp.maximum(beta, 0) * last_direction - gradient
        direction = jnp.where(inner(direction, gradient) < 0, direction, -gradient)
        # Expect to fall as far as along the last line.
        rate = inner(new.x - old.x, old.gradient) / inner(direction, gradient)
        rate = jnp.where((rate > 0) & jnp.isfinite(rate), rate, _cautious_rate(new))
        return direction, rate * direction

    return Method(jnp.zeros_like(like), turn, _NEARLY_LEVEL)


def bfgs(like: Array) -> Method:
    """BFGS for a vector, with a dense inverse Hessian that is zero until a curvature is seen."""

    def turn(inverse: Array, old: Point, new: Point) -> tuple[Array, Array]:
        step, change, curvature = _secant(old, new)
        first_guess = curvature / inner(change, change) * jnp.eye(len(step), dtype=step.dtype)
        before = jnp.where(inverse[0, 0] > 0, inverse, first_guess)

        # The update has rank two, and is one outer product plus its transpose.
        image = matmul(before, change)
        left = (1 + inner(change, image) / curvature) / 2 * step - image
        right = step / curvature
        half_update = jnp.outer(left, right)
        usable = (curvature > 0) & jnp.isfinite(inner(left, right))
        inverse = jnp.where(usable, before + half_update + half_update.T, inverse)

        direction = -matmul(inverse, new.gradient)
        descends = inner(direction, new.gradient) < 0
        restart = -_cautious_rate(new) * new.gradient
        return jnp.where(descends, inverse, 0), jnp.where(descends, direction, restart)

    return Method(jnp.zeros((like.size, like.size), like.dtype), turn, _RISEN)


def plain_lbfgs(like: Array) -> Method:
    """L-BFGS for a problem of which nothing is known."""
    return lbfgs(lambda point, b: _cautious_rate(point) * b, like)._replace(slope_range=_RISEN)


def newton(hessian: Callable[[Array], Array], like: Array) -> Method:
    """Newton's method, given the Hessian of the flattened parameters.

    Damping at the level of rounding makes a singular Hessian harmless. If even that fails to
    factor, the step is the scaled gradient and the damping grows.
    """

    def turn(damping: Array, _: Point, new: Point) -> tuple[Array, Array]:
        matrix = hessian(new.x)
        gradient = new.gradient.ravel()
        diagonal = or_one(diagonal_of(matrix))
        damped = matrix + jnp.diag(damping * diagonal)
        lower = lax.linalg.cholesky(damped, symmetrize_input=False)
        step = cho_solve((lower, True), gradient)
        factored = jnp.isfinite(step).all()
        step = jnp.where(factored, step, gradient / diagonal)
        return jnp.where(factored, damping, 10 * damping), -step.reshape(new.x.shape)

    return Method(jnp.asarray(4 * epsilon(like), like.dtype), turn)


class _Secants(NamedTuple):
    """Steps, their changes in the gradient, and one over their products; the newest first."""

    step: Array
    change: Array
    rho: Array


def lbfgs(precondition: Callable[[Point, Array], Array], like: Array) -> Method:
    """L-BFGS over the last few steps, which correct the inverse Hessian ``precondition``."""

    def push(entry: Array, past: Array) -> Array:
        return jnp.concatenate([entry[None], past[:-1]])

    # The two-loop recursion.
    def first_loop(q: Array, secant: _Secants) -> tuple[Array, Array]:
        alpha = secant.rho * inner(secant.step, q)
        return q - alpha * secant.change, alpha

    def second_loop(r: Array, entry: tuple[_Secants, Array]) -> tuple[Array, None]:
        secant, alpha = entry
        beta = secant.rho * inner(secant.change, r)
        return r + (alpha - beta) * secant.step, None

    def turn(history: _Secants, old: Point, new: Point) -> tuple[_Secants, Array]:
        step, change, curvature = _secant(old, new)
        newest = _Secants(step, change, 1 / curvature)
        usable = (curvature > 0) & jnp.isfinite(newest.rho)
        history = select(usable, jax.tree.map(push, newest, history), history)

        q, alphas = lax.scan(first_loop, new.gradient, history)
        # The newest step sets the preconditioner's overall size.
        last_change = history.change[0]
        r, image = jax.vmap(lambda b: precondition(new, b))(jnp.stack([q, last_change]))
        r = r / or_one(history.rho[0] * inner(last_change, image))
        direction, _ = lax.scan(second_loop, r, (history, alphas), reverse=True)
        return history, -direction

    blank = jnp.zeros((_DEPTH, *like.shape), like.dtype)
    return Method(_Secants(blank, blank, jnp.zeros(_DEPTH, like.dtype)), turn)
