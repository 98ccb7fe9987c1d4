"""Pictures of a classifier's scores for the positive class of two.

``pos_label`` and ``labels`` choose that class, as in ``jaxml.metrics``. Several models can be drawn
on one ``ax``, each with a ``label`` for the legend.
"""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxml import metrics
from jaxml.core.types import VectorLike
from jaxml.metrics._columns import DEFAULT_POSITIVE, as_two_sides
from jaxml.plot._style import Entry, dashed, extend_legend, labelled, marked, text

_LIMITS = (-0.02, 1.02)


class _Curve(Line2D):
    """A model's line. Those that an ``ax`` has decide the next one's colour."""


class _Reference(Line2D):
    """A line to compare models with, which they share."""


def precision_recall(
    y_true: VectorLike,
    y_score: VectorLike,
    *,
    pos_label: Hashable = DEFAULT_POSITIVE,
    labels: VectorLike | None = None,
    sample_weight: VectorLike | None = None,
    beta: float = 1.0,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The curve for labels and scores of shape ``(n,)``, with the best threshold by F-beta."""
    true, scores, weights = as_two_sides(
        "y_score", y_true, y_score, sample_weight, labels, pos_label
    )
    curve = metrics.precision_recall_curve(true, scores, sample_weight=weights)
    # Indexing JAX's arrays would compile a program for each length.
    precision, recall, thresholds = map(np.asarray, curve)
    area = metrics.average_precision_score(true, scores, sample_weight=weights)
    threshold, f_beta = metrics.best_threshold(true, scores, beta=beta, sample_weight=weights)
    best = np.searchsorted(thresholds, np.asarray(threshold))

    ax = labelled(ax, "recall", "precision")
    number = _count_curves(ax)
    line = ax.add_line(_Curve(recall, precision, drawstyle="steps-post", **dashed(number)))
    [mark] = ax.plot(recall[best], precision[best], linestyle="", **marked(number))
    entries = [
        Entry(line, _named(label, f"average precision {area:.3f}")),
        Entry(mark, _named(label, f"F{beta:g} {f_beta:.3f} at {threshold:.3g}")),
    ]
    # At the lowest threshold every row is called positive.
    return _finish(ax, entries, "chance", (precision[0], precision[0]))


def roc(
    y_true: VectorLike,
    y_score: VectorLike,
    *,
    pos_label: Hashable = DEFAULT_POSITIVE,
    labels: VectorLike | None = None,
    sample_weight: VectorLike | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The ROC curve for labels and scores of shape ``(n,)``, with the area under it."""
    true, scores, weights = as_two_sides(
        "y_score", y_true, y_score, sample_weight, labels, pos_label
    )
    false_rate, true_rate, _ = metrics.roc_curve(true, scores, sample_weight=weights)
    area = metrics.roc_auc_score(true, scores, sample_weight=weights)
    if np.isnan(area):
        raise ValueError("y_true has one class, but a ROC curve needs rows of both.")

    ax = labelled(ax, "false positive rate", "true positive rate")
    line = ax.add_line(_Curve(false_rate, true_rate, **dashed(_count_curves(ax))))
    return _finish(ax, [Entry(line, _named(label, f"AUC {area:.3f}"))], "chance", (0, 1))


def calibration(
    y_true: VectorLike,
    y_prob: VectorLike,
    *,
    pos_label: Hashable = DEFAULT_POSITIVE,
    labels: VectorLike | None = None,
    sample_weight: VectorLike | None = None,
    n_bins: int = 5,
    strategy: str = "uniform",
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The share of positive rows against probabilities of shape ``(n,)``, with the Brier score.

    The bins are those of ``metrics.calibration_curve``.
    """
    true, proba, weights = as_two_sides("y_prob", y_true, y_prob, sample_weight, labels, pos_label)
    observed, predicted = metrics.calibration_curve(
        true, proba, n_bins=n_bins, strategy=strategy, sample_weight=weights
    )
    brier = metrics.brier_score_loss(true, proba, sample_weight=weights)

    ax = labelled(ax, "mean predicted probability", "share of positive rows")
    line = ax.add_line(_Curve(predicted, observed, markersize=4, **marked(_count_curves(ax))))
    entries = [Entry(line, _named(label, f"Brier score {brier:.3f}"))]
    return _finish(ax, entries, "calibrated", (0, 1))


def _count_curves(ax: Axes) -> int:
    return len([line for line in ax.lines if isinstance(line, _Curve)])


def _named(label: str | None, figure: str) -> str:
    return figure if label is None else f"{text(label)}: {figure}"


def _finish(ax: Axes, entries: list[Entry], name: str, heights: tuple[float, float]) -> Axes:
    """Add the reference line between these heights, unless it is there, and the legend."""
    drawn = [line for line in ax.lines if isinstance(line, _Reference)]
    if not any(np.allclose(line.get_ydata(), heights) for line in drawn):
        reference = ax.add_line(_Reference((0, 1), heights, color="0.5", linestyle=":"))
        if not drawn:
            entries = [*entries, Entry(reference, name)]
    ax.set(xlim=_LIMITS, ylim=_LIMITS)
    extend_legend(ax, entries, last=name)
    return ax
