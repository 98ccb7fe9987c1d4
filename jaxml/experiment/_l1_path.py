"""The coefficients of a model along a falling L1 penalty."""

import dataclasses
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxml.core.columns import ColumnNames, features_of
from jaxml.core.containers import STATIC, container, names_of
from jaxml.core.extras import require
from jaxml.core.fit import ConvergenceWarning, Status
from jaxml.core.inputs import as_count, as_numbers
from jaxml.core.rows import Rows
from jaxml.core.sparse.reading import as_sparse_training_data
from jaxml.core.sparse.table import is_sparse
from jaxml.core.spec import Options
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.core.warn import warn
from jaxml.experiment._contract import Model, encoded_by
from jaxml.experiment._pipeline import Pipeline
from jaxml.experiment._splits import Splits
from jaxml.experiment._steps import known_options, options_of
from jaxml.experiment._sweep import sweep

if TYPE_CHECKING:
    import pandas

# Above any slope that usable data can have, and still finite once divided by their weight.
_OVERWHELMING = 1e25
# The first value is raised by this share, so that rounding lets no coefficient in.
_MARGIN = 1e-5


@container("L1Path")
@dataclasses.dataclass(frozen=True, eq=False)
class L1Path:
    """A fit to all rows for each value of ``l1``.

    Attributes:
        l1, status: Shape ``(values,)``.
        coef, intercept: Those of each fit, stacked: ``coef`` is ``(values, d, ...)``.
        names: Those of the ``d`` features.
    """

    l1: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    status: np.ndarray
    names: ColumnNames = dataclasses.field(metadata=STATIC)

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each ``l1`` and a column for each feature, or each feature and output."""
        require("pandas")
        import pandas

        columns = pandas.Index(self.names)
        if self.coef.ndim == 3:
            columns = pandas.MultiIndex.from_product([self.names, range(self.coef.shape[2])])
        index = pandas.Index(self.l1, name="l1")
        return pandas.DataFrame(self.coef.reshape(len(index), -1), index, columns)


def l1_grid(
    model: object,
    X: TableLike,
    y: VectorLike,
    *,
    n: int = 50,
    ratio: float | None = None,
    weights: VectorLike | None = None,
    options: Options | None = None,
) -> np.ndarray:
    """Values of ``l1``, shape ``(n,)``, falling evenly in log from the least that zeroes ``coef``.

    Args:
        model: ``linear``, ``logistic``, ``glm``, or a pipeline that ends in one.
        X, y, weights, options: As for :func:`jaxml.sweep`.
        n: How many.
        ratio: The last value over the first. By default it is 0.001, or 0.01 for a table with more
            columns than rows.

    >>> from jaxml.models import linear
    >>> print(l1_grid(linear, [[-1], [1]], [-4, 4], n=3, ratio=0.25).round(2))
    [8. 4. 2.]
    """
    n = as_count("n", n, 1)
    if ratio is not None and not 0 < ratio < 1:
        raise ValueError(f"ratio must lie between 0 and 1, not {ratio!r}.")
    name = _l1_option(Model.of(model))
    if name in (options or {}):
        raise ValueError(f"the grid sets {name}, alike for every column, so options cannot.")
    given = {**(options or {}), name: _OVERWHELMING}
    if isinstance(model, Pipeline):
        last = model.steps[-1]
        fit = model.fit(X, y, weights=weights, **given)
        _, targets = encoded_by(fit.params.encoder, X, y)
        features = model.features(fit, X)
        own = {**known_options(last, fit.params.encoder, None), **last.options}
        own |= options_of(last, given)
        del own["l1"]
        return l1_grid(
            last.model, features, targets, n=n, ratio=ratio, weights=weights, options=own
        )

    slopes, shape = _null_slopes(model, X, y, weights, given)
    largest = (-slopes).max() if given.get("positive") else np.abs(slopes).max()
    if not largest > 0:
        raise ValueError(
            "no column would enter the model at any l1. Is y, or every column, constant?"
        )
    if ratio is None:
        ratio = 1e-2 if shape[1] > shape[0] else 1e-3
    return (1 + _MARGIN) * largest * np.geomspace(1, ratio, n)


def l1_path(
    model: object,
    X: TableLike,
    y: VectorLike,
    *,
    l1: VectorLike | None = None,
    weights: VectorLike | None = None,
    options: Options | None = None,
) -> L1Path:
    """Fit all rows at each ``l1``, shape ``(values,)``, which by default is :func:`l1_grid`'s."""
    name = _l1_option(Model.of(model))
    if l1 is None:
        l1 = l1_grid(model, X, y, weights=weights, options=options)
    values = np.asarray(as_numbers("l1", l1), float)
    every_row = np.ones(len(y))  # type: ignore[arg-type]
    found = sweep(
        model,
        X,
        y,
        grid={name: values},
        cv=Splits(every_row, every_row),
        weights=weights,
        options=options,
        refit=False,
        keep_params=True,
    )
    params = (
        found.params.steps[model.steps[-1].name] if isinstance(model, Pipeline) else found.params
    )
    coef = params.coef[:, 0]
    status = found.status[:, 0]
    for place in np.flatnonzero(status)[:1]:
        ending = Status(status[place])
        warn(
            f"the fit at l1={values[place]:g} ended as {ending.name}: {ending.advice}.",
            ConvergenceWarning,
        )
    names = tuple(x.name for x in features_of(names_of(params) or range(coef.shape[1])))
    return L1Path(values, coef, params.intercept[:, 0], status, names)


def _l1_option(model: Model) -> str:
    spec = model.specs[-1]
    if spec is None or "l1" not in spec.options:
        raise ValueError(
            "the model must be linear, logistic or glm, or a pipeline that ends in one."
        )
    return [name for name in model.parameters if name.rpartition(".")[2] == "l1"][-1]


def _centred(table: PyTree, weights: np.ndarray) -> PyTree:
    if is_sparse(table):
        rows = Rows.of(as_sparse_training_data(table, None, weights)).shifted()
        return rows.cells(rows.X)
    kept = weights > 0
    return table - np.average(table[kept], axis=0, weights=weights[kept])


def _null_slopes(
    model: PyTree, X: TableLike, y: VectorLike, weights: VectorLike | None, options: Options
) -> tuple[np.ndarray, tuple[int, int]]:
    """The gradient of the summed loss where ``coef`` is 0, and the shape of the weighted rows."""
    null = model.fit(X, y, weights=weights, **options)
    table: PyTree = X if is_sparse(X) else np.asarray(as_numbers("X", X))
    row_weights = (
        np.ones(table.shape[0])
        if weights is None
        else np.asarray(as_numbers("weights", weights), float)
    )
    kept = row_weights > 0
    if options.get("fit_intercept", True):
        # The residuals sum to 0, so centring changes only the rounding.
        table = _centred(table, row_weights)
    scoring = {name: options[name] for name in ("huber", "exposure") if name in options}
    gradient = model.gradient(null.params, table, y, weights=weights, **scoring)
    slopes = np.asarray(jax.device_get(gradient.coef), float) * row_weights.sum()
    return slopes, (int(kept.sum()), table.shape[1])
