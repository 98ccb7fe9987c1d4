"""Read handwritten digits with one-vs-all logistic regression, and with a small network."""

import jax
import numpy as np
from sklearn.datasets import load_digits

import jaxml
from jaxml import experiment, metrics
from jaxml.models import logistic, mlp

X, y = load_digits(return_X_y=True)
X = X / 16
parts = experiment.split(X, stratify=y)
shared = {"grid": {"lam": np.logspace(-1, 1, 4)}, "cv": parts.holdout, "metric": "accuracy"}

lines = jaxml.sweep(logistic, X, y, options={"n_classes": 10, "multiclass": "one-vs-all"}, **shared)
network = jaxml.sweep(
    mlp, X, y, options={"n_classes": 10, "hidden": (25,)}, key=jax.random.key(0), **shared
)

truth = y[parts.test]
by_lines = logistic.predict(lines.fit.params, X[parts.test])
by_network = mlp.predict(network.fit.params, X[parts.test])
print(f"One-vs-all is right on {metrics.accuracy_score(truth, by_lines):.1%} of test digits.")
print(f"The network is right on {metrics.accuracy_score(truth, by_network):.1%}.")
print(
    f"McNemar's test gives p = {metrics.compare_errors(truth, by_lines, by_network).p_value:.2f}."
)
print(metrics.confusion_matrix(truth, by_network))
