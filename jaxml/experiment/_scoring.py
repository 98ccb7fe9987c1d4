"""Metrics by name: what each asks of a model, and which way is better."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml import metrics
from jaxml.core.categories import MOST_CATEGORIES
from jaxml.core.spec import NoProbabilitiesError
from jaxml.core.types import PyTree
from jaxml.experiment._contract import Model
from jaxml.experiment._splits import FoldRows

Metric = Callable[[PyTree, Array, PyTree, Array], Array]
MetricsLike: TypeAlias = str | Metric | Sequence[str | Metric] | Mapping[str, str | Metric]

_AVERAGED = {
    f"{name}_{average}".removesuffix("_binary"): (getattr(metrics, f"{name}_score"), average)
    for name in ("precision", "recall", "f1")
    for average in ("binary", "micro", "macro", "weighted")
}
_DEVIANCES = ("mean_poisson_deviance", "mean_gamma_deviance")
_OF_VALUES = (
    "mean_squared_error",
    "root_mean_squared_error",
    "mean_absolute_error",
    "r2",
    *_DEVIANCES,
)
_OF_RANKS = ("roc_auc", "average_precision")
_OF_PROBABILITIES = ("log_loss", "brier")
_BY_CLASS = ("balanced_accuracy", "matthews_corrcoef")
_OF_CLASSES = ("accuracy", "zero_one_loss", *_BY_CLASS, *_OF_PROBABILITIES, *_AVERAGED, *_OF_RANKS)
_OF_POSITIVES = ("precision", "recall", "f1", "average_precision")
_OF_DISTANCES = ("silhouette", "davies_bouldin")
_NAMES = ("loss", *_OF_VALUES, *_OF_CLASSES, "rand", "adjusted_rand", *_OF_DISTANCES)


def _r2_from_squares(error: np.ndarray, variance: np.ndarray) -> np.ndarray:
    if_constant = np.where(error == 0, 1, np.where(error > 0, 0, np.nan))
    return np.where(variance == 0, if_constant, 1 - error / np.where(variance == 0, 1, variance))


# The metrics that follow from a target's mean squared error and its variance.
FROM_SQUARES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "loss": lambda error, _: error / 2,
    "mean_squared_error": lambda error, _: error,
    "root_mean_squared_error": lambda error, _: np.sqrt(error),
    "r2": _r2_from_squares,
}


@dataclasses.dataclass(frozen=True)
class Metrics:
    """The metrics that were asked for. The first chooses, and the direction is its own."""

    by_name: dict[str, str | Metric]
    higher_is_better: bool

    @classmethod
    def of(cls, given: PyTree, higher_is_better: bool | None) -> "Metrics":
        """Read ``sweep``'s arguments."""
        if isinstance(given, Mapping):
            by_name = {str(name): _as_metric(metric) for name, metric in given.items()}
        else:
            listed = list(map(_as_metric, given if isinstance(given, list | tuple) else [given]))
            by_name = {_name_of(metric): metric for metric in listed}
            if len(by_name) < len(listed):
                raise ValueError("two metrics have one name. Pass a dict of names and metrics.")
        if not by_name:
            raise ValueError("metric must name one or more metrics.")
        return cls(by_name, _direction(next(iter(by_name.values())), higher_is_better))

    @property
    def name(self) -> str:
        """That of the first."""
        return next(iter(self.by_name))

    @property
    def score_positives(self) -> bool:
        """Whether any depends on which of two classes is the positive one."""
        return any(metric in _OF_POSITIVES for metric in self.by_name.values())

    @property
    def score_classes(self) -> bool:
        """Whether any takes ``y`` to be classes."""
        return any(metric in _OF_CLASSES for metric in self.by_name.values())

    @staticmethod
    def scores_each_target(metric: str | Metric) -> bool:
        """Whether a metric is the sum or the mean of a score for each target."""
        return metric == "loss" or metric in _OF_VALUES


def _as_metric(metric: PyTree) -> str | Metric:
    if getattr(metric, "__module__", "").startswith("jaxml.metrics"):
        metric = metric.__name__
    if callable(metric):
        return metric
    name = str(metric).replace("_score_loss", "").removesuffix("_score")
    if name not in _NAMES:
        raise ValueError(
            f"metric must be a function or one of {', '.join(_NAMES)}; not {metric!r}."
        )
    return name


def _name_of(metric: str | Metric) -> str:
    return metric if isinstance(metric, str) else getattr(metric, "__name__", "metric")


def _direction(metric: str | Metric, higher_is_better: bool | None) -> bool:
    if not isinstance(metric, str):
        if higher_is_better is None:
            raise ValueError("a metric function needs higher_is_better=True or False.")
        return bool(higher_is_better)
    higher = not metric.endswith(("loss", "error", "deviance", "brier", "davies_bouldin"))
    if higher_is_better not in (None, higher):
        raise ValueError(f"higher_is_better={higher_is_better} contradicts metric={metric!r}.")
    return higher


def _function(name: str) -> Callable[..., Array]:
    spellings = (name, f"{name}_score", f"{name}_score_loss")
    return next(getattr(metrics, each) for each in spellings if each in metrics.__all__)


@dataclasses.dataclass(frozen=True)
class Scorer:
    """A lane's training and held-out scores. Several metrics add a last axis."""

    each: tuple["_Score", ...]

    @classmethod
    def of(
        cls, model: Model, wanted: Metrics, classes: np.ndarray | None, weights: np.ndarray
    ) -> "Scorer":
        """For rows of these classes, if they have any."""
        labels = np.zeros(1) if classes is None else classes[weights > 0]
        # A wild label is left for the model to name.
        n_classes = int(labels.max(where=labels < MOST_CATEGORIES, initial=1)) + 1
        return cls(tuple(_Score(model, metric, n_classes) for metric in wanted.by_name.values()))

    @property
    def is_loss(self) -> bool:
        return [score.metric for score in self.each] == ["loss"]

    @property
    def ignores_padding(self) -> bool:
        return all(isinstance(score.metric, str) for score in self.each)

    def identity(self) -> object:
        every = [score.metric for score in self.each]
        return every if len(every) > 1 else every[0]

    def of_fold(self, params: PyTree, rows: FoldRows) -> tuple[Array, Array]:
        def scored(weights: Array) -> Array:
            scores = [score(params, rows.X, rows.y, weights) for score in self.each]
            return jnp.stack(scores) if len(scores) > 1 else scores[0]

        # As two lanes, the training and test scores share their predictions.
        train_score, score = jax.vmap(scored)(jnp.stack([rows.train, rows.test]))
        return train_score, score


@dataclasses.dataclass(frozen=True)
class TargetScorer:
    """A lane's training and held-out scores, each of shape ``(metrics, targets)``."""

    model: Model
    names: tuple[str, ...]
    is_loss: bool = False
    ignores_padding: bool = True

    @classmethod
    def of(cls, model: Model, wanted: Metrics) -> "TargetScorer":
        """For metrics that score each target."""
        return cls(model, tuple(map(str, wanted.by_name.values())))

    def identity(self) -> object:
        return {"per_target": self.names}

    def of_fold(self, params: PyTree, rows: FoldRows) -> tuple[Array, Array]:
        assert self.model.predict is not None
        assert rows.y is not None
        predicted = self.model.predict(params, rows.X)

        def of_target(y: Array, predicted: Array, weights: Array) -> Array:
            return jnp.stack([_of_values(name, y, predicted, weights) for name in self.names])

        # With each target as a lane, one that has no score leaves the others alone.
        scored = jax.vmap(of_target, in_axes=(1, 1, None), out_axes=1)
        return scored(rows.y, predicted, rows.train), scored(rows.y, predicted, rows.test)


def _of_values(name: str, y: Array, predicted: Array, weights: Array) -> Array:
    if name == "loss":
        return metrics.mean_squared_error(y, predicted, sample_weight=weights) / 2
    return _function(name)(y, predicted, sample_weight=weights)


@dataclasses.dataclass(frozen=True)
class _Score:
    """A fit's score on weighted rows, with no penalty. ``n_classes`` bounds the labels in ``y``."""

    model: Model
    metric: str | Metric
    n_classes: int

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
        if name in _OF_PROBABILITIES or name in _OF_RANKS:
            return function(y, self._confidences(params, X), sample_weight=weights)
        predicted = self._needed("predict")(params, X)
        options: dict[str, PyTree] = {}
        if name in _OF_DISTANCES:
            by_cluster = self.model.transform or self._needed("predict_proba")
            options["n_clusters"] = jax.eval_shape(by_cluster, params, X).shape[1]
            y = self.model.features(params, X) if self.model.features else X
        elif average or name in _BY_CLASS:
            # Any predicted class that y lacks counts as one more.
            n_classes = self.n_classes if average == "binary" else self.n_classes + 1
            options["n_classes"] = n_classes
            if average:
                options["average"] = average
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
            try:
                proba = self.model.predict_proba(params, X)
            except NoProbabilitiesError:
                return values
        else:
            proba = self._needed("predict_proba")(params, X)
        return proba[:, 1] if self.metric in _OF_RANKS and proba.shape[1] == 2 else proba
