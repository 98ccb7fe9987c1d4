"""What an experiment needs to know about a model: from its ``Spec``, or from a user's own hooks."""

import abc
import dataclasses
import inspect
import numbers
import types
from collections.abc import Callable, Iterable

import numpy as np
from jax import Array

from jaxml.core import programs
from jaxml.core.columns import ColumnNames, Header, column_names
from jaxml.core.containers import with_names
from jaxml.core.fit import Fit
from jaxml.core.inputs import Sizes
from jaxml.core.labels import declared_order
from jaxml.core.options import Choice, Count, EachRow
from jaxml.core.programs import is_traced
from jaxml.core.spec import Options, Spec
from jaxml.core.types import PyTree, TableLike, VectorLike, is_later
from jaxml.core.warn import warn
from jaxml.preprocessing import TableEncoder

# The arguments of ``fit`` that the experiment itself supplies.
_SUPPLIED = ("X", "y", "weights", "key")
_FUNCTIONS = ("fit", "loss", "predict", "predict_proba", "decision_function", "transform")
_CHAIN_FUNCTIONS = ("encode", "features", "fit_parameters")


class Chain(abc.ABC):
    """A model made of models. Only a chain's ``encode``, ``features`` and ``fit_parameters`` are
    used, so a user's model may have attributes of those names.
    """

    encoder: TableEncoder | None

    @abc.abstractmethod
    def _models(self) -> list["Model"]:
        """Its steps."""

    @abc.abstractmethod
    def _most_rows(self, shape: tuple[int, int], options: Options) -> int | None:
        """As ``Model.most_rows``."""

    @abc.abstractmethod
    def _encoder_for(self, options: Options) -> TableEncoder | None:
        """The encoder, without its classes if ``y`` holds amounts under these options."""

    @abc.abstractmethod
    def _fit_weighed(
        self, X: PyTree, y: PyTree, weights: PyTree, weighed: PyTree, options: Options
    ) -> Fit:
        """As ``Model.fit_weighed``."""

    @abc.abstractmethod
    def _named(self, params: PyTree, names: ColumnNames | None) -> PyTree:
        """As ``Model.named``."""


def encoded_by(encoder: TableEncoder | None, X: PyTree, y: PyTree) -> tuple[PyTree, PyTree]:
    """A table and its labels as numbers. A JAX array, and the labels beside it, are already."""
    if encoder is None:
        return X, y
    labelled = y is not None and encoder.classes is not None
    if not isinstance(X, Array):
        return encoder.encode(X), encoder.encode_labels(y) if labelled else y
    _warn_unless_codes(encoder, X)
    # Text and categories cannot be codes, whatever the table beside them.
    is_raw = labelled and not is_traced(y) and _holds_raw_labels(y)
    return X, encoder.encode_labels(y) if is_raw else y


def decoded_by(encoder: TableEncoder | None, codes: np.ndarray) -> np.ndarray:
    """Predicted classes as the user's labels."""
    if encoder is None or encoder.classes is None:
        return codes
    labels = encoder.decode_labels(codes)
    are_numbers = all(isinstance(label, numbers.Real) for label in encoder.classes)
    return np.array(labels.tolist()) if are_numbers else labels


def _holds_raw_labels(y: PyTree) -> bool:
    return declared_order(y) is not None or np.asarray(y).dtype.kind in "OUST"


def _warn_unless_codes(encoder: TableEncoder, X: Array) -> None:
    """The steps check a categorical column's codes, but they take an ordinal one for amounts."""
    if not encoder.ordinal or is_traced(X) or X.shape[1:] != (len(encoder.columns),):
        return
    for name, known, cells in zip(
        encoder.columns, encoder.categories, np.asarray(X).T, strict=True
    ):
        codes = np.arange(len(known or ()))
        if name in encoder.ordinal and not (np.isin(cells, codes) | np.isnan(cells)).all():
            warn(
                f"a JAX array counts as encoded, but column {name!r} holds values that are none of "
                "its codes. If the table is raw, pass it as a NumPy array or a DataFrame."
            )


@dataclasses.dataclass(frozen=True)
class Model:
    """A model's functions and declarations.

    Attributes:
        spec, chain: What ``fit`` belongs to. A user's own ``fit`` has neither, even if its object
            forwards all else to one of jaxml's models.
    """

    fit: Callable[..., Fit]
    loss: Callable[..., Array] | None
    predict: Callable[..., Array] | None
    predict_proba: Callable[..., Array] | None
    decision_function: Callable[..., Array] | None
    transform: Callable[..., Array] | None
    fit_folds: Callable[..., PyTree] | None
    encode: Callable[..., tuple[PyTree, PyTree]] | None
    features: Callable[..., Array] | None
    fit_parameters: Callable[[], dict[str, inspect.Parameter]] | None
    static_options: tuple[str, ...] | None
    lanes_take_turns: bool
    spec: Spec | None
    chain: Chain | None

    @classmethod
    def of(cls, model: object) -> "Model":
        """Read a module, or any object with the same functions."""
        functions: dict[str, PyTree] = {name: _function(model, name) for name in _FUNCTIONS}
        if functions["fit"] is None:
            raise ValueError(f"model must have a fit function, as jaxml.models do: got {model!r}.")
        for name in _CHAIN_FUNCTIONS:
            function = _function(model, name)
            functions[name] = function if _chain_of(function) else None

        spec = _spec_of(model, functions["fit"])
        if spec:
            static: Iterable[str] | None = spec.static_options
            take_turns = spec.lanes_take_turns
            fit_folds: PyTree = spec.fit_folds
        else:
            static = getattr(model, "STATIC_OPTIONS", None)
            take_turns = getattr(model, "LANES_TAKE_TURNS", False)
            fit_folds = _function(model, "fit_folds")
        return cls(
            **functions,
            fit_folds=fit_folds if _belongs(fit_folds, model) else None,
            static_options=None if static is None else tuple(static),
            lanes_take_turns=take_turns,
            spec=spec,
            chain=_chain_of(functions["fit"]),
        )

    def identity(self) -> object:
        """What a checkpoint knows the model by. Its shape is part of the file format."""
        fields = {name: x for name, x in vars(self).items() if name not in ("spec", "chain")}
        identity = type("Model", (), {})()
        vars(identity).update({name: None if is_later(x) else x for name, x in fields.items()})
        return identity

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The parameters of ``fit``."""
        if self.fit_parameters:
            return self.fit_parameters()
        return dict(inspect.signature(self.fit).parameters)

    @property
    def specs(self) -> list[Spec | None]:
        """Each step's, with None for a user's own."""
        if self.chain:
            return [spec for model in self.chain._models() for spec in model.specs]
        return [self.spec]

    @property
    def shapes_follow_rows(self) -> bool:
        """Whether padding would show in the parameters."""
        return any(spec and spec.trim for spec in self.specs)

    def trims(self, options: Options) -> bool:
        """Whether it would under these options, which include the defaults."""
        if self.spec and self.spec.needs_trim:
            return self.spec.needs_trim(**options)
        return self.shapes_follow_rows

    def encoded(
        self, X: TableLike, y: VectorLike | None, options: Options
    ) -> tuple[PyTree, PyTree]:
        """The table and targets as the model would read them, once their names are gone."""
        self._refuse_row_options(options)
        if self.spec:
            return self.spec.cells.in_standard_order(X), y
        if self.chain and self.chain.encoder:
            return encoded_by(self.chain._encoder_for(options), X, y)
        return self.encode(X, y) if self.encode else (X, y)

    def fit_weighed(
        self, data: tuple[PyTree, ...], weights: PyTree, weighed: PyTree, options: Options
    ) -> Fit:
        """``fit``. Any ``weighed`` replaces the weights, in a chain for its last step only."""
        if weighed is None:
            return self.fit(*data, weights=weights, **options)
        if self.chain:
            X, y = data
            return self.chain._fit_weighed(X, y, weights, weighed, options)
        return self.fit(*data, weights=weighed, **options)

    def named(self, params: PyTree, X: TableLike | Header) -> PyTree:
        """Parameters from a lane, with the names that a direct fit to ``X`` would remember."""
        names = column_names(X)
        return self.chain._named(params, names) if self.chain else with_names(params, names)

    def _refuse_row_options(self, options: Options) -> None:
        spec = self.specs[-1]
        for name, value in self.with_defaults(options).items():
            option = spec and spec.options.get(name.rpartition(".")[2])
            if isinstance(option, EachRow) and value is not None:
                raise ValueError(
                    f"{name} has a value for each row, which an experiment's scores would not "
                    f"see. {option.instead}."
                )

    def accepts(self, name: str) -> bool:
        """Whether ``fit`` takes this keyword."""
        parameters = self.parameters
        return name in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values())

    def with_defaults(self, options: Options) -> dict[str, PyTree]:
        """These options and, for the others of ``fit``, their defaults."""
        parameters = self.parameters.items()
        defaults = {name: p.default for name, p in parameters if p.default is not p.empty}
        return {**defaults, **options}

    def classifies(self, options: Options) -> bool:
        """Whether its targets are classes under these options."""
        # A pipeline's options are "step.name", and those of its last step come last.
        own = {name.rpartition(".")[2]: x for name, x in self.with_defaults(options).items()}
        spec = self.specs[-1]
        if spec:
            return spec.target.holds_labels(own)
        takes_classes = any(name.rpartition(".")[2] == "n_classes" for name in self.parameters)
        gives_classes = self.predict_proba is not None or takes_classes or "n_classes" in own
        return gives_classes and own.get("task") != "regression"

    def most_rows(self, shape: tuple[int, int], options: Options) -> int | None:
        """The most rows to which an experiment may pad a table of this shape; None for any."""
        rows, columns = shape
        # A user's code may count the rows, or read an array of its own with an entry for each.
        if not programs.is_own(self):
            return rows
        if self.chain:
            return self.chain._most_rows(shape, options)
        if self.spec is None:
            return rows
        given = self.spec.without_unused(self.with_defaults(options))
        names = [name for name in self.parameters if name in self.spec.options]
        if any(name not in given and name != "key" for name in names):
            return rows  # The fit itself will say what is missing.
        read = {name: given.get(name) for name in names}
        for name, value in read.items():
            option = self.spec.options[name]
            if isinstance(option, Count | Choice) and not (value is None and option.optional):
                read[name] = option.read(name, value, Sizes(np.dtype(np.float32), columns))
        if self.spec.reads_row_count and self.spec.reads_row_count(**read):
            return rows
        return self.spec.most_rows(shape, **read) if self.spec.most_rows else None

    def targets(self, y: PyTree) -> tuple[PyTree, ...]:
        """The arguments after ``X``. An unsupervised model is not shown ``y``."""
        after_X = list(self.parameters.values())[1:]
        slots = [p for p in after_X if p.kind < p.KEYWORD_ONLY and p.name != "weights"]
        if not slots:
            return ()
        if y is not None:
            return (y,)
        if slots[0].name == "y" and slots[0].default is slots[0].empty:
            raise ValueError("this model needs targets: pass y after X.")
        return ()

    def check_options(self, names: Iterable[str]) -> None:
        """Refuse a name that ``fit`` does not take, or that the experiment itself supplies."""
        for name in names:
            if name in _SUPPLIED:
                raise ValueError(f"{name} is an argument of the call itself, not an option.")
            if not self.accepts(name):
                known = [other for other in self.parameters if other not in _SUPPLIED]
                raise ValueError(f"the model has no option {name!r}. It has: {', '.join(known)}.")


def _function(model: object, name: str) -> PyTree:
    function = getattr(model, name, None)
    return function if callable(function) else None


def _chain_of(function: object) -> Chain | None:
    holder = getattr(function, "__self__", None)
    return holder if isinstance(holder, Chain) else None


def _spec_of(model: object, fit: object) -> Spec | None:
    """The model's ``SPEC``, if it stands in the same module as this ``fit``."""
    spec = getattr(model, "SPEC", None)
    if isinstance(spec, Spec) and isinstance(fit, types.FunctionType):
        return spec if fit.__globals__.get("SPEC") is spec else None
    return None


def _belongs(shortcut: object, model: object) -> bool:
    """Whether ``fit_folds`` was written for the ``fit`` and ``loss`` that the model now has.

    It was not if either comes from elsewhere, or overrides the one that stood beside it.
    """
    if shortcut is None:
        return False
    holder = getattr(shortcut, "__self__", model)
    for name in ("fit", "loss"):
        function = _function(model, name)
        if function is None:
            continue
        if _origin(function) is not _origin(shortcut):
            return False
        if _depth(holder, name) < _depth(holder, "fit_folds"):
            return False
    return True


def _origin(function: PyTree) -> object:
    """A method's object, or the module in which a function was written."""
    if hasattr(function, "__self__"):
        return function.__self__
    return getattr(function, "__globals__", function)


def _depth(holder: object, name: str) -> int:
    """How far up from the object, through its classes, an attribute is defined."""
    kind = holder if isinstance(holder, type) else type(holder)
    places = [getattr(holder, "__dict__", {}), *map(vars, kind.__mro__)]
    return next((depth for depth, place in enumerate(places) if name in place), len(places))
