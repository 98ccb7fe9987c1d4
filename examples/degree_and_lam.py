"""Choose a polynomial's degree and its penalty together, then report an untouched test error."""

import numpy as np

import jaxml
from jaxml import experiment, metrics
from jaxml.models import linear
from jaxml.preprocessing import polynomial, scale

rng = np.random.default_rng(0)
X = rng.uniform(-3, 3, size=(200, 1))
y = np.sin(1.5 * X[:, 0]) + 0.2 * rng.normal(size=len(X))

model = jaxml.pipeline(polynomial, scale, linear)
test = experiment.split(X).test
grid = {"polynomial.degree": [1, 3, 7, 12], "linear.lam": np.logspace(-4, 2, 7)}
found = jaxml.sweep(model, X, y, weights=~test, grid=grid, metric="mean_squared_error")
print(found)

test_error = metrics.mean_squared_error(y[test], model.predict(found.fit.params, X[test]))
print(f"Test error {test_error:.3f}, of which the noise explains 0.040.")
