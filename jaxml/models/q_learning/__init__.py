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

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks, door, linalg, programs
from jaxml.core.cells import Layout
from jaxml.core.containers import names_of
from jaxml.core.fit import Fit, params_of, report
from jaxml.core.inputs import Data, as_count, as_key, as_numbers, as_option, refuse_stacked
from jaxml.core.options import Count, Number, Option
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import PyTree, ScalarLike, TableLike, VectorLike
from jaxml.models.q_learning import _acting, _columns, _log, _planning, _replay
from jaxml.models.q_learning._building import from_outcomes, grid_world, world
from jaxml.models.q_learning._rule import Params, UpdateRule, from_0_to_1, state_value
from jaxml.models.q_learning._worlds import Environment, World, as_legal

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

_MOST_STEPS = 2_000_000_000


def train(
    env: World | Environment,
    *,
    key: Array,
    steps: int = 10_000,
    gamma: ScalarLike = 0.9,
    alpha: ScalarLike | None = None,
    decay: ScalarLike | None = None,
    epsilon: ScalarLike | None = None,
    temperature: ScalarLike | None = None,
    horizon: ScalarLike = 1000,
    init: TableLike | Params | Fit[Params] = 0.0,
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
        init: Q at the start: one number, a table, or an earlier fit or its parameters.

    Returns:
        A fit whose ``info`` has ``visits``, ``episodes`` and ``reward_history``, the mean for a
        step in each of up to 100 stretches. Its ``loss`` is that of the last stretch's steps.
    """
    if isinstance(env, Environment):
        legal = as_legal(env.legal, env.n_states, env.n_actions)
        env = dataclasses.replace(env, legal=legal)
        dtype = jax.dtypes.canonicalize_dtype(np.float64)
    else:
        _refuse_unless_world(env)
        legal = env.legal
        dtype = env.reward.dtype
    if epsilon is not None and temperature is not None:
        raise ValueError("epsilon and temperature are two ways to explore. Give one.")
    steps = as_count("steps", steps, 1)
    if steps > _MOST_STEPS:
        raise ValueError(f"steps is {steps:,}; the limit is {_MOST_STEPS:,}. Go on with init=.")
    rule = UpdateRule.of(gamma, alpha, decay, init, legal.shape, dtype)
    behaviour = _acting.Behaviour(
        epsilon=as_option("epsilon", 0.1 if epsilon is None else epsilon, dtype),
        temperature=None if temperature is None else as_option("temperature", temperature, dtype),
        horizon=as_option("horizon", horizon, dtype),
    )
    result, stray = programs.run(_acting.act_and_learn, env, as_key(key), rule, behaviour, steps)

    def explain() -> None:
        checks.explain([*rule.checks(), *behaviour.checks(), stray.check(len(legal))])

    return report("q_learning.train", result, explain)


def fit(
    X: TableLike,
    *,
    n_states: int,
    n_actions: int,
    weights: VectorLike | None = None,
    gamma: ScalarLike = 0.9,
    alpha: ScalarLike | None = None,
    decay: ScalarLike | None = None,
    max_iter: ScalarLike = 100,
    legal: TableLike | None = None,
    init: TableLike | Params | Fit[Params] = 0.0,
) -> Fit[Params]:
    """Learn from logged transitions, in their order.

    Args:
        X: The columns ``state``, ``action``, ``reward``, ``next_state`` and perhaps ``terminated``
            (or ``done``) and ``truncated``, in that order or under those names. A row that is only
            truncated keeps its next state's value.
        n_states, n_actions: The shape of Q.
        weights: A row of weight ``w`` moves Q by ``1 - (1 - alpha)**w``, as ``w`` repeats do.
        gamma, alpha, decay, init: As for :func:`train`.
        max_iter: How many times to replay the log.
        legal: Which actions exist, shape ``(n_states, n_actions)``. By default those in the log
            do, as nothing is known of the rest.
    """
    return door.run_fit(
        SPEC,
        # Ordered here, so that messages and the fit's column names speak of the columns read.
        _columns.in_standard_order(X),
        None,
        weights,
        n_states=n_states,
        n_actions=n_actions,
        gamma=gamma,
        alpha=alpha,
        decay=decay,
        max_iter=max_iter,
        legal=legal,
        init=init,
    )


def value_iteration(
    env: World,
    *,
    gamma: ScalarLike = 0.9,
    tol: ScalarLike | None = None,
    max_iter: ScalarLike = 100_000,
) -> Fit[Params]:
    """The exact Q of a known world: the fixed point of ``Q = E[r + gamma max Q(s', .)]``.

    ``params.q`` has shape ``(states, actions)``.

    It stops when no entry moves by more than ``tol`` times the largest; by default, at rounding.
    The fit's ``loss`` is that last move.
    """
    _refuse_unless_world(env)
    dtype = env.reward.dtype
    if tol is None:
        tol = 2 * linalg.epsilon(env.reward)
    options = {
        "gamma": as_option("gamma", gamma, dtype),
        "tol": as_option("tol", tol, dtype),
        "max_iter": as_option("max_iter", max_iter, dtype),
    }
    result = programs.run(_planning.solve, env, **options)

    def explain() -> None:
        checks.explain(_planning.option_checks(**options))

    return report("q_learning.value_iteration", result, explain)


def policy(params: Params | Fit[Params]) -> Array:
    """Each state's greedy action, the first in a tie; -1 where there is none.

    The shape is ``(states,)``.
    """
    q = as_numbers("q", params_of(params).q)
    refuse_stacked(q.ndim == 2, q=q)
    return programs.run(_greedy, q)


def values(params: Params | Fit[Params]) -> Array:
    """Each state's ``max_a Q(s, a)``; 0 if it is terminal. The shape is ``(states,)``."""
    return programs.run(state_value, as_numbers("q", params_of(params).q))


def predict(params: Params | Fit[Params], states: VectorLike) -> Array:
    """The greedy action for each of these states, shape ``(n,)``."""
    return door.run_predict(_ON_STATES, _predict, params, states)


def loss(params: Params | Fit[Params], X: TableLike, *, weights: VectorLike | None = None) -> Array:
    """Half the mean of ``(r + gamma max Q(s', .) - Q(s, a))**2``, over logged transitions.

    A scalar, for ``X`` of shape ``(n, 4)``, ``(n, 5)`` or ``(n, 6)``, as for :func:`fit`.
    """
    # Names of the user's own are matched to those of the fit, if it has any.
    has_names = names_of(params_of(params)) is not None
    log = _columns.by_name(X) if has_names else _columns.in_standard_order(X)
    return door.run_loss(SPEC, _replay.td_loss, params, log, None, weights)


def _greedy(q: Array) -> Array:
    has_action = q.max(axis=1) > -jnp.inf
    return jnp.where(has_action, q.argmax(axis=1), -1).astype(jnp.int32)


def _predict(params: Params, states: Array) -> Array:
    known = _log.states_check(states, len(params.q)).ok
    return jnp.where(known, _greedy(params.q)[states], -1)


def _refuse_unless_world(env: World) -> None:
    if not isinstance(env, World):
        raise ValueError(f"env must be a World, such as q_learning.world(...), not {env!r:.80}.")
    refuse_stacked(env.legal.ndim == 2, legal=env.legal)


def _plan(
    data: Data,
    n_states: int,
    n_actions: int,
    gamma: Array,
    alpha: Array | None,
    decay: Array | None,
    max_iter: Array,
    legal: TableLike | None,
    init: TableLike | Params | Fit[Params],
) -> Options:
    allowed = as_legal(legal, n_states, n_actions)
    return {
        "rule": UpdateRule.of(gamma, alpha, decay, init, allowed.shape, data.weights.dtype),
        "max_iter": max_iter,
        "legal": allowed,
        "only_logged": np.bool_(legal is None),
        # This only saves time: a padded row would change nothing, so a sweep may pad too.
        "n_rows": np.int32(len(data.weights)),
    }


def _fit_checks(data: Data, rule: UpdateRule, legal: Array, **_: PyTree) -> list[checks.Check]:
    log = _replay.log_of(data)
    return [
        rule.init_check(),
        *_log.log_checks(log, data.weights, legal.shape),
        _log.legality_check(log, data.weights, legal),
    ]


def _log_checks(params: Params, log: PyTree, weights: Array | None) -> list[checks.Check]:
    return _log.log_checks(log, weights, params.q.shape)


def _states_checks(params: Params, states: Array, weights: Array | None) -> list[checks.Check]:
    return [_log.states_check(states, len(params.q))]


def _counts_passes(name: str, value: Array) -> checks.Check:
    ok = (value >= 1) & (value < 2.0**31) & (value == jnp.floor(value))
    return checks.Check(name, value, ok, "it must be a whole number of at least 1")


def _layout(params: Params) -> Layout:
    refuse_stacked(params.q.ndim == 2, q=params.q)
    # A log may have more columns, whether or not the one that was fitted had.
    return Layout(columns=4)


SPEC = Spec(
    name="q_learning",
    has_derivative=False,
    cells=_log.Transitions(),
    target=Target.NONE,
    options={
        "n_states": Count(),
        "n_actions": Count(),
        "gamma": Number(from_0_to_1),
        "alpha": Number(from_0_to_1, optional=True),
        "decay": Number(from_0_to_1, optional=True),
        "max_iter": Number(_counts_passes),
        "legal": Option(),
        "init": Option(),
    },
    solve=_replay.replay,
    layout=_layout,
    plan=_plan,
    fit_checks=_fit_checks,
    row_checks=_log_checks,
    runs_long=True,
)
STATIC_OPTIONS = SPEC.static_options

_ON_STATES = dataclasses.replace(SPEC, cells=_log.States(), row_checks=_states_checks)
