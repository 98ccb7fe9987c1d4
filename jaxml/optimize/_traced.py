"""Minimising a function that JAX can trace, in one compiled loop.

The function is traced on each call, so a change in anything that it reads is seen. The solver is
found by that trace, and need not be traced again itself.
"""

import functools
from typing import NamedTuple

import jax
from jax import Array
from jax.extend.core import Jaxpr
from jax.flatten_util import ravel_pytree

from jaxml.core import checks, programs
from jaxml.core.fit import Fit
from jaxml.core.types import PyTree
from jaxml.optimize._objective import Objective, start_check
from jaxml.optimize.problem import Minimisation, solve
from jaxml.optimize.settings import Settings


class Trace(NamedTuple):
    """The value and gradient as a jaxpr, with every array that it reads other than the parameters.

    As arguments, tracers among those can be frozen for the solver and kept for its derivative, and
    a table is not compiled into the program.
    """

    jaxpr: Jaxpr
    constants: list[Array]
    arguments: list[Array]

    @classmethod
    def of(cls, objective: Objective, start: PyTree) -> "Trace":
        """Whatever tracing the user's code raises passes through."""
        leaves, structure = jax.tree.flatten(objective.args)
        # A Python number is traced too, so that another value of it compiles nothing.
        leaves = [programs.as_traced(leaf) for leaf in leaves]
        arguments = [leaf for leaf in leaves if programs.is_array(leaf)]

        def value_and_gradient(params: PyTree, arguments: list[Array]) -> tuple[Array, PyTree]:
            remaining = iter(arguments)
            merged = [next(remaining) if programs.is_array(leaf) else leaf for leaf in leaves]
            traced = objective._replace(args=jax.tree.unflatten(structure, merged))
            if traced.gradient is None:
                return jax.value_and_grad(traced.value)(params)
            return traced.value_and_gradient(params)

        with programs.tracing_program():
            closed = jax.make_jaxpr(value_and_gradient)(start, arguments)
        return cls(closed.jaxpr, list(closed.consts), arguments)


@programs.program
def minimize_trace(trace: Trace, start: PyTree, settings: Settings) -> Fit:
    """The fit, which is differentiable in the trace's arrays."""
    vector, _ = ravel_pytree(start)
    valid = checks.passes([start_check(vector), *settings.checks()])
    formulate = functools.partial(_formulate, trace.jaxpr)
    return solve(formulate, (trace.constants, trace.arguments), start, settings, valid)


def _formulate(jaxpr: Jaxpr, inputs: tuple[list[Array], list[Array]]) -> Minimisation:
    constants, arguments = inputs

    def objective(params: PyTree) -> tuple[Array, PyTree]:
        leaves, structure = jax.tree.flatten(params)
        value, *gradient = _replay(jaxpr, [*constants, *leaves, *arguments])
        return value, jax.tree.unflatten(structure, gradient)

    return Minimisation(objective)


def _replay(jaxpr: Jaxpr, inputs: list[Array]) -> list[Array]:
    count = len(jaxpr.constvars)

    def evaluate(*inputs: Array) -> list[Array]:
        return jax.core.eval_jaxpr(jaxpr, inputs[:count], *inputs[count:])

    shardings = [variable.aval.sharding for variable in (*jaxpr.constvars, *jaxpr.invars)]  # type: ignore[attr-defined]
    axes = max((sharding.mesh.explicit_axes for sharding in shardings), key=len)
    if not axes:
        return evaluate(*inputs)
    # The solver runs with automatic axes, but the user's code was traced on explicit ones.
    specs = tuple(sharding.spec for sharding in shardings)
    return jax.sharding.explicit_axes(evaluate, axes=axes, in_sharding=specs)(*inputs)
