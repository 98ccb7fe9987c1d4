"""Metrics by name: what each asks of a model, and which way is better."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxml import metrics
from jaxml.core.types import PyTree
from jaxml.experiment._contract import Model

Metric = Callable[[PyTree, Array, PyTree, Array], Array]

_AVERAGED = {
    f"{name}_{average}".removesuffix("_binary"): (getattr(metrics, f"{name}_score"), average)
    for name in ("precision", "recall", "f1")
    for average in ("binary", "micro", "macro", "weighted")
}
_OF_VALUES = ("mean_squared_error", "mean_absolute_error", "r2")
_OF_RANKS = ("roc_auc", "average_precision")
_OF_CLASSES = ("accuracy", "zero_one_loss", "log_loss", *_AVERAGED, *_OF_RANKS)
_OF_DISTANCES = ("silhouette", "davies_bouldin")
_NAMES = ("loss", *_OF_VALUES, *_OF_CLASSES, "rand", "adjusted_rand", *_OF_DISTANCES)


def as_metric(metric: PyTree, higher_is_better: bool | None) -> tuple[str | Metric, bool]:
    """A name or the user's function, and whether a higher score is better."""
    if getattr(metric, "__module__", "").startswith("jaxml.metrics"):
        metric = metric.__name__
    if callable(metric):
        if higher_is_better is None:
            raise ValueError("a metric function needs higher_is_better=True or False.")
        return metric, bool(higher_is_better)
    if not isinstance(metric, str) or (name := metric.removesuffix("_score")) not in _NAMES:
        raise ValueError(
            f"metric must be a function or one of {', '.join(_NAMES)}; not {metric!r}."
        )
    higher = not name.endswith(("loss", "error", "davies_bouldin"))
    if higher_is_better not in (None, higher):
        raise ValueError(f"higher_is_better={higher_is_better} contradicts metric={metric!r}.")
    return name, higher


def _function(name: str) -> Callable[..., Array]:
    return getattr(metrics, name if name in metrics.__all__ else f"{name}_score")


def scores_classes(metric: str | Metric) -> bool:
    """Whether the metric takes ``y`` to be classes."""
    return metric in _OF_CLASSES


@dataclasses.dataclass(frozen=True)
class Scorer:
    """A fit's score on weighted rows, with no penalty. ``n_classes`` bounds the labels in ``y``."""

    model: Model
    metric: str | Metric
    n_classes: int = 2

    def __call__(self, params: PyTree, X: Array, y: PyTree, weights: Array) -> Array:
        name = self.metric
        if not isinstance(name, str):
            score = jnp.asarray(name(params, X, y, weights))
            if score.shape != ():
                raise ValueError(f"metric must return one number, not shape {score.shape}.")
            return score
        if name == "loss":
            return self._needed("loss")(params, X, *self.model.targets(y), weights=weights)
        if y is None and name not in _OF_DISTANCES:
            raise ValueError(f"metric={name!r} needs y.")
        function, average = _AVERAGED.get(name) or (_function(name), None)
        if name == "log_loss" or name in _OF_RANKS:
            return function(y, self._confidences(params, X), sample_weight=weights)
        predicted = self._needed("predict")(params, X)
        options: dict[str, PyTree] = {}
        if name in _OF_DISTANCES:
            options["n_clusters"] = jax.eval_shape(self._needed("transform"), params, X).shape[1]
            y = self.model.features(params, X) if self.model.features else X
        elif average:
            # Any predicted class that y lacks counts as one more.
            n_classes = self.n_classes if average == "binary" else self.n_classes + 1
            options = {"average": average, "n_classes": n_classes}
            predicted = jnp.minimum(predicted, self.n_classes)
        elif name not in _OF_VALUES:
            # A class of -1 marks a row that could not be predicted, unless y has negative labels.
            least = jnp.minimum(jnp.where(weights != 0, y, 0).min(), 0)
            y = y - least
            predicted = predicted - least
        return function(y, predicted, sample_weight=weights, **options)

    def _needed(self, name: str) -> Callable[..., Array]:
        if (function := getattr(self.model, name)) is None:
            raise ValueError(f"metric={self.metric!r} needs the model to have a {name} function.")
        return function

    def _confidences(self, params: PyTree, X: Array) -> Array:
        # Decision values keep an order that probabilities near 1 round away.
        if self.metric in _OF_RANKS and (decide := self.model.decision_function):
            values = decide(params, X)
            if values.ndim == 1 or not self.model.predict_proba:
                return values
        proba = self._needed("predict_proba")(params, X)
        return proba[:, 1] if self.metric in _OF_RANKS and proba.shape[1] == 2 else proba
