"""Naive Bayes for word counts, with ``P(word | c) = (count + alpha) / (n + alpha d)``.

>>> from jaxml.models import multinomial_nb
>>> fit = multinomial_nb.fit([[3, 0], [1, 2]], [0, 1])
>>> print(multinomial_nb.predict(fit.params, [[2, 0], [1, 1]]))
[0 1]
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks, door
from jaxml.core.cells import Layout
from jaxml.core.containers import ColumnTable, container
from jaxml.core.fit import Fit
from jaxml.core.implicit import zero_if_bad
from jaxml.core.inputs import Data
from jaxml.core.linalg import matmul
from jaxml.core.options import Number
from jaxml.core.sparse.table import map_entries
from jaxml.core.types import TableLike, VectorLike
from jaxml.models._bayes import counting
from jaxml.models._bayes.counting import Statistics, SumOverRows, log_share
from jaxml.models._bayes.fitting import spec_for, update
from jaxml.models._bayes.posteriors import NaiveBayes, Scores, weighted_logs
from jaxml.models._bayes.scoring import gradient, log_joint, loss, predict, predict_proba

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


@container("multinomial_nb.Params")
@dataclasses.dataclass(frozen=True)
class Params(NaiveBayes):
    """``log_prior`` has the shape ``(classes,)``, and ``log_likelihood`` ``(d, classes)``."""

    log_likelihood: Array

    _takes_sparse = True

    def by_column(self) -> ColumnTable:
        return self._by_class("P(word | {})", np.exp(self.log_likelihood))

    def _layout(self) -> Layout:
        return Layout(len(self.log_likelihood), len(self.log_prior))

    def _row_checks(self, X: Array, weights: Array | None) -> list[checks.Check]:
        return [_no_negative_count(X, weights)]

    def _scores(self, x: Array) -> Scores:
        return Scores(weighted_logs(self.log_likelihood, _known_counts(x)))

    def _pull_back(self, x: Array, slopes: Array) -> dict[str, Array]:
        return {"log_likelihood": _sum_by_word(x, slopes)}


@container("multinomial_nb.Recipe")
@dataclasses.dataclass(frozen=True)
class Recipe(counting.Recipe):
    """The options of :func:`fit`."""

    alpha: Array

    def checks(self, data: Data) -> list[checks.Check]:
        return [_no_negative_count(data.X, data.weights)]

    def count(self, sum_over_rows: SumOverRows, earlier: Statistics | None) -> Statistics:
        return Statistics(sum_over_rows(_sum_by_word))

    def estimate(self, log_prior: Array, statistics: Statistics) -> Params:
        smoothed = statistics.sums + zero_if_bad(self.alpha).reshape(-1, 1)
        return Params(log_prior, log_share(smoothed))


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    n_classes: int = 2,
    priors: VectorLike | None = None,
    alpha: VectorLike = 1.0,
) -> Fit[Params]:
    """Count each word in each class. A missing cell, NaN, is left out.

    Args:
        X, y, weights: Shapes ``(n, d)``, ``(n,)`` and ``(n,)``. Counts need not be whole.
        n_classes: Labels run from 0 to one less.
        priors: Each class's probability. By default it is its share of the weight.
        alpha: Added to every count: one number, or one for each column.
    """
    return door.run_fit(SPEC, X, y, weights, n_classes=n_classes, priors=priors, alpha=alpha)


def _known_counts(x: Array) -> Array:
    """With 0 for a missing cell, and for a negative one, which the checks report."""
    return map_entries(lambda counts: jnp.where(counts >= 0, counts, 0), x)


def _sum_by_word(x: Array, amounts: Array) -> Array:
    """Each class's ``amounts`` times each word's counts, summed over the rows."""
    return matmul(amounts, _known_counts(x)).T


def _no_negative_count(X: Array, weights: Array | None) -> checks.Check:
    remedy = "counts must be at least 0, or NaN if missing"
    return checks.every_cell("X", X, lambda counts: ~(counts < 0), weights, remedy)


SPEC = spec_for("multinomial_nb", Recipe, takes_sparse=True, alpha=Number(per_column=True))
STATIC_OPTIONS = SPEC.static_options
