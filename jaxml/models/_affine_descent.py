"""Fitting ``linear`` or ``logistic`` by a method of ``jaxml.optimize``.

A learning rate means what the textbooks say: a step in the user's own units. A method that chooses
its steps instead works on centred columns of unit size, so that raw columns do it no harm.
"""

import dataclasses
import functools
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from jaxml.core.fit import Fit
from jaxml.core.inputs import Data
from jaxml.core.linalg import epsilon, matmul, or_one, whitener
from jaxml.core.rows import Rows
from jaxml.models._affine import Affine, zero_unless
from jaxml.models._engine.design import Design
from jaxml.models._likelihood import Likelihood
from jaxml.optimize.problem import Minimisation, solve
from jaxml.optimize.settings import Settings

A = TypeVar("A", bound=Affine)

# Past this many columns, their covariance costs more than the passes it saves.
_WIDEST_WHITENED = 1024


class Formulation(NamedTuple):
    """What is static about a fit.

    Attributes:
        whiten: Whether to undo the correlation of the columns as well as their size.
        balance: Whether only differences between outputs matter, so that they should sum to 0.
    """

    fit_intercept: bool = True
    whiten: bool = False
    balance: bool = False


class _Coordinates(NamedTuple):
    """Those of the descent: ``coef = basis @ u``, and the rows are less ``shift``.

    Attributes:
        basis: Upper triangular, or a vector that stands for a diagonal matrix.
        gradient_unit: The size of a large gradient, if known.
    """

    shift: Array
    basis: Array
    gradient_unit: ArrayLike | None

    def to_coef(self, u: Array) -> Array:
        if self.basis.ndim == 1:
            return (self.basis * u.T).T
        return matmul(self.basis, u)

    def from_coef(self, coef: Array) -> Array:
        if self.basis.ndim == 1:
            return (coef.T / self.basis).T
        return solve_triangular(self.basis, coef)

    def gradient_in_u(self, by_coef: Array) -> Array:
        """By the chain rule, it is the transpose of ``to_coef``."""
        return self._replace(basis=self.basis.T).to_coef(by_coef)


def fit(
    formulation: Formulation,
    likelihood: Likelihood,
    start: A,
    data: Data,
    lam: Array,
    settings: Settings,
    valid: Array,
    residual_unit: Array | float = 1.0,
) -> Fit[A]:
    """Descend from the parameters ``start``. ``residual_unit`` is the size of a large residual."""
    frozen_data, frozen_lam, start = lax.stop_gradient((data, lam, start))
    fit_intercept = formulation.fit_intercept
    rows = Rows.of(frozen_data)
    if settings.searches:
        if fit_intercept:
            rows = rows.centred()
        basis = _basis(rows, rows.per_row(frozen_lam), formulation.whiten)
        coordinates = _Coordinates(rows.shift, basis, 0.1 * lax.stop_gradient(residual_unit))
    else:
        coordinates = _Coordinates(rows.shift, jnp.ones_like(rows.shift), None)
    mean_score = zero_unless(fit_intercept, start.intercept + matmul(coordinates.shift, start.coef))
    first = dataclasses.replace(start, coef=coordinates.from_coef(start.coef), intercept=mean_score)
    formulate = functools.partial(_formulate, formulation)
    return solve(formulate, (coordinates, data, lam, likelihood), first, settings, valid)


def _basis(rows: Rows, lam: Array, whiten: bool) -> Array:
    n, d = rows.X.shape
    lam = lam.mean(axis=1) if lam.ndim == 2 else lam
    if not whiten or d > min(_WIDEST_WHITENED, n):
        _, mean_squares = Design.of(rows).moments()
        return lax.rsqrt(or_one(mean_squares + lam))
    _, products = Design(rows).gram()
    # Dependent columns must not get an endless step.
    ridge = or_one(lam + epsilon(lam) ** 0.5 * jnp.diagonal(products))
    return whitener(products + jnp.diag(ridge))


def _formulate(
    formulation: Formulation, inputs: tuple[_Coordinates, Data, Array, Likelihood]
) -> Minimisation:
    coordinates, data, lam, likelihood = inputs
    fit_intercept = formulation.fit_intercept
    rows = Rows.of(data)._replace(shift=coordinates.shift)
    design = Design.of(rows)
    lam = rows.per_row(lam)

    def objective(u: Affine) -> tuple[Array, Affine]:
        coef = coordinates.to_coef(u.coef)
        mean_score = zero_unless(fit_intercept, u.intercept)
        slopes = design.value_and_grad(
            likelihood, jnp.atleast_2d(coef.T), jnp.atleast_1d(mean_score)
        )
        by_coef = slopes.by_coef.reshape(coef.T.shape)
        by_intercept = slopes.by_offset.reshape(mean_score.shape)
        penalty_gradient = lam.T * coef.T
        by_u = coordinates.gradient_in_u((by_coef + penalty_gradient).T)
        gradient = dataclasses.replace(
            u, coef=by_u, intercept=zero_unless(fit_intercept, by_intercept)
        )
        return slopes.loss + jnp.sum(penalty_gradient * coef.T) / 2, gradient

    def readout(u: Affine, value: Array) -> tuple[Affine, Array]:
        coef = coordinates.to_coef(u.coef)
        intercept = zero_unless(fit_intercept, u.intercept) - matmul(coordinates.shift, coef)
        if formulation.balance:
            # A penalty balances its own columns.
            is_unpenalised = (lam == 0)[..., None]
            coef = coef - jnp.where(is_unpenalised, coef.mean(axis=1, keepdims=True), 0)
            intercept = intercept - intercept.mean()
        return dataclasses.replace(u, coef=coef, intercept=intercept), value

    return Minimisation(objective, readout, coordinates.gradient_unit)
