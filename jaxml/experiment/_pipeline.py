"""Transformers and a model, chained into a model."""

import contextlib
import dataclasses
import functools
import inspect
import numbers
import re
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks, padding, programs
from jaxml.core.columns import ColumnNames, column_names
from jaxml.core.containers import saved_as
from jaxml.core.fit import Fit
from jaxml.core.inputs import as_key
from jaxml.core.spec import Options, Target
from jaxml.core.types import PyTree, TableLike, VectorLike, is_later, later
from jaxml.core.warn import warn
from jaxml.experiment._contract import Chain, Model, encoded_by
from jaxml.experiment._pipeline_params import (
    PipelineParams,
    final_names,
    in_fitted_order,
    named_by,
    read_params,
)
from jaxml.experiment._steps import Step, known_options, options_of, transformed_quietly
from jaxml.preprocessing import TableEncoder

_FORWARDED = ("predict", "predict_proba", "decision_function", "transform")
# A step may make its table this wide, for all that is known before it is fitted.
_VERY_WIDE = 2**20


def pipeline(*steps: object, **named: object) -> "Pipeline":
    """Chain transformers and a last step into one model.

    A step is a model or transformer, or a pair of one and its fixed options. It goes by its
    module's name, or by its keyword, so that its options are ``"step.name"``. The first may be a
    fitted :class:`jaxml.preprocessing.TableEncoder`. The pipeline then takes raw tables of shape
    ``(n, d)`` and raw labels, and tells each step the ``n_categories`` and ``n_classes``. A JAX
    array, and the labels beside it, count as encoded already.

    >>> from jaxml.models import linear
    >>> from jaxml.preprocessing import polynomial
    >>> model = pipeline((polynomial, {"degree": 2}), linear)
    >>> print(model.predict(model.fit([[0], [1], [2]], [0, 1, 4]).params, [[3]]).round(2))
    [9.]
    """
    encoder = steps[0] if steps and isinstance(steps[0], TableEncoder) else None
    unnamed = steps[1:] if encoder else steps
    chain = []
    for name, step in [*((None, step) for step in unnamed), *named.items()]:
        model, options = step if isinstance(step, tuple) else (step, {})
        if isinstance(model, TableEncoder) or model is TableEncoder:
            raise ValueError("an encoder must come first, unnamed, as TableEncoder.fit(X, y).")
        Model.of(model).check_options(options)
        own_name = getattr(model, "__name__", type(model).__name__).rpartition(".")[2]
        chain.append(Step(name or own_name, model, dict(options)))
    names = [step.name for step in chain]
    if not chain or len(set(names)) < len(names):
        raise ValueError(f"steps must be one or more, and differ in name: {names}. Use keywords.")
    for step in chain[:-1]:
        if not hasattr(step.model, "transform"):
            raise ValueError(f"{step.name} has no transform, so it can only be the last step.")
    return Pipeline(tuple(chain), encoder)


@saved_as("Pipeline")
@dataclasses.dataclass(init=False, repr=False, eq=False)
class Pipeline(Chain):
    """Made by :func:`pipeline`. It has whichever of ``predict``, ``predict_proba``,
    ``decision_function`` and ``transform`` its last step has; predicted classes are numbers.

    Pipelines of equal steps are equal, and share their compiled programs. One can be pickled and
    copied, and :func:`jaxml.save` takes one whose steps are jaxml's.
    """

    steps: tuple[Step, ...]
    encoder: TableEncoder | None

    # A checkpoint knows a pipeline by its attributes, so one more would refuse those that exist.
    def __init__(self, steps: tuple[Step, ...], encoder: TableEncoder | None) -> None:
        self.steps = steps
        self.encoder = encoder
        models = self._models()
        if all(model.static_options is not None for model in models):
            self.STATIC_OPTIONS = tuple(
                type(name)(f"{step.name}.{name}")  # A LaterOption stays one.
                for step, model in zip(steps, models, strict=True)
                for name in model.static_options or ()
            )
        self.LANES_TAKE_TURNS = models[-1].lanes_take_turns
        for name in _FORWARDED:
            if hasattr(steps[-1].model, name):
                forward = functools.partial(self._forward, name)
                is_new = is_later(getattr(steps[-1].model, name))
                setattr(self, name, later(forward) if is_new else forward)

    def __repr__(self) -> str:
        return f"pipeline({', '.join(step.name for step in self.steps)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __reduce__(self) -> tuple[PyTree, ...]:
        return Pipeline, (self.steps, self.encoder)

    def fit(
        self,
        X: TableLike,
        y: VectorLike | None = None,
        *,
        weights: VectorLike | None = None,
        key: Array | None = None,
        **options: PyTree,
    ) -> Fit[PipelineParams]:
        """Fit each step, under the same weights, to what the one before makes of ``X``.

        The result is the last step's, with the worst status of any.
        """
        return self._fit_weighed(X, y, weights, None, {"key": key, **options})

    def loss(
        self,
        params: PipelineParams | Fit[PipelineParams],
        X: TableLike,
        y: VectorLike | None = None,
        *,
        weights: VectorLike | None = None,
        **options: PyTree,
    ) -> Array:
        """The last step's loss, a scalar. Its penalty is an option such as ``"linear.lam"``."""
        fitted = self._read(params)
        last = self.steps[-1]
        if strangers := [name for name in options if not name.startswith(f"{last.name}.")]:
            raise ValueError(f"loss takes only options '{last.name}.name', not {strangers[0]!r}.")
        rows, labels = encoded_by(fitted.encoder, in_fitted_order(fitted, X), y)
        for step in self.steps[:-1]:
            rows = transformed_quietly(step, fitted.steps[step.name], rows)
        targets = Model.of(last.model).targets(labels)
        own = options_of(last, options)
        with self._blaming(last, rows):
            return last.model.loss(fitted.steps[last.name], rows, *targets, weights=weights, **own)

    def features(self, params: PipelineParams | Fit[PipelineParams], X: TableLike) -> Array:
        """What the last step is shown of these rows, shape ``(n, features)``."""
        fitted = self._read(params)
        rows, _ = encoded_by(fitted.encoder, in_fitted_order(fitted, X), None)
        for step in self.steps[:-1]:
            with self._blaming(step, rows):
                rows = step.model.transform(fitted.steps[step.name], rows)
        return rows

    def feature_names(self, params: PipelineParams | Fit[PipelineParams]) -> ColumnNames:
        """The name of each of :meth:`features`, and so of each of the last step's coefficients."""
        fitted = self._read(params)
        return final_names(self.steps, fitted)

    def predict_labels(
        self, params: PipelineParams | Fit[PipelineParams], X: TableLike
    ) -> np.ndarray:
        """The predicted classes as the encoder was given them, shape ``(n,)``, on the host."""
        encoder = self._read(params).encoder
        if encoder is None:
            raise ValueError("this pipeline has no TableEncoder, so its labels are predict's.")
        return encoder.decode_labels(self._forward("predict", params, X))

    def encode(self, X: TableLike, y: VectorLike | None = None) -> tuple[PyTree, PyTree]:
        """A raw table and labels as arrays of shape ``(n, d)`` and ``(n,)``, to trace or slice."""
        return encoded_by(self._encoder_for({}), X, y)

    def fit_parameters(self) -> dict[str, inspect.Parameter]:
        """What ``fit`` takes, with each step's options as ``"step.name"``."""
        found = dict(inspect.signature(self.fit).parameters)
        del found["options"], found["key"]
        for step, model in zip(self.steps, self._models(), strict=True):
            for name, parameter in list(model.parameters.items())[1:]:
                if name == "key" and ("key" not in found or parameter.default is parameter.empty):
                    found["key"] = parameter
                elif name not in ("y", "weights", "key"):
                    default = step.options.get(name, parameter.default)
                    found[f"{step.name}.{name}"] = parameter.replace(default=default)
        return found

    def _models(self) -> list[Model]:
        return [Model.of(step.model) for step in self.steps]

    def _fit_weighed(
        self, X: PyTree, y: PyTree, weights: PyTree, weighed: PyTree, options: Options
    ) -> Fit[PipelineParams]:
        options = dict(options)
        key = options.pop("key", None)
        Model.of(self).check_options(options)
        encoder = self._encoder_for(options)
        rows, targets = encoded_by(encoder, X, y)
        counts = encoder.n_categories if encoder else None
        fits: dict[str, Fit] = {}
        for place, (step, model) in enumerate(zip(self.steps, self._models(), strict=True)):
            known = known_options(step, encoder, counts)
            own = {**known, **step.options, **options_of(step, options)}
            later_steps = len(self.steps) - 1 - place
            if key is not None and model.accepts("key"):
                own["key"] = jax.random.fold_in(as_key(key), later_steps) if later_steps else key
            data = (rows, *model.targets(targets))
            with self._blaming(step, rows):
                fit = model.fit_weighed(data, weights, None if later_steps else weighed, own)
                if later_steps:
                    rows = transformed_quietly(step, fit.params, rows)
                    counts = getattr(fit.params, "n_categories", (0,) * rows.shape[1])
            fits[step.name] = fit

        params = PipelineParams({name: each.params for name, each in fits.items()}, encoder)
        status = _worst([each.status for each in fits.values()])
        return dataclasses.replace(fit, params=self._named(params, column_names(X)), status=status)

    def _encoder_for(self, options: Options) -> TableEncoder | None:
        encoder = self.encoder
        if encoder is None or not encoder.classes or not _are_amounts(encoder.classes):
            return encoder
        whole = Model.of(self)
        spec = whole.specs[-1]
        may_regress = spec is not None and spec.target in (Target.VALUES, Target.BY_TASK)
        if may_regress and not whole.classifies(options):
            return dataclasses.replace(encoder, classes=None)
        return encoder

    def _named(self, params: PipelineParams, names: ColumnNames | None) -> PipelineParams:
        return named_by(self.steps, params, names)

    def _most_rows(self, shape: tuple[int, int], options: Options) -> int | None:
        rows, columns = shape
        models = self._models()
        # A step that keeps its rows, as landmarks does, may make a column of each.
        if any(spec and spec.keeps_rows for model in models[:-1] for spec in model.specs):
            return rows
        limits = []
        for place, (step, model) in enumerate(zip(self.steps, models, strict=True)):
            # The options that the schema supplies need only be present here.
            supplied = {"n_categories": 0, **known_options(step, self.encoder, None)}
            own = {**supplied, **step.options, **options_of(step, options)}
            widths = (columns, _VERY_WIDE) if place else (columns,)
            limits += [model.most_rows((rows, width), own) for width in widths]
        return padding.tightest(limits)

    def _identity(self) -> tuple[object, ...]:
        """jaxml's own steps and plain options count by value, and a user's objects by identity."""
        parts: list[object] = [self.encoder]
        for step in self.steps:
            parts += [step.name, step.model]
            for name in sorted(step.options):
                parts += [name, step.options[name]]
        return tuple(programs.name_of(part) or id(part) for part in parts)

    def _read(self, params: PipelineParams | Fit[PipelineParams]) -> PipelineParams:
        fitted = read_params(self.steps, params)
        own = self.encoder and self.encoder.classes
        theirs = fitted.encoder and fitted.encoder.classes
        if own and theirs and own[: len(theirs)] != theirs[: len(own)]:
            warn(
                f"params are from a pipeline whose classes are {theirs!r:.200}, not {own!r:.200}. "
                "Class numbers and columns of probabilities follow the params. Use their pipeline."
            )
        return fitted

    def _forward(
        self,
        name: str,
        params: PipelineParams | Fit[PipelineParams],
        X: TableLike,
        **options: PyTree,
    ) -> Array:
        last = self.steps[-1]
        rows = self.features(params, X)
        with self._blaming(last, rows):
            return getattr(last.model, name)(self._read(params).steps[last.name], rows, **options)

    @contextlib.contextmanager
    def _blaming(self, step: Step, rows: PyTree) -> Iterator[None]:
        """Say in which step an error arose, and name its column while columns are the table's."""
        try:
            yield
        except ValueError as error:
            message = str(error)
            names = self.encoder.columns if self.encoder else ()
            earlier = self._models()[: [each.name for each in self.steps].index(step.name)]
            in_place = all("n_categories" in model.parameters for model in earlier)
            if in_place and names and len(names) == rows.shape[1]:
                message = re.sub(r"column (\d+)", lambda m: f"column {names[int(m[1])]!r}", message)
            raise ValueError(f"in the step {step.name}: {message}") from error


def _are_amounts(labels: tuple[object, ...]) -> bool:
    return all(isinstance(x, numbers.Number) and not isinstance(x, bool) for x in labels)


def _worst(statuses: list[Array]) -> Array:
    known = [checks.concrete(status) for status in statuses]
    if all(isinstance(status, np.ndarray) for status in known):
        return jax.device_put(np.max(known).astype(np.int32))  # jnp would compile a program.
    return functools.reduce(jnp.maximum, statuses)
