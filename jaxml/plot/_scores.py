"""Pictures of scores."""

import numbers
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from jaxml import metrics
from jaxml.core.fit import failed
from jaxml.core.labels import cells_of
from jaxml.core.types import VectorLike
from jaxml.experiment import Elbow, SweepResult, Table
from jaxml.metrics._pairs import as_label_pair
from jaxml.plot._style import (
    Entry,
    Style,
    annotated_grid,
    colour,
    interval_bars,
    labelled,
    legend,
    marked,
    text,
    whole_ticks,
)


def learning_curve(
    curve: SweepResult, *, target: float | None = None, ax: Axes | None = None
) -> Axes:
    """Scores of shape ``(*grid, sizes, folds)`` against the training rows, for each setting.

    A band is one standard error over the folds. ``target`` adds the score that is wanted.
    """
    if curve.names[-1:] != ("rows",):
        raise ValueError("curve must come from jaxml.experiment.learning_curve.")
    ax = labelled(ax, "training rows", curve.metric)
    _draw_curves(ax, curve, target)
    return ax


def validation_curve(
    curve: SweepResult, *, target: float | None = None, ax: Axes | None = None
) -> Axes:
    """Scores of shape ``(*grid, folds)`` against a sweep's last option, as for learning curves."""
    if not curve.names:
        raise ValueError("the sweep has no option to plot against.")
    ax = labelled(ax, curve.names[-1], curve.metric)
    _draw_curves(ax, curve, target)
    return ax


def heat_map(result: SweepResult, *, ax: Axes | None = None) -> Axes:
    """The mean held-out scores of a sweep over two options, ``(a, b)``, with the best outlined."""
    if len(result.names) != 2:
        raise ValueError(f"a heat map needs two options, but the sweep has {result.names}.")
    row_option, column_option = result.names
    rows, columns = result.values
    scores = result.mean_scores
    finite = scores[np.isfinite(scores)]
    # The worst tenth share a shade, or a few terrible settings would leave all the others one.
    if result.higher_is_better:
        shading = {"cmap": "cividis", "vmin": np.quantile(finite, 0.1)}
    else:
        shading = {"cmap": "cividis_r", "vmax": np.quantile(finite, 0.9)}

    ax = labelled(ax, column_option, row_option)
    annotated_grid(ax, scores, rows, columns, f"held-out {result.metric}", shading)
    row, column = result.best_index
    ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, lw=2.5, clip_on=False))
    return ax


def comparison(table: Table, *, ax: Axes | None = None) -> Axes:
    """Each model's score within its interval, from the ``(models,)`` columns of ``compare``."""
    if not isinstance(table, Table) or list(table)[2:4] != ["low", "high"]:
        raise ValueError("table must come from jaxml.experiment.compare.")
    metric = list(table)[1]
    ax = labelled(ax, metric, "")
    interval_bars(ax, table["model"], table[metric], table["low"], table["high"])
    return ax


def confusion_matrix(
    y_true: VectorLike,
    y_pred: VectorLike,
    *,
    labels: VectorLike | None = None,
    sample_weight: VectorLike | None = None,
    normalize: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The counts of true against predicted classes, from labels of shape ``(n,)``.

    ``labels`` picks and orders the classes, which are otherwise sorted.
    """
    if labels is None:
        labels = list(as_label_pair(y_true, y_pred, sample_weight).classes or ())
    classes = cells_of(labels)
    counts = metrics.confusion_matrix(
        y_true, y_pred, labels=classes, sample_weight=sample_weight, normalize=normalize
    )
    matrix = np.asarray(counts)
    unit = "share" if normalize else "rows"
    ax = labelled(ax, "predicted class", "true class")
    annotated_grid(ax, matrix, classes, classes, unit, {"cmap": "Blues"})
    return ax


def elbow(result: Elbow, *, ax: Axes | None = None) -> Axes:
    """Distortion, of shape ``(counts,)``, against k, with the elbow and any poor local minimum."""
    ax = labelled(ax, "clusters, k", "distortion")
    [line] = ax.plot(result.k, result.distortion, **marked(0))
    whole_ticks(ax.xaxis)
    if result.suggested:
        mark = ax.axvline(result.suggested, color=colour(1), linestyle="--")
        entries = [Entry(mark, f"elbow at k = {result.suggested}")]
    else:
        entries = [Entry(line, "no clear elbow")]
    if result.rose.any():
        [poor] = ax.plot(result.k[result.rose], result.distortion[result.rose], "kx", markersize=12)
        entries.append(Entry(poor, "poor local minimum"))
    legend(ax, entries)
    return ax


def _draw_curves(ax: Axes, curve: SweepResult, target: float | None) -> None:
    """Held-out and training scores against the last option, for each setting of the others."""
    x = _places_on_axis(ax, curve.values[-1])
    settings = list(np.ndindex(curve.scores.shape[:-2]))
    has_failed = failed(curve.status)
    held_out_band = _band(curve.scores, has_failed)
    training_band = _band(curve.train_scores, has_failed)
    entries = []
    if len(settings) == 1:
        [setting] = settings
        held_out = _draw_band(ax, x, held_out_band[setting], "-", marked(0))
        training = _draw_band(ax, x, training_band[setting], "--", marked(1))
        entries += [Entry(held_out, "held out"), Entry(training, "training")]
    else:
        for number, setting in enumerate(settings):
            held_out = _draw_band(ax, x, held_out_band[setting], "-", marked(number))
            _draw_band(ax, x, training_band[setting], "--", marked(number))
            entries.append(Entry(held_out, _setting_name(curve, setting)))
        entries.append(Entry(Line2D([], [], color="0.4", linestyle="--"), "training"))
    if target is not None:
        entries.append(Entry(ax.axhline(target, color="black", linestyle=":"), "target"))
    legend(ax, entries)


def _band(scores: np.ndarray, has_failed: np.ndarray) -> np.ndarray:
    """The mean over folds and its standard error, shape ``(*grid, 2)``.

    A fold on which the metric is undefined is left out, but a failed lane makes both NaN.
    """
    counted = ~np.isnan(scores) | has_failed
    folds = counted.sum(axis=-1)
    # With no fold left, 0 / 0 leaves a gap too.
    with np.errstate(invalid="ignore"):
        mean = scores.sum(axis=-1, where=counted, dtype=float) / folds
        variance = np.sum((scores - mean[..., None]) ** 2, axis=-1, where=counted) / folds
    return np.stack([mean, np.sqrt(variance / np.maximum(folds - 1, 1))], axis=-1)


def _draw_band(ax: Axes, x: np.ndarray, band: np.ndarray, dashes: str, style: Style) -> Line2D:
    mean, error = band.T
    [line] = ax.plot(x, mean, linestyle=dashes, markersize=4, **style)
    ax.fill_between(x, mean - error, mean + error, color=style["color"], alpha=0.15, lw=0)
    return line


def _setting_name(curve: SweepResult, setting: tuple[int, ...]) -> str:
    options = zip(curve.names[:-1], curve.values[:-1], setting, strict=True)
    return ", ".join(f"{text(name)} = {text(values[place])}" for name, values, place in options)


def _places_on_axis(ax: Axes, values: Sequence[object]) -> np.ndarray:
    """An option's values, on a linear or log scale if either spreads them; or else even steps."""
    if all(isinstance(value, numbers.Real) for value in values):
        x = np.array(values, float)
        rises = (np.diff(x) > 0).all()
        spans_decades = x[0] > 0 and x[-1] >= 100 * x[0]
        if rises and spans_decades and np.median(x) < x[-1] / 4:
            ax.set_xscale("log")
            return x
        if rises and np.median(x) >= x[-1] / 8:
            all_whole = np.array_equal(x, np.round(x))
            ax.xaxis.set_major_locator(MaxNLocator(integer=all_whole))
            return x
    places = np.arange(len(values))
    ax.set_xticks(places, [text(value) for value in values])
    return places
