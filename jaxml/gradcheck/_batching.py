"""A rule under ``vmap``: each lane of a batch must get what it gets alone."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxml.gradcheck._autodiff import (
    Arrays,
    Missing,
    Mode,
    cast_like,
    is_unsupported,
    original_error,
)
from jaxml.gradcheck._directions import combine, project, random_factors
from jaxml.gradcheck._evidence import Evidence
from jaxml.gradcheck._jacobians import TITLES, Defect
from jaxml.gradcheck._layout import Leaves, epsilon, narrowest
from jaxml.gradcheck._programs import Runner, first_line
from jaxml.gradcheck._rules import product_tolerance, rounding_share, worst_gap

_LANES = 3
# The lanes after the first move the parameters by up to this share.
_LANE_SPREAD = 0.05


class _Batching(NamedTuple):
    """One way to combine ``vmap`` with a derivative. A batching rule can be wrong in any one.

    Attributes:
        title: It in words.
        leaves: The leaves of the parameters that differ between lanes.
        has_own_seeds: Whether each lane has its own seed.
        axis: Where the lanes lie in each array.
        is_inside: Whether it is the derivative of ``vmap(f)``, and not ``vmap`` of the derivative.
    """

    title: str
    leaves: Sequence[int]
    has_own_seeds: bool
    axis: int = 0
    is_inside: bool = False


def check_vmap(mode: Mode, evidence: Evidence, rng: np.random.Generator) -> None:
    """Raise a ``Defect`` if a batch changes a lane, or ``Missing`` if JAX cannot make one."""
    checked = mode.checked
    seeds = mode.seeds(evidence.tangents)
    readers = mode.readers(evidence.tangents)
    points = [checked.inputs.values]
    points += [checked.nearby(_LANE_SPREAD, rng) for _ in range(_LANES - 1)]
    factors = random_factors(rng, (_LANES, len(seeds)))
    lane_seeds = [combine(seeds, each, mode.seed_layout) for each in factors]
    batchings = _batchings(mode)
    runner = _run(mode, batchings, points, lane_seeds)
    dtype = narrowest(runner.dtype, mode.dtype)

    for batching, (values, products) in zip(batchings, runner.first, strict=True):
        for lane in range(_LANES):
            point = {leaf: points[lane][leaf] for leaf in batching.leaves}
            seed = lane if batching.has_own_seeds else 0
            value, product = mode.apply(mode.best, point, lane_seeds[seed])

            alone = project(product, readers)
            in_batch = project(mode.decode([leaf[lane] for leaf in products]), readers)
            tolerance = product_tolerance(mode, evidence, factors[seed], alone, dtype)
            _require_same(mode, batching, "the derivative", in_batch, alone, tolerance)

            alone = project(value, checked.cotangents)
            in_batch = project(checked.read([leaf[lane] for leaf in values]), checked.cotangents)
            scale = np.abs(alone) + checked.sizes + evidence.variation[:, 0]
            tolerance = rounding_share(evidence, dtype) * scale + 64 * epsilon(dtype)
            _require_same(mode, batching, "the value", in_batch, alone, tolerance)


def _batchings(mode: Mode) -> list[_Batching]:
    inputs = mode.checked.inputs
    every_leaf = range(len(inputs.values))
    batchings = [
        _Batching(f"under vmap over {mode.seed_name}s", [], has_own_seeds=True),
        _Batching(f"under vmap over {inputs.name}", every_leaf, has_own_seeds=False),
        _Batching("under vmap over the last axis", every_leaf, has_own_seeds=True, axis=-1),
        _Batching("of vmap(f)", every_leaf, has_own_seeds=True, is_inside=True),
    ]
    if len(every_leaf) > 1:
        for leaf in (every_leaf[0], every_leaf[-1]):
            title = f"under vmap over {inputs.name}{inputs.paths[leaf]} alone"
            batchings.append(_Batching(title, [leaf], has_own_seeds=False))
    return batchings


def _run(
    mode: Mode, batchings: list[_Batching], points: list[Leaves], seeds: list[Leaves]
) -> Runner:
    """One program, whose result holds the values and the products from every batching."""
    if not mode.is_traceable:
        raise Missing("it cannot be traced")

    def every_batching(leaves: Arrays, lanes: Arrays, seeds: Arrays) -> list[tuple[Arrays, Arrays]]:
        lanes = cast_like(lanes, leaves)
        return [_apply(mode, batching, leaves, lanes, seeds) for batching in batchings]

    checked = mode.checked
    stacked_points = _stack([checked.inputs.join(point) for point in points])
    stacked_seeds = _stack([mode.encode(seed) for seed in seeds])
    program = checked.program(every_batching, stacked_points, stacked_seeds)
    try:
        program.require_trace()
        return program.best(checked.is_wide)
    except Exception as error:
        message = first_line(original_error(error))
        if is_unsupported(error):
            raise Missing(message) from error
        reason = f"{TITLES[mode.name]} under vmap raises {message}"
        raise Defect(mode.name, "vmap", reason) from error


def _apply(
    mode: Mode, batching: _Batching, leaves: Arrays, lanes: Arrays, seeds: Arrays
) -> tuple[Arrays, Arrays]:
    f = mode.checked.flat
    if batching.is_inside:
        return mode.differentiate(jax.vmap(f), lanes, seeds)

    arguments = list(leaves)
    axes: list[int | None] = [None] * len(leaves)
    for leaf in batching.leaves:
        arguments[leaf] = jnp.moveaxis(lanes[leaf], 0, batching.axis)
        axes[leaf] = batching.axis

    derivative = functools.partial(mode.differentiate, f)
    if batching.has_own_seeds:
        moved: Arrays = [jnp.moveaxis(seed, 0, batching.axis) for seed in seeds]
        return jax.vmap(derivative, (axes, batching.axis))(arguments, moved)
    shared: Arrays = [jnp.asarray(seed)[0] for seed in seeds]
    return jax.vmap(derivative, (axes, None))(arguments, shared)


def _stack(lanes: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.stack(leaves) for leaves in zip(*lanes, strict=True)]


def _require_same(
    mode: Mode,
    batching: _Batching,
    quantity: str,
    in_batch: np.ndarray,
    alone: np.ndarray,
    tolerance: np.ndarray,
) -> None:
    worst = worst_gap(in_batch, alone, tolerance)
    if worst is not None:
        reason = (
            f"{TITLES[mode.name]} {batching.title} gives a lane {quantity} {in_batch[worst]:.7g}, "
            f"but alone that lane gets {alone[worst]:.7g}"
        )
        raise Defect(mode.name, "vmap", reason)
