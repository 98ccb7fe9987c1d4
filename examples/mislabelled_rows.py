"""Find wrong labels: they are the rows whose weight raises the loss on a trusted set."""

import jax
import numpy as np
from sklearn.datasets import load_digits

from jaxml.models import logistic

X, y = load_digits(return_X_y=True)
X, y, X_trusted, y_trusted = X[::2] / 16, y[::2], X[1::2] / 16, y[1::2]
rng = np.random.default_rng(0)
spoilt = rng.choice(len(y), 50, replace=False)
y[spoilt] = (y[spoilt] + rng.integers(1, 10, len(spoilt))) % 10


def trusted_loss(weights):
    fit = logistic.fit(X, y, weights=weights, lam=1.0, n_classes=10)
    return logistic.loss(fit.params, X_trusted, y_trusted)


everything = np.ones(len(y))
suspects = np.argsort(-jax.grad(trusted_loss)(everything))[:50]
caught = np.isin(suspects, spoilt).sum()
print(f"{caught} of the 50 most harmful rows are among the 50 whose labels were changed.")

before, after = trusted_loss(everything), trusted_loss(~np.isin(np.arange(len(y)), suspects))
print(f"Without them the trusted loss falls from {before:.3f} to {after:.3f}.")
