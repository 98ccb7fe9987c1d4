"""Learning by acting, as one compiled loop."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.fit import Fit, Status, status_of
from jaxml.core.lanes import select
from jaxml.core.types import PyTree
from jaxml.models.q_learning._rule import (
    Params,
    UpdateRule,
    as_fit,
    from_0_to_1,
    reduce_last,
    state_value,
    td_target,
)
from jaxml.models.q_learning._worlds import Environment, World, sample_index

# Random numbers are drawn for a block of steps at once, as a draw costs more than a step.
_STEPS_PER_BLOCK = 100
# The most entries in the history of rewards.
_MOST_STRETCHES = 100


class Behaviour(NamedTuple):
    """How the agent explores: by ``epsilon``, or by ``temperature`` if it has one."""

    epsilon: Array
    temperature: Array | None
    horizon: Array

    def checks(self) -> list[checks.Check]:
        """The conditions on the options."""
        found = [
            from_0_to_1("epsilon", self.epsilon),
            checks.Check("horizon", self.horizon, self.horizon >= 1, "it must be at least 1"),
        ]
        if self.temperature is not None:
            found.append(checks.positive("temperature", self.temperature))
        return found

    def chances(self, q: Array) -> Array:
        """In proportion to each action's probability. Tied best actions share theirs."""
        top = reduce_last(jnp.maximum, q)
        if self.temperature is not None:
            return jnp.exp((q - top) / self.temperature)
        legal = (q > -jnp.inf).astype(q.dtype)
        best = (q == top).astype(q.dtype)
        # epsilon / n_legal and (1 - epsilon) / n_best, both times n_legal * n_best.
        exploring = self.epsilon * legal * reduce_last(jnp.add, best)
        exploiting = (1 - self.epsilon) * best * reduce_last(jnp.add, legal)
        return exploring + exploiting


class Stray(NamedTuple):
    """The first state from a user's functions in which the agent could not act, if ``found``."""

    found: Array
    state: Array

    def check(self, n_states: int) -> checks.Check:
        """There was none."""
        remedy = f"states run from 0 to {n_states - 1}, and a first one needs a legal action"
        return checks.Check("a state that env gave", self.state, ~self.found, remedy)


class _Agent(NamedTuple):
    """``age`` counts the steps of this episode, and the two sums are over this stretch."""

    q: Array
    visits: Array
    state: PyTree
    age: Array
    episodes: Array
    reward_sum: Array
    loss_sum: Array
    stray: Stray


class _Draws(NamedTuple):
    """The randomness of a step. It is not ``active`` if it only fills up the last block."""

    active: Array
    for_action: Array
    for_env: PyTree


def act_and_learn(
    env: World | Environment, key: Array, rule: UpdateRule, behaviour: Behaviour, steps: int
) -> tuple[Fit[Params], Stray]:
    """Take this many steps, beginning a new episode whenever one ends."""
    tables = (env.reward, env.probability, env.start_probability) if isinstance(env, World) else ()
    inputs = (rule, behaviour, tables)
    env, rule, behaviour = lax.stop_gradient((env, rule, behaviour))
    dtype = rule.gamma.dtype
    legal = jnp.asarray(env.legal)
    has_action = legal.any(axis=1)

    blocks_per_stretch = math.ceil(steps / (_MOST_STRETCHES * _STEPS_PER_BLOCK))
    full_length = blocks_per_stretch * _STEPS_PER_BLOCK
    lengths = np.minimum(steps - np.arange(0, steps, full_length), full_length)

    def one_step(agent: _Agent, draws: _Draws) -> tuple[_Agent, None]:
        return _step(env, has_action, rule, behaviour, agent, draws), None

    def one_block(agent: _Agent, block: Array) -> tuple[_Agent, None]:
        # Block 0's key went to the first state.
        action_key, env_key = jax.random.split(jax.random.fold_in(key, block + 1))
        draws = _Draws(
            active=block * _STEPS_PER_BLOCK + jnp.arange(_STEPS_PER_BLOCK) < steps,
            for_action=jax.random.uniform(action_key, (_STEPS_PER_BLOCK,), jnp.float32),
            for_env=env._draws(env_key, _STEPS_PER_BLOCK),
        )
        return lax.scan(one_step, agent, draws)

    def one_stretch(agent: _Agent, stretch: Array) -> tuple[_Agent, Array]:
        agent = agent._replace(reward_sum=zero, loss_sum=zero)
        blocks = stretch * blocks_per_stretch + jnp.arange(blocks_per_stretch, dtype=stretch.dtype)
        agent, _ = lax.scan(one_block, agent, blocks)
        return agent, agent.reward_sum

    zero = jnp.zeros((), dtype)
    first_draws = env._draws(jax.random.fold_in(key, 0), 1)
    first_draw = jax.tree.map(lambda column: column[0], first_draws)
    agent = _Agent(
        q=rule.first_table(legal),
        visits=jnp.zeros(legal.shape, jnp.int32),
        state=env._begin(first_draw),
        age=jnp.int32(0),
        episodes=jnp.int32(0),
        reward_sum=zero,
        loss_sum=zero,
        stray=Stray(jnp.array(False), jnp.int32(0)),
    )
    agent, reward_sums = lax.scan(one_stretch, agent, jnp.arange(len(lengths), dtype=jnp.int32))

    valid = checks.passes([*rule.checks(), *behaviour.checks()]) & ~agent.stray.found
    info = {
        "visits": agent.visits,
        "episodes": agent.episodes,
        "reward_history": reward_sums / lengths.astype(dtype),
    }
    fit = as_fit(
        Params(agent.q, rule.gamma),
        legal,
        loss=agent.loss_sum / int(lengths[-1]),
        n_iter=steps,
        status=status_of(valid, Status.COMPLETED),
        info=info,
        inputs=inputs,
    )
    return fit, agent.stray


def _step(
    env: World | Environment,
    has_action: Array,
    rule: UpdateRule,
    behaviour: Behaviour,
    agent: _Agent,
    draws: _Draws,
) -> _Agent:
    """Choose an action, take it, and update its entry of Q."""
    row = env._index(agent.state)
    action = sample_index(behaviour.chances(agent.q[row]), draws.for_action)
    next_state, reward, done = env._act(draws.for_env, agent.state, action)
    next_row = env._index(next_state)
    reward = reward.astype(agent.q.dtype)

    stray = agent.stray
    # A World's tables were checked when it was built, and mark terminal states as done.
    if isinstance(env, Environment):
        latest = _stray_in_step(row, next_row, done, has_action)
        stray = select(draws.active & ~stray.found, latest, stray)
        done = done | ~has_action[next_row]

    old = agent.q[row, action]
    visits = agent.visits[row, action]
    target = td_target(rule.gamma, reward, state_value(agent.q[next_row]), done)
    rate = jnp.where(draws.active, rule.rate(visits), 0)
    episode_over = done | (agent.age + 1 >= behaviour.horizon)
    return _Agent(
        q=agent.q.at[row, action].set((1 - rate) * old + rate * target),
        visits=agent.visits.at[row, action].set(visits + draws.active.astype(jnp.int32)),
        state=select(episode_over, env._begin(draws.for_env), next_state),
        age=jnp.where(episode_over, 0, agent.age + 1),
        episodes=agent.episodes + (episode_over & draws.active).astype(jnp.int32),
        reward_sum=agent.reward_sum + jnp.where(draws.active, reward, 0),
        loss_sum=agent.loss_sum + jnp.where(draws.active, (target - old) ** 2, 0) / 2,
        stray=stray,
    )


def _stray_in_step(row: Array, next_row: Array, done: Array, has_action: Array) -> Stray:
    """JAX would clamp a state that is out of range, without a word."""

    def out_of_range(state: Array) -> Array:
        return (state < 0) | (state >= len(has_action))

    bad_start = out_of_range(row) | ~has_action[row]
    bad_arrival = out_of_range(next_row) & ~done
    return Stray(bad_start | bad_arrival, jnp.where(bad_start, row, next_row).astype(jnp.int32))
