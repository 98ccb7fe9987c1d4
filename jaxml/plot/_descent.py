"""Pictures of an optimiser at work."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from matplotlib.axes import Axes

from jaxml.core.fit import Fit
from jaxml.core.inputs import as_count
from jaxml.plot._style import colour, dashed, labelled, legend


def cost_history(fits: Fit, *, learning_rates: Any = None, ax: Axes | None = None) -> Axes:
    """Cost against iteration, for a fit with ``history=True`` or a ``vmap`` of them.

    ``learning_rates``, of shape ``(lanes,)``, names the lines.
    """
    histories, ax = _histories(fits), labelled(ax, "iteration", "cost")
    lines = [ax.plot(history, **dashed(i))[0] for i, history in enumerate(histories)]
    first, low = np.nanmax(histories[:, 0]), np.nanmin(histories)
    # A diverging run would flatten all the others.
    if not np.nanmax(histories) <= (ceiling := first + (first - low) / 2) and ceiling > low:
        ax.set_ylim(low - (ceiling - low) / 20, ceiling)
    return _named(ax, lines, learning_rates)


def sgd_cost(fits: Fit, *, window: int, learning_rates: Any = None, ax: Axes | None = None) -> Axes:
    """The mean cost of each ``window`` of steps, for ``sgd.fit`` or a ``vmap`` of ``(lanes,)``."""
    histories = _histories(fits)
    ax = labelled(ax, "step", f"mean cost of the last {as_count('window', window, 1)} steps")
    steps = window * np.arange(1, histories.shape[1] + 1)
    lines = [ax.plot(steps, history, **dashed(i))[0] for i, history in enumerate(histories)]
    return _named(ax, lines, learning_rates)


def cost_contours(cost: Callable[[Any], Any], fit: Fit, *, ax: Axes | None = None) -> Axes:
    """The contours of ``cost(params)`` in two parameters, and the path of a fit with a history.

    The leaves of ``fit.info["params_history"]`` must have shape ``(iterations, 2)`` once joined.
    """
    if "params_history" not in fit.info:
        raise ValueError("the fit has no path. Pass history=True when fitting.")
    leaves = jax.tree.leaves_with_path(fit.info["params_history"])
    path = np.column_stack([np.reshape(leaf, (len(leaf), -1)) for _, leaf in leaves])
    if path.shape[1] != 2:
        raise ValueError(f"contours need two parameters, but the fit has {path.shape[1]}.")
    names = [jax.tree_util.keystr(place, simple=True) for place, _ in leaves]
    ax = labelled(ax, *(names if len(names) == 2 else (f"{names[0] or 'x'}[{i}]" for i in (0, 1))))
    path = path[np.isfinite(path).all(axis=1)]
    margin = np.ptp(path, axis=0) / 2 + np.ptp(path, axis=0).max() / 10 + 1e-6
    ticks = np.linspace(path.min(axis=0) - margin, path.max(axis=0) + margin, 80, dtype=path.dtype)
    grid = np.stack(np.meshgrid(*ticks.T), axis=-1)
    unravel = ravel_pytree(fit.params)[1]
    costs = np.asarray(jax.lax.map(jax.vmap(lambda point: cost(unravel(point))), grid))
    levels = np.unique(np.nanquantile(costs, np.linspace(0.03, 0.95, 10) ** 2))
    ax.clabel(
        ax.contour(*ticks.T, costs, levels, colors="0.6", linewidths=0.8),
        fmt="%.3g",
        fontsize="x-small",
    )
    line = ax.plot(*path.T, ".-", color=colour(1), markersize=3)[0]
    end = ax.plot(*path[-1], "*", color="black", markersize=11)[0]
    legend(ax, [(line, "path"), (end, "end")])
    return ax


def _histories(fits: Fit) -> np.ndarray:
    if "history" not in fits.info:
        raise ValueError("the fit has no history. Pass history=True when fitting.")
    histories = np.asarray(fits.info["history"])
    return np.where(np.isfinite(histories), histories, np.nan).reshape(-1, histories.shape[-1])


def _named(ax: Axes, lines: list[Any], rates: Any) -> Axes:
    if rates is not None:
        if np.size(rates) != len(lines):
            raise ValueError(f"there are {np.size(rates)} learning rates, for {len(lines)} fits.")
        names = [f"{rate:.3g}" for rate in np.ravel(rates)]
        legend(ax, list(zip(lines, names, strict=True)), "learning rate")
    return ax
