"""What an experiment needs to know about a model, read from the model itself."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxml.core.fit import Fit

Metric = Callable[[Any, Array, Any, Array], Array]


@dataclasses.dataclass(frozen=True)
class Model:
    """A model's functions. Unlike the object that holds them, this can key a compilation cache."""

    fit: Callable[..., Fit]
    loss: Callable[..., Array] | None
    predict: Callable[..., Array] | None
    fit_folds: Callable[..., Any] | None
    static_options: tuple[str, ...] | None
    has_probabilities: bool
    lanes_take_turns: bool

    @classmethod
    def of(cls, model: Any) -> "Model":
        """Read a module, or any object with the same functions."""
        if not callable(getattr(model, "fit", None)):
            raise ValueError(f"model must have a fit function, as jaxml.models do: got {model!r}.")
        static = getattr(model, "STATIC_OPTIONS", None)
        return cls(
            model.fit,
            getattr(model, "loss", None),
            getattr(model, "predict", None),
            getattr(model, "fit_folds", None),
            None if static is None else tuple(static),
            hasattr(model, "predict_proba"),
            getattr(model, "LANES_TAKE_TURNS", False),
        )

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The parameters of ``fit``."""
        return dict(inspect.signature(self.fit).parameters)

    def accepts(self, name: str) -> bool:
        """Whether ``fit`` takes this keyword."""
        parameters = self.parameters
        return name in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values())

    def classifies(self, options: dict[str, Any]) -> bool:
        """Whether its targets are classes under these options."""
        could = self.has_probabilities or "n_classes" in self.parameters or "n_classes" in options
        return could and options.get("task") != "regression"

    def targets(self, y: Any) -> tuple[Any, ...]:
        """The arguments after ``X``. An unsupervised model is not shown ``y``."""
        after_X = list(self.parameters.values())[1:]
        slots = [p for p in after_X if p.kind < p.KEYWORD_ONLY and p.name != "weights"]
        if y is None and slots and slots[0].default is slots[0].empty and slots[0].name == "y":
            raise ValueError("this model needs targets: call sweep(model, X, y, ...).")
        return (y,) if slots and y is not None else ()

    def check_options(self, names: Iterable[str]) -> None:
        """Refuse a name that ``fit`` does not take, or that the experiment itself supplies."""
        for name in names:
            if name in ("X", "y", "weights", "key"):
                raise ValueError(f"{name} is an argument of sweep itself, not an option.")
            if not self.accepts(name):
                known = [n for n in self.parameters if n not in ("X", "y", "weights", "key")]
                raise ValueError(f"the model has no option {name!r}. It has: {', '.join(known)}.")

    def score(self, metric: str | Metric, params: Any, X: Array, y: Any, weights: Array) -> Array:
        """A fit's score on weighted rows, with no penalty."""
        if callable(metric):
            score = jnp.asarray(metric(params, X, y, weights))
            if score.shape != ():
                raise ValueError(f"metric must return one number, not shape {score.shape}.")
            return score
        if metric == "loss" and self.loss:
            return self.loss(params, X, *self.targets(y), weights=weights)
        if metric == "accuracy" and self.predict and y is not None:
            return _accuracy(y, self.predict(params, X), weights)
        needs = "a loss function" if metric == "loss" else "a predict function, and y"
        raise ValueError(f"metric={metric!r} needs the model to have {needs}.")


def _accuracy(y: Array, predicted: Array, weights: Array) -> Array:
    if predicted.shape != y.shape or y.ndim != 1:
        raise ValueError(f"accuracy compares labels {y.shape} with predictions {predicted.shape}.")
    # A class of -1 marks a row that could not be predicted, unless the user's labels include -1.
    unknown = jnp.isnan(y) | ((predicted < 0) & ~jnp.any((y < 0) & (weights != 0)))
    right = jnp.where(unknown & (weights != 0), jnp.nan, predicted == y)
    return jnp.sum(weights * right) / weights.sum()


def direction(metric: Any, higher_is_better: bool | None) -> bool:
    """Whether a higher score is better."""
    if callable(metric):
        if higher_is_better is None:
            raise ValueError("a metric function needs higher_is_better=True or False.")
        return bool(higher_is_better)
    known = {"loss": False, "accuracy": True}
    if not isinstance(metric, str) or metric not in known:
        raise ValueError(f"metric must be 'loss', 'accuracy' or a function, not {metric!r}.")
    if higher_is_better not in (None, known[metric]):
        raise ValueError(f"higher_is_better={higher_is_better} contradicts metric={metric!r}.")
    return known[metric]
