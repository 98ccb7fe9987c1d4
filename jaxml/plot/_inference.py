"""Pictures of how sure an estimate is."""

import numpy as np
from matplotlib.axes import Axes

from jaxml.experiment import BootstrapResult, PermutationResult, Table
from jaxml.inference import Summary
from jaxml.plot._style import Entry, colour, interval_bars, labelled, legend

_MOST_COEFFICIENTS = 200
_INCHES_A_LINE = 0.2


def coefficients(
    result: Summary | BootstrapResult | Table, *, intercept: bool = False, ax: Axes | None = None
) -> Axes:
    """Each estimate within its interval, from a summary, a bootstrap or their ``table()``.

    The intercept, which is often on another scale, is drawn only if asked for. The columns of a
    table have shape ``(entries,)``.
    """
    table = result.table() if isinstance(result, Summary | BootstrapResult) else result
    if not isinstance(table, Table) or not {"name", "low", "high"} <= table.keys():
        raise ValueError("result must come from jaxml.summary or jaxml.bootstrap.")
    heading = list(table)[1]
    is_intercept = np.array([name.rpartition(": ")[2] == "intercept" for name in table["name"]])
    shown = np.arange(len(is_intercept))
    if not intercept and not is_intercept.all():
        shown = shown[~is_intercept]
    if len(shown) > _MOST_COEFFICIENTS:
        raise ValueError(
            f"there are {len(shown):,} estimates; the most to draw is {_MOST_COEFFICIENTS}."
        )
    is_new = ax is None
    ax = labelled(ax, heading, "")
    if is_new and (figure := ax.get_figure(root=True)):
        figure.set_figheight(max(figure.get_figheight(), _INCHES_A_LINE * len(shown)))
    ax.axvline(0, color="0.6", linewidth=1)
    interval_bars(ax, *(table[column][shown] for column in ("name", heading, "low", "high")))
    return ax


def null_distribution(result: PermutationResult, *, ax: Axes | None = None) -> Axes:
    """A histogram of the permutations' scores, shape ``(n,)``, beside that of the real targets."""
    if not isinstance(result, PermutationResult):
        raise ValueError("result must come from jaxml.permutation_test.")
    ax = labelled(ax, result.metric, "permutations")
    null = result.null[np.isfinite(result.null)].astype(float)
    bars = ax.stairs(*np.histogram(null, "rice"), fill=True, color=colour(0))
    line = ax.axvline(result.score, color=colour(1), linestyle="--")
    real = f"real targets, p = {result.p_value:.3g}"
    legend(ax, [Entry(bars, "shuffled targets"), Entry(line, real)])
    return ax
