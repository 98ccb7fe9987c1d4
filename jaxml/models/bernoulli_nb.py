"""Naive Bayes for which words occur, with ``P(word | c) = (count + alpha) / (n + 2 alpha)``.

A cell above 0 is a word that occurs. Unlike in ``multinomial_nb``, its absence is evidence too.

>>> from jaxml.models import bernoulli_nb
>>> fit = bernoulli_nb.fit([[3, 0], [1, 2]], [0, 1])
>>> print(bernoulli_nb.predict(fit.params, [[0, 0], [0, 1]]))
[0 1]
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import door
from jaxml.core.cells import Layout
from jaxml.core.containers import ColumnTable, container
from jaxml.core.fit import Fit
from jaxml.core.implicit import zero_if_bad
from jaxml.core.linalg import matmul, or_one
from jaxml.core.options import Number
from jaxml.core.sparse.table import FilledTable, map_cells, map_entries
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


@container("bernoulli_nb.Params")
@dataclasses.dataclass(frozen=True)
class Params(NaiveBayes):
    """Shapes ``(classes,)``, and ``(2, d, classes)`` for each word's absence and presence."""

    log_likelihood: Array

    _takes_sparse = True

    def by_column(self) -> ColumnTable:
        _, of_presence = np.exp(self.log_likelihood)
        return self._by_class("P(word | {})", of_presence)

    def _layout(self) -> Layout:
        return Layout(self.log_likelihood.shape[1], len(self.log_prior))

    def _scores(self, x: Array) -> Scores:
        of_absence, of_presence = self.log_likelihood
        absent, present = _indicators(x)
        # Over many words, what the classes share would swamp the differences between them.
        highest = lax.stop_gradient(of_absence).max(axis=1, keepdims=True)
        shared = jnp.where(highest > -jnp.inf, highest, 0)
        by_class = weighted_logs(of_absence - shared, absent) + weighted_logs(of_presence, present)
        return Scores(by_class, weighted_logs(shared, absent)[0])

    def _pull_back(self, x: Array, slopes: Array) -> dict[str, Array]:
        return {"log_likelihood": _sum_by_outcome(x, slopes)}


@container("bernoulli_nb.Recipe")
@dataclasses.dataclass(frozen=True)
class Recipe(counting.Recipe):
    """The options of :func:`fit`."""

    alpha: Array

    def count(self, sum_over_rows: SumOverRows, earlier: Statistics | None) -> Statistics:
        # In a sparse table an absence is counted by subtraction, which can round below 0.
        sums = sum_over_rows(_sum_by_outcome)
        return Statistics(jnp.where(sums < 0, 0, sums))

    def estimate(self, log_prior: Array, statistics: Statistics) -> Params:
        smoothed = statistics.sums + zero_if_bad(self.alpha).reshape(-1, 1)
        absent, present = smoothed
        # The log of a share near 1 rounds alike in every rare word, and a million of those add up.
        is_rare = present < absent
        of_rare = -jnp.log1p(present / or_one(absent))
        logs = log_share(smoothed)
        return Params(log_prior, logs.at[0].set(jnp.where(is_rare, of_rare, logs[0])))


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    n_classes: int = 2,
    priors: VectorLike | None = None,
    alpha: VectorLike = 1.0,
) -> Fit[Params]:
    """Count the rows with and without each word. The options are ``multinomial_nb``'s.

    ``X`` has shape ``(n, d)``, and ``y`` and ``weights`` ``(n,)``.
    """
    return door.run_fit(SPEC, X, y, weights, n_classes=n_classes, priors=priors, alpha=alpha)


def _indicators(x: Array) -> tuple[Array | FilledTable, Array]:
    """1 where a word is absent, and 1 where it is present. A missing cell is neither."""
    absent = map_cells(lambda cells: (cells <= 0).astype(x.dtype), x)
    present = map_entries(lambda cells: (cells > 0).astype(x.dtype), x)
    return absent, present


def _sum_by_outcome(x: Array, amounts: Array) -> Array:
    """Each class's ``amounts``, summed over the rows without each word, and over those with it."""
    return jnp.stack([matmul(amounts, indicator).T for indicator in _indicators(x)])


SPEC = spec_for("bernoulli_nb", Recipe, takes_sparse=True, alpha=Number(per_column=True))
STATIC_OPTIONS = SPEC.static_options
