"""From rows, or a factor of their covariance, to a fit."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.fit import Fit, Status, nan_where, status_of
from jaxml.core.implicit import differentiable
from jaxml.core.inputs import Data
from jaxml.core.lanes import lane_by_lane
from jaxml.core.linalg import or_one
from jaxml.core.rows import Rows
from jaxml.models.pca import _derivative, _spectrum
from jaxml.models.pca._params import Params
from jaxml.models.pca._spectrum import Spectrum


class _Answer(NamedTuple):
    """The parts of a fit that have derivatives. ``shares`` are of the total variance."""

    params: Params
    loss: Array
    shares: Array


def solve(
    data: Data,
    valid: Array,
    k: int,
    retain: Array | None,
    whiten: bool,
    ddof: Array,
    fallback: bool,
) -> Fit[Params]:
    """Without the ``fallback``, a fit that needs it ends as ``STALLED``."""
    frozen, retain, frozen_ddof = lax.stop_gradient((data, retain, ddof))
    rows = Rows.of(frozen).shifted()
    found, resolution = _spectrum.by_products(rows)
    resolved = _spectrum.is_resolved(found.values, _count(found.values, retain, k), resolution)
    if fallback:
        found = lane_by_lane(valid & ~resolved, _spectrum.by_factor, found, rows)
        status = status_of(valid)
    else:
        status = status_of(valid, jnp.where(resolved, Status.CONVERGED, Status.STALLED))
    count = _count(found.values, retain, k)

    def rebuild(solution: tuple[Spectrum, Array], inputs: tuple[Data, Array]) -> _Answer:
        found, count = solution
        data, ddof = inputs
        kept, total = _derivative.rebuild(found, Rows.of(data), count, k)
        params = _as_params(kept, data.weights.sum(), ddof, whiten)
        return _Answer(params, total - kept.values.sum(), kept.values / total)

    answer = _answer(found, count, k, frozen.weights.sum(), frozen_ddof, whiten)
    answer = differentiable(rebuild, nan_where(~valid, answer), valid, (found, count), (data, ddof))
    return _as_fit(answer, count, status)


def needs_fallback(fit: Fit[Params]) -> Array:
    """Whether the products left a variance that matters unresolved."""
    return checks.on_host(fit.status) == Status.STALLED


def solve_factor(
    factor: Array,
    mean: Array,
    weight: Array,
    k: int,
    retain: Array | None,
    whiten: bool,
    ddof: Array,
) -> Fit[Params]:
    """The fit of rows of this total ``weight``, whose covariance is ``factor.T @ factor``."""
    height, columns = factor.shape
    if height < columns:
        found, resolution = _spectrum.by_products_of_factor(factor, mean)
        resolved = _spectrum.is_resolved(found.values, _count(found.values, retain, k), resolution)
        found = lane_by_lane(~resolved, _spectrum.of_factor, found, factor, mean)
    else:
        found = _spectrum.of_factor(factor, mean)
    count = _count(found.values, retain, k)
    return _as_fit(_answer(found, count, k, weight, ddof, whiten), count, status_of(True))


def _count(values: Array, retain: Array | None, k: int) -> Array:
    """How many components to keep."""
    if retain is None:
        return jnp.int32(k)
    # Each tail is summed from its small end, so that it is exact.
    tails = jnp.cumsum(values[::-1])[::-1]
    needed = tails > (1 - retain) * tails[0]
    return jnp.clip(jnp.sum(needed, dtype=jnp.int32), 1, k)


def _answer(
    found: Spectrum, count: Array, k: int, weight: Array, ddof: Array, whiten: bool
) -> _Answer:
    is_kept = jnp.arange(len(found.values)) < count
    kept = Spectrum(
        values=jnp.where(is_kept, found.values, 0)[:k],
        vectors=jnp.where(is_kept[:, None], found.vectors, 0)[:k],
        mean=found.mean,
    )
    return _Answer(
        params=_as_params(kept, weight, ddof, whiten),
        loss=jnp.where(is_kept, 0, found.values).sum(),
        shares=kept.values / or_one(found.values.sum()),
    )


def _as_params(kept: Spectrum, weight: Array, ddof: Array, whiten: bool) -> Params:
    bessel_correction = weight / (weight - ddof)
    return Params(kept.vectors, kept.mean, kept.values * bessel_correction, whiten)


def _as_fit(answer: _Answer, count: Array, status: Array) -> Fit[Params]:
    info = {"explained_variance_ratio": answer.shares, "n_components": count}
    return Fit(answer.params, answer.loss, jnp.int32(1), status, info)
