"""Pictures of fitted models."""

import math
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from jaxml.core.fit import Fit
from jaxml.core.inputs import as_matrix, as_numbers
from jaxml.experiment import Pipeline
from jaxml.models import kmeans, mlp, pca, q_learning, svm
from jaxml.plot._style import (
    colour,
    column_names,
    dotted,
    labelled,
    legend,
    marked,
    scatter_classes,
    text,
)

_GRID = 250


def regression(model: Any, params: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The rows of ``X``, of shape ``(n, 1)``, against ``y``, and the model's curve."""
    points, names = _points(params, X, 1)
    ax = labelled(ax, names[0], getattr(y, "name", None) or "y")
    rows = ax.scatter(points[:, 0], as_numbers("y", y), **dotted(0))
    x = _ticks(points)
    line = ax.plot(x[:, 0], model.predict(params, jax.device_put(x)), color=colour(1))[0]
    legend(ax, [(rows, "rows"), (line, "fit")])
    return ax


def boundary(model: Any, params: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The rows of ``X``, of shape ``(n, 2)``, on each class's region, with an SVM's margins."""
    points, names = _points(params, X, 2)
    ax, ticks = labelled(ax, *names), _ticks(points)
    grid = jax.device_put(np.stack(np.meshgrid(*ticks.T), axis=-1).reshape(-1, 2))
    regions = np.asarray(model.predict(params, grid)).reshape(_GRID, _GRID)
    shades = ListedColormap([colour(i) for i in range(regions.max() + 1)])
    limits = {"vmin": -0.5, "vmax": regions.max() + 0.5, "alpha": 0.15, "rasterized": True}
    ax.pcolormesh(*ticks.T, np.ma.masked_less(regions, 0), cmap=shades, **limits)
    classes = getattr(getattr(params, "encoder", None), "classes", None)
    entries = scatter_classes(ax, points, y, classes or range(int(np.max(np.asarray(y))) + 1))
    last = model.steps[-1].model if isinstance(model, Pipeline) else model
    if last is svm and (values := model.decision_function(params, grid)).ndim == 1:
        style: Any = {"colors": "black", "linewidths": 1, "linestyles": ["--", "-", "--"]}
        ax.contour(*ticks.T, values.reshape(regions.shape), [-1, 0, 1], **style)
        entries.append((Line2D([], [], color="black", linestyle="--", linewidth=1), "margin"))
    else:
        for region in np.unique(regions)[1:]:
            ax.contour(*ticks.T, regions == region, [0.5], colors="black", linewidths=0.8)
    legend(ax, entries)
    return ax


def clusters(params: kmeans.Params, X: Any, *, ax: Axes | None = None) -> Axes:
    """The rows of ``X``, of shape ``(n, d)``, by cluster. Over two columns are projected by PCA."""
    points, centroids = np.asarray(as_matrix(X)), np.asarray(params.centroids)
    names, labels = column_names(X, points.shape[1]), kmeans.predict(params, X)
    if points.shape[1] < 2:
        raise ValueError("X has one column, but this picture needs two or more.")
    if points.shape[1] > 2:
        plane, names = pca.fit(X, k=2).params, ["component 1", "component 2"]
        points, centroids = (np.asarray(pca.transform(plane, x)) for x in (points, centroids))
    ax = labelled(ax, *names)
    scatter_classes(ax, points, labels)
    style: Any = {"marker": "X", "color": "black", "edgecolors": "white", "s": 110}
    legend(ax, [(ax.scatter(*centroids.T, **style), "centroid")])
    return ax


def projection(params: pca.Params, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """The rows of ``X``, of shape ``(n, d)``, on the first two components, marked by ``y``."""
    points = np.asarray(pca.transform(params, X))[:, :2]
    if points.shape[1] < 2:
        raise ValueError("this picture needs two components. Fit with k=2 or more.")
    ax = labelled(ax, "component 1", "component 2")
    entries = scatter_classes(ax, points, np.zeros(len(points)) if y is None else y)
    legend(ax, [] if y is None else entries)
    return ax


def explained_variance(fit: Fit[pca.Params], *, ax: Axes | None = None) -> Axes:
    """Each component's share of the variance, of shape ``(k,)``, and their running total."""
    shares = np.asarray(fit.info["explained_variance_ratio"])
    ax, numbers = labelled(ax, "component", "share of variance"), np.arange(1, len(shares) + 1)
    bars = ax.bar(numbers, shares, color=colour(0))
    total = ax.plot(numbers, shares.cumsum(), markersize=4, **marked(1))[0]
    ax.set_ylim(0, 1.02)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(ax, [(bars, "each"), (total, "in total")])
    return ax


def hidden_units(params: mlp.Params, shape: tuple[int, int], *, ax: Axes | None = None) -> Axes:
    """Each first-layer unit's weights as an image of ``shape``, scaled by its largest.

    ``shape`` is ``(height, width)``, with one pixel for each input.
    """
    coef = np.asarray(params.layers[0].coef)
    if coef.ndim != 2 or len(shape) != 2 or math.prod(shape) != len(coef):
        raise ValueError(f"images of {shape} do not suit a first layer of shape {coef.shape}.")
    units = coef.T / np.maximum(np.abs(coef).max(axis=0), 1e-30)[:, None]
    across = math.ceil(len(units) ** 0.5)
    padding = (0, -len(units) % across), (0, 1), (0, 1)
    tiles = np.pad(units.reshape(-1, *shape), padding, constant_values=np.nan)
    sheet = np.concatenate(
        [np.hstack([*tiles[i : i + across]]) for i in range(0, len(tiles), across)]
    )
    ax = labelled(ax, "hidden units, row by row", "")
    image = ax.imshow(sheet[:-1, :-1], cmap="gray", vmin=-1, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="weight, of the unit's largest")
    ax.set(xticks=[], yticks=[], frame_on=False)
    return ax


def policy(params: q_learning.Params, layout: Any, *, ax: Axes | None = None) -> Axes:
    """Values and greedy moves, for Q of shape ``(squares, 4)`` and ``grid_world``'s layout."""
    squares = np.array([list(row) for row in ([layout] if isinstance(layout, str) else layout)])
    if params.q.shape != (squares.size, 4):
        raise ValueError(f"Q has shape {params.q.shape}, not ({squares.size}, 4) as in this grid.")
    moves = np.asarray(q_learning.policy(params)).reshape(squares.shape)
    values = np.where(moves < 0, np.nan, np.asarray(q_learning.values(params)).reshape(moves.shape))
    ax = labelled(ax, "column", "row")
    image = ax.imshow(values, cmap="cividis")
    ax.figure.colorbar(image, ax=ax, label="value")
    middle = np.mean(image.get_clim())
    for (row, column), move in np.ndenumerate(moves):
        sign = text(str(squares[row, column])) if move < 0 else "←↓→↑"[move]
        ink = "white" if values[row, column] < middle else "black"
        ax.text(column, row, sign, ha="center", va="center", color=ink, fontsize="x-large")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    return ax


def _points(params: Any, X: Any, columns: int) -> tuple[np.ndarray, list[Any]]:
    encoder = getattr(params, "encoder", None)
    points = np.asarray(as_matrix(X if encoder is None else encoder.encode(X)))
    if points.shape[1] != columns:
        raise ValueError(f"X has {points.shape[1]} columns, but this picture needs {columns}.")
    return points, column_names(X, columns) if encoder is None else list(encoder.columns)


def _ticks(points: np.ndarray) -> np.ndarray:
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    margin = np.where(high > low, (high - low) / 20, 1)
    return np.linspace(low - margin, high + margin, _GRID, dtype=points.dtype)
