"""Pictures of scores."""

import numbers
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from jaxml import metrics
from jaxml.core.labels import cells_of, distinct
from jaxml.experiment import Elbow, SweepResult
from jaxml.plot._style import annotated_grid, colour, labelled, legend, marked, text


def learning_curve(curve: SweepResult, *, target: Any = None, ax: Axes | None = None) -> Axes:
    """Scores of shape ``(*grid, sizes, folds)`` against the training rows, for each setting.

    A band is one standard error over the folds. ``target`` adds the score that is wanted.
    """
    if curve.names[-1:] != ("rows",):
        raise ValueError("curve must come from jaxml.experiment.learning_curve.")
    return _curves(curve, labelled(ax, "training rows", curve.metric), target)


def validation_curve(curve: SweepResult, *, target: Any = None, ax: Axes | None = None) -> Axes:
    """Scores of shape ``(*grid, folds)`` against a sweep's last option, as for learning curves."""
    if not curve.names:
        raise ValueError("the sweep has no option to plot against.")
    return _curves(curve, labelled(ax, curve.names[-1], curve.metric), target)


def heat_map(result: SweepResult, *, ax: Axes | None = None) -> Axes:
    """The mean held-out scores of a sweep over two options, ``(a, b)``, with the best outlined."""
    if len(result.names) != 2:
        raise ValueError(f"a heat map needs two options, but the sweep has {result.names}.")
    ax, shades = (
        labelled(ax, *result.names[::-1]),
        "cividis" if result.higher_is_better else "cividis_r",
    )
    scores = result.mean_scores
    # A few terrible settings would leave all the others one shade.
    worst = np.quantile(scores[np.isfinite(scores)], 0.1 if result.higher_is_better else 0.9)
    limit = {"vmin" if result.higher_is_better else "vmax": worst}
    rows, columns = result.values
    annotated_grid(ax, scores, rows, columns, f"held-out {result.metric}", cmap=shades, **limit)
    row, column = result.best_index
    ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, lw=2.5, clip_on=False))
    return ax


def confusion_matrix(
    y_true: Any, y_pred: Any, *, normalize: str | None = None, ax: Axes | None = None
) -> Axes:
    """The counts of true against predicted classes, from labels of shape ``(n,)``."""
    classes = distinct([*cells_of(y_true), *cells_of(y_pred)], ())
    matrix = np.asarray(metrics.confusion_matrix(y_true, y_pred, normalize=normalize))
    ax = labelled(ax, "predicted class", "true class")
    annotated_grid(ax, matrix, classes, classes, "share" if normalize else "rows", cmap="Blues")
    return ax


def precision_recall(
    y_true: Any, y_score: Any, *, pos_label: Any = 1, beta: Any = 1.0, ax: Axes | None = None
) -> Axes:
    """The curve for labels and scores of shape ``(n,)``, with the best threshold by F-beta."""
    pair, ax = (y_true, y_score), labelled(ax, "recall", "precision")
    precision, recall, thresholds = metrics.precision_recall_curve(*pair, pos_label=pos_label)
    area = metrics.average_precision_score(*pair, pos_label=pos_label)
    threshold, value = metrics.best_threshold(*pair, beta=beta, pos_label=pos_label)
    line = ax.step(recall, precision, where="post", color=colour(0))[0]
    place = np.searchsorted(thresholds, threshold)
    best = ax.plot(recall[place], precision[place], linestyle="", **marked(1))[0]
    chance = ax.axhline(precision[0], color="0.5", linestyle=":")
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02))
    names = f"average precision {area:.3f}", f"F{beta:g} {value:.3f} at {threshold:.3g}", "chance"
    legend(ax, list(zip((line, best, chance), names, strict=True)))
    return ax


def elbow(result: Elbow, *, ax: Axes | None = None) -> Axes:
    """Distortion, of shape ``(counts,)``, against k, with the elbow and any poor local minimum."""
    ax = labelled(ax, "clusters, k", "distortion")
    line = ax.plot(result.k, result.distortion, **marked(0))[0]
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    entries = [(line, "no clear elbow")]
    if result.suggested:
        mark = ax.axvline(result.suggested, color=colour(1), linestyle="--")
        entries = [(mark, f"elbow at k = {result.suggested}")]
    if result.rose.any():
        poor = ax.plot(result.k[result.rose], result.distortion[result.rose], "kx", markersize=12)
        entries.append((poor[0], "poor local minimum"))
    legend(ax, entries)
    return ax


def _curves(curve: SweepResult, ax: Axes, target: Any) -> Axes:
    x, settings = _along(ax, curve.values[-1]), list(np.ndindex(curve.scores.shape[:-2]))
    alone, entries = len(settings) == 1, list[tuple[Any, str]]()
    for i, at in enumerate(settings):
        for scores, dashes, style in (
            (curve.scores[at], "-", marked(i)),
            (curve.train_scores[at], "--", marked(1 if alone else i)),
        ):
            mean, error = (
                scores.mean(axis=1),
                scores.std(axis=1) / max(scores.shape[1] - 1, 1) ** 0.5,
            )
            line = ax.plot(x, mean, linestyle=dashes, markersize=4, **style)[0]
            ax.fill_between(x, mean - error, mean + error, color=style["color"], alpha=0.15, lw=0)
            if alone:
                entries.append((line, "held out" if dashes == "-" else "training"))
            elif dashes == "-":
                pairs = zip(curve.names, curve.values, at, strict=False)
                entries.append((line, ", ".join(f"{text(n)} = {text(v[j])}" for n, v, j in pairs)))
    if not alone:
        entries.append((Line2D([], [], color="0.4", linestyle="--"), "training"))
    if target is not None:
        entries.append((ax.axhline(target, color="black", linestyle=":"), "target"))
    legend(ax, entries)
    return ax


def _along(ax: Axes, values: list[Any]) -> np.ndarray:
    """Places for an option's values: themselves if they rise, or else even steps."""
    numeric = all(isinstance(value, numbers.Real) for value in values)
    if numeric and (np.diff(x := np.array(values, float)) > 0).all():
        if x[0] > 0 and x[-1] >= 100 * x[0] and np.median(x) < x[-1] / 4:
            ax.set_xscale("log")
            return x
        if np.median(x) >= x[-1] / 8:
            ax.xaxis.set_major_locator(MaxNLocator(integer=bool((x == np.round(x)).all())))
            return x
    ax.set_xticks(range(len(values)), [text(value) for value in values])
    return np.arange(len(values))
