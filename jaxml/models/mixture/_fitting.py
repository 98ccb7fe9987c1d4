"""From the restarts and EM to a fit, and what is said of one."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.fit import Fit, Status, failed, nan_where, params_of, worse_if
from jaxml.core.implicit import differentiable
from jaxml.core.inputs import Data
from jaxml.core.padding import same_route_up_to
from jaxml.core.rows import Rows
from jaxml.core.types import PyTree
from jaxml.models._restarts import most_unsampled_rows
from jaxml.models.kmeans._settings import Limits, count_check
from jaxml.models.mixture import _derivative, _em, _gaussians
from jaxml.models.mixture._gaussians import Gaussians, Params


def solve(
    data: Data,
    valid: Array,
    start: PyTree,
    lam: Array,
    added_variance: Array,
    limits: Limits,
    settings: _em.Settings,
) -> Fit[Params]:
    """``start`` is a key, or parameters if there are no restarts."""
    frozen, frozen_lam, added, limits = lax.stop_gradient((data, lam, added_variance, limits))
    rows = Rows.of(frozen).shifted()
    problem = _em.Problem.of(rows, frozen_lam, added, checks.opaque(limits), valid, settings.k)
    if settings.restarts:
        first, _ = _em.best_start(rows, start, problem, settings)
    else:
        given = lax.stop_gradient(start)
        proportions = jnp.where(problem.active, given.proportions, 0)
        in_use = dataclasses.replace(given, proportions=proportions)
        first = _em.Estimate(in_use, jnp.zeros_like(problem.active))
    end = _em.climb(rows, first, problem)
    found, collapsed = _in_order(end.state.assessed) if settings.restarts else end.state.assessed

    status = worse_if(collapsed.any(), Status.STALLED, end.status)
    answer = nan_where(failed(status), (found, end.state.loss))
    at_minimum = (status == Status.CONVERGED) & (added == 0)
    params, value = differentiable(_derivative.rebuild, answer, at_minimum, found, (data, lam))
    return Fit(params, value, end.n_iter, status, {"collapsed": collapsed})


def _in_order(estimate: _em.Estimate) -> _em.Estimate:
    """By the first column's means, with the unused components last."""
    params, collapsed = estimate
    order = jnp.argsort(jnp.where(params.proportions > 0, params.means[:, 0], jnp.inf))
    covariances = params.covariances if params.covariance == "tied" else params.covariances[order]
    sorted_params = Params(
        params.proportions[order], params.means[order], covariances, params.covariance
    )
    return _em.Estimate(sorted_params, collapsed[order])


def fit_checks(
    data: Data, start: PyTree, limits: Limits, settings: _em.Settings, **_: PyTree
) -> list[checks.Check]:
    """The conditions on a fit, beyond those of any table."""
    found = [count_check(limits.n_active, settings.k)]
    if not settings.restarts:
        heights = _gaussians.diagonals(Gaussians.of(start).whiteners).min(axis=1)
        remedy = "it must be positive definite"
        found += [
            checks.non_negative("init.proportions", start.proportions, "component"),
            checks.finite("init.means", start.means),
            checks.Check(
                "the root of init's covariance", heights, heights > 0, remedy, "component"
            ),
        ]
    return found


def most_rows(shape: tuple[int, int], k: int | None, init: PyTree, **_: PyTree) -> int | None:
    """Padding must not bring on the sample."""
    rows, columns = shape
    if k is None or params_of(init) is not None:
        return None
    return same_route_up_to(rows, most_unsampled_rows(_em.sample_size(k, columns)))


def caveat(fit: Fit[Params], data: Data, **_: PyTree) -> str:
    """The warning of a collapse."""
    collapsed = np.flatnonzero(checks.concrete(fit.info["collapsed"]))
    if not collapsed.size or failed(checks.concrete(fit.status)):
        return ""
    return (
        f"components {collapsed[:10].tolist()} have collapsed: each has no rows, or no spread in "
        "some direction, so the density there is arbitrary. Raise lam, lower k or use a simpler "
        "covariance, and drop any column that is constant or repeats others"
    )
