"""One minimiser over any pytree."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxml.core import checks
from jaxml.core.containers import keeping_names
from jaxml.core.fit import Fit, Status, params_of, report
from jaxml.core.inputs import as_numbers, cast, float_dtype
from jaxml.core.types import MethodLike, PyTree, ScalarLike
from jaxml.optimize._objective import Objective, start_check
from jaxml.optimize._on_host import HostFunction, minimize_on_host
from jaxml.optimize._traced import Trace, minimize_trace
from jaxml.optimize.settings import Settings


def minimize(
    f: Callable[..., PyTree],
    params: PyTree,
    *,
    args: tuple[PyTree, ...] = (),
    gradient: Callable[..., PyTree] | Literal[True] | None = None,
    method: MethodLike = "lbfgs",
    learning_rate: ScalarLike | None = None,
    stop: str | None = "gradient",
    tol: ScalarLike | None = None,
    max_iter: ScalarLike = 5000,
    history: bool | str = False,
) -> Fit:
    """Find a local minimum of ``f(params, *args)``.

    An iteration is one evaluation of ``f`` and its gradient, for every method, so lanes of a
    ``vmap`` never wait for one another's line searches.

    Args:
        f: A function that gives one number. If JAX can trace it, the whole search is compiled.
            Otherwise, as when it uses NumPy or SciPy, it is called from Python on NumPy arrays.
        params: The start: any pytree of numbers, or a fit.
        args: Further arguments for ``f`` and ``gradient``. New numbers here compile nothing.
        gradient: A function like ``f`` that gives the gradient, or True if ``f`` returns the pair
            ``(value, gradient)``. By default it is ``jax.grad(f)`` or, for an ``f`` that cannot be
            traced, central differences.
        method: ``"lbfgs"``, ``"bfgs"``, ``"cg"`` (nonlinear conjugate gradients), ``"gd"``
            (gradient descent), an optax optimiser, or a function from a learning rate to one, such
            as ``optax.adam``, which ``"adam"`` also names.
        learning_rate: For ``"gd"``, which without it chooses its own steps, or for such a function.
        stop: What must fall to ``tol``: the largest entry of the ``"gradient"``, or a step's change
            in ``"loss"``, ``"relative-loss"``, ``"params"`` or ``"relative-params"``. None runs
            ``max_iter`` steps and ends as ``COMPLETED``.
        tol: For a change, 10 epsilons by default. For the gradient, 1e-5 in float32 and 1e-9 in
            float64, scaled down if the gradient never reaches 1; or, once no step helps, each
            entry's rounding.
        max_iter: The most iterations. It cannot be traced if there is a history.
        history: True records the loss and the parameters at the start and after each iteration;
            ``"loss"`` records only the loss.

    Returns:
        A fit that is differentiable with respect to ``args`` and whatever ``f`` closes over. On
        request, ``info["history"]`` and each leaf of ``info["params_history"]`` have
        ``max_iter + 1`` entries, padded with the last. A learning rate that is too large ends as
        ``DIVERGED``.

        If ``f`` cannot be traced, the fit holds NumPy arrays, in float64 unless ``params`` or ``f``
        is float32. It has no derivative, and ``info["n_evaluations"]`` counts the calls of ``f``.

    >>> from jaxml.optimize import minimize
    >>> fit = minimize(lambda p: (p["a"] - 3) ** 2 + (p["b"] + 1) ** 2, {"a": 0, "b": 0})
    >>> print(f"{fit.params['a']:.3f} {fit.params['b']:.3f}", fit.converged)
    3.000 -1.000 True
    """
    objective = Objective(f, gradient, args)
    _refuse_bad_objective(objective)
    params = params_of(params)
    given = jax.tree.map(lambda leaf: as_numbers("params", leaf), params)
    if not any(leaf.size for leaf in jax.tree.leaves(given)):
        raise ValueError("params holds no number to adjust.")
    dtype = float_dtype(*jax.tree.leaves(given))
    start = jax.tree.map(lambda leaf: cast(leaf, dtype), given)
    options = (method, learning_rate, stop, tol, max_iter, history)
    settings = Settings.of(dtype, *options)

    trace = _trace_or_error(objective, start)
    if isinstance(trace, Trace):
        fit = minimize_trace(trace, start, settings)
    else:
        function = _host_function(objective, given, settings, why=trace)
        fit = minimize_on_host(function, Settings.of(function.start.dtype, *options))
    fit = dataclasses.replace(fit, params=keeping_names(fit.params, params))

    def explain() -> None:
        vector, _ = ravel_pytree(start)
        checks.explain([start_check(vector), *settings.checks()])

    return report("minimize", fit, explain, lambda: _caveat(fit, objective))


def _refuse_bad_objective(objective: Objective) -> None:
    f, gradient, args = objective
    if not callable(f):
        raise ValueError(f"f must be a function, such as cost and not cost(params); not {f!r:.80}.")
    if not isinstance(args, tuple):
        raise ValueError(f"args must be a tuple, such as (X, y), not {type(args).__name__}.")
    if not (gradient is None or gradient is True or callable(gradient)):
        raise ValueError(f"gradient must be a function, True or None, not {gradient!r:.80}.")


def _trace_or_error(objective: Objective, start: PyTree) -> Trace | Exception:
    try:
        return Trace.of(objective, start)
    except Exception as error:
        # NumPy code fails on a tracer in many ways. A real mistake fails on arrays too.
        return error


def _host_function(
    objective: Objective, start: PyTree, settings: Settings, why: Exception
) -> HostFunction:
    """The objective on NumPy arrays. ``why`` is what tracing it raised."""
    inputs = jax.tree.leaves((start, objective.args, settings))
    if any(isinstance(leaf, jax.core.Tracer) for leaf in inputs):
        why.add_note("Under jit, vmap or grad, minimize needs an f that JAX can trace.")
        raise why
    # To NumPy code, as to SciPy, a list of numbers means a vector.
    is_sequence = type(start) in (list, tuple)
    if is_sequence and all(getattr(entry, "shape", None) == () for entry in start):
        start = np.array(start)
    try:
        return HostFunction(objective, start)
    except Exception as error:
        if str(error) != str(why):
            reason = str(why).partition("\n")[0]
            error.add_note(
                f"minimize called f on NumPy arrays, as tracing it gave {type(why).__name__}: "
                f"{reason}"
            )
        raise


def _caveat(fit: Fit, objective: Objective) -> str:
    status = checks.concrete(fit.status)
    if status == Status.DIVERGED and checks.concrete(fit.n_iter) == 0:
        return "ended as DIVERGED: f or its gradient is not finite at the start"
    if status == Status.STALLED and objective.gradient is not None:
        return f"ended as STALLED: {Status.STALLED.advice}, and try jaxml.check_gradient"
    return ""
