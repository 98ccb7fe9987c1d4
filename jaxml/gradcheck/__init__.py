"""Proving a derivative right: by hand, by autodiff and by finite differences."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxml.core.inputs import as_count
from jaxml.gradcheck._report import Report
from jaxml.gradcheck._subject import Subject
from jaxml.gradcheck._verdict import judge

__all__ = ["Report", "assert_gradient", "check_gradient"]


def check_gradient(
    f: Callable[[Any], Any],
    params: Any,
    gradient: Any = None,
    *,
    hessian: Any = None,
    order: int | None = None,
    max_entries: int = 512,
    seed: int = 0,
) -> Report:
    """Compare a hand-derived gradient, autodiff in both modes, and central differences.

    The differences run in float64 whatever the caller's setting, choose their own step and carry
    an error bar, so there is no tolerance to tune. It runs on the host, and cannot be traced.

    Args:
        f: A JAX or NumPy function of ``params``. Its result is a number, an array or a pytree.
        params: Any pytree. Leaves that are not floating-point are held fixed.
        gradient: A function of ``params``, or its value, shaped as by ``jax.grad`` or, for a vector
            result, ``jax.jacobian``. Without it, autodiff alone is checked.
        hessian: The same for the second derivatives of a scalar, shaped as by ``jax.hessian``.
        order: 2 also checks second derivatives. It is 1 unless there is a ``hessian``.
        max_entries: With more parameters than this, each leaf is checked along random directions.
        seed: Seeds those directions.

    Returns:
        A report, which is true only if its ``verdict`` is ``"pass"``.

    >>> import jax.numpy as jnp, jaxml
    >>> report = jaxml.check_gradient(lambda x: jnp.mean(x**2), jnp.arange(5.0), lambda x: 2 * x)
    >>> report.verdict, report.culprit, report.slip, round(report.factor), report.index
    ('fail', 'gradient', 'factor', 5, (4,))
    """
    if not callable(f):
        raise ValueError(f"f must be a function of params, not {type(f).__name__}.")
    least_order = 1 if hessian is None else 2
    order = as_count("order", least_order if order is None else order, least_order)
    if order > 2:
        raise ValueError(f"order must be 1 or 2, not {order}. For more, check jax.grad(f).")
    max_entries, rng = as_count("max_entries", max_entries, 0), np.random.default_rng(seed)
    subject = Subject(f, params, max_entries, rng)
    if hessian is not None and subject.outputs.size > 1:
        raise ValueError("hessian is for a function whose result is one number.")
    first = judge(subject, gradient, rng)
    if order == 1 or not first:
        return first
    derivative = _derivative(subject, gradient, set(first.values), rng)
    second = judge(Subject(derivative, params, max_entries, rng), hessian, rng)
    notes = tuple(dict.fromkeys(first.notes + second.notes))
    return dataclasses.replace(second, order=2, notes=notes)


def assert_gradient(
    f: Callable[[Any], Any], params: Any, gradient: Any = None, **options: Any
) -> None:
    """Raise an ``AssertionError`` that holds the report, unless :func:`check_gradient` passes.

    A ``gradient`` is shaped like ``params``.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    report = check_gradient(f, params, gradient, **options)
    if not report:
        raise AssertionError(str(report))


def _derivative(
    subject: Subject, gradient: Any, ways: set[str], rng: np.random.Generator
) -> Callable[[Any], Any]:
    """A first derivative that has just passed, as a function of the parameters."""
    if not ways & {"reverse", "forward"}:
        if callable(gradient):
            return gradient
        raise ValueError("second derivatives of a NumPy function need gradient as a function.")
    inputs, outputs = subject.inputs, subject.outputs
    mix = [rng.uniform(1, 2, x.shape) if outputs.size > 1 else 1.0 for x in outputs.values]

    def mixed(leaves: list[Any]) -> Any:
        pairs = zip(subject.flat(leaves), mix, strict=True)
        return sum(jnp.sum(x * jnp.asarray(weights, jnp.result_type(x))) for x, weights in pairs)

    differentiate = jax.grad if "reverse" in ways else jax.jacfwd
    return lambda params: inputs.tree(differentiate(mixed)(inputs.leaves(params)))
