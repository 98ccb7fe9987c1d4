"""A derivative under test, as numbers that can be set beside the differences."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from jaxml.gradcheck._directions import Direction, project
from jaxml.gradcheck._function import CheckedFunction
from jaxml.gradcheck._layout import Leaves, epsilon
from jaxml.gradcheck._programs import Point

TITLES = {
    "gradient": "the derivative given",
    "reverse": "reverse-mode autodiff",
    "forward": "forward-mode autodiff",
}


class Defect(Exception):
    """A derivative is wrong in a way that needs no differences to show.

    Args:
        name: Which derivative.
        slip, path: As in a report.
        reason: What is wrong with it.
    """

    def __init__(self, name: str, slip: str, reason: str, path: str | None = None) -> None:
        super().__init__(reason)
        self.name = name
        self.slip = slip
        self.path = path


class Jacobian(Protocol):
    """A derivative in one precision."""

    dtype: np.dtype

    @property
    def rows(self) -> list[Leaves] | None:
        """For each cotangent, the whole gradient at the parameters; None in forward mode."""

    def values(self, tangents: Sequence[Direction], point: Point | None = None) -> np.ndarray:
        """Its value for each pair, of shape ``(cotangents, tangents)``."""


@dataclasses.dataclass
class ByRows:
    """A ``Jacobian`` that gives a whole gradient for each cotangent."""

    dtype: np.dtype
    rows_at: Callable[[Point], list[Leaves]]

    @functools.cached_property
    def rows(self) -> list[Leaves]:
        return self.rows_at({})

    def values(self, tangents: Sequence[Direction], point: Point | None = None) -> np.ndarray:
        rows = self.rows_at(point) if point else self.rows
        return np.array([project(row, tangents) for row in rows])


@dataclasses.dataclass
class ByColumns:
    """A ``Jacobian`` that gives, for one tangent at a time, a slope for each cotangent."""

    dtype: np.dtype
    column_at: Callable[[Point, Direction], np.ndarray]
    rows = None

    def values(self, tangents: Sequence[Direction], point: Point | None = None) -> np.ndarray:
        return np.transpose([self.column_at(point or {}, tangent) for tangent in tangents])


@dataclasses.dataclass(frozen=True)
class Derivative:
    """A derivative in the ``best`` precision in which it runs, and in the user's ``native`` one.

    One that was given as a value is not ``movable`` to other points.
    """

    best: Jacobian
    native: Jacobian
    movable: bool = True


def require_repeatable(name: str, checked: CheckedFunction, first: Leaves, second: Leaves) -> None:
    """Raise a ``Defect`` if two calls differ by more than a sum in another order could."""
    if not checked.repeatable:
        return
    pairs = zip(first, second, strict=True)
    change = max(np.abs(np.nan_to_num(a - b)).max() for a, b in pairs)
    size = max(np.abs(np.nan_to_num(leaf)).max() for leaf in first)
    share = max(1e-4, 4 * epsilon(checked.native_dtype))
    # At a stationary point the gradient is all rounding, so it is also measured against f.
    farthest = max(tangent.unit for tangent in checked.tangents)
    moves_f = change * farthest > 100 * epsilon(checked.native_dtype) * max(checked.sizes)
    if change > share * size and moves_f:
        reason = (
            f"{TITLES[name]} changes by {change:.3g} when it is computed again, though f does "
            "not, as when a buffer is never zeroed"
        )
        raise Defect(name, "unrepeatable", reason)
