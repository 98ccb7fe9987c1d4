"""Counting, on a CPU, how often each loop's body and each branch of a program runs.

The program is replayed from its jaxpr with a name on every loop and conditional. XLA keeps those
names, so the counts can be laid over what it compiles for another device.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

_MOST_BODIES = 4096
# Primitives that only wrap a jaxpr, with the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}


class Replay:
    """A traced program. ``places`` gives each ``(name, branch)`` its place among the counts."""

    def __init__(self, traced):
        self._traced = traced
        self._names = {}
        self.places = {}

    def named(self, *arrays):
        """The program's results."""
        return self._run(self._traced, (), None, *arrays)

    def counted(self, *arrays):
        """Its results, and the counts."""
        counts = jax.new_ref(jnp.zeros(_MOST_BODIES, jnp.int32))
        results = self._run(self._traced, (), counts, *arrays)
        return results, counts[...]

    def _run(self, traced, path, counts, *arrays):
        is_closed = hasattr(traced, "consts")
        jaxpr = traced.jaxpr if is_closed else traced
        values = dict(zip(jaxpr.constvars, traced.consts if is_closed else (), strict=True))
        values.update(zip(jaxpr.invars, arrays, strict=True))

        def read(variable):
            return variable.val if isinstance(variable, core.Literal) else values[variable]

        for position, equation in enumerate(jaxpr.eqns):
            operands = [read(variable) for variable in equation.invars]
            results = self._apply(equation, (*path, position), counts, operands)
            values.update(zip(equation.outvars, results, strict=True))
        return [read(variable) for variable in jaxpr.outvars]

    def _apply(self, equation, path, counts, operands):
        primitive = equation.primitive
        if primitive.name in _CALLS:
            return self._run(equation.params[_CALLS[primitive.name]], path, counts, *operands)
        control_flow = {"while": self._while, "scan": self._scan, "cond": self._cond}
        # A choice by platform is made before compiling, and holds no loop.
        if primitive.name in control_flow and not equation.params.get("branches_platforms"):
            name = self._names.setdefault(path, f"flow{len(self._names)}")
            with jax.named_scope(name):
                return control_flow[primitive.name](equation, path, counts, operands)
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
        return results if primitive.multiple_results else [results]

    def _body(self, jaxpr, path, counts, branch, *arrays):
        place = self.places.setdefault((self._names[path], branch), len(self.places))
        if counts is not None:
            counts[place] += 1
        return self._run(jaxpr, (*path, branch), counts, *arrays)

    def _while(self, equation, path, counts, operands):
        params = equation.params
        body_start = params["cond_nconsts"]
        state_start = body_start + params["body_nconsts"]

        def running(state):
            arrays = [*operands[:body_start], *state]
            (flag,) = self._run(params["cond_jaxpr"], (*path, "test"), counts, *arrays)
            return flag

        def step(state):
            arrays = [*operands[body_start:state_start], *state]
            stepped = self._body(params["body_jaxpr"], path, counts, 0, *arrays)
            if not params["cond_jaxpr"].out_avals[0].shape:
                return stepped
            # Under vmap, JAX holds still the lanes whose test has failed.
            flag = running(state)
            return jax.tree.map(lambda new, old: jnp.where(flag.T, new.T, old.T).T, stepped, state)

        return lax.while_loop(lambda state: jnp.any(running(state)), step, operands[state_start:])

    def _scan(self, equation, path, counts, operands):
        params = equation.params
        body = params["jaxpr"]
        carried = _count_unchanged(equation.outvars, body.out_avals)
        scanned_start = _count_unchanged(equation.invars, body.in_avals)
        constants = operands[: scanned_start - carried]

        def step(carry, slices):
            results = self._body(body, path, counts, 0, *constants, *carry, *slices)
            return results[:carried], results[carried:]

        carry, stacked = lax.scan(
            step,
            operands[len(constants) : scanned_start],
            operands[scanned_start:],
            **{name: params[name] for name in ("length", "reverse", "unroll")},
        )
        return [*carry, *stacked]

    def _cond(self, equation, path, counts, operands):
        branches = [
            functools.partial(self._body, jaxpr, path, counts, branch)
            for branch, jaxpr in enumerate(equation.params["branches"])
        ]
        return lax.switch(operands[0], branches, *operands[1:])


def _count_unchanged(outside, inside):
    """The arrays that have the same shape within a scan's body: all but those scanned over."""
    return sum(1 for a, b in zip(outside, inside, strict=True) if a.aval.shape == b.shape)
