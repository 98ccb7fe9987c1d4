"""Naive Bayes for word counts, with ``P(word | c) = (count + alpha) / (n + alpha d)``.

>>> from jaxml.models import multinomial_nb
>>> fit = multinomial_nb.fit([[3, 0], [1, 2]], [0, 1])
>>> print(multinomial_nb.predict(fit.params, [[2, 0], [1, 1]]))
[0 1]
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.fit import Fit
from jaxml.core.implicit import zero_if_bad
from jaxml.core.inputs import as_option
from jaxml.core.linalg import matmul
from jaxml.models._bayes.counting import (
    Tally,
    Total,
    fitted,
    log_share,
    update,
)
from jaxml.models._bayes.scoring import (
    gradient,
    log_joint,
    loss,
    predict,
    predict_proba,
    weighted_logs,
)

__all__ = [
    "STATIC_OPTIONS",
    "Params",
    "fit",
    "gradient",
    "log_joint",
    "loss",
    "predict",
    "predict_proba",
    "update",
]

STATIC_OPTIONS = ("n_classes",)


@container("multinomial_nb.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """Shapes ``(classes,)`` and ``(d, classes)``."""

    log_prior: Array
    log_likelihood: Array

    @property
    def _columns(self) -> int:
        return len(self.log_likelihood)

    def _cell_checks(self, X: Array, weights: Array | None) -> list[checks.Check]:
        most = checks.largest_value(X.dtype)
        remedy = f"counts must be at least 0 and at most {most:g}, or NaN if missing"
        return [checks.each_cell("X", X, ~((X < 0) | (most < X)), weights, remedy)]

    def _scores(self, x: Array) -> tuple[Array, float]:
        return weighted_logs(self.log_likelihood, _counts(x)), 0.0

    def _pull_back(self, x: Array, slopes: Array) -> dict[str, Array]:
        return {"log_likelihood": matmul(slopes, _counts(x)).T}


def _counts(x: Array) -> Array:
    return jnp.where(x >= 0, x, 0)


@container("multinomial_nb.Recipe")
@dataclasses.dataclass(frozen=True)
class Recipe:
    """The options of :func:`fit`."""

    alpha: Array

    def checks(self) -> list[checks.Check]:
        return [checks.non_negative("alpha", self.alpha)]

    def count(self, total: Total, earlier: Tally | None) -> tuple[Array, None]:
        return total(lambda x, members: matmul(members, _counts(x)).T), None

    def estimate(self, log_prior: Array, sums: Array, origin: None) -> Params:
        return Params(log_prior, log_share(sums + zero_if_bad(self.alpha).reshape(-1, 1)))


def fit(
    X: Any, y: Any, *, weights: Any = None, n_classes: int = 2, priors: Any = None, alpha: Any = 1.0
) -> Fit[Params]:
    """Count each word in each class. A missing cell, NaN, is left out.

    Args:
        X, y, weights: Shapes ``(n, d)``, ``(n,)`` and ``(n,)``. Counts need not be whole.
        n_classes: Labels run from 0 to one less.
        priors: Each class's probability. By default it is its share of the weight.
        alpha: Added to every count: one number, or one for each column.
    """

    def recipe(dtype: Any, columns: int) -> Recipe:
        return Recipe(as_option("alpha", alpha, dtype, columns))

    return fitted("multinomial_nb.fit", X, y, weights, n_classes, priors, recipe)
