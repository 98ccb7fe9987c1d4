"""What an experiment needs to know about a model, read from the model itself."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from jax import Array

from jaxml.core.fit import Fit


@dataclasses.dataclass(frozen=True)
class Model:
    """A model's functions. Unlike the object that holds them, this can key a compilation cache."""

    fit: Callable[..., Fit]
    loss: Callable[..., Array] | None
    predict: Callable[..., Array] | None
    predict_proba: Callable[..., Array] | None
    decision_function: Callable[..., Array] | None
    transform: Callable[..., Array] | None
    fit_folds: Callable[..., Any] | None
    encode: Callable[..., tuple[Any, Any]] | None
    features: Callable[..., Array] | None
    fit_parameters: Callable[[], dict[str, inspect.Parameter]] | None
    static_options: tuple[str, ...] | None
    lanes_take_turns: bool

    @classmethod
    def of(cls, model: Any) -> "Model":
        """Read a module, or any object with the same functions."""
        if not callable(getattr(model, "fit", None)):
            raise ValueError(f"model must have a fit function, as jaxml.models do: got {model!r}.")
        names = [field.name for field in dataclasses.fields(cls)[:-2]]
        functions: dict[str, Any] = {name: getattr(model, name, None) for name in names}
        static = getattr(model, "STATIC_OPTIONS", None)
        return cls(
            **functions,
            static_options=None if static is None else tuple(static),
            lanes_take_turns=getattr(model, "LANES_TAKE_TURNS", False),
        )

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The parameters of ``fit``."""
        if self.fit_parameters:
            return self.fit_parameters()
        return dict(inspect.signature(self.fit).parameters)

    def encoded(self, X: Any, y: Any) -> tuple[Any, Any]:
        """The table and targets as numbers, if it is the model that encodes them."""
        return self.encode(X, y) if self.encode else (X, y)

    def accepts(self, name: str) -> bool:
        """Whether ``fit`` takes this keyword."""
        parameters = self.parameters
        return name in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values())

    def classifies(self, options: dict[str, Any]) -> bool:
        """Whether its targets are classes under these options."""
        every = {name: x.default for name, x in self.parameters.items()} | options
        own = {name.rpartition(".")[2]: value for name, value in every.items()}
        return bool(self.predict_proba or "n_classes" in own) and own.get("task") != "regression"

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
