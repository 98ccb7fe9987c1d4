"""The table of models that the contract suite runs. A new model adds its rows here."""

import dataclasses
import functools
import inspect
from typing import Any

import jax
import numpy as np

from jaxml.models import kmeans, linear, logistic, mlp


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
    # Its default tolerance is too loose to pin parameters down.
    needs_tol: bool = False

    @property
    def penalty(self):
        """The options of the objective."""
        robust = {"huber": self.options["huber"]} if "huber" in self.options else {}
        return {"lam": self.values[0], **robust} if self.option == "lam" else {}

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
        options = {**self.options, self.option: value}
        if "key" in inspect.signature(self.model.fit).parameters:
            options["key"] = jax.random.key(0)
        if self.needs_tol:
            wide = jax.config.jax_enable_x64 and data[0].dtype == np.float64
            options["tol"] = 1e-13 if wide else 1e-6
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

network = functools.partial(Case, model=mlp, shape=(60, 3), values=(3, 4, 6), needs_tol=True)

CASES = [
    Case("linear", linear, (40, 3), "number"),
    Case("linear-wide-targets", linear, (12, 20), "numbers"),
    Case("huber", linear, (40, 3), "number", {"huber": 0.7}),
    Case("logistic-cg", logistic, (60, 3), "labels", {"n_classes": 3, "method": "cg"}),
    Case("logistic", logistic, (60, 3), "labels"),
    Case("softmax-lbfgs", logistic, (300, 24), "labels", {"n_classes": 4}),
    Case("one-vs-all", logistic, (60, 3), "labels", {"n_classes": 3, "multiclass": "one-vs-all"}),
    clustering("kmeans", options={"k": 3, "restarts": 2}),
    clustering("kmeans-cosine", options={"init": START, "distance": "cosine"}),
    network("mlp", target="labels", options={"hidden": (2,), "n_classes": 3}),
    network("mlp-regression", target="numbers", options={"hidden": (1,), "task": "regression"}),
]
NAMED = {case.name: case for case in CASES}
