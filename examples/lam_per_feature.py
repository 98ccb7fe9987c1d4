"""Tune 40 penalties, one for each feature, by gradient descent through the fit."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxml.models import linear
from jaxml.optimize import minimize

rng = np.random.default_rng(0)
X = rng.normal(size=(1400, 40))
y = X[:, :5] @ [3, -2, 2, 1, -1] + 2 * rng.normal(size=len(X))  # 35 features are noise
train, validation, test = slice(60), slice(60, 400), slice(400, None)


def error(log_lam, rows):
    fit = linear.fit(X[train], y[train], lam=jnp.exp(log_lam))
    return linear.loss(fit.params, X[rows], y[rows])


shared = np.linspace(-3, 6, 50)
start = np.full(40, shared[jax.vmap(lambda x: error(x, validation))(shared).argmin()])
descent = {"method": optax.adam, "learning_rate": 0.2, "stop": None, "max_iter": 100}
tuned = minimize(lambda log_lam: error(log_lam, validation), start, **descent).params

before, after = error(start, test), error(tuned, test)
print(f"Test loss: {before:.2f} with the best single lam, {after:.2f} with one for each feature.")
useful, noise = (np.median(np.exp(part)) for part in (tuned[:5], tuned[5:]))
print(f"The median lam is {useful:.2g} for the useful features, and {noise:.0f} for the rest.")
