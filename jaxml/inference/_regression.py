"""The standard errors of one linear, logistic or generalised linear problem."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxml.inference import _findings
from jaxml.inference._design import Design
from jaxml.inference._findings import Findings
from jaxml.inference._likelihoods import Response, RowTerms
from jaxml.inference._optimum import Optimum, Totals, polished
from jaxml.inference._sandwich import Rows, sandwich, standard_errors

_MOST_BLOCK_ROWS = 4096
_MOST_BLOCK_CELLS = 2**22
# Scores this many roundings from the optimum's are as near as the fit's precision allows.
_ROUNDINGS = 30
# A penalty that moves no coefficient by this many standard errors cannot be told from rounding.
_LEAST_SHRINKAGE = 0.002
_LEAST_ROUNDING = 1e-13
_MOST_SHRINKINGS = 60
_FULL_LEVERAGE = 1 - 1e-9


class Fitted(NamedTuple):
    """The user's coefficients for one problem, each of shape ``(outputs, terms)``.

    Attributes:
        coef: For softmax, the differences from class 0.
        penalised: What a penalty would have acted on: for softmax, those of the other classes.
        has_intercept: Whether the first term is one.
        epsilon: Their precision.
    """

    names: list[str]
    coef: np.ndarray
    penalised: np.ndarray
    has_intercept: bool
    epsilon: float


@dataclasses.dataclass(frozen=True)
class Regression:
    """A loss of ``theta``, which holds coordinates in the design's basis for each output."""

    rows: Rows
    design: Design
    response: Response
    outputs: int

    @property
    def to_coefficients(self) -> np.ndarray:
        return np.kron(np.eye(self.outputs), self.design.to_coefficients)

    def scores(self, theta: np.ndarray) -> np.ndarray:
        """Shape ``(rows, outputs)``."""
        return self.design.basis @ theta.reshape(self.outputs, -1).T

    def theta_for(self, scores: np.ndarray) -> np.ndarray:
        """The inverse of ``scores``."""
        return ((scores.T * self.rows.weights) @ self.design.basis).ravel() / self.rows.total

    def terms(self, scores: np.ndarray) -> Iterator[tuple[slice, RowTerms]]:
        """Those of each block of rows."""
        size = min(_MOST_BLOCK_ROWS, max(_MOST_BLOCK_CELLS // self.outputs**2, 1))
        for block in self.rows.blocks(size):
            yield block, self.response.terms(scores[block], block, size)

    def totals(self, theta: np.ndarray) -> Totals:
        loss = 0.0
        gradient = np.zeros((self.outputs, self.design.rank))
        hessian = np.zeros((*gradient.shape, *gradient.shape))
        for block, terms in self.terms(self.scores(theta)):
            basis = self.design.basis[block]
            weights = self.rows.weights[block]
            loss += weights @ terms.loss
            gradient += (weights * terms.residual) @ basis
            for one, other in np.ndindex(self.outputs, self.outputs):
                hessian[one, :, other] += (weights * terms.curvature[one, other] * basis.T) @ basis
        return Totals(loss, gradient.ravel(), hessian.reshape(gradient.size, gradient.size))

    def row_gradients(self, theta: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """For each block, those of its rows' losses."""
        for block, terms in self.terms(self.scores(theta)):
            products = terms.residual.T[:, :, None] * self.design.basis[block, None, :]
            yield block, products.reshape(len(products), -1)

    def leverages(self) -> np.ndarray:
        """Under least squares. A row of weight 2 has that of either of its copies."""
        return np.sum(self.design.basis**2, axis=1) / self.rows.total


def analysed(regression: Regression, fitted: Fitted, errors: str, is_penalised: bool) -> Findings:
    """``is_penalised`` says that the user's options hold a penalty."""
    design = regression.design
    names = fitted.names
    coef = fitted.coef.ravel()
    scores = design.columns @ fitted.coef.T
    theta = regression.theta_for(scores)
    start = regression.totals(theta)

    def nothing_holds(*problems: str) -> Findings:
        return Findings.without_errors(names, coef, *problems, deviance=2 * start.loss)

    if is_penalised:
        return nothing_holds(f"The fit is penalised. {_findings.PENALISED}")
    freedom = regression.rows.total - design.rank
    if freedom <= 0 and not (regression.response.fixes_dispersion and errors == "classical"):
        return nothing_holds(_findings.too_few_rows(regression.rows.total, design.rank))

    optimum = polished(regression.totals, *_unsaturated(regression, theta, start))
    if not optimum.is_minimum:
        return nothing_holds(_findings.not_at_optimum("Newton's method finds none nearby"))
    to_coefficients = regression.to_coefficients
    exact = to_coefficients @ optimum.theta
    dispersion, covariance = _classical(regression, optimum, freedom)
    is_unknown, problems = _undetermined(regression, optimum, names)
    classical = np.where(is_unknown, np.nan, standard_errors(to_coefficients, covariance))

    distances = _findings.distances(coef, exact, classical)
    if distances.max() > _LEAST_SHRINKAGE and not _is_rounding(regression, fitted, optimum):
        if _looks_penalised(regression, fitted, start):
            shrunk = "The coefficients fall short of the optimum, just as a penalised fit's do."
            return nothing_holds(f"{shrunk} {_findings.PENALISED}", *problems)
        if distances.max() > _findings.NEAR_OPTIMUM:
            problem = _findings.not_at_optimum(_findings.farthest(names, distances))
            return nothing_holds(problem, *problems)

    standard_error = classical
    is_classical = errors == "classical" and regression.rows.clusters is None
    if not is_classical:
        robust = standard_errors(to_coefficients, _robust(regression, optimum, errors, freedom))
        standard_error = np.where(is_unknown, np.nan, robust)
        if np.isnan(robust).any():
            problems.append("Some row alone decides a coefficient, so HC3 is undefined. Use HC1.")
    loss = optimum.totals.loss
    is_exact = regression.response.is_least_squares and _is_exact(regression, fitted, loss)
    log_likelihood = regression.response.log_likelihood(loss, regression.rows.weights, dispersion)
    return Findings(
        names,
        coef,
        exact,
        standard_error,
        freedom=freedom if is_classical and regression.response.is_least_squares else np.inf,
        deviance=2 * loss,
        aic=2 * len(theta) - 2 * log_likelihood,
        problems=tuple(problems),
        is_exact=is_exact,
    )


def _unsaturated(
    regression: Regression, theta: np.ndarray, here: Totals
) -> tuple[np.ndarray, Totals]:
    """A start shrunk for as long as that helps, since at wild scores the curvature says nothing."""
    for _ in range(_MOST_SHRINKINGS):
        there = regression.totals(theta / 2)
        if here.is_finite and not there.loss < here.loss:
            break
        theta = theta / 2
        here = there
    return theta, here


def _classical(
    regression: Regression, optimum: Optimum, freedom: float
) -> tuple[float, np.ndarray]:
    """The dispersion, and the covariance if the model is right: from the expected information."""
    response = regression.response
    weights = regression.rows.weights
    scores = regression.scores(optimum.theta)
    information = optimum.totals.hessian
    if (expected := response.expected_curvature(scores)) is not None:
        information = (weights * expected * regression.design.basis.T) @ regression.design.basis
    dispersion = 1.0
    if not response.fixes_dispersion:
        blocks = [terms for _, terms in regression.terms(scores)]
        terms = RowTerms(*(np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True)))
        dispersion = response.dispersion(scores, terms, weights, freedom)
    return dispersion, dispersion * optimum.inverse(information)


def _robust(regression: Regression, optimum: Optimum, errors: str, freedom: float) -> np.ndarray:
    """As in statsmodels, only least squares has the corrections of HC1 and HC3."""
    rows = regression.rows
    is_corrected = regression.response.is_least_squares and rows.clusters is None
    gradients = regression.row_gradients(optimum.theta)
    if is_corrected and errors == "HC3":
        leverages = regression.leverages()[:, None]
        remaining = np.where(leverages < _FULL_LEVERAGE, 1 - leverages, np.nan)
        gradients = ((block, part / remaining[block]) for block, part in gradients)
    bread = optimum.inverse(optimum.totals.hessian)
    covariance = sandwich(bread, gradients, rows, rank=len(optimum.theta))
    return covariance * rows.total / freedom if is_corrected and errors == "HC1" else covariance


def _undetermined(
    regression: Regression, optimum: Optimum, names: list[str]
) -> tuple[np.ndarray, list[str]]:
    """The coefficients that the data do not decide, and why."""
    is_dependent = np.tile(regression.design.is_dependent, regression.outputs)
    is_unbounded = optimum.undetermined(regression.to_coefficients)
    problems = []
    if is_dependent.any():
        problems.append(
            f"The columns {_findings.listed(names, is_dependent)} are linearly dependent, or "
            "constant, to the fit's precision. They get no standard error or p-value. Remove one, "
            "as one_hot does with drop_first=True; or, for powers of a column, centre it first."
        )
    if is_unbounded.any():
        problems.append(
            f"{regression.response.why_flat}, so without a penalty there is no optimum for "
            f"{_findings.listed(names, is_unbounded)}. They get no standard error or p-value."
        )
    return is_dependent | is_unbounded, problems


def _is_rounding(regression: Regression, fitted: Fitted, optimum: Optimum) -> bool:
    """Whether the scores are the optimum's, as nearly as the coefficients' precision allows."""
    columns = regression.design.columns
    gaps = columns @ fitted.coef.T - regression.scores(optimum.theta)
    sizes = np.abs(columns) @ np.abs(fitted.penalised.T)
    return bool(np.linalg.norm(gaps) <= _ROUNDINGS * fitted.epsilon * np.linalg.norm(sizes))


def _is_exact(regression: Regression, fitted: Fitted, loss: float) -> bool:
    """Whether the residuals of least squares are no larger than the rounding of its terms."""
    sizes = np.abs(regression.design.columns) @ np.abs(fitted.coef[0])
    rounding = max(fitted.epsilon / 2, _LEAST_ROUNDING) * sizes
    return bool(2 * loss <= regression.rows.weights @ rounding**2)


def _looks_penalised(regression: Regression, fitted: Fitted, start: Totals) -> bool:
    """Whether the intercept is at rest, while the loss pulls every other coefficient outwards."""
    design = regression.design
    weights = regression.rows.weights / regression.rows.total
    # The gradient in the basis, carried back to the columns.
    loadings = (weights * design.basis.T) @ design.columns
    gradient = start.gradient.reshape(regression.outputs, -1) @ loadings
    coef = fitted.penalised
    if fitted.has_intercept:
        intercept_pull = gradient[:, :1]
        if np.linalg.norm(intercept_pull) > 0.05 * np.linalg.norm(start.gradient):
            return False
        gradient = (gradient - intercept_pull * (weights @ design.columns))[:, 1:]
        coef = coef[:, 1:]
    inward_pull = gradient * coef
    return bool(np.maximum(inward_pull, 0).sum() <= 0.01 * np.abs(inward_pull).sum())
