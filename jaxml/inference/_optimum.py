"""Newton's method in float64, from a fit to the exact optimum, where standard errors are defined.

It also finds the directions in which the loss is flat. Where the classes are separable there is no
optimum, and each step makes the loss flatter along the direction that separates them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MOST_PARAMETERS = 5000
# Curvature below this share of the largest at the start counts as none.
_FLAT = 1e-12
_MOST_STEPS = 60
_MOST_HALVINGS = 30
# A step this small beside the parameters is the last.
_SMALL_STEP = 1e-9
# A coefficient is undetermined if this share of it lies along flat directions.
_SHARE_ALONG_FLAT = 1e-5


class Totals(NamedTuple):
    """The weighted sum of the rows' losses, with its derivatives."""

    loss: float
    gradient: np.ndarray
    hessian: np.ndarray

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(part).all() for part in self)


class Optimum(NamedTuple):
    """Where the steps ended.

    Attributes:
        curved, flat: Orthonormal columns, which together span the parameters.
        is_minimum: False if the steps did not settle, or the loss curves downwards.
    """

    theta: np.ndarray
    totals: Totals
    curved: np.ndarray
    flat: np.ndarray
    is_minimum: bool

    def inverse(self, matrix: np.ndarray) -> np.ndarray:
        """That of a matrix such as the Hessian, within the curved directions."""
        return self.curved @ np.linalg.solve(self.curved.T @ matrix @ self.curved, self.curved.T)

    def undetermined(self, to_coefficients: np.ndarray) -> np.ndarray:
        """Which rows of a linear map of the parameters change along a flat direction."""
        along_flat = np.linalg.norm(to_coefficients @ self.flat, axis=1)
        return along_flat > _SHARE_ALONG_FLAT * np.linalg.norm(to_coefficients, axis=1)


def refuse_too_many(parameters: int) -> None:
    """Their covariance is held whole, and inverted."""
    if parameters > MOST_PARAMETERS:
        raise ValueError(
            f"the model has {parameters:,} parameters; the limit of summary is "
            f"{MOST_PARAMETERS:,}. Use jaxml.bootstrap."
        )


def polished(totals_at: Callable[[np.ndarray], Totals], theta: np.ndarray, here: Totals) -> Optimum:
    """From ``theta``, where the totals are ``here``, and finite."""
    least_curvature = None
    for _ in range(_MOST_STEPS):
        curvatures, directions = np.linalg.eigh(here.hessian)
        if least_curvature is None:
            least_curvature = _FLAT * np.abs(curvatures).max(initial=0)
        is_curved = np.abs(curvatures) > least_curvature
        curved = directions[:, is_curved]
        found = Optimum(theta, here, curved, directions[:, ~is_curved], is_minimum=False)
        if (curvatures[is_curved] < 0).any():
            return found
        step = -curved @ (here.gradient @ curved / curvatures[is_curved])
        is_last = np.linalg.norm(step) <= _SMALL_STEP * np.linalg.norm(theta)
        # In an exact fit, even a small step removes most of the loss.
        if is_last and _gains_nothing(here, step):
            return found._replace(is_minimum=True)
        theta, here = _downhill(totals_at, theta, here, step)
        if is_last or theta is found.theta:
            return found._replace(theta=theta, totals=here, is_minimum=True)
    return found._replace(is_minimum=_gains_nothing(here, step))


def _gains_nothing(here: Totals, step: np.ndarray) -> bool:
    """Whether the step only chases rounding."""
    promised = -here.gradient @ step
    return bool(promised <= _FLAT * abs(here.loss))


def _downhill(
    totals_at: Callable[[np.ndarray], Totals], theta: np.ndarray, here: Totals, step: np.ndarray
) -> tuple[np.ndarray, Totals]:
    """The end of the step, halved until the loss rises by no more than its rounding."""
    for _ in range(_MOST_HALVINGS):
        there = totals_at(theta + step)
        if there.is_finite and there.loss <= here.loss + _FLAT * abs(here.loss):
            return theta + step, there
        step = step / 2
    return theta, here
