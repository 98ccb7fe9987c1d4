"""Fitting ``linear`` or ``logistic`` by a method of ``jaxml.optimize``.

A learning rate means what the textbooks say: a step in the user's own units. A method that chooses
its steps instead works on centred columns of unit size, so that raw columns do it no harm.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxml.core.fit import Fit
from jaxml.core.inputs import Data
from jaxml.core.linalg import einsum, epsilon, matmul, or_one, whitener
from jaxml.core.rows import Rows, weigh
from jaxml.models._likelihood import Terms
from jaxml.optimize.problem import Minimisation, solve
from jaxml.optimize.settings import Settings

# Past this many columns, their covariance costs more than the passes it saves.
_WIDEST_WHITENED = 1024


class Task(NamedTuple):
    """What is static about a fit.

    Attributes:
        terms: From scores, shape ``(outputs, n)``, targets and any traced options.
        whiten: Whether to undo the correlation of the columns as well as their size.
        balance: Whether only differences between outputs matter, so that they should sum to 0.
    """

    terms: Callable[..., Terms]
    fit_intercept: bool = True
    whiten: bool = False
    balance: bool = False


class _Frame(NamedTuple):
    """Coordinates ``u``, where ``coef = basis @ u`` and the rows are less ``shift``."""

    shift: Array
    basis: Array
    gradient_unit: Array | None

    def spread(self, u: Array, transposed: bool = False) -> Array:
        if self.basis.ndim == 1:
            return (self.basis * u.T).T
        return matmul(self.basis.T if transposed else self.basis, u)

    def gather(self, coef: Array) -> Array:
        return (
            (coef.T / self.basis).T if self.basis.ndim == 1 else solve_triangular(self.basis, coef)
        )


def fit(
    task: Task,
    start: Any,
    data: Data,
    lam: Array,
    settings: Settings,
    valid: Array,
    residual_unit: Any = 1.0,
    options: tuple[Any, ...] = (),
) -> Fit:
    """Descend from the parameters ``start``. ``residual_unit`` is the size of a large residual."""
    frozen, penalty, start, residual_unit = lax.stop_gradient((data, lam, start, residual_unit))
    rows, zeros = Rows.of(frozen), jnp.zeros_like(frozen.X[0])
    frame = _Frame(zeros, zeros + 1, None)
    if settings.searches:
        rows = rows.centred() if task.fit_intercept else rows
        frame = _Frame(rows.shift, _basis(rows, rows.per_row(penalty), task), 0.1 * residual_unit)
    middle = task.fit_intercept * (start.intercept + matmul(frame.shift, start.coef))
    first = dataclasses.replace(start, coef=frame.gather(start.coef), intercept=middle)
    formulate = functools.partial(_formulate, task)
    return solve(formulate, (frame, data, lam, options), first, settings, valid)


def _basis(rows: Rows, lam: Array, task: Task) -> Array:
    n, d = rows.X.shape
    if not task.whiten or d > min(_WIDEST_WHITENED, n):
        return lax.rsqrt(or_one(rows.mean(lambda x, _, w: matmul(w, x * x)) + lam))
    products = rows.mean(lambda x, _, w: einsum("ni,nj->ij", x * w[:, None], x))
    # Dependent columns must not get an endless step.
    ridge = or_one(lam + epsilon(lam) ** 0.5 * jnp.diagonal(products))
    return whitener(products + jnp.diag(ridge))


def _formulate(task: Task, inputs: tuple[_Frame, Data, Array, tuple[Array, ...]]) -> Minimisation:
    frame, data, lam, options = inputs
    rows = Rows.of(data)._replace(shift=frame.shift)
    lam = rows.per_row(lam)

    def objective(u: Any) -> tuple[Array, Any]:
        coef, middle = frame.spread(u.coef), task.fit_intercept * u.intercept

        def block(x: Array, y: Array, w: Array) -> tuple[Array, Array, Array]:
            scores = einsum("d...,nd->...n", coef, x) + middle[..., None]
            loss, residual = task.terms(jnp.atleast_2d(scores), y, *options)
            r = weigh(w, residual.reshape(scores.shape))
            return weigh(w, loss).sum(), einsum("...n,nd->...d", r, x), r.sum(axis=-1)

        loss, slope, bias = rows.mean(block, width=middle.size)
        pull = lam * coef.T
        slope = frame.spread((slope + pull).T, transposed=True)
        gradient = dataclasses.replace(u, coef=slope, intercept=task.fit_intercept * bias)
        return loss + jnp.sum(pull * coef.T) / 2, gradient

    def readout(u: Any, value: Array) -> tuple[Any, Array]:
        coef = frame.spread(u.coef)
        intercept = task.fit_intercept * u.intercept - matmul(frame.shift, coef)
        if task.balance:
            coef = coef - (lam == 0)[..., None] * coef.mean(axis=1, keepdims=True)
            intercept = intercept - intercept.mean()
        return dataclasses.replace(u, coef=coef, intercept=intercept), value

    return Minimisation(objective, readout, frame.gradient_unit)
