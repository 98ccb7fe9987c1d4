"""Gathering the evidence: the differences, and every derivative along the same directions."""

import dataclasses
import itertools

import numpy as np

from jaxml.gradcheck._differences import Slope, extrapolated
from jaxml.gradcheck._directions import Direction, entry
from jaxml.gradcheck._evidence import Evidence
from jaxml.gradcheck._function import CheckedFunction
from jaxml.gradcheck._jacobians import Derivative, Jacobian
from jaxml.gradcheck._layout import Leaves, epsilon

# The number of points at which rounding is measured.
_JITTERS = 3


def gather(
    checked: CheckedFunction,
    derivatives: dict[str, Derivative],
    iterates: bool,
    rng: np.random.Generator,
) -> Evidence:
    """The evidence along the usual tangents, and at the entries that most need a look."""
    slopes: list[list[Slope]] = []

    def evidence_along(tangents: list[Direction]) -> Evidence:
        slopes.extend(map(checked.slopes, tangents[len(slopes) :]))
        return Evidence(
            tangents,
            stack_slopes(slopes),
            {name: each.best.values(tangents) for name, each in derivatives.items()},
            {name: each.best.dtype for name, each in derivatives.items()},
            {name: each.native.values(tangents) for name, each in derivatives.items()},
            {name: each.native.dtype for name, each in derivatives.items()},
            _rounding(checked, derivatives, tangents, rng),
            checked.dtype,
            iterates,
        )

    evidence = evidence_along(checked.tangents + _disputed_entries(checked, derivatives))
    evidence = _allowing_for_saturation(checked, evidence)
    for name, derivative in derivatives.items():
        wrong = evidence.refuted(name)
        if wrong.any() and not (wrong & evidence.are_entries).any():
            row, column = largest(np.where(wrong, evidence.gap(name), 0))
            step = np.asarray(evidence.slopes.step)[row, column]
            culprit = _bisect(checked, derivative.best, evidence.tangents[column], row, step)
            return _allowing_for_saturation(checked, evidence_along([*evidence.tangents, culprit]))
    return evidence


def stack_slopes(slopes: list[list[Slope]]) -> Slope:
    """Slopes by tangent and cotangent, as one with fields of shape ``(cotangents, tangents)``."""
    stacked = Slope(*np.array(slopes).T)
    return stacked._replace(kink=stacked.kink != 0, rough=stacked.rough != 0)


def largest(values: np.ndarray) -> tuple[int, int]:
    """The row and column of the largest entry."""
    row, column = np.unravel_index(np.nan_to_num(values).argmax(), values.shape)
    return int(row), int(column)


def _allowing_for_saturation(checked: CheckedFunction, evidence: Evidence) -> Evidence:
    """The evidence, with no proof drawn from a gap that is the rounding of f's slopes nearby.

    Where a loss is saturated, a correct ``p - y`` is 0 while a careful ``f`` still has a slope.
    """
    rounding = 64 * epsilon(evidence.dtype)
    refuted = [evidence.refuted(name) & (evidence.gap(name) < rounding) for name in evidence.values]
    is_tiny = np.any(refuted, axis=0)
    if not is_tiny.any():
        return evidence
    changes = checked.change_to_origin()
    for column in np.flatnonzero(is_tiny.any(axis=0)):
        tangent = evidence.tangents[column]
        changes = np.maximum(changes, checked.steepest_secants(tangent, 1) * tangent.unit)
    hidden = np.where(is_tiny, rounding * changes[:, None] / evidence.units, 0)
    hidden = np.maximum(hidden, evidence.slopes.hidden)
    slopes = evidence.slopes._replace(hidden=hidden)  # type: ignore[arg-type]
    return dataclasses.replace(evidence, slopes=slopes)


def _rounding(
    checked: CheckedFunction,
    derivatives: dict[str, Derivative],
    tangents: list[Direction],
    rng: np.random.Generator,
) -> np.ndarray | None:
    """How far the user's precision moves the derivatives, at each of a few points nearby."""
    movable = [each for each in derivatives.values() if each.movable]
    # Forward mode costs a call for each tangent, so it is measured only if nothing else can be.
    measured = [each for each in movable if each.best.rows] or movable
    if not measured:
        return None
    samples = []
    for _ in range(_JITTERS):
        point = checked.jittered(4 * epsilon(checked.native_dtype), rng)
        errors = []
        for derivative in measured:
            # With more digits to hand, the change that the jitter really causes can be left out.
            is_finer = derivative.best.dtype != derivative.native.dtype
            truth = derivative.best.values(tangents, point if is_finer else None)
            error = np.abs(derivative.native.values(tangents, point) - truth)
            error[np.isnan(error)] = np.inf
            errors.append(np.where(np.isfinite(truth), error, 0))  # It may have left the domain.
        samples.append(np.max(errors, axis=0))
    return np.array(samples)


def _disputed_entries(
    checked: CheckedFunction, derivatives: dict[str, Derivative]
) -> list[Direction]:
    """In each leaf that is seen by directions, where whole gradients differ most.

    One wrong entry in a million hardly moves a random direction, but it stands out here.
    """
    whole = [each for each in derivatives.values() if each.best.rows]
    pairs = [(a.best, b.best, 1e-6) for a, b in itertools.combinations(whole, 2)]
    pairs += [(each.native, each.best, 1e-2) for each in whole]
    leaves = sorted({tangent.leaf for tangent in checked.tangents if not tangent.is_entry})
    places = set()
    for leaf, (first, second, share) in itertools.product(leaves, pairs):
        a = _matrix(first.rows or [], leaf)
        b = _matrix(second.rows or [], leaf)
        gaps = np.abs(a - b) - share * np.abs(b)
        if gaps.max() > share**2 * np.abs(b).max():
            places.add((leaf, largest(gaps)[1]))
    return [entry(checked.inputs, *place) for place in sorted(places)]


def _matrix(rows: list[Leaves], leaf: int) -> np.ndarray:
    return np.array([row[leaf].ravel() for row in rows])


def _bisect(
    checked: CheckedFunction, jacobian: Jacobian, tangent: Direction, row: int, step: float
) -> Direction:
    """Narrow a failed direction to one entry, by keeping the worse half."""

    def gap(part: Direction) -> float:
        slope = extrapolated(checked.curves(part)[row], step) / part.unit
        return abs(jacobian.values([part])[row, 0] - slope)

    while not tangent.is_entry:
        tangent = max(tangent.halves(), key=gap)
    return entry(checked.inputs, tangent.leaf, tangent.first)
