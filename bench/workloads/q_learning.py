"""A thousand runs of Q-learning on the slippery 4 x 4 FrozenLake."""

import random

import jax
import numpy as np

from bench.workload import Contender, Workload
from jaxml.models import q_learning

RUNS, GAMMA, ALPHA, EPSILON = 1000, 0.9, 0.1, 0.3


def make(scale):
    world = q_learning.grid_world(["SFFF", "FHFH", "FFFH", "HFFG"], slip=2 / 3)
    return jax.device_get(world), int(10_000 * scale)


def ours(data, seed):
    world, steps = data

    def run(key):
        options = {"gamma": GAMMA, "alpha": ALPHA, "epsilon": EPSILON}
        return q_learning.train(world, key=key, steps=steps, **options).params.q

    return jax.vmap(run)(jax.random.split(jax.random.key(seed), RUNS))


def python_loop(data, seed):
    """The same job in lists, which Python indexes several times faster than NumPy arrays."""
    (world, steps), uniform = data, random.Random(seed).random
    after, rewards, ends = (x.tolist() for x in (world.next_state, world.reward, world.done))
    tables = []
    for _ in range(RUNS):
        q, state = [[0.0] * 4 for _ in after], 0
        for _ in range(steps):
            row = q[state]
            if uniform() < EPSILON:
                action = int(4 * uniform())
            else:
                best = max(row)
                tied = [a for a in range(4) if row[a] == best]
                action = tied[int(len(tied) * uniform())]
            slip = int(3 * uniform())
            there, done = after[state][action][slip], ends[state][action][slip]
            goal = rewards[state][action][slip] + (0 if done else GAMMA * max(q[there]))
            row[action] += ALPHA * (goal - row[action])
            state = 0 if done else there
        tables.append(q)
    return np.array(tables)


def numpy_loop(data, seed):
    """As tutorials write it, with Q in a NumPy array."""
    (world, steps), rng = data, np.random.default_rng(seed)
    tables = np.zeros((RUNS, *world.legal.shape))
    for q in tables:
        state = 0
        for _ in range(steps):
            choices = (
                range(4) if rng.random() < EPSILON else np.flatnonzero(q[state] == q[state].max())
            )
            action = choices[int(len(choices) * rng.random())]
            at = state, action, int(3 * rng.random())
            there, done = world.next_state[at], world.done[at]
            goal = world.reward[at] + (0 if done else GAMMA * q[there].max())
            q[state, action] += ALPHA * (goal - q[state, action])
            state = 0 if done else there
    return tables


def error(data, tables):
    legal = data[0].legal
    exact = np.asarray(q_learning.value_iteration(data[0], gamma=GAMMA).params.q)
    return np.abs(tables[:, legal] - exact[legal]).mean()


RUNS_AT_ONCE = Workload(
    f"{RUNS:,} Q-learning runs of 10,000 steps",
    make,
    [
        Contender("jaxml", "vmap(train)", ours),
        Contender("peer", "a Python loop over lists", python_loop),
        Contender("peer", "a Python loop over NumPy arrays", numpy_loop, library="NumPy"),
    ],
    "mean error of Q",
    error,
    good_enough=0,
    required=100,
    margin=0.001,
)
