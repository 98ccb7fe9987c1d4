"""How much should an agent explore? 200 seeds for each answer, all in one compiled call."""

import jax
import numpy as np

from jaxml.models import q_learning

maze = q_learning.grid_world(["S..#.", ".#...", ".H.#.", "...HG"], step_reward=-0.01, slip=0.1)
best = q_learning.values(q_learning.value_iteration(maze).params)[0]


def run(key, epsilon):
    fit = q_learning.train(maze, key=key, steps=20_000, epsilon=epsilon)
    return abs(q_learning.values(fit.params)[0] - best), fit.info["reward_history"][-10:].mean()


keys, epsilons = jax.random.split(jax.random.key(0), 200), np.array([0, 0.05, 0.2, 0.5, 1])
errors, rewards = jax.vmap(jax.vmap(run, (0, None)), (None, 0))(keys, epsilons)

print(f"The start is worth {best:.3f}.\nepsilon  error in that value  late reward a step")
for epsilon, error, reward in zip(epsilons, errors, rewards, strict=True):
    print(f"{epsilon:7.2f}  {error.mean():10.3f} +- {error.std():.3f}  {reward.mean():18.3f}")
