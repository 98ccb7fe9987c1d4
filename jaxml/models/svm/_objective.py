"""The SVM's objective, and its gradient by hand."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core import checks
from jaxml.core.inputs import Data
from jaxml.core.linalg import matmul
from jaxml.core.rows import Rows, weigh
from jaxml.core.sums import long_sum
from jaxml.models import _affine
from jaxml.models.svm._params import Params, problem_scores, problems_of


def loss(params: Params, data: Data, C: Array | None) -> Array:
    rows = Rows.of(data)
    X = checks.clean(data.X)
    sides = problems_of(params).sides(rows.y)
    shortfall = jnp.where(sides == 0, 0, 1 - sides * jnp.atleast_2d(problem_scores(params, X)))
    mean_hinge = long_sum(weigh(rows.weights, jax.nn.relu(shortfall).sum(axis=0))) / rows.total
    if C is None:
        return mean_hinge
    return C * rows.unit * rows.total * mean_hinge + _squared_norm(params, X) / 2


def _squared_norm(params: Params, X: Array) -> Array:
    """``|w|^2``, which is ``coef @ K @ coef``. Only a precomputed kernel needs ``X``, as its K."""
    coef = params.coef.T
    if params.kernel.name == "linear":
        return weigh(coef, coef).sum()
    # The slice leaves out the padding.
    training_rows = X[: len(params.coef)] if params.rows is None else params.rows
    no_intercept = dataclasses.replace(params, intercept=jnp.zeros_like(params.intercept))
    return weigh(coef, problem_scores(no_intercept, training_rows)).sum()


def gradient(params: Params, data: Data, C: Array | None) -> Params:
    def block(x: Array, y: Array, w: Array) -> tuple[Array, Array]:
        scores = _affine.scores(params, x)
        side = problems_of(params).sides(y).reshape(scores.shape)
        inside_margin = side * scores < 1
        residuals = jnp.where(inside_margin, -w * side, 0)
        return matmul(residuals, x).T, residuals.sum(axis=-1)

    rows = Rows.of(data)
    by_coef, by_intercept = rows.mean(block)
    if C is not None:
        total_cost = C * rows.unit * rows.total
        by_coef = total_cost * by_coef + params.coef
        by_intercept = total_cost * by_intercept
    return dataclasses.replace(params, coef=by_coef, intercept=by_intercept)
