"""Pictures of a fitted model among its rows."""

from typing import NamedTuple, Protocol

import jax
import numpy as np
from jax import Array
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D

from jaxml.core.columns import ColumnNames, column_names, column_order
from jaxml.core.containers import names_of
from jaxml.core.fit import Fit, params_of
from jaxml.core.inputs import as_matrix, as_numbers
from jaxml.core.labels import cells_of, distinct
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.experiment import Pipeline, PipelineParams
from jaxml.models import kmeans, pca, svm
from jaxml.plot._style import Entry, colour, dotted, labelled, legend, scatter_classes
from jaxml.preprocessing import TableEncoder

_POINTS_PER_SIDE = 250
_COMPONENTS = ("component 1", "component 2")


class Predictor(Protocol):
    """A model's module, a pipeline, or anything else with their ``predict``."""

    def predict(self, params: PyTree, X: Array, /) -> Array: ...


class _Points(NamedTuple):
    """Rows as numbers, with their columns in the order of the fit."""

    values: np.ndarray
    names: ColumnNames


def regression(
    model: Predictor, params: PyTree, X: TableLike, y: VectorLike, *, ax: Axes | None = None
) -> Axes:
    """The rows of ``X``, of shape ``(n, 1)``, against ``y``, and the curve of a model's fit."""
    params = params_of(params)
    points = _points(params, X)
    _require_columns(points, 1)
    ax = labelled(ax, points.names[0], _target_name(y))
    rows = ax.scatter(points.values[:, 0], np.asarray(as_numbers("y", y)), **dotted(0))

    along = _even_steps(points.values)
    curve = np.asarray(model.predict(params, _as_encoded(along)))
    lines = ax.plot(along[:, 0], curve, color=colour(1))
    legend(ax, [Entry(rows, "rows"), Entry(lines[0], "fit")])
    return ax


def boundary(
    model: Predictor, params: PyTree, X: TableLike, y: VectorLike, *, ax: Axes | None = None
) -> Axes:
    """The rows of ``X``, of shape ``(n, 2)``, on each class's region, with an SVM's margins."""
    params = params_of(params)
    points = _points(params, X)
    _require_columns(points, 2)
    across, up = _even_steps(points.values).T
    grid = np.stack(np.meshgrid(across, up), axis=-1)
    queries = _as_encoded(grid.reshape(-1, 2))
    predicted = np.asarray(model.predict(params, queries))
    if predicted.dtype.kind == "f":
        raise ValueError("the model predicts values, but a boundary lies between classes.")
    regions = predicted.reshape(grid.shape[:2])

    ax = labelled(ax, *points.names)
    _shade_regions(ax, across, up, regions)
    entries = scatter_classes(ax, points.values, y, _classes(params, y))
    scores = _svm_scores(model, params, queries)
    if scores is None:
        for region in np.unique(regions)[1:]:
            ax.contour(across, up, regions == region, [0.5], colors="black", linewidths=0.8)
    else:
        entries.append(_draw_margins(ax, across, up, scores.reshape(regions.shape)))
    legend(ax, entries)
    return ax


def clusters(
    params: kmeans.Params | Fit[kmeans.Params], X: TableLike, *, ax: Axes | None = None
) -> Axes:
    """The rows of ``X``, of shape ``(n, d)``, by cluster. Over two columns are projected by PCA."""
    params = params_of(params)
    rows, names = _points(params, X)
    if rows.shape[1] < 2:
        raise ValueError("X has one column, but this picture needs two or more.")
    labels = np.asarray(kmeans.predict(params, rows))
    centroids = np.asarray(params.centroids)
    if rows.shape[1] > 2:
        plane = pca.fit(rows, k=2).params
        rows = np.asarray(pca.transform(plane, rows))
        centroids = np.asarray(pca.transform(plane, centroids))
        names = _COMPONENTS

    ax = labelled(ax, *names)
    scatter_classes(ax, rows, labels)
    across, up = centroids.T
    crosses = ax.scatter(across, up, marker="X", color="black", edgecolors="white", s=110)
    legend(ax, [Entry(crosses, "centroid")])
    return ax


def projection(
    params: pca.Params | Fit[pca.Params],
    X: TableLike,
    y: VectorLike | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The rows of ``X``, of shape ``(n, d)``, on the first two components, marked by ``y``."""
    scores = np.asarray(pca.transform(params_of(params), X))
    if scores.shape[1] < 2:
        raise ValueError("this picture needs two components. Fit with k=2 or more.")
    ax = labelled(ax, *_COMPONENTS)
    if y is None:
        ax.scatter(scores[:, 0], scores[:, 1], **dotted(0))
    else:
        legend(ax, scatter_classes(ax, scores[:, :2], y))
    return ax


def _encoder_of(params: PyTree) -> TableEncoder | None:
    return params.encoder if isinstance(params, PipelineParams) else None


def _points(params: PyTree, X: TableLike) -> _Points:
    """Columns go by the table's names, or else by those of the fit, or else as x1, x2, ..."""
    encoder = _encoder_of(params)
    if encoder is not None:
        return _Points(np.asarray(as_matrix(encoder.encode(X))), encoder.columns)
    values = np.asarray(as_matrix(X))
    fitted = names_of(params)
    given = column_names(X)
    order = column_order(fitted, given)
    if fitted and order is not None:
        return _Points(values[:, order], fitted)
    numbered = tuple(f"x{column + 1}" for column in range(values.shape[1]))
    return _Points(values, given or fitted or numbered)


def _require_columns(points: _Points, needed: int) -> None:
    columns = points.values.shape[1]
    if columns != needed:
        raise ValueError(f"X has {columns} columns, but this picture needs {needed}.")


def _target_name(y: VectorLike) -> object:
    """That of a pandas or polars column."""
    name = getattr(y, "name", None)
    return name if isinstance(name, str | int) and name else "y"


def _even_steps(rows: np.ndarray) -> np.ndarray:
    """For each column, from a little below its least value to a little above its greatest."""
    low = np.nanmin(rows, axis=0)
    high = np.nanmax(rows, axis=0)
    margin = np.where(high > low, (high - low) / 20, 1)
    return np.linspace(low - margin, high + margin, _POINTS_PER_SIDE, dtype=rows.dtype)


def _as_encoded(rows: np.ndarray) -> Array:
    """A pipeline would pass a NumPy array through its encoder again."""
    return jax.device_put(rows)


def _classes(params: PyTree, y: VectorLike) -> tuple[object, ...]:
    """The labels in the order of their numbers, so that each has its region's colour."""
    encoder = _encoder_of(params)
    fitted = encoder.classes if encoder is not None and encoder.classes else ()
    found = distinct(cells_of(y), ())
    numbers = [label for label in found if isinstance(label, int | float)]
    are_codes = len(numbers) == len(found) and all(x >= 0 and x % 1 == 0 for x in numbers)
    if are_codes and not set(found) & set(fitted):
        return tuple(range(int(max(numbers, default=0)) + 1))
    # Without an encoder, the model is taken to have numbered the classes as one would.
    known = fitted or distinct(y, ())
    return (*known, *(label for label in found if label not in known))


def _shade_regions(ax: Axes, across: np.ndarray, up: np.ndarray, regions: np.ndarray) -> None:
    count = int(regions.max()) + 1
    shades = ListedColormap([colour(number) for number in range(count)])
    # A model predicts -1 where it has no answer.
    known = np.ma.masked_less(regions, 0)
    ax.pcolormesh(
        across, up, known, cmap=shades, vmin=-0.5, vmax=count - 0.5, alpha=0.15, rasterized=True
    )


def _svm_scores(model: PyTree, params: PyTree, queries: Array) -> np.ndarray | None:
    """The decision function, if the model ends in an SVM of two classes."""
    last_step = model
    while isinstance(last_step, Pipeline):
        last_step = last_step.steps[-1].model
    if last_step is not svm:
        return None
    scores = np.asarray(model.decision_function(params, queries))
    return scores if scores.ndim == 1 else None


def _draw_margins(ax: Axes, across: np.ndarray, up: np.ndarray, scores: np.ndarray) -> Entry:
    dashes = ["--", "-", "--"]
    ax.contour(across, up, scores, [-1, 0, 1], colors="black", linewidths=1, linestyles=dashes)
    return Entry(Line2D([], [], color="black", linestyle="--", linewidth=1), "margin")
