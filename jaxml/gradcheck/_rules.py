"""What a custom rule can get wrong while its Jacobian is right.

Each check raises a ``Defect``. They compare a mode of autodiff with itself or with ``f``, so they
also hold where differences cannot tell.
"""

import math

import numpy as np

from jaxml.gradcheck._autodiff import Mode
from jaxml.gradcheck._directions import combine, project, random_factors, typical_size
from jaxml.gradcheck._evidence import Evidence, relative_rounding
from jaxml.gradcheck._jacobians import TITLES, Defect
from jaxml.gradcheck._layout import Leaves, epsilon, is_below_float32

# The sizes of the seeds. Rules clip large ones and drop small ones, but 16 bits hold neither, and
# a solver with an absolute tolerance is right to drop a tiny one.
_ORDINARY_SIZES = (1.0, 7.3, 0.11, 0.0)
_LARGE_SIZE = 3.1e6
_TINY_SIZE = 2.3e-9
# Two runs of a solver may stop a step apart, which changes this share of the result.
_SOLVER_SHARE = 0.01
# A seed that overflows or underflows takes more than this share of the result with it.
_TOTAL_SHARE = 0.25


def check_value(mode: Mode, evidence: Evidence) -> None:
    """The value that comes with a derivative must be ``f``'s, entry by entry."""
    checked = mode.checked
    expected = _flatten(checked.value)
    native = _flatten(checked.native_value)
    share = relative_rounding(epsilon(mode.native_dtype))
    if evidence.iterates:
        share = max(share, 1e-3)
    # An entry may be small because its terms cancel, so its neighbours also give it a scale.
    scale = np.abs(expected) + _flatten(_scales(mode, evidence))
    rounding = 8 * np.abs(native - expected)

    # In the user's precision, another formula may differ by much, but not by everything.
    for runner, allowed in ((mode.best, share), (mode.eager, max(share, 0.1))):
        found = _flatten(checked.read(runner.first[0]))
        # A saturated entry is the difference of terms that cannot be seen, taken to be near 1.
        tolerance = allowed * scale + rounding + 64 * epsilon(runner.dtype)
        worst = worst_gap(found, expected, tolerance)
        if worst is not None:
            reason = (
                f"under {TITLES[mode.name]} the value is {found[worst]:.7g} in {runner.dtype}, "
                f"but f gives {expected[worst]:.7g}: a forward rule does not compute f"
            )
            raise Defect(mode.name, "value", reason)


def _scales(mode: Mode, evidence: Evidence) -> Leaves:
    """For each entry of the result, its leaf's usual size plus its change over a unit step."""
    checked = mode.checked
    scales = [np.zeros(value.shape) for value in checked.value]
    for cotangent, variation in zip(checked.cotangents, evidence.variation[:, 0], strict=True):
        # The changes of the entries in a mix add in squares.
        scales[cotangent.leaf].reshape(-1)[cotangent.span] += variation / cotangent.length
    for scale, value in zip(scales, checked.value, strict=True):
        if value.any():
            scale += typical_size(value)
    return scales


def _flatten(leaves: Leaves) -> np.ndarray:
    return np.concatenate([leaf.ravel() for leaf in leaves])


def check_linearity(mode: Mode, evidence: Evidence, rng: np.random.Generator) -> None:
    """A derivative must be linear in its seed, of whatever signs and size."""
    seeds = mode.seeds(evidence.tangents)
    readers = mode.readers(evidence.tangents)
    jacobian = mode.by_seed(evidence.values[mode.name])
    for size in _seed_sizes(mode, evidence):
        pattern = size * random_factors(rng, len(seeds))
        for factors in (pattern, -pattern):
            _, product = mode.apply(mode.best, {}, combine(seeds, factors, mode.seed_layout))
            found = project(product, readers)
            expected = factors @ jacobian
            tolerance = product_tolerance(mode, evidence, factors, expected, mode.dtype)
            worst = worst_gap(found, expected, tolerance)
            if worst is None:
                continue
            if len(seeds) == 1:
                seed = f"a {mode.seed_name} of {factors[0]:.3g}"
            else:
                seed = f"a {mode.seed_name} with entries of either sign and size {size:g}"
            reason = (
                f"{TITLES[mode.name]} is not linear in its {mode.seed_name}: for {seed} it gives "
                f"{found[worst]:.7g} where {expected[worst]:.7g} is due, so a rule ignores, clips "
                f"or misreads its {mode.seed_name}"
            )
            raise Defect(mode.name, "nonlinear", reason)


def check_range(mode: Mode, evidence: Evidence, rng: np.random.Generator) -> None:
    """A rule that computes in fewer bits than ``f`` must still carry large and tiny seeds.

    The float64 form makes every cast exact, so only the user's own precision can show this.
    """
    if is_below_float32(mode.checked.native_dtype) or not is_below_float32(mode.native_dtype):
        return
    seeds = mode.seeds(evidence.tangents)
    factors = random_factors(rng, len(seeds))

    def product(size: float) -> np.ndarray:
        seed = combine(seeds, size * factors, mode.seed_layout)
        return _flatten(mode.apply(mode.eager, {}, seed)[1])

    ordinary = product(1)
    for size in _extreme_sizes(mode, evidence):
        # A power of two changes no rounding.
        size = 2.0 ** round(math.log2(size))
        found = product(size)
        expected = size * ordinary
        underflow = 1e6 * np.finfo(np.float32).tiny
        tolerance = _TOTAL_SHARE * np.abs(expected).max() + underflow
        worst = worst_gap(found, expected, tolerance)
        if worst is not None:
            reason = (
                f"{TITLES[mode.name]} gives {found[worst]:.7g} where {expected[worst]:.7g} is due "
                f"for a {mode.seed_name} of size {size:.1g}: a rule holds it in "
                f"{mode.native_dtype}, which lacks the range of f's {mode.checked.native_dtype}"
            )
            raise Defect(mode.name, "nonlinear", reason)


def _seed_sizes(mode: Mode, evidence: Evidence) -> list[float]:
    if is_below_float32(mode.dtype):
        return list(_ORDINARY_SIZES)
    return [*_ORDINARY_SIZES, *_extreme_sizes(mode, evidence)]


def _extreme_sizes(mode: Mode, evidence: Evidence) -> list[float]:
    if evidence.iterates or mode.has_foreign_code:
        return [_LARGE_SIZE]
    return [_LARGE_SIZE, _TINY_SIZE]


def rounding_share(evidence: Evidence, dtype: np.dtype) -> float:
    """How far two correct ways to one result may differ, as a share of its largest entry."""
    rounding = 10 * relative_rounding(epsilon(dtype))
    return max(rounding, _SOLVER_SHARE) if evidence.iterates else rounding


def product_tolerance(
    mode: Mode, evidence: Evidence, factors: np.ndarray, expected: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    """For each reader, how far the product with a combination of seeds may be off."""
    slack = mode.by_seed(evidence.slack(mode.name) + evidence.slopes.hidden)
    terms = mode.by_seed(np.abs(evidence.values[mode.name]))
    share = rounding_share(evidence, dtype)
    # The errors of the seeds are independent, so they add in squares.
    tolerance = 2 * np.sqrt(factors**2 @ (slack + share * terms) ** 2)
    tolerance += share * np.abs(np.nan_to_num(expected))
    largest = np.abs(np.nan_to_num(expected)).max()
    share_of_largest = _SOLVER_SHARE if evidence.iterates else 16 * epsilon(dtype)
    tolerance += share_of_largest * largest
    # At a kink, rounding decides which side's slope comes out.
    return np.where(mode.by_seed(evidence.kinks).any(axis=0), np.inf, tolerance)


def worst_gap(found: np.ndarray, expected: np.ndarray, tolerance: np.ndarray) -> int | None:
    """The place of the largest gap beyond the tolerance. Only finite expectations count."""
    gap = np.nan_to_num(np.abs(found - expected), nan=np.inf, posinf=np.inf)
    is_beyond = np.isfinite(expected) & (gap > tolerance)
    if not is_beyond.any():
        return None
    return int(np.where(is_beyond, gap, 0).argmax())
