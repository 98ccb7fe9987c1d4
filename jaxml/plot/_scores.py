"""Pictures of scores."""

import numbers
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from jaxml import metrics
from jaxml.core.labels import cells_of, distinct
from jaxml.core.types import VectorLike
from jaxml.experiment import Elbow, SweepResult
from jaxml.plot._style import (
    Entry,
    Style,
    annotated_grid,
    colour,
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


def confusion_matrix(
    y_true: VectorLike, y_pred: VectorLike, *, normalize: str | None = None, ax: Axes | None = None
) -> Axes:
    """The counts of true against predicted classes, from labels of shape ``(n,)``."""
    classes = distinct([*cells_of(y_true), *cells_of(y_pred)], ())
    matrix = np.asarray(metrics.confusion_matrix(y_true, y_pred, normalize=normalize))
    unit = "share" if normalize else "rows"
    ax = labelled(ax, "predicted class", "true class")
    annotated_grid(ax, matrix, classes, classes, unit, {"cmap": "Blues"})
    return ax


def precision_recall(
    y_true: VectorLike,
    y_score: VectorLike,
    *,
    pos_label: object = 1,
    beta: float = 1.0,
    ax: Axes | None = None,
) -> Axes:
    """The curve for labels and scores of shape ``(n,)``, with the best threshold by F-beta."""
    curve = metrics.precision_recall_curve(y_true, y_score, pos_label=pos_label)
    # Indexing JAX's arrays would compile a program for each length.
    precision, recall, thresholds = map(np.asarray, curve)
    area = metrics.average_precision_score(y_true, y_score, pos_label=pos_label)
    threshold, f_beta = metrics.best_threshold(y_true, y_score, beta=beta, pos_label=pos_label)
    best = np.searchsorted(thresholds, np.asarray(threshold))

    ax = labelled(ax, "recall", "precision")
    [line] = ax.step(recall, precision, where="post", color=colour(0))
    [mark] = ax.plot(recall[best], precision[best], linestyle="", **marked(1))
    # At the lowest threshold every row is called positive.
    chance = ax.axhline(precision[0], color="0.5", linestyle=":")
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02))
    entries = [
        Entry(line, f"average precision {area:.3f}"),
        Entry(mark, f"F{beta:g} {f_beta:.3f} at {threshold:.3g}"),
        Entry(chance, "chance"),
    ]
    legend(ax, entries)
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
    entries = []
    if len(settings) == 1:
        [setting] = settings
        held_out = _draw_band(ax, x, curve.scores[setting], "-", marked(0))
        training = _draw_band(ax, x, curve.train_scores[setting], "--", marked(1))
        entries += [Entry(held_out, "held out"), Entry(training, "training")]
    else:
        for number, setting in enumerate(settings):
            held_out = _draw_band(ax, x, curve.scores[setting], "-", marked(number))
            _draw_band(ax, x, curve.train_scores[setting], "--", marked(number))
            entries.append(Entry(held_out, _setting_name(curve, setting)))
        entries.append(Entry(Line2D([], [], color="0.4", linestyle="--"), "training"))
    if target is not None:
        entries.append(Entry(ax.axhline(target, color="black", linestyle=":"), "target"))
    legend(ax, entries)


def _draw_band(ax: Axes, x: np.ndarray, scores: np.ndarray, dashes: str, style: Style) -> Line2D:
    """The mean of ``scores`` over their folds, within one standard error."""
    folds = scores.shape[1]
    mean = scores.mean(axis=1)
    error = scores.std(axis=1) / max(folds - 1, 1) ** 0.5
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
