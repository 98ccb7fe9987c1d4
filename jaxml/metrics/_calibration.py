"""How often the positive class occurs, at each level of its predicted probability."""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.checks import Check
from jaxml.core.inputs import as_choice, as_count, float_dtype
from jaxml.core.types import VectorLike
from jaxml.metrics._columns import DEFAULT_POSITIVE, as_two_sides
from jaxml.metrics._inputs import (
    holds_tracer,
    in_dtype,
    label_checks,
    library_of,
    probability_check,
)
from jaxml.metrics._running import run_metric
from jaxml.metrics._sums import class_sums, ratio


def calibration_curve(
    y_true: VectorLike,
    y_prob: VectorLike,
    *,
    pos_label: Hashable = DEFAULT_POSITIVE,
    labels: VectorLike | None = None,
    n_bins: int = 5,
    strategy: str = "uniform",
    sample_weight: VectorLike | None = None,
) -> tuple[Array, Array]:
    """Each bin's share of positive rows, and its mean probability; both ``(bins,)``.

    An empty bin is left out, or is NaN if the call is traced.

    Args:
        y_true, y_prob, sample_weight: Shape ``(n,)``.
        pos_label, labels: The positive class, or both classes with the positive one second.
        strategy: ``"uniform"`` for bins of equal width, or ``"quantile"`` for equal weight.
    """
    n_bins = as_count("n_bins", n_bins, 1)
    strategy = as_choice("strategy", strategy, ("uniform", "quantile"))
    true, proba, weights = as_two_sides("y_prob", y_true, y_prob, sample_weight, labels, pos_label)
    dtype = float_dtype(proba)
    # Known probabilities are binned before they are narrowed, which could move one over an edge.
    if holds_tracer(proba, weights):
        bins = _bins(jnp.asarray(proba, dtype), jnp.asarray(weights), n_bins, strategy)
    else:
        bins = _bins(np.asarray(proba, float), np.asarray(weights, float), n_bins, strategy)
    columns = (true, in_dtype(proba, dtype), bins)
    curve = run_metric(_bin_means, _checks, columns, in_dtype(weights, dtype), n_bins=n_bins)
    if holds_tracer(*curve):
        return curve
    observed, predicted = jax.device_get(curve)
    has_rows = ~np.isnan(observed)
    return observed[has_rows], predicted[has_rows]


def _bins(
    proba: Array | np.ndarray, weights: Array | np.ndarray, n_bins: int, strategy: str
) -> Array:
    """Each row's bin. A row on an edge goes in the lower one."""
    library = library_of(proba, weights)
    edges: Array | np.ndarray
    if strategy == "uniform":
        edges = _even_edges(n_bins, proba.dtype)
    else:
        edges = _quantile_edges(proba, weights, n_bins)
    return library.searchsorted(edges, proba).astype(np.int32)


def _even_edges(n_bins: int, dtype: np.dtype) -> np.ndarray:
    """Rounded down, so that a probability falls on the same side in either precision."""
    exact = np.linspace(0, 1, n_bins + 1)[1:-1]
    nearest = exact.astype(dtype)
    return np.where(nearest > exact, np.nextafter(nearest, 0), nearest)


def _quantile_edges(
    proba: Array | np.ndarray, weights: Array | np.ndarray, n_bins: int
) -> Array | np.ndarray:
    """The greatest probability at or below each quantile, with weights as repeated rows."""
    library = library_of(proba, weights)
    order = library.argsort(proba)
    running = library.cumsum(weights[order])
    # Weights below 1 are read as repeats of the lightest row.
    one_row = library.min(weights, where=weights > 0, initial=1)
    steps = library.arange(1, n_bins, dtype=weights.dtype)
    places = (running[-1] - one_row) * steps / n_bins
    rows = library.searchsorted(running, places, side="right")
    return proba[order[library.minimum(rows, len(proba) - 1)]]


def _bin_means(
    true: Array, proba: Array, bins: Array, weights: Array, n_bins: int
) -> tuple[Array, Array]:
    totals = class_sums(bins, weights, n_bins)
    positives = class_sums(bins, jnp.where(true == 1, weights, 0), n_bins)
    expected = class_sums(bins, weights * checks.clean(proba), n_bins)
    return ratio(positives, totals, jnp.nan), ratio(expected, totals, jnp.nan)


def _checks(true: Array, proba: Array, bins: Array, weights: Array, **_: object) -> list[Check]:
    return [*label_checks((true,), weights), probability_check("y_prob", proba, weights)]
