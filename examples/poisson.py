"""A model of your own: Poisson regression, which then sweeps, vmaps and differentiates."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxml
from jaxml.optimize import minimize


class Poisson:
    """Counts with the mean ``exp(x @ coef + intercept)``."""

    STATIC_OPTIONS = ()

    def predict(self, params, X):
        return jnp.exp(X @ params["coef"] + params["intercept"])

    def loss(self, params, X, y, *, weights=None, lam=0.0):
        weights = jnp.ones(len(X)) if weights is None else weights
        scores = X @ params["coef"] + params["intercept"]
        penalty = jnp.sum(lam * params["coef"] ** 2) / 2
        return (weights @ (jnp.exp(scores) - y * scores) + penalty) / weights.sum()

    def gradient(self, params, X, y, *, weights=None, lam=0.0):
        weights = jnp.ones(len(X)) if weights is None else weights
        residuals = weights * (self.predict(params, X) - y) / weights.sum()
        shrinkage = lam * params["coef"] / weights.sum()
        return {"coef": residuals @ X + shrinkage, "intercept": residuals.sum()}

    def fit(self, X, y, *, weights=None, lam=0.0):
        start = {"coef": jnp.zeros(X.shape[1]), "intercept": 0.0}
        return minimize(self._objective, start, args=(X, y, weights, lam))

    def _objective(self, params, X, y, weights, lam):
        return self.loss(params, X, y, weights=weights, lam=lam)


rng = np.random.default_rng(0)
X = rng.normal(size=(300, 12))
y = rng.poisson(np.exp(1 + X[:, :3] @ [0.5, -0.3, 0.2]))
poisson = Poisson()

jaxml.assert_gradient(
    lambda params: poisson.loss(params, X, y, lam=3.0),
    {"coef": np.full(12, 0.1), "intercept": 0.5},
    lambda params: poisson.gradient(params, X, y, lam=3.0),
)

found = jaxml.sweep(poisson, X, y, grid={"lam": np.logspace(-1, 3, 5)})
print(found)


def held_out(lam):
    return poisson.loss(poisson.fit(X[:200], y[:200], lam=lam).params, X[200:], y[200:])


slope = jax.grad(held_out)(1000.0)
print(f"At lam = 1000 the held-out loss rises by {slope:.2g} for each unit of lam.")
