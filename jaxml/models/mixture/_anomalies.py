"""Choosing the density under which a row counts as an anomaly."""

from typing import NamedTuple

import numpy as np

from jaxml import metrics
from jaxml.core.containers import saved_as
from jaxml.core.types import VectorLike


@saved_as("mixture.Threshold")
class Threshold(NamedTuple):
    """A row is an anomaly if its log density is under ``log_density``. ``f1`` is that rule's."""

    log_density: float
    f1: float


def by_f1(
    log_densities: np.ndarray, y: VectorLike, weights: VectorLike | None, steps: int | None
) -> Threshold:
    """The lowest of the candidates that have the best F1."""
    candidates = _midpoints(log_densities) if steps is None else _even_steps(log_densities, steps)
    first_to_flag = np.searchsorted(candidates, log_densities, side="right")
    score, f1 = metrics.best_threshold(y, -first_to_flag, sample_weight=weights)
    return Threshold(float(np.append(candidates, np.inf)[-int(score)]), float(f1))  # type: ignore[arg-type]


def _midpoints(log_densities: np.ndarray) -> np.ndarray:
    distinct = np.unique(log_densities)
    return (distinct[:-1] + distinct[1:]) / 2


def _even_steps(log_densities: np.ndarray, steps: int) -> np.ndarray:
    """Even in the density itself, which relative to the greatest cannot overflow."""
    top = log_densities.max()
    later = np.linspace(np.exp(log_densities.min() - top), 1, steps + 1)[1:]
    return top + np.log(later)
