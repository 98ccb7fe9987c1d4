"""Bagging is a vmap: one tree for each set of bootstrap weights, and the mean of their answers."""

import jax
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from jaxml.models import tree

cancer = load_breast_cancer()
X, X_test, y, y_test = train_test_split(cancer.data, cancer.target, random_state=0)
bootstraps = np.random.default_rng(0).multinomial(len(X), np.full(len(X), 1 / len(X)), size=100)

forest = jax.vmap(lambda weights: tree.fit(X, y, weights=weights).params)(bootstraps)
shares = jax.vmap(tree.predict_proba, (0, None))(forest, X_test)

print(f"One tree is right on {np.mean(shares.argmax(axis=2) == y_test):.1%} of held-out rows.")
print(f"All 100 together: {np.mean(shares.mean(axis=0).argmax(axis=1) == y_test):.1%}.")
importances = jax.vmap(tree.feature_importances)(forest).mean(axis=0)
print(
    f"They rely most on {cancer.feature_names[importances.argmax()]}. The first, two levels deep:"
)
print(tree.to_text(tree.fit(X, y, weights=bootstraps[0], max_depth=2).params, cancer.feature_names))
