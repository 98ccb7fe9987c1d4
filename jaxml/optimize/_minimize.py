"""One minimiser over any pytree."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxml.core import checks
from jaxml.core.closures import Closure
from jaxml.core.fit import Fit, Status, report
from jaxml.core.inputs import as_numbers, cast, float_dtype
from jaxml.optimize.problem import Minimisation, solve
from jaxml.optimize.settings import Settings


def minimize(
    f: Callable[..., Any],
    params: Any,
    *,
    args: tuple[Any, ...] = (),
    gradient: Callable[..., Any] | Literal[True] | None = None,
    method: Any = "lbfgs",
    learning_rate: Any = None,
    stop: str | None = "gradient",
    tol: Any = None,
    max_iter: Any = 5000,
    history: bool | str = False,
) -> Fit:
    """Find a local minimum of ``f(params, *args)``.

    An iteration is one evaluation of ``f`` and its gradient, for every method, so lanes of a
    ``vmap`` never wait for one another's line searches.

    Args:
        f: A JAX function that gives one number. As under ``jit``, each function is compiled once,
            so pass what changes between calls in ``args``.
        params: The start: any pytree of numbers.
        args: Further arguments for ``f`` and ``gradient``: pytrees of arrays.
        gradient: A function like ``f`` that gives the gradient, or True if ``f`` returns the pair
            ``(value, gradient)``. By default it is ``jax.grad(f)``.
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

    >>> from jaxml.optimize import minimize
    >>> fit = minimize(lambda p: (p["a"] - 3) ** 2 + (p["b"] + 1) ** 2, {"a": 0, "b": 0})
    >>> print(f"{fit.params['a']:.3f} {fit.params['b']:.3f}", fit.converged)
    3.000 -1.000 True
    """
    start = jax.tree.map(lambda leaf: as_numbers("params", leaf), params)
    if not sum(leaf.size for leaf in jax.tree.leaves(start)):
        raise ValueError("params holds no number to adjust.")
    if not isinstance(args, tuple):
        raise ValueError(f"args must be a tuple, such as (X, y), not {type(args).__name__}.")
    if not (gradient is None or gradient is True or callable(gradient)):
        raise ValueError(f"gradient must be a function, True or None, not {gradient!r}.")
    dtype = float_dtype(*jax.tree.leaves(start))
    start = jax.tree.map(lambda leaf: cast(leaf, dtype), start)
    settings = Settings.of(dtype, method, learning_rate, stop, tol, max_iter, history)
    slope = Closure.of(gradient, start, *args) if callable(gradient) else None
    objective = _Objective(Closure.of(f, start, *args), slope, gradient is True)
    result = _minimize(objective, start, settings)

    def caveat() -> str:
        status, n_iter = map(checks.concrete, (result.status, result.n_iter))
        if status == Status.DIVERGED and n_iter == 0:
            return "ended as DIVERGED: f or its gradient is not finite at the start"
        if status == Status.STALLED and gradient is not None:
            return f"ended as STALLED: {Status.STALLED.advice}, and try jaxml.check_gradient"
        return ""

    return report("minimize", result, lambda: checks.explain(_checks(start, settings)), caveat)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Objective:
    """``paired`` says that ``f`` gives its gradient too."""

    f: Closure
    gradient: Closure | None
    paired: bool = dataclasses.field(metadata={"static": True})

    def __call__(self, params: Any) -> tuple[Array, Any]:
        if self.paired:
            value, slope = self.f(params)
        elif self.gradient is not None:
            value, slope = self.f(params), self.gradient(params)
        else:
            value, slope = jax.value_and_grad(lambda params: _number(self.f(params)))(params)
        wanted, given = (jax.tree.map(jnp.shape, tree) for tree in (params, slope))
        if wanted != given:
            raise ValueError(f"the gradient has the shapes {given}, but params has {wanted}.")
        return _number(value), slope


def _number(value: Any) -> Array:
    if getattr(value, "shape", None) != ():
        raise ValueError(f"f must return one number, not {jax.tree.map(jnp.shape, value)}.")
    return value


def _checks(start: Any, settings: Settings) -> list[checks.Check]:
    flat = ravel_pytree(start)[0]
    finite = checks.Check("params", flat, jnp.isfinite(flat), "start from finite values", "entry")
    return [finite, *settings.checks()]


@jax.jit
def _minimize(objective: _Objective, start: Any, settings: Settings) -> Fit:
    valid = checks.passes(_checks(start, settings))
    return solve(Minimisation, objective, start, settings, valid)
