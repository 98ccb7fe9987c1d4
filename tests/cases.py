"""The table of models that the contract suite runs. A new model adds its rows here."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jaxml.models import kmeans, linear, logistic


@dataclasses.dataclass(frozen=True)
class Case:
    """A model with its data, and a traced option with three good values and a bad one."""

    name: str
    model: Any
    shape: tuple[int, int]
    target: str | None
    options: dict = dataclasses.field(default_factory=dict)
    option: str = "lam"
    values: tuple = (1, 4, 30)
    bad_value: float = -1

    @property
    def penalty(self):
        return {"lam": self.values[0]} if self.option == "lam" else {}

    def data(self, dtype=np.float32, seed=0):
        """``(X, y)`` or ``(X,)``, with columns off centre and of unequal size."""
        r, (n, d) = np.random.default_rng(seed), self.shape
        if self.target is None:
            return ((r.normal(size=(n, d)) + 12 * np.eye(d)[np.arange(n) % 3] + 1).astype(dtype),)
        Z = r.normal(size=(n, d))
        X = (Z * np.linspace(0.5, 3, d) + 1).astype(dtype)
        noisy = Z @ r.normal(size=(d, 4)) / d**0.5 + r.normal(size=(n, 4))
        if self.target == "labels":
            return X, noisy[:, : self.options.get("n_classes", 2)].argmax(axis=1)
        return X, (noisy[:, 0] if self.target == "number" else noisy[:, :2]).astype(dtype)

    def fit(self, *data, value=None, weights=None):
        value = self.values[0] if value is None else value
        seeded = {"key": jax.random.key(0)} if "k" in self.options else {}
        options = {**self.options, **seeded, self.option: value}
        return self.model.fit(*data, weights=weights, **options)

    def answer(self, fit):
        """The parameters and loss, with clusters in a fixed order."""
        if "k" not in self.options:
            return fit.params, fit.loss
        centroids = fit.params.centroids
        return centroids[centroids.argmax(axis=1).argsort()], fit.loss


START = 12 * np.eye(6)[:3]
clustering = functools.partial(
    Case, model=kmeans, shape=(90, 6), target=None, option="max_iter", values=(50, 60, 70)
)

CASES = [
    Case("linear", linear, (40, 3), "number"),
    Case("linear-wide-targets", linear, (12, 20), "numbers"),
    Case("logistic", logistic, (60, 3), "labels"),
    Case("softmax-lbfgs", logistic, (300, 24), "labels", {"n_classes": 4}),
    Case("one-vs-all", logistic, (60, 3), "labels", {"n_classes": 3, "multiclass": "one-vs-all"}),
    clustering("kmeans", options={"k": 3, "restarts": 2}),
    clustering("kmeans-cosine", options={"init": START, "distance": "cosine"}),
]
