"""Q-learning: ``Q(s, a) <- (1 - alpha) Q(s, a) + alpha (r + gamma max Q(s', .))``.

:func:`train` learns by acting, :func:`fit` from a log, and :func:`value_iteration` is exact.

>>> import jax
>>> from jaxml.models import q_learning
>>> world = q_learning.grid_world(["S.G"], rewards={"G": 100})
>>> run = q_learning.train(world, key=jax.random.key(0), steps=500, gamma=0.9, alpha=1)
>>> print(q_learning.policy(run.params), q_learning.values(run.params))
[ 2  2 -1] [ 90. 100.   0.]
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.categories import is_category
from jaxml.core.fit import Fit, report
from jaxml.core.inputs import (
    as_count,
    as_key,
    as_numbers,
    as_option,
    cast,
    float_dtype,
    refuse_stacked,
)
from jaxml.core.linalg import epsilon, max_norm
from jaxml.core.loop import Progress, iterate
from jaxml.models.q_learning import _acting, _replay
from jaxml.models.q_learning._rule import Params, Rule, as_fit, share, target, worth
from jaxml.models.q_learning._worlds import (
    Environment,
    World,
    as_legal,
    from_outcomes,
    grid_world,
    world,
)

__all__ = [
    "STATIC_OPTIONS",
    "Environment",
    "Params",
    "World",
    "fit",
    "from_outcomes",
    "grid_world",
    "loss",
    "policy",
    "predict",
    "train",
    "value_iteration",
    "values",
    "world",
]

STATIC_OPTIONS = ("n_states", "n_actions")

_MOST_STEPS = 2_000_000_000


def train(
    env: World | Environment,
    *,
    key: Any,
    steps: int = 10_000,
    gamma: Any = 0.9,
    alpha: Any = None,
    decay: Any = None,
    epsilon: Any = None,
    temperature: Any = None,
    horizon: Any = 1000,
    init: Any = 0.0,
) -> Fit[Params]:
    """Act and learn for a number of steps. Everything but ``steps`` can be vmapped.

    ``params.q`` has shape ``(states, actions)``.

    Args:
        env: A :class:`World` of tables, or an :class:`Environment` of your own functions.
        key: Seeds the agent's choices and the world's.
        steps: Over all episodes.
        gamma: The discount, from 0 to 1.
        alpha, decay: The rate is ``alpha / (1 + visits)**decay``. ``alpha`` alone is a fixed rate,
            and 1 suits a deterministic world; ``decay=1`` is Mitchell's ``1 / (1 + visits)``. With
            neither, they are 1 and 0.6, which converges much sooner.
        epsilon: The chance of a random action; 0.1 by default. Ties are broken at random.
        temperature: Explore instead in proportion to ``exp(Q / temperature)``.
        horizon: An episode is cut short after this many steps, which does not count as an end.
        init: Q at the start: one number, a table or earlier parameters.

    Returns:
        A fit whose ``info`` has ``visits``, ``episodes`` and ``reward_history``, the mean for a
        step in each of up to 100 stretches. Its ``loss`` is that of the last stretch's steps.
    """
    if isinstance(env, Environment):
        env = dataclasses.replace(env, legal=as_legal(env.legal, env.n_states, env.n_actions))
    dtype = float_dtype(np.zeros(())) if isinstance(env, Environment) else _dtype_of(env)
    if epsilon is not None and temperature is not None:
        raise ValueError("epsilon and temperature are two ways to explore. Give one.")
    if (steps := as_count("steps", steps, 1)) > _MOST_STEPS:
        raise ValueError(f"steps is {steps:,}; the limit is {_MOST_STEPS:,}. Go on with init=.")
    rule = Rule.of(gamma, alpha, decay, init, env.legal.shape, dtype)
    conduct = _acting.Conduct(
        as_option("epsilon", 0.1 if epsilon is None else epsilon, dtype),
        None if temperature is None else as_option("temperature", temperature, dtype),
        as_option("horizon", horizon, dtype),
    )
    result = _acting.run(env, as_key(key), rule, conduct, steps)
    stray = result.info.pop("stray_state")

    def explain() -> None:
        remedy = f"states run from 0 to {len(env.legal) - 1}, and a first one needs a legal action"
        reached = checks.Check("a state that env gave", stray, jnp.isnan(stray), remedy)
        checks.explain([*rule.checks(), *conduct.checks(), reached])

    return report("q_learning.train", result, explain)


def fit(
    X: Any,
    *,
    n_states: int,
    n_actions: int,
    weights: Any = None,
    gamma: Any = 0.9,
    alpha: Any = None,
    decay: Any = None,
    max_iter: Any = 100,
    legal: Any = None,
    init: Any = 0.0,
) -> Fit[Params]:
    """Learn from logged transitions, in their order.

    Args:
        X: The columns ``state``, ``action``, ``reward``, ``next_state`` and perhaps ``done``, in
            that order or under those names.
        n_states, n_actions: The shape of Q.
        weights: A row of weight ``w`` moves Q by ``1 - (1 - alpha)**w``, as ``w`` repeats do.
        gamma, alpha, decay, init: As for :func:`train`.
        max_iter: How many times to replay the log.
        legal: Which actions exist, shape ``(n_states, n_actions)``. By default those in the log
            do, as nothing is known of the rest.
    """
    data, table = _replay.as_log(X, weights)
    allowed, dtype = as_legal(legal, n_states, n_actions), data.X.dtype
    rule = Rule.of(gamma, alpha, decay, init, allowed.shape, dtype)
    max_iter = as_option("max_iter", max_iter, dtype)

    def explain() -> None:
        checks.explain(_replay.fit_checks(data, jnp.asarray(allowed), rule, max_iter), table)

    result = _replay.replay(data, allowed, np.asarray(legal is None), rule, max_iter)
    return report("q_learning.fit", result, explain)


def value_iteration(
    env: World, *, gamma: Any = 0.9, tol: Any = None, max_iter: Any = 100_000
) -> Fit[Params]:
    """The exact Q of a known world: the fixed point of ``Q = E[r + gamma max Q(s', .)]``.

    ``params.q`` has shape ``(states, actions)``.

    It stops when no entry moves by more than ``tol`` times the largest; by default, at rounding.
    The fit's ``loss`` is that last move.
    """
    dtype = _dtype_of(env)
    given = {"gamma": gamma, "tol": 2 * epsilon(env.reward) if tol is None else tol}
    options = {
        name: as_option(name, x, dtype) for name, x in (given | {"max_iter": max_iter}).items()
    }
    result = _value_iteration(env, options)
    return report(
        "q_learning.value_iteration", result, lambda: checks.explain(_exact_checks(options))
    )


def policy(params: Params) -> Array:
    """Each state's greedy action, the first in a tie; -1 where there is none.

    The shape is ``(states,)``.
    """
    refuse_stacked(params.q.ndim == 2, q=params.q)
    return jnp.where(params.q.max(axis=1) > -jnp.inf, params.q.argmax(axis=1), -1).astype(jnp.int32)


def values(params: Params) -> Array:
    """Each state's ``max_a Q(s, a)``; 0 if it is terminal. The shape is ``(states,)``."""
    return worth(params.q)


def predict(params: Params, states: Any) -> Array:
    """The greedy action for each of these states, shape ``(n,)``."""
    refuse_stacked(params.q.ndim == 2, q=params.q)
    states = cast(as_numbers("states", states), params.q.dtype)
    if states.ndim != 1:
        raise ValueError(f"states must have shape (n,), not {states.shape}.")
    return checks.run_checked(_predict, _state_checks, params, states, table=None)


def loss(params: Params, X: Any, *, weights: Any = None) -> Array:
    """Half the mean of ``(r + gamma max Q(s', .) - Q(s, a))**2``, over logged transitions.

    A scalar, for ``X`` of shape ``(n, 4)`` or ``(n, 5)``.
    """
    refuse_stacked(params.q.ndim == 2, q=params.q)
    data, table = _replay.as_log(X, weights, params.q)
    return checks.run_checked(_replay.error, _replay.error_checks, params, data, table=table)


def _predict(params: Params, states: Array) -> Array:
    return jnp.where(_state_checks(params, states)[0].ok, policy(params)[states.astype(int)], -1)


def _state_checks(params: Params, states: Array) -> list[checks.Check]:
    remedy = f"states are whole numbers from 0 to {len(params.q) - 1}"
    return [checks.Check("states", states, is_category(states, len(params.q)), remedy)]


def _dtype_of(env: World) -> Any:
    if not isinstance(env, World):
        raise ValueError(f"env must be a World, such as q_learning.world(...), not {env!r:.80}.")
    refuse_stacked(env.legal.ndim == 2, legal=env.legal)
    return env.reward.dtype


def _exact_checks(options: dict[str, Array]) -> list[checks.Check]:
    limits = [checks.non_negative(name, options[name]) for name in ("tol", "max_iter")]
    return [share("gamma", options["gamma"]), *limits]


@jax.jit
def _value_iteration(env: World, options: dict[str, Array]) -> Fit[Params]:
    inputs = env.reward, env.probability, options["gamma"]
    env, options = lax.stop_gradient((env, options))

    def back_up(state: tuple[Array, Array], _: Array) -> tuple[tuple[Array, Array], Progress]:
        future = worth(jnp.where(env.legal, state[0], -jnp.inf))[env.next_state]
        q = jnp.sum(
            env.probability * target(options["gamma"], env.reward, future, env.done), axis=2
        )
        move = max_norm(q - state[0])
        return (q, move), Progress(move, options["tol"] * max_norm(q))

    zeros = jnp.zeros(env.legal.shape, env.reward.dtype)
    end = iterate(
        back_up, (zeros, zeros[0, 0]), options["max_iter"], checks.passes(_exact_checks(options))
    )
    params = Params(jnp.where(env.legal, end.state[0], -jnp.inf), options["gamma"])
    return as_fit(params, env.legal, end.state[1], end.n_iter, end.status, {}, inputs)
