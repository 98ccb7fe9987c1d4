"""What a custom rule can get wrong while its Jacobian is right.

Each check raises a ``Defect``. They compare a mode of autodiff with itself or with ``f``, so they
also hold where differences cannot tell.
"""

import jax
import numpy as np

from jaxml.gradcheck._autodiff import Arrays, Missing, Mode, cast_like, is_unsupported
from jaxml.gradcheck._directions import combine, project, random_factors, typical_size
from jaxml.gradcheck._evidence import Evidence, relative_rounding
from jaxml.gradcheck._jacobians import TITLES, Defect
from jaxml.gradcheck._layout import Leaves, epsilon, narrowest
from jaxml.gradcheck._programs import Point, first_line

# The sizes of the seeds. Rules clip large ones and drop small ones, but 16 bits hold neither, and
# a solver with an absolute tolerance is right to drop a tiny one.
_ORDINARY_SIZES = (1.0, 7.3, 0.11)
_LARGE_SIZE = 3.1e6
_TINY_SIZE = 2.3e-9
# Two runs of a solver may stop a step apart, which changes this share of the result.
_SOLVER_SHARE = 0.01
# Under vmap, the lanes after the first move the parameters by up to this share.
_LANE_SPREAD = 0.05
_LANES = 3


def check_value(mode: Mode, evidence: Evidence) -> None:
    """The value that comes with a derivative must be ``f``'s."""
    checked = mode.checked
    share = relative_rounding(epsilon(mode.native_dtype))
    if evidence.iterates:
        share = max(share, 1e-3)
    # In the user's precision, another formula may differ by much, but not by everything.
    for runner, allowed in ((mode.best, share), (mode.eager, max(share, 0.1))):
        found = project(checked.read(runner.first[0]), checked.cotangents)
        expected = project(checked.value, checked.cotangents)
        native = project(checked.native_value, checked.cotangents)
        tolerance = allowed * (np.array(checked.sizes) + evidence.variation[:, 0])
        tolerance += 8 * np.abs(native - expected) + 64 * epsilon(runner.dtype)
        worst = _worst(found, expected, tolerance)
        if worst is not None:
            reason = (
                f"under {TITLES[mode.name]} the value is {found[worst]:.7g} in {runner.dtype}, "
                f"but f gives {expected[worst]:.7g}: a forward rule does not compute f"
            )
            raise Defect(mode.name, "value", reason)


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
            tolerance = _tolerance(mode, evidence, factors, expected, mode.dtype)
            worst = _worst(found, expected, tolerance)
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


def check_vmap(mode: Mode, evidence: Evidence, rng: np.random.Generator) -> None:
    """Each lane of a batch must get the derivative that it gets alone. May raise ``Missing``."""
    checked = mode.checked
    seeds = mode.seeds(evidence.tangents)
    readers = mode.readers(evidence.tangents)
    points = [dict(enumerate(checked.inputs.values))]
    points += [_another_point(mode, rng) for _ in range(_LANES - 1)]
    factors = random_factors(rng, (_LANES, len(seeds)))
    lane_seeds = [combine(seeds, each, mode.seed_layout) for each in factors]
    results, dtype = _run_batched(mode, points, lane_seeds)

    for batching, (values, products) in results.items():
        for lane in range(_LANES):
            point = points[0] if batching == "seeds" else points[lane]
            value, product = mode.apply(mode.best, point, lane_seeds[lane])
            expected = project(product, readers)
            found = project(mode.decode([leaf[lane] for leaf in products]), readers)
            tolerance = _tolerance(mode, evidence, factors[lane], expected, dtype)
            _require_same_lane(mode, batching, found, expected, tolerance)

            expected = project(value, checked.cotangents)
            found = project(checked.read([leaf[lane] for leaf in values]), checked.cotangents)
            scale = np.abs(expected) + checked.sizes + evidence.variation[:, 0]
            tolerance = _share(evidence, dtype) * scale + 64 * epsilon(dtype)
            _require_same_lane(mode, batching, found, expected, tolerance, "the value ")


def _require_same_lane(
    mode: Mode,
    batching: str,
    found: np.ndarray,
    expected: np.ndarray,
    tolerance: np.ndarray,
    what: str = "",
) -> None:
    worst = _worst(found, expected, tolerance)
    if worst is None:
        return
    how = {
        "seeds": f"under vmap over {mode.seed_name}s",
        "outside": "under vmap",
        "inside": "of vmap(f)",
    }
    reason = (
        f"{TITLES[mode.name]} {how[batching]} gives a lane {what}{found[worst]:.7g}, but alone "
        f"that lane gets {expected[worst]:.7g}"
    )
    raise Defect(mode.name, "vmap", reason)


def _another_point(mode: Mode, rng: np.random.Generator) -> Point:
    """A point nearby. Entries that are 0 move too, or lanes at the origin would all be alike."""
    inputs = mode.checked.inputs
    point = dict(mode.checked.jittered(_LANE_SPREAD, rng))
    for leaf, value in enumerate(inputs.values):
        # A power of two is exact in every dtype.
        offset = 2.0 ** np.floor(np.log2(_LANE_SPREAD * typical_size(value)) - rng.integers(3))
        point[leaf] = np.where(value == 0, offset, point[leaf])
    return point


def _run_batched(
    mode: Mode, points: list[dict[int, np.ndarray]] | list[Point], seeds: list[Leaves]
) -> tuple[dict[str, tuple[list[np.ndarray], list[np.ndarray]]], np.dtype]:
    """The values and products from each way to combine vmap with the mode, and their dtype."""
    checked = mode.checked
    f = checked.flat

    def derivative(leaves: Arrays, seed: Arrays) -> tuple[Arrays, Arrays]:
        return mode.differentiate(f, leaves, seed)

    def batched_f(leaves: Arrays, lanes: Arrays) -> Arrays:
        return jax.vmap(f)(cast_like(lanes, leaves))

    def batched(leaves: Arrays, lanes: Arrays, seeds: Arrays) -> dict[str, tuple[Arrays, Arrays]]:
        lanes = cast_like(lanes, leaves)
        return {
            "seeds": jax.vmap(derivative, in_axes=(None, 0))(leaves, seeds),
            "outside": jax.vmap(derivative)(lanes, seeds),
            "inside": mode.differentiate(jax.vmap(f), lanes, seeds),
        }

    lanes = _stack([checked.inputs.join(list(point.values())) for point in points])
    if not mode.is_traceable:
        raise Missing("it cannot be traced")
    plain = checked.program(batched_f, lanes)
    if plain.jaxpr is None:
        raise Missing(plain.trace_error)

    program = checked.program(batched, lanes, _stack([mode.encode(seed) for seed in seeds]))
    try:
        if program.jaxpr is None:
            program.trace()
        runner = (program.wide if checked.is_wide else None) or program.compiled
    except Exception as error:
        if is_unsupported(error):
            raise Missing(first_line(error)) from error
        reason = f"{TITLES[mode.name]} under vmap raises {first_line(error)}"
        raise Defect(mode.name, "vmap", reason) from error
    return runner.first, narrowest(runner.dtype, mode.dtype)


def _stack(lanes: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.stack(leaves) for leaves in zip(*lanes, strict=True)]


def _seed_sizes(mode: Mode, evidence: Evidence) -> list[float]:
    sizes = list(_ORDINARY_SIZES)
    if epsilon(mode.dtype) > epsilon(np.float32):
        return sizes
    sizes.append(_LARGE_SIZE)
    if not (evidence.iterates or mode.has_foreign_code):
        sizes.append(_TINY_SIZE)
    return sizes


def _share(evidence: Evidence, dtype: np.dtype) -> float:
    """How far two correct ways to one result may differ, as a share of its largest entry."""
    rounding = 10 * relative_rounding(epsilon(dtype))
    return max(rounding, _SOLVER_SHARE) if evidence.iterates else rounding


def _tolerance(
    mode: Mode, evidence: Evidence, factors: np.ndarray, expected: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    """For each reader, how far the product with a combination of seeds may be off."""
    slack = mode.by_seed(evidence.slack(mode.name) + evidence.slopes.hidden)
    terms = mode.by_seed(np.abs(evidence.values[mode.name]))
    share = _share(evidence, dtype)
    # The errors of the seeds are independent, so they add in squares.
    tolerance = 2 * np.sqrt(factors**2 @ (slack + share * terms) ** 2)
    tolerance += share * np.abs(np.nan_to_num(expected))
    largest = np.abs(np.nan_to_num(expected)).max()
    tolerance += (_SOLVER_SHARE if evidence.iterates else 16 * epsilon(dtype)) * largest
    # At a kink, rounding decides which side's slope comes out.
    return np.where(mode.by_seed(evidence.kinks).any(axis=0), np.inf, tolerance)


def _worst(found: np.ndarray, expected: np.ndarray, tolerance: np.ndarray) -> int | None:
    """The place of the largest gap beyond the tolerance. Only finite expectations count."""
    gap = np.nan_to_num(np.abs(found - expected), nan=np.inf, posinf=np.inf)
    is_beyond = np.isfinite(expected) & (gap > tolerance)
    if not is_beyond.any():
        return None
    return int(np.where(is_beyond, gap, 0).argmax())
