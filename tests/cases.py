"""The table of models that the contract suite runs. A new model adds its rows here."""

import dataclasses
import functools
import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxml.models import (
    bernoulli_nb,
    categorical_nb,
    cbr,
    disjunction,
    find_s,
    gaussian_nb,
    glm,
    ica,
    kmeans,
    knn,
    landmarks,
    linear,
    logistic,
    lwr,
    mixed_nb,
    mixture,
    mlp,
    multinomial_nb,
    pca,
    q_learning,
    recommender,
    svm,
    tree,
    version_space,
)
from tests.manual import centroid
from tests.truth import assert_close

NAIVE = (bernoulli_nb, categorical_nb, gaussian_nb, mixed_nb, multinomial_nb)
CONCEPTS = (disjunction, find_s, version_space)


@dataclasses.dataclass(frozen=True)
class Case:
    """A model with its data, and a traced option with three good values and a bad one.

    The good values must give clearly different answers, or swapped lanes would pass.
    """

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
        return {self.option: self.values[0], **robust} if self.option in ("lam", "l1", "C") else {}

    @property
    def keeps_rows(self):
        """Whether its parameters hold the training rows, so that only its outputs compare."""
        return self.model in (cbr, knn, landmarks, lwr) or self.name == "svm-rbf"

    @property
    def takes_sparse(self):
        return self.model.SPEC.takes_sparse and self.name != "svm-rbf"

    @property
    def discrete(self):
        """Whether its fit has no derivative."""
        return not self.model.SPEC.has_derivative

    @property
    def bad_cell(self):
        """What it refuses in X: NaN, unless it takes that as a missing cell."""
        return np.inf if self.model in (tree, *NAIVE) else np.nan

    def apply(self, params, X):
        """Its predictions, or its features."""
        X = X[:, 0] if self.model is q_learning else X
        return (getattr(self.model, "predict", None) or self.model.transform)(params, X)

    def scorers(self):
        """Those of ``loss`` and ``gradient`` that it has."""
        names = ["loss"] if self.keeps_rows or self.discrete else ["loss", "gradient"]
        return [getattr(self.model, name) for name in names if hasattr(self.model, name)]

    def failed(self, params):
        """Whether what was learned is NaN."""
        if self.model in CONCEPTS:
            return not params.valid.any()
        nans = [np.isnan(leaf).all() for leaf in floats(params)]
        return any(nans) if self.keeps_rows else all(nans)

    def data(self, dtype=np.float32, seed=0):
        """``(X, y)`` or ``(X,)``, with columns off centre and of unequal size."""
        r, (n, d) = np.random.default_rng(seed), self.shape
        if self.model is q_learning:
            state, action = r.integers([3, 2], size=(n, 2)).T
            return (np.c_[state, action, state + seed, (state + action) % 3].astype(dtype),)
        if self.model is recommender:
            pairs = r.integers([5, 4], size=(n, 2))
            tastes = np.outer([3, -2, 1, -3, 1], [1, -1, 0.5, -0.5]) + np.add.outer(
                np.arange(5), [2, 1, -2, 0]
            )
            return pairs.astype(dtype), (tastes[*pairs.T] + r.normal(size=n) / 2).astype(dtype)
        if self.model is ica:
            sources = r.choice([-1, 1], (n, d)) + r.normal(size=(n, d)) / 8
            return ((sources @ np.diag([4, 2.5, 1.5]) @ (np.eye(d) + 0.1) + 1).astype(dtype),)
        if self.target is None:
            return ((r.normal(size=(n, d)) + 12 * np.eye(d)[np.arange(n) % 3] + 1).astype(dtype),)
        Z = r.normal(size=(n, d))
        X = (Z * np.linspace(0.5, 3, d) + 1).astype(dtype)
        noisy = Z @ r.normal(size=(d, 4)) / d**0.5 + r.normal(size=(n, 4))
        counts = np.broadcast_to(self.options.get("n_categories", 0), d)
        X = np.where(counts, np.clip(np.floor(Z + counts / 2), 0, counts - 1), X).astype(dtype)
        X = np.abs(X) if self.model is multinomial_nb else X
        if self.model in CONCEPTS:
            either = np.logical_or if self.model is disjunction else np.logical_and
            return X, either(X[:, 0] == 1, X[:, 2] == 0).astype(int)
        if self.target == "labels":
            return X, noisy[:, : self.options.get("n_classes", 2)].argmax(axis=1)
        if self.target == "amount":
            return X, np.exp(noisy[:, 0] / 2).astype(dtype)
        return X, (noisy[:, 0] if self.target == "number" else noisy[:, :2]).astype(dtype)

    def fit(self, *data, value=None, weights=None):
        if self.model in CONCEPTS:
            weights = weights if value is None else self._hide_rows(*data, value, weights)
            return self.model.fit(*data, weights=weights, **self.options)
        options = {**self.options, self.option: self.values[0] if value is None else value}
        if self.model is ica:
            # It has no option that changes its answer, so the weights of some rows stand in.
            del options["weights"]
            weights = weights if value is None else self._tilted(*data, value, weights)
        value = options.get(self.option)
        if self.model is knn and np.ndim(value) == 0:
            # One weight for every column would change no neighbour and no vote.
            is_first = np.arange(self.shape[1]) == 0
            options[self.option] = numpy_for(value).where(is_first, value, 1)
        if self.model is cbr:
            options = {"similarity": cbr.Near(value)}
        if "key" in inspect.signature(self.model.fit).parameters:
            options["key"] = jax.random.key(0)
        if self.needs_tol:
            wide = jax.config.jax_enable_x64 and data[0].dtype == np.float64
            options["tol"] = (1e-13 if wide else 1e-6) * (20 if self.model is svm else 1)
            if self.model is recommender:
                options["tol"] = 1e-24 if wide else 1e-11  # It bounds a square.
            if self.model is ica:
                options["tol"] *= 10
        return self.model.fit(*data, weights=weights, **options)

    def _tilted(self, X, value, weights):
        if np.ndim(value) > 0:
            return value
        xp = numpy_for(X, value, weights)
        weights = np.ones(len(X), np.float32) if weights is None else weights
        tilted = (X[:, 1] > 1.5) & (weights > 0)  # A bad weight must still be seen.
        return xp.where(tilted, xp.asarray(value) * weights, weights)

    def _hide_rows(self, X, y, value, weights):
        """Weights that stand in for the traced option that a concept learner lacks.

        It ignores their size, so 1 and 2 also hide the rows which show that the first or the second
        category of column 1 is irrelevant. 3 hides none.
        """
        if np.ndim(value) > 0:
            return value
        xp = numpy_for(X, y, value, weights)
        value = xp.asarray(value)
        weights = np.ones(len(X), np.float32) if weights is None else weights
        telling_label = 0 if self.model is disjunction else 1
        telling = (X[:, 1] == value - 1) & (y == telling_label)
        hidden = telling & (weights > 0)  # A bad weight must still be seen.
        return xp.where(hidden, 0, value * weights)

    def answer(self, fit):
        """The parameters and loss, with clusters in a fixed order."""
        if self.model is cbr:
            # The scale changes how alike the nearest case is, but not which it is.
            queries = self.data(seed=9)[0]
            similarities, _ = cbr.retrieve(fit.params, queries)
            return (cbr.predict(fit.params, queries), similarities), fit.loss
        if self.keeps_rows or self.model in (tree, *CONCEPTS):
            output = getattr(self.model, "decision_function", self.apply)
            if self.target == "labels" and self.model is not svm:
                output = getattr(self.model, "predict_proba", output)
            values = output(fit.params, self.data(seed=9)[0])
            return values.max(axis=1) if self.model is landmarks else values, fit.loss
        if self.model is not kmeans:
            return fit.params, fit.loss
        centroids = fit.params.centroids
        return centroids[centroids.argmax(axis=1).argsort()], fit.loss

    def assert_same_answer(self, actual, expected, tol):
        """Compare two results of ``answer``."""
        assert_close(actual[0], expected[0], tol)
        assert_close(actual[1], expected[1], tol, scale=self.loss_scale(expected[1]))

    def loss_scale(self, loss):
        """The size against which an error in the loss is judged."""
        if self.model is q_learning:
            # It falls to 0, but for rounding, from about the square of a reward.
            return max(loss, 0.01)
        return abs(loss)


def numpy_for(*values):
    """NumPy, which compiles nothing, unless a value is traced."""
    traced = any(isinstance(value, jax.core.Tracer) for value in values)
    return jnp if traced else np


def floats(pytree):
    return [leaf for leaf in jax.tree.leaves(pytree) if leaf.dtype.kind == "f"]


START = 12 * np.eye(6)[:3]
clustering = functools.partial(
    Case, model=kmeans, shape=(90, 6), target=None, option="n_active", values=(3, 2, 1)
)

network = functools.partial(Case, model=mlp, shape=(60, 3), values=(3, 4, 6), needs_tol=True)
machine = functools.partial(
    Case, model=svm, shape=(60, 3), target="labels", option="C", values=(1, 3, 0.1), needs_tol=True
)
concept = functools.partial(
    Case,
    shape=(60, 3),
    target="labels",
    options={"n_categories": (3, 2, 2)},
    option="weights",
    values=(3, 1, 2),
)
MIXED = {"n_categories": (0, 3, 0), "n_classes": 3}

CASES = [
    Case("linear", linear, (40, 3), "number"),
    Case("linear-wide-targets", linear, (12, 20), "numbers"),
    Case("huber", linear, (40, 3), "number", {"huber": 0.7}),
    Case("logistic-cg", logistic, (60, 3), "labels", {"n_classes": 3, "method": "cg"}),
    Case("logistic", logistic, (60, 3), "labels"),
    Case("softmax-lbfgs", logistic, (300, 24), "labels", {"n_classes": 4}),
    Case("one-vs-all", logistic, (60, 3), "labels", {"n_classes": 3, "multiclass": "one-vs-all"}),
    Case("lasso", linear, (40, 3), "numbers", option="l1", values=(1, 4, 9)),
    Case("logistic-l1", logistic, (60, 3), "labels", {"n_classes": 3}, "l1", (1, 2, 4)),
    Case("poisson", glm, (60, 3), "amount"),
    clustering("kmeans", options={"k": 3, "restarts": 2}),
    clustering("kmeans-cosine", options={"init": START, "distance": "cosine"}),
    network("mlp", target="labels", options={"hidden": (2,), "n_classes": 3}),
    network("mlp-regression", target="numbers", options={"hidden": (1,), "task": "regression"}),
    machine("svm-linear", options={"kernel": "linear", "n_classes": 3}),
    machine("svm-rbf"),
    Case("knn", knn, (60, 3), "labels", {"vote": "distance"}, "feature_weights"),
    Case("lwr", lwr, (60, 3), "numbers", {"k": 30}, "bandwidth", (3, 4, 30)),
    Case("cbr", cbr, (60, 3), "number", option="scale"),
    Case("pca", pca, (90, 6), None, {"k": 2}, "ddof", (1, 0, 2)),
    Case("landmarks", landmarks, (90, 6), None, option="sigma", values=(3, 4, 30)),
    Case("mixture", mixture, (90, 6), None, {"k": 3, "restarts": 2}, needs_tol=True),
    Case("ica", ica, (90, 3), None, option="weights", values=(1, 2, 3), needs_tol=True),
    Case(
        "recommender",
        recommender,
        (90, 2),
        "number",
        {"n_users": 5, "n_items": 4, "k": 1, "max_iter": 5000},
        values=(2, 1, 4),
        needs_tol=True,
    ),
    Case("tree", tree, (60, 3), "labels", MIXED, "max_depth", (2, 1, 30)),
    concept("find_s", find_s),
    concept("version_space", version_space),
    concept("disjunction", disjunction),
    Case("gaussian_nb", gaussian_nb, (60, 3), "labels", option="var_smoothing"),
    Case("categorical_nb", categorical_nb, (60, 3), "labels", {"n_categories": 3}, "m"),
    Case("multinomial_nb", multinomial_nb, (60, 3), "labels", option="alpha"),
    Case("bernoulli_nb", bernoulli_nb, (60, 3), "labels", option="alpha"),
    Case("mixed_nb", mixed_nb, (60, 3), "labels", MIXED, "m"),
    Case(
        "q_learning",
        q_learning,
        (90, 4),
        None,
        {"n_states": 3, "n_actions": 2, "alpha": 1, "gamma": 0.95},
        "max_iter",
        (200, 1, 2),
    ),
    Case("the-manuals-recipe", centroid, (60, 3), "labels", {"n_classes": 3}),
]
NAMED = {case.name: case for case in CASES}
