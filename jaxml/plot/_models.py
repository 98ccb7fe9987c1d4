"""Pictures of what a model has learned."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from jaxml.core.fit import Fit, params_of
from jaxml.core.inputs import as_index
from jaxml.experiment import L1Path
from jaxml.models import mlp, pca, q_learning
from jaxml.plot._style import Entry, colour, dashed, labelled, legend, marked, text, whole_ticks

# In the order of a grid world's actions.
_ARROWS = "←↓→↑"
_MOST_NAMED_LINES = 12


def explained_variance(fit: Fit[pca.Params], *, ax: Axes | None = None) -> Axes:
    """Each component's share of the variance, of shape ``(k,)``, and their running total."""
    if not isinstance(fit, Fit):
        raise ValueError(f"this picture needs the whole fit of pca, not {type(fit).__name__}.")
    shares = np.asarray(fit.info["explained_variance_ratio"])
    numbers = np.arange(1, len(shares) + 1)
    ax = labelled(ax, "component", "share of variance")
    bars = ax.bar(numbers, shares, color=colour(0))
    [total] = ax.plot(numbers, shares.cumsum(), markersize=4, **marked(1))
    ax.set_ylim(0, 1.02)
    whole_ticks(ax.xaxis)
    legend(ax, [Entry(bars, "each"), Entry(total, "in total")])
    return ax


def hidden_units(
    params: mlp.Params | Fit[mlp.Params], shape: tuple[int, int], *, ax: Axes | None = None
) -> Axes:
    """Each first-layer unit's weights as an image of ``shape``, scaled by its largest.

    ``shape`` is ``(height, width)``, with one pixel for each input.
    """
    coef = np.asarray(params_of(params).layers[0].coef)
    if coef.ndim != 2 or len(shape) != 2 or math.prod(shape) != len(coef):
        raise ValueError(f"images of {shape} do not suit a first layer of shape {coef.shape}.")
    largest = np.abs(coef).max(axis=0)
    scaled = coef / np.maximum(largest, 1e-30)
    sheet = _tiled(scaled.T.reshape(-1, *shape))

    ax = labelled(ax, "hidden units, row by row", "")
    image = ax.imshow(sheet, cmap="gray", vmin=-1, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="weight, of the unit's largest")
    ax.set(xticks=[], yticks=[], frame_on=False)
    return ax


def policy(
    params: q_learning.Params | Fit[q_learning.Params],
    layout: str | Sequence[str],
    *,
    ax: Axes | None = None,
) -> Axes:
    """Values and greedy moves, for Q of shape ``(squares, 4)`` and ``grid_world``'s layout."""
    rows = [layout] if isinstance(layout, str) else layout
    squares = np.array([list(row) for row in rows])
    q_shape = np.shape(params_of(params).q)
    if q_shape != (squares.size, len(_ARROWS)):
        raise ValueError(f"Q has shape {q_shape}, not ({squares.size}, 4) as in this grid.")
    moves = np.asarray(q_learning.policy(params)).reshape(squares.shape)
    values = np.asarray(q_learning.values(params)).reshape(squares.shape)
    # Walls and terminal squares have no move. They stay blank, and show their own sign.
    values = np.where(moves < 0, np.nan, values)

    ax = labelled(ax, "column", "row")
    image = ax.imshow(values, cmap="cividis")
    ax.figure.colorbar(image, ax=ax, label="value")
    is_dark = values < np.mean(image.get_clim())
    for (row, column), move in np.ndenumerate(moves):
        sign = _ARROWS[move] if move >= 0 else text(str(squares[row, column]))
        ink = "white" if is_dark[row, column] else "black"
        ax.text(column, row, sign, ha="center", va="center", color=ink, fontsize="x-large")
    whole_ticks(ax.xaxis)
    whole_ticks(ax.yaxis)
    return ax


def _tiled(images: np.ndarray) -> np.ndarray:
    """Images in a nearly square sheet, row by row, with a blank pixel between them."""
    count, height, width = images.shape
    across = math.ceil(math.sqrt(count))
    down = math.ceil(count / across)
    sheet = np.full((down * (height + 1) - 1, across * (width + 1) - 1), np.nan, images.dtype)
    for number, image in enumerate(images):
        row, column = divmod(number, across)
        top = row * (height + 1)
        left = column * (width + 1)
        sheet[top : top + height, left : left + width] = image
    return sheet


def path(found: L1Path, *, output: int | None = None, ax: Axes | None = None) -> Axes:
    """Coefficients of shape ``(values, d)`` against a falling ``l1``. The first to enter are named.

    ``output`` picks a class or a target, if there are several.
    """
    if not isinstance(found, L1Path):
        raise ValueError("found must come from jaxml.experiment.l1_path.")
    if (found.coef.ndim == 3) != (output is not None):
        raise ValueError("output picks one of several classes or targets, and is needed for them.")
    order = np.argsort(-found.l1, kind="stable")
    l1 = found.l1[order]
    coef = found.coef[order]
    if output is not None:
        coef = coef[..., as_index("output", output, coef.shape[-1])]
    in_use = np.flatnonzero((coef != 0).any(axis=0))
    entry = (coef[:, in_use] != 0).argmax(axis=0)
    by_entry = in_use[np.lexsort((-np.abs(coef[entry, in_use]), entry))]

    ax = labelled(ax, "l1", "coefficient")
    ax.plot(l1, coef[:, by_entry[_MOST_NAMED_LINES:]], color="0.8", linewidth=0.8)
    entries = []
    for number, column in enumerate(by_entry[:_MOST_NAMED_LINES]):
        [line] = ax.plot(l1, coef[:, column], **dashed(number))
        entries.append(Entry(line, text(found.names[column])))
    ax.axhline(0, color="0.5", linewidth=0.5)
    ax.set_xscale("log" if l1[-1] > 0 else "linear")
    ax.xaxis.set_inverted(True)
    legend(ax, entries)
    return ax
