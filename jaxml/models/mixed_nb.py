"""Naive Bayes for a mixed table: ``gaussian_nb`` on numbers, ``categorical_nb`` on the rest.

>>> from jaxml.models import mixed_nb
>>> X, y = [[0, 1.0], [0, 3.0], [1, 2.0], [1, 6.0]], [0, 0, 1, 1]
>>> print(mixed_nb.predict(mixed_nb.fit(X, y, n_categories=(2, 0)).params, [[0, 2.0], [0, 9.0]]))
[0 1]
"""

import dataclasses
from typing import Any

import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.categories import as_categories, cell_checks, columns_of, take_columns
from jaxml.core.containers import container
from jaxml.core.fit import Fit
from jaxml.core.inputs import as_option
from jaxml.models import categorical_nb, gaussian_nb
from jaxml.models._bayes.counting import (
    Tally,
    Total,
    fitted,
    update,
)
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

STATIC_OPTIONS = ("n_categories", "n_classes")

_STATIC = {"static": True}


@container("mixed_nb.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """The fields of the two models, each for its own columns. Either kind may have none."""

    log_prior: Array
    mean: Array | None
    variance: Array | None
    log_likelihood: Array | None
    n_categories: tuple[int, ...] = dataclasses.field(metadata=_STATIC)

    @property
    def _columns(self) -> int:
        return len(self.n_categories)

    def _cell_checks(self, X: Array, weights: Array | None) -> list[checks.Check]:
        return cell_checks(X, self.n_categories, weights)

    def _scores(self, x: Array) -> tuple[Array, Any]:
        scores, shared = zip(*(part._scores(own) for part, own in self._parts(x)), strict=True)
        return sum(scores[1:], scores[0]), sum(shared)

    def _pull_back(self, x: Array, slopes: Array) -> dict[str, Array]:
        each = [part._pull_back(own, slopes) for part, own in self._parts(x)]
        return each[0] | each[-1]

    def _parts(self, x: Array) -> list[tuple[Any, Array]]:
        numeric, categorical = columns_of(self.n_categories)
        parts: list[tuple[Any, Array]] = []
        if self.mean is not None and self.variance is not None:
            normal = gaussian_nb.Params(self.log_prior, self.mean, self.variance)
            parts.append((normal, take_columns(x, numeric)))
        if self.log_likelihood is not None:
            counts = tuple(filter(None, self.n_categories))
            counted = categorical_nb.Params(self.log_prior, self.log_likelihood, counts)
            parts.append((counted, take_columns(x, categorical)))
        return parts


@container("mixed_nb.Recipe")
@dataclasses.dataclass(frozen=True)
class Recipe:
    """The two models' recipes, each None if it has no column."""

    numeric: gaussian_nb.Recipe | None
    categorical: categorical_nb.Recipe | None
    n_categories: tuple[int, ...] = dataclasses.field(metadata=_STATIC)

    def checks(self) -> list[checks.Check]:
        return [x for part in (self.numeric, self.categorical) if part for x in part.checks()]

    def count(self, total: Total, earlier: Tally | None) -> tuple[Any, Any]:
        def over(places: np.ndarray) -> Total:
            return lambda f: total(lambda x, members: f(take_columns(x, places), members))

        numeric, categorical = map(over, columns_of(self.n_categories))
        earlier = earlier and dataclasses.replace(earlier, sums=earlier.sums[0])
        powers, origin = self.numeric.count(numeric, earlier) if self.numeric else (None, None)
        return (powers, self.categorical and self.categorical.count(categorical, None)[0]), origin

    def estimate(self, log_prior: Array, sums: Any, origin: Any) -> Params:
        mean = variance = table = None
        if self.numeric:
            normal = self.numeric.estimate(log_prior, sums[0], origin)
            mean, variance = normal.mean, normal.variance
        if self.categorical:
            table = self.categorical.estimate(log_prior, sums[1], None).log_likelihood
        return Params(log_prior, mean, variance, table, self.n_categories)


def fit(
    X: Any,
    y: Any,
    *,
    n_categories: Any,
    weights: Any = None,
    n_classes: int = 2,
    priors: Any = None,
    m: Any = None,
    p: Any = None,
    var_smoothing: Any = 1e-9,
) -> Fit[Params]:
    """``n_categories`` is 0 for a numeric column. ``m`` and ``p`` cover only the other columns.

    ``X`` has shape ``(n, d)``, and ``y`` and ``weights`` ``(n,)``.
    """

    def recipe(dtype: Any, columns: int) -> Recipe:
        counts = as_categories(n_categories, columns, numeric=True)
        numeric = gaussian_nb.Recipe(as_option("var_smoothing", var_smoothing, dtype))
        own = tuple(filter(None, counts))
        categorical = categorical_nb.Recipe.of(own, m, p, dtype) if own else None
        return Recipe(numeric if 0 in counts else None, categorical, counts)

    return fitted("mixed_nb.fit", X, y, weights, n_classes, priors, recipe)
