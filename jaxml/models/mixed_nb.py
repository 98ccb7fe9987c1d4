"""Naive Bayes for a mixed table: ``gaussian_nb`` on numbers, ``categorical_nb`` on the rest.

>>> from jaxml.models import mixed_nb
>>> X, y = [[0, 1.0], [0, 3.0], [1, 2.0], [1, 6.0]], [0, 0, 1, 1]
>>> print(mixed_nb.predict(mixed_nb.fit(X, y, n_categories=(2, 0)).params, [[0, 2.0], [0, 9.0]]))
[0 1]
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import numpy as np
from jax import Array

from jaxml.core import checks, door
from jaxml.core.blocks import add_trees
from jaxml.core.categories import columns_of, take_columns
from jaxml.core.cells import Layout
from jaxml.core.containers import STATIC, container
from jaxml.core.fit import Fit
from jaxml.core.inputs import Data
from jaxml.core.options import CategoryCounts, Number, Option
from jaxml.core.spec import Options
from jaxml.core.types import Counts, ScalarLike, TableLike, VectorLike
from jaxml.models import categorical_nb, gaussian_nb
from jaxml.models._bayes import counting
from jaxml.models._bayes.counting import Statistics, SumOverRows
from jaxml.models._bayes.fitting import spec_for, update
from jaxml.models._bayes.posteriors import NaiveBayes, Scores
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


@container("mixed_nb.Params")
@dataclasses.dataclass(frozen=True)
class Params(NaiveBayes):
    """The fields of the two models, each for its own columns. Either kind may have none."""

    mean: Array | None
    variance: Array | None
    log_likelihood: Array | None
    n_categories: Counts = dataclasses.field(metadata=STATIC)

    def _layout(self) -> Layout:
        return Layout(len(self.n_categories), len(self.log_prior), n_categories=self.n_categories)

    def _scores(self, x: Array) -> Scores:
        each = [model._scores(cells) for model, cells in self._parts(x)]
        return functools.reduce(add_trees, each)

    def _pull_back(self, x: Array, slopes: Array) -> dict[str, Array]:
        by_field: dict[str, Array] = {}
        for model, cells in self._parts(x):
            by_field |= model._pull_back(cells, slopes)
        return by_field

    def _parts(self, x: Array) -> Iterator[tuple[NaiveBayes, Array]]:
        """Each model that has columns, with its cells."""
        numeric, categorical = columns_of(self.n_categories)
        if self.mean is not None and self.variance is not None:
            normal = gaussian_nb.Params(self.log_prior, self.mean, self.variance)
            yield normal, take_columns(x, numeric)
        if self.log_likelihood is not None:
            counts = _categorical_counts(self.n_categories)
            counted = categorical_nb.Params(self.log_prior, self.log_likelihood, counts)
            yield counted, take_columns(x, categorical)


@container("mixed_nb.Recipe")
@dataclasses.dataclass(frozen=True)
class Recipe(counting.Recipe):
    """The two models' recipes, each None if it has no column. Its sums are the pair of theirs."""

    numeric: gaussian_nb.Recipe | None
    categorical: categorical_nb.Recipe | None
    n_categories: Counts = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(cls, dtype: np.dtype, options: Options) -> "Recipe":
        n_categories = options["n_categories"]
        numeric = None
        categorical = None
        if 0 in n_categories:
            numeric = gaussian_nb.Recipe(options["var_smoothing"])
        if counts := _categorical_counts(n_categories):
            categorical = categorical_nb.Recipe.of(dtype, {**options, "n_categories": counts})
        return cls(numeric, categorical, n_categories)

    def checks(self, data: Data) -> list[checks.Check]:
        found = self.categorical.checks(data) if self.categorical else []
        if self.numeric:
            found.append(checks.non_negative("var_smoothing", self.numeric.var_smoothing))
        return found

    def count(self, sum_over_rows: SumOverRows, earlier: Statistics | None) -> Statistics:
        numeric, categorical = columns_of(self.n_categories)
        normal = Statistics(None)
        counted = Statistics(None)
        if self.numeric:
            earlier_normal = None if earlier is None else _separated(earlier)[0]
            normal = self.numeric.count(_over_columns(sum_over_rows, numeric), earlier_normal)
        if self.categorical:
            counted = self.categorical.count(_over_columns(sum_over_rows, categorical), None)
        return Statistics((normal.sums, counted.sums), normal.origin)

    def estimate(self, log_prior: Array, statistics: Statistics) -> Params:
        normal, counted = _separated(statistics)
        params = Params(log_prior, None, None, None, self.n_categories)
        if self.numeric:
            gaussian = self.numeric.estimate(log_prior, normal)
            params = dataclasses.replace(params, mean=gaussian.mean, variance=gaussian.variance)
        if self.categorical:
            table = self.categorical.estimate(log_prior, counted).log_likelihood
            params = dataclasses.replace(params, log_likelihood=table)
        return params


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    n_categories: VectorLike,
    weights: VectorLike | None = None,
    n_classes: int = 2,
    priors: VectorLike | None = None,
    m: VectorLike | None = None,
    p: TableLike | None = None,
    var_smoothing: ScalarLike = 1e-9,
) -> Fit[Params]:
    """``n_categories`` is 0 for a numeric column. ``m`` and ``p`` cover only the other columns.

    ``X`` has shape ``(n, d)``, and ``y`` and ``weights`` ``(n,)``.
    """
    return door.run_fit(
        SPEC,
        X,
        y,
        weights,
        n_categories=n_categories,
        n_classes=n_classes,
        priors=priors,
        m=m,
        p=p,
        var_smoothing=var_smoothing,
    )


def _categorical_counts(n_categories: Counts) -> Counts:
    return tuple(count for count in n_categories if count > 0)


def _over_columns(sum_over_rows: SumOverRows, columns: np.ndarray) -> SumOverRows:
    """The same sum, for a function that sees only these columns."""

    def narrowed(function: Callable[[Array, Array], Array]) -> Array:
        return sum_over_rows(lambda x, members: function(take_columns(x, columns), members))

    return narrowed


def _separated(statistics: Statistics) -> tuple[Statistics, Statistics]:
    """Those of the numeric columns, and those of the categorical ones."""
    powers, counts = statistics.sums
    return Statistics(powers, statistics.origin), Statistics(counts)


SPEC = spec_for(
    "mixed_nb",
    Recipe,
    n_categories=CategoryCounts(),
    m=Option(),
    p=Option(),
    var_smoothing=Number(check=None),  # The recipe checks it, if a column uses it.
)
STATIC_OPTIONS = SPEC.static_options
