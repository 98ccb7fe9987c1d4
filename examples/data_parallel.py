"""Train a logistic model with pmap: each device sums its own rows, and only gradients travel."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxml import parallel
from jaxml.models import logistic

jax.config.update("jax_num_cpu_devices", 4)  # For a machine with no accelerator.

rng = np.random.default_rng(0)
X = rng.normal(size=(50_001, 20))
y = X @ rng.normal(0, 0.3, 20) + rng.logistic(size=len(X)) > 0


def row_loss(params, X, y):
    scores = logistic.decision_function(params, X)
    return jax.nn.softplus(scores) - y * scores


value_and_grad = parallel.value_and_grad(row_loss, via="pmap")
shards = parallel.shard(X, y)
params = logistic.Params(jnp.zeros(20), jnp.zeros(()))
for step in range(51):
    loss, gradient = value_and_grad(params, *shards)
    params = jax.tree.map(lambda value, slope: value - 4 * slope, params, gradient)
    if step % 10 == 0:
        print(f"step {step:2}: loss {loss:.6f} on {jax.device_count()} devices")

gap = np.abs(np.subtract(params.coef, logistic.fit(X, y).params.coef)).max()
print(f"The coefficients are within {gap:.1g} of those fitted on one device.")
