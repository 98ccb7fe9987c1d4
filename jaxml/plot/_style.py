"""What all pictures share."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.container import Container
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from jaxml.core.labels import cells_of, distinct
from jaxml.core.text import cell_text
from jaxml.core.types import VectorLike

# Keywords for one of matplotlib's functions.
Style: TypeAlias = dict[str, Any]

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
_MARKERS = "os^DvP<X>*"
_DASHES = ("-", "--", "-.", ":")
_MOST_NAMED = 12
# How bright red, green and blue look.
_LUMINANCE = (0.3, 0.6, 0.1)


class Entry(NamedTuple):
    """One line of a legend."""

    artist: Artist | Container
    name: str


def colour(index: int) -> str:
    """The colour of the line or class with this number."""
    return _COLOURS[index % len(_COLOURS)]


def marked(index: int) -> Style:
    """Its colour and marker."""
    return {"color": colour(index), "marker": _MARKERS[index % len(_MARKERS)]}


def dotted(index: int) -> Style:
    """The same, for a scatter of rows."""
    return marked(index) | {"s": 16, "linewidths": 0}


def dashed(index: int) -> Style:
    """Its colour and dashes."""
    return {"color": colour(index), "linestyle": _DASHES[index % len(_DASHES)]}


def text(value: object) -> str:
    """The user's own words, which matplotlib must not read as mathematics."""
    return cell_text(value).replace("$", r"\$")


def labelled(ax: Axes | None, x: object, y: object) -> Axes:
    """The axes to draw on, with their labels."""
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    ax.set(xlabel=text(x), ylabel=text(y))
    return ax


def whole_ticks(axis: Axis) -> None:
    """Put ticks only at whole numbers."""
    axis.set_major_locator(MaxNLocator(integer=True))


def legend(ax: Axes, entries: Sequence[Entry], title: str | None = None) -> None:
    """Given outright, as matplotlib would hide a name that begins with an underscore."""
    if 0 < len(entries) <= _MOST_NAMED:
        _draw_legend(ax, entries, title)


def extend_legend(ax: Axes, entries: Sequence[Entry], last: str) -> None:
    """Add to the legend that ``ax`` has, however long. An entry named ``last`` stays at its end."""
    earlier = []
    title = None
    if (old := ax.get_legend()) is not None:
        lines = zip(old.legend_handles, old.get_texts(), strict=True)
        earlier = [Entry(artist, name.get_text()) for artist, name in lines if artist]
        title = old.get_title().get_text() or None
    _draw_legend(ax, sorted([*earlier, *entries], key=lambda entry: entry.name == last), title)


def _draw_legend(ax: Axes, entries: Sequence[Entry], title: str | None) -> None:
    artists, names = zip(*entries, strict=True)
    # Left to its default, loc warns whenever finding the place happens to take a second.
    ax.legend(artists, names, title=title, fontsize="small", loc="best")


def scatter_classes(
    ax: Axes, points: np.ndarray, y: VectorLike, classes: Sequence[object] | None = None
) -> list[Entry]:
    """Points of shape ``(n, 2)``, marked by their labels."""
    labels = np.fromiter(cells_of(y), object)
    if len(labels) != len(points):
        raise ValueError(f"there are {len(labels)} labels, for {len(points)} rows.")
    entries = []
    for number, name in enumerate(classes or distinct(y, ())):
        members = points[labels == name]
        # An unused category keeps its colour, but needs no name unless it has a region.
        if not classes and not len(members):
            continue
        dots = ax.scatter(members[:, 0], members[:, 1], **dotted(number))
        entries.append(Entry(dots, text(name)))
    return entries


def interval_bars(
    ax: Axes, names: np.ndarray, estimates: np.ndarray, low: np.ndarray, high: np.ndarray
) -> None:
    """A named line for each estimate and its interval, from the top down."""
    places = np.arange(len(names))
    ax.plot(estimates, places, linestyle="", zorder=3, **marked(0))
    # An estimate may lie outside its interval, so the bars are not measured from it.
    half_widths = (high - low) / 2
    ax.errorbar(low + half_widths, places, xerr=half_widths, fmt="none", capsize=4, color=colour(0))
    ax.set_yticks(places, [text(name) for name in names])
    ax.set_ylim(len(places) - 0.5, -0.5)


def annotated_grid(
    ax: Axes,
    values: np.ndarray,
    rows: Sequence[object],
    columns: Sequence[object],
    label: str,
    style: Style,
) -> None:
    """A table as an image, with its figures written in when they fit."""
    image = ax.imshow(values, aspect="auto", **style)
    ax.figure.colorbar(image, ax=ax, label=text(label))
    _name_ticks(ax.xaxis, columns)
    _name_ticks(ax.yaxis, rows)
    if max(values.shape) <= _MOST_NAMED:
        _write_figures(ax, image, values)


def _name_ticks(axis: Axis, names: Sequence[object]) -> None:
    step = math.ceil(len(names) / _MOST_NAMED)
    places = range(0, len(names), step)
    axis.set_ticks(places, [text(_rounded(names[place])) for place in places])


def _rounded(value: object) -> object:
    return float(f"{value:.3g}") if isinstance(value, float) else value


def _write_figures(ax: Axes, image: AxesImage, values: np.ndarray) -> None:
    lightness = image.to_rgba(values)[..., :3] @ _LUMINANCE
    # A NaN is drawn as nothing, on the white of the page.
    is_light = (lightness > 0.5) | np.isnan(values)
    form = ".3g" if values.dtype.kind == "f" else ""
    for (row, column), value in np.ndenumerate(values):
        ink = "black" if is_light[row, column] else "white"
        figure = format(value, form)
        ax.text(column, row, figure, ha="center", va="center", color=ink, fontsize="small")
