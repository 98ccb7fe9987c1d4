"""Naive Bayes for which words occur, with ``P(word | c) = (count + alpha) / (n + 2 alpha)``.

A cell above 0 is a word that occurs. Unlike in ``multinomial_nb``, its absence is evidence too.

>>> from jaxml.models import bernoulli_nb
>>> fit = bernoulli_nb.fit([[3, 0], [1, 2]], [0, 1])
>>> print(bernoulli_nb.predict(fit.params, [[0, 0], [0, 1]]))
[0 1]
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxml.core import checks
from jaxml.core.categories import cell_checks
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


@container("bernoulli_nb.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """Shapes ``(classes,)``, and ``(2, d, classes)`` for each word's absence and presence."""

    log_prior: Array
    log_likelihood: Array

    @property
    def _columns(self) -> int:
        return self.log_likelihood.shape[1]

    def _cell_checks(self, X: Array, weights: Array | None) -> list[checks.Check]:
        return cell_checks(X, (0,) * self._columns, weights)

    def _scores(self, x: Array) -> tuple[Array, float]:
        absent, present = map(weighted_logs, self.log_likelihood, _outcomes(x))
        return absent + present, 0.0

    def _pull_back(self, x: Array, slopes: Array) -> dict[str, Array]:
        return {"log_likelihood": _by_outcome(x, slopes)}


def _outcomes(x: Array) -> list[Array]:
    return [(x <= 0).astype(x.dtype), (x > 0).astype(x.dtype)]


def _by_outcome(x: Array, amounts: Array) -> Array:
    return jnp.stack([matmul(amounts, outcome).T for outcome in _outcomes(x)])


@container("bernoulli_nb.Recipe")
@dataclasses.dataclass(frozen=True)
class Recipe:
    """The options of :func:`fit`."""

    alpha: Array

    def checks(self) -> list[checks.Check]:
        return [checks.non_negative("alpha", self.alpha)]

    def count(self, total: Total, earlier: Tally | None) -> tuple[Array, None]:
        return total(_by_outcome), None

    def estimate(self, log_prior: Array, sums: Array, origin: None) -> Params:
        return Params(log_prior, log_share(sums + zero_if_bad(self.alpha).reshape(-1, 1)))


def fit(
    X: Any, y: Any, *, weights: Any = None, n_classes: int = 2, priors: Any = None, alpha: Any = 1.0
) -> Fit[Params]:
    """Count the rows with and without each word. The options are ``multinomial_nb``'s.

    ``X`` has shape ``(n, d)``, and ``y`` and ``weights`` ``(n,)``.
    """

    def recipe(dtype: Any, columns: int) -> Recipe:
        return Recipe(as_option("alpha", alpha, dtype, columns))

    return fitted("bernoulli_nb.fit", X, y, weights, n_classes, priors, recipe)
