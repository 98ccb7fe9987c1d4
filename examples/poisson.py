"""Counts that vary more than Poisson's allow: add the negative binomial as a family of your own."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy

import jaxml
from jaxml.models import glm

SIZE = 0.7  # The variance is mean + mean**2 / SIZE.


def half_deviance(score, y):
    log_total = jnp.logaddexp(score, np.log(SIZE))
    return xlogy(y, y) - y * score - (y + SIZE) * (jnp.log(y + SIZE) - log_total)


negative_binomial = glm.Family(
    "negative binomial", link=jnp.log, mean=jnp.exp, loss=half_deviance, allows=lambda y: y >= 0
)

rng = np.random.default_rng(0)
X = rng.normal(size=(2400, 12))
means = np.exp(1 + X[:, :3] @ [0.9, -0.6, 0.4])
y = rng.negative_binomial(SIZE, SIZE / (SIZE + means))
train, test = slice(400), slice(400, None)

# The new family has the solver, the penalties and the sweep of those that are built in.
grid = {"l1": np.geomspace(100, 1, 7)}
for name, family in (("The negative binomial", negative_binomial), ("Poisson", "poisson")):
    found = jaxml.sweep(glm, X[train], y[train], grid=grid, options={"family": family})
    loss = half_deviance(glm.decision_function(found.fit, X[test]), y[test]).mean()
    print(
        f"{name} keeps {np.count_nonzero(found.fit.params.coef)} columns, at a loss of {loss:.4f}"
    )


def held_out(l1):
    fit = glm.fit(X[train], y[train], family=negative_binomial, l1=l1)
    return glm.loss(fit, X[test], y[test])


print(
    f"At l1 = 80 the held-out loss changes by {jax.grad(held_out)(80.0):.2g} for each unit of l1."
)
