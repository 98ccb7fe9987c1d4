"""Value iteration: the exact Q of a known world."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.fit import Fit
from jaxml.core.linalg import max_norm
from jaxml.core.loop import Progress, iterate
from jaxml.models.q_learning._rule import Params, as_fit, from_0_to_1, state_value, td_target
from jaxml.models.q_learning._worlds import World


class _Estimate(NamedTuple):
    """Q, and the most that the last backup moved an entry."""

    q: Array
    move: Array


def option_checks(gamma: Array, tol: Array, max_iter: Array) -> list[checks.Check]:
    """The conditions on the options."""
    return [
        from_0_to_1("gamma", gamma),
        checks.non_negative("tol", tol),
        checks.non_negative("max_iter", max_iter),
    ]


def solve(env: World, gamma: Array, tol: Array, max_iter: Array) -> Fit[Params]:
    """Repeat the Bellman backup from zeros."""
    inputs = (env.reward, env.probability, gamma)
    env, gamma, tol, max_iter = lax.stop_gradient((env, gamma, tol, max_iter))

    def with_illegal_marked(q: Array) -> Array:
        # Inside the loop they are 0, so that the change in Q is finite.
        return jnp.where(env.legal, q, -jnp.inf)

    def back_up(old: _Estimate, _: Array) -> tuple[_Estimate, Progress]:
        next_values = state_value(with_illegal_marked(old.q))[env.next_state]
        targets = td_target(gamma, env.reward, next_values, env.done)
        q = jnp.sum(env.probability * targets, axis=2)
        move = max_norm(q - old.q)
        return _Estimate(q, move), Progress(move, tol * max_norm(q))

    dtype = env.reward.dtype
    start = _Estimate(jnp.zeros(env.legal.shape, dtype), jnp.zeros((), dtype))
    valid = checks.passes(option_checks(gamma, tol, max_iter))
    end = iterate(back_up, start, max_iter, valid)
    return as_fit(
        Params(with_illegal_marked(end.state.q), gamma),
        env.legal,
        loss=end.state.move,
        n_iter=end.n_iter,
        status=end.status,
        info={},
        inputs=inputs,
    )
