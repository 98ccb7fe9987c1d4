"""What all pictures share."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from jaxml.core.labels import cells_of, distinct
from jaxml.core.text import cell_text

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
_MARKERS = "os^DvP<X>*"
_DASHES = ("-", "--", "-.", ":")
_MOST_NAMED = 12


def colour(index: int) -> str:
    """The colour of the line or class with this number."""
    return _COLOURS[index % len(_COLOURS)]


def marked(index: int) -> dict[str, Any]:
    """Its colour and marker."""
    return {"color": colour(index), "marker": _MARKERS[index % len(_MARKERS)]}


def dotted(index: int) -> dict[str, Any]:
    """The same, for a scatter of rows."""
    return marked(index) | {"s": 16, "linewidths": 0}


def dashed(index: int) -> dict[str, Any]:
    """Its colour and dashes."""
    return {"color": colour(index), "linestyle": _DASHES[index % len(_DASHES)]}


def text(value: Any) -> str:
    """The user's own words, which matplotlib must not read as mathematics."""
    return cell_text(value).replace("$", r"\$")


def labelled(ax: Axes | None, x: Any, y: Any) -> Axes:
    """The axes to draw on, with their labels."""
    ax = ax or plt.subplots(layout="constrained")[1]
    ax.set(xlabel=text(x), ylabel=text(y))
    return ax


def legend(ax: Axes, entries: Sequence[tuple[Any, str]], title: str | None = None) -> None:
    """Given outright, as matplotlib would hide a name that begins with an underscore."""
    if 0 < len(entries) <= _MOST_NAMED:
        # Left to its default, loc warns whenever finding the place happens to take a second.
        ax.legend(*zip(*entries, strict=True), title=title, fontsize="small", loc="best")


def column_names(X: Any, count: int) -> list[Any]:
    """A table's own, or x1, x2, ..."""
    return list(getattr(X, "columns", X if isinstance(X, dict) else [])) or [
        f"x{i + 1}" for i in range(count)
    ]


def scatter_classes(ax: Axes, points: np.ndarray, y: Any, classes: Any = None) -> list[Any]:
    """Points of shape ``(n, 2)``, marked by their labels. It gives the entries for a legend."""
    labels = np.fromiter(cells_of(y), object)
    if len(labels) != len(points):
        raise ValueError(f"there are {len(labels)} labels, for {len(points)} rows.")
    return [
        (ax.scatter(*points[labels == name].T, **dotted(i)), text(name))
        for i, name in enumerate(classes or distinct(labels, ()))
    ]


def annotated_grid(
    ax: Axes, values: np.ndarray, rows: Any, columns: Any, label: str, **style: Any
) -> None:
    """A table as an image, with its figures written in when they fit."""
    image = ax.imshow(values, aspect="auto", **style)
    ax.figure.colorbar(image, ax=ax, label=text(label))
    for axis, names in ((ax.xaxis, columns), (ax.yaxis, rows)):
        places = range(0, len(names), -(-len(names) // _MOST_NAMED))
        shown = [text(float(f"{x:.3g}") if isinstance(x, float) else x) for x in names]
        axis.set_ticks(places, [shown[i] for i in places])
    if max(values.shape) <= _MOST_NAMED:
        lightness = image.to_rgba(values)[..., :3] @ [0.3, 0.6, 0.1]
        for (i, j), value in np.ndenumerate(values):
            ink = "black" if lightness[i, j] > 0.5 or np.isnan(value) else "white"
            figure = f"{value:.3g}" if values.dtype.kind == "f" else str(value)
            ax.text(j, i, figure, ha="center", va="center", color=ink, fontsize="small")
