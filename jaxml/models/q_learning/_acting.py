"""Learning by acting, as one compiled loop."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.fit import Fit, Status
from jaxml.core.lanes import select
from jaxml.models.q_learning._rule import Params, Rule, across, as_fit, share, target, worth
from jaxml.models.q_learning._worlds import Environment, World, pick

_STEPS_FOR_EACH_KEY, _STRETCHES = 100, 100


class Conduct(NamedTuple):
    """How the agent explores: by ``epsilon``, or by ``temperature`` if it has one."""

    epsilon: Array
    temperature: Array | None
    horizon: Array

    def checks(self) -> list[checks.Check]:
        """The conditions on the options."""
        heat = (
            [] if self.temperature is None else [checks.positive("temperature", self.temperature)]
        )
        horizon = checks.Check("horizon", self.horizon, self.horizon >= 1, "it must be at least 1")
        return [share("epsilon", self.epsilon), horizon, *heat]

    def chances(self, q: Array) -> Array:
        """In proportion to each action's probability. Tied best actions share theirs."""
        top = across(jnp.maximum, q)
        if self.temperature is not None:
            return jnp.exp((q - top) / self.temperature)
        legal, best = (q > -jnp.inf).astype(q.dtype), (q == top).astype(q.dtype)
        at_random = self.epsilon * legal * across(jnp.add, best)
        return at_random + (1 - self.epsilon) * best * across(jnp.add, legal)


class _Agent(NamedTuple):
    q: Array
    visits: Array
    state: Any
    age: Array
    episodes: Array
    reward: Array
    error: Array
    stray: Array


@functools.partial(jax.jit, static_argnums=4)
def run(env: World | Environment, key: Array, rule: Rule, conduct: Conduct, steps: int) -> Fit:
    """Take this many steps, beginning a new episode whenever one ends."""
    inputs = rule, conduct, getattr(env, "reward", None), getattr(env, "probability", None)
    env, rule, conduct = lax.stop_gradient((env, rule, conduct))
    dtype, alive = rule.gamma.dtype, env.legal.any(axis=1)

    def step(agent: _Agent, draws: tuple[Array, Array, Array]) -> tuple[_Agent, None]:
        counts, choice, chance = draws
        here = env._index(agent.state)
        action = pick(conduct.chances(agent.q[here]), choice)
        after, reward, done = env._act(chance, agent.state, action)
        there, reward, stray = env._index(after), reward.astype(dtype), agent.stray
        if isinstance(env, Environment):
            lost = (here < 0) | (here >= len(alive)) | ~alive[here]
            astray = ((there < 0) | (there >= len(alive))) & ~done
            found = jnp.where(lost, here, jnp.where(astray, there, jnp.nan)).astype(dtype)
            stray, done = jnp.where(jnp.isnan(stray) & counts, found, stray), done | ~alive[there]
        old, visits = agent.q[here, action], agent.visits[here, action]
        goal = target(rule.gamma, reward, worth(agent.q[there]), done)
        rate = counts * rule.rate(visits)
        over = done | (agent.age + 1 >= conduct.horizon)
        return _Agent(
            agent.q.at[here, action].set((1 - rate) * old + rate * goal),
            agent.visits.at[here, action].set(visits + counts),
            select(over, env._begin(chance), after),
            jnp.where(over, 0, agent.age + 1),
            agent.episodes + (over & counts),
            agent.reward + counts * reward,
            agent.error + counts * (goal - old) ** 2 / 2,
            stray,
        ), None

    keys = -(-steps // (_STRETCHES * _STEPS_FOR_EACH_KEY))
    stretch = keys * _STEPS_FOR_EACH_KEY
    lengths = np.minimum(steps - np.arange(0, steps, stretch), stretch)

    def some_steps(number: Array, agent: _Agent) -> _Agent:
        ours, theirs = jax.random.split(jax.random.fold_in(key, number + 1))
        counts = number * _STEPS_FOR_EACH_KEY + jnp.arange(_STEPS_FOR_EACH_KEY) < steps
        choices = jax.random.uniform(ours, counts.shape, jnp.float32)
        return lax.scan(step, agent, (counts, choices, env._draws(theirs, len(counts))))[0]

    def one_stretch(agent: _Agent, number: Array) -> tuple[_Agent, Array]:
        agent = agent._replace(reward=zero, error=zero)
        agent = lax.fori_loop(number * keys, (number + 1) * keys, some_steps, agent)
        return agent, agent.reward

    zero, count = jnp.zeros((), dtype), jnp.int32(0)
    q, state = rule.first_table(env.legal), env._begin(env._draws(jax.random.fold_in(key, 0), 1)[0])
    agent = _Agent(
        q, jnp.zeros(q.shape, jnp.int32), state, count, count, zero, zero, zero + jnp.nan
    )
    agent, rewards = lax.scan(one_stretch, agent, jnp.arange(len(lengths), dtype=jnp.int32))
    valid = checks.passes([*rule.checks(), *conduct.checks()]) & jnp.isnan(agent.stray)
    status = jnp.where(valid, Status.COMPLETED, Status.INVALID_INPUT)
    info = {"visits": agent.visits, "episodes": agent.episodes, "stray_state": agent.stray}
    info["reward_history"] = rewards / lengths.astype(dtype)
    loss = agent.error / int(lengths[-1])
    return as_fit(Params(agent.q, rule.gamma), env.legal, loss, steps, status, info, inputs)
