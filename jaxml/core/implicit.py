"""Derivatives of a fit from its optimality condition, not from the steps that found it."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxml.core.semantics import standard_promotion
from jaxml.core.types import PyTree

T = TypeVar("T")

Operator = Callable[[Array], Array]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def differentiable(
    rebuild: Callable[[PyTree, PyTree], T],
    answer: T,
    converged: Array,
    found: PyTree,
    inputs: PyTree,
) -> T:
    """Give a solver's frozen ``answer`` the derivatives of ``rebuild(found, inputs)``.

    ``rebuild`` forms the answer from what the solver ``found`` as a smooth function of the
    ``inputs``, usually through :func:`root`. It closes over no tracer, and is traced only when a
    derivative is taken, so a plain fit neither compiles nor runs it. Derivatives are NaN unless
    the fit ``converged``.
    """
    return answer


@functools.partial(differentiable.defjvp, symbolic_zeros=True)
@standard_promotion()
def _differentiable_jvp(
    rebuild: Callable[[PyTree, PyTree], T], primals: PyTree, tangents: PyTree
) -> tuple[T, T]:
    _, converged, found, inputs = primals
    leaves, structure = jax.tree.flatten(inputs)
    moving = {
        i: tangent
        for i, tangent in enumerate(jax.tree.leaves(tangents[-1]))
        if not isinstance(tangent, SymbolicZero)
    }
    # A failed lane's NaN would survive being multiplied by a zero cotangent.
    found = jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, jnp.zeros_like(x)), found)

    def of_moving(moved: dict[int, Array]) -> T:
        merged = [moved.get(i, x) for i, x in enumerate(leaves)]
        return rebuild(found, jax.tree.unflatten(structure, merged))

    moving_inputs = {i: leaves[i] for i in moving}
    _, change = jax.jvp(of_moving, (moving_inputs,), (moving,))
    change = jax.tree.map(lambda x: _nan_unless(converged, x), change)
    return differentiable(rebuild, *primals), change


def without_derivative(answer: T, inputs: PyTree) -> T:
    """``answer``, whose derivative in the float ``inputs`` is NaN, and not a silent 0."""

    def rebuild(answer: T, inputs: PyTree) -> T:
        # Only a dependence on every input matters, as the derivative then becomes NaN.
        moved = sum(leaf.sum() for leaf in jax.tree.leaves(inputs))
        return jax.tree.map(lambda x: x + jnp.asarray(moved, x.dtype), answer)

    answer = lax.stop_gradient(answer)
    return differentiable(rebuild, answer, jnp.array(False), answer, inputs)


def _nan_unless(ok: Array, tangent: Array) -> Array:
    """NaN in both modes unless ``ok``, but a lane that nothing depends on spoils no gradient."""

    def forward(_: Operator, change: Array) -> Array:
        return jnp.where(ok, change, jnp.nan)

    def backward(_: Operator, cotangent: Array) -> Array:
        return jnp.where(ok | (cotangent == 0), cotangent, jnp.nan)

    return lax.custom_linear_solve(lambda x: x, tangent, forward, backward)


def root(condition: Operator, solution: Array, solve: Callable[[Operator, Array], Array]) -> Array:
    """``solution``, differentiable to any order through what ``condition`` closes over.

    ``condition(solution)`` is zero and has a symmetric Jacobian, which ``solve(matvec, b)``
    inverts. The solver may use frozen factors: higher derivatives come from ``matvec`` alone.
    """

    def zero_for_zero(matvec: Operator, b: Array) -> Array:
        return jnp.where(jnp.all(b == 0), 0, solve(matvec, b))

    def tangent_solve(matvec: Operator, b: Array) -> Array:
        return lax.custom_linear_solve(matvec, b, zero_for_zero, symmetric=True)

    return lax.custom_root(condition, solution, lambda _, x: x, tangent_solve)


@jax.custom_jvp
def zero_if_bad(x: Array) -> Array:
    """Zero what is negative or not finite, and let derivatives through.

    An invalid lane then computes with harmless numbers, and its NaN derivative still arrives.
    """
    return jnp.where((x >= 0) & (x < jnp.inf), x, 0)


@zero_if_bad.defjvp
def _zero_if_bad_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return zero_if_bad(*primals), tangents[0]
