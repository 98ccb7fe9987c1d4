"""Intervals for a regression, two ways: from a formula, and from a thousand bootstrap fits."""

import jax
from sklearn.datasets import load_diabetes

import jaxml
from jaxml.models import linear

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)

print(jaxml.summary(linear, linear.fit(X, y), X, y, errors="HC3"), end="\n\n")
print(jaxml.bootstrap(linear, X, y, key=jax.random.key(0)))
