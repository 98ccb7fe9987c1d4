"""Pictures of an optimiser at work."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike
from matplotlib.axes import Axes

from jaxml.core import programs
from jaxml.core.fit import Fit
from jaxml.core.inputs import as_count
from jaxml.core.types import PyTree, VectorLike
from jaxml.plot._style import Entry, colour, dashed, labelled, legend

_POINTS_PER_SIDE = 80
# The quantiles of the cost at which to draw contours. Squaring crowds them near the minimum.
_CONTOUR_QUANTILES = np.linspace(0.03, 0.95, 10) ** 2


def cost_history(
    fits: Fit, *, learning_rates: VectorLike | None = None, ax: Axes | None = None
) -> Axes:
    """Cost against iteration, for a fit with ``history=True`` or a ``vmap`` of them.

    ``learning_rates``, of shape ``(lanes,)``, names the lines.
    """
    histories = _histories(fits)
    ax = labelled(ax, "iteration", "cost")
    _draw_histories(ax, np.arange(histories.shape[1]), histories, learning_rates)

    # A diverging run would flatten all the others, so it may leave the picture.
    first = np.nanmax(histories[:, 0])
    lowest = np.nanmin(histories)
    ceiling = first + (first - lowest) / 2
    if lowest < ceiling < np.nanmax(histories):
        ax.set_ylim(lowest - (ceiling - lowest) / 20, ceiling)
    return ax


def sgd_cost(
    fits: Fit, *, window: int, learning_rates: VectorLike | None = None, ax: Axes | None = None
) -> Axes:
    """The mean cost of each ``window`` of steps, for ``sgd.fit`` or a ``vmap`` of ``(lanes,)``."""
    histories = _histories(fits)
    window = as_count("window", window, 1)
    ax = labelled(ax, "step", f"mean cost of the last {window} steps")
    steps = window * np.arange(1, histories.shape[1] + 1)
    _draw_histories(ax, steps, histories, learning_rates)
    return ax


def cost_contours(cost: Callable[[PyTree], ArrayLike], fit: Fit, *, ax: Axes | None = None) -> Axes:
    """The contours of ``cost(params)`` in two parameters, and the path of a fit with a history.

    The leaves of ``fit.info["params_history"]`` must have shape ``(iterations, 2)`` once joined.
    """
    if "params_history" not in fit.info:
        raise ValueError("the fit has no path. Pass history=True when fitting.")
    history = fit.info["params_history"]
    path = _path(history)
    ax = labelled(ax, *_parameter_names(history))

    extent = np.ptp(path, axis=0)
    # The last two terms leave room beside a path that is straight, or is a single point.
    margin = extent / 2 + extent.max() / 10 + 1e-6
    low = path.min(axis=0) - margin
    high = path.max(axis=0) + margin
    across, up = np.linspace(low, high, _POINTS_PER_SIDE, dtype=path.dtype).T
    grid = np.stack(np.meshgrid(across, up), axis=-1)
    costs = np.asarray(programs.run(_costs_on_grid, cost, fit.params, grid))

    levels = np.unique(np.nanquantile(costs, _CONTOUR_QUANTILES))
    contours = ax.contour(across, up, costs, levels, colors="0.6", linewidths=0.8)
    ax.clabel(contours, fmt="%.3g", fontsize="x-small")
    [line] = ax.plot(*path.T, ".-", color=colour(1), markersize=3)
    [end] = ax.plot(*path[-1], "*", color="black", markersize=11)
    legend(ax, [Entry(line, "path"), Entry(end, "end")])
    return ax


def _histories(fits: Fit) -> np.ndarray:
    """Shape ``(lanes, entries)``, with NaN for what cannot be drawn."""
    if "history" not in fits.info:
        raise ValueError("the fit has no history. Pass history=True when fitting.")
    histories = np.asarray(fits.info["history"])
    histories = np.where(np.isfinite(histories), histories, np.nan)
    return histories.reshape(-1, histories.shape[-1])


def _draw_histories(
    ax: Axes, steps: np.ndarray, histories: np.ndarray, learning_rates: VectorLike | None
) -> None:
    lines = []
    for lane, history in enumerate(histories):
        lines += ax.plot(steps, history, **dashed(lane))
    if learning_rates is None:
        return
    rates = np.asarray(learning_rates).ravel()
    if len(rates) != len(lines):
        raise ValueError(f"there are {len(rates)} learning rates, for {len(lines)} fits.")
    entries = [Entry(line, f"{rate:.3g}") for line, rate in zip(lines, rates, strict=True)]
    legend(ax, entries, "learning rate")


def _path(history: PyTree) -> np.ndarray:
    """The finite points that were visited, shape ``(iterations, 2)``."""
    leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(history)]
    path = np.column_stack([leaf.reshape(len(leaf), -1) for leaf in leaves])
    if path.shape[1] != 2:
        raise ValueError(f"contours need two parameters, but the fit has {path.shape[1]}.")
    return path[np.isfinite(path).all(axis=1)]


def _parameter_names(params: PyTree) -> list[str]:
    """Those of two leaves, or of the two entries of one."""
    places = [place for place, _ in jax.tree.leaves_with_path(params)]
    names = [jax.tree_util.keystr(place, simple=True) for place in places]
    if len(names) == 2:
        return names
    vector = names[0] or "x"
    return [f"{vector}[0]", f"{vector}[1]"]


def _costs_on_grid(cost: Callable[[PyTree], ArrayLike], params: PyTree, grid: ArrayLike) -> Array:
    _, unravel = ravel_pytree(params)
    # One line of the grid at a time, since each point's cost may read a whole table.
    on_line = jax.vmap(lambda point: cost(unravel(point)))
    return jax.lax.map(on_line, grid)
