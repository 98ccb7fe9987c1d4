"""Confidence intervals from a thousand bootstrap fits. A resample is a set of weights."""

import jax
import numpy as np
from sklearn.datasets import load_diabetes

from jaxml.models import linear

diabetes = load_diabetes(scaled=False)
X, y = diabetes.data, diabetes.target
resamples = np.random.default_rng(0).multinomial(len(X), np.full(len(X), 1 / len(X)), size=1000)

fits = jax.vmap(lambda weights: linear.fit(X, y, weights=weights))(resamples)
low, high = np.percentile(fits.params.coef, [2.5, 97.5], axis=0)

print(f"{fits.converged.sum()} fits converged. Coefficients, with 95% intervals:")
for row in zip(diabetes.feature_names, linear.fit(X, y).params.coef, low, high, strict=True):
    print("{:>4} {:8.2f}  [{:7.2f}, {:7.2f}]".format(*row))
