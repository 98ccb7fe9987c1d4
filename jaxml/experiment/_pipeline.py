"""Transformers and a model, chained into a model."""

import contextlib
import dataclasses
import functools
import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core.containers import container
from jaxml.core.fit import Fit
from jaxml.core.inputs import as_key, as_matrix
from jaxml.experiment._contract import Model
from jaxml.preprocessing import TableEncoder

_FORWARDED = ("predict", "predict_proba", "decision_function", "transform")


@container("PipelineParams")
@dataclasses.dataclass(frozen=True)
class PipelineParams:
    """Each step's parameters by its name, and the table's schema if the pipeline has one."""

    steps: dict[str, Any]
    encoder: TableEncoder | None = None


class _Step(NamedTuple):
    name: str
    model: Any
    options: Mapping[str, Any]


def pipeline(*steps: Any, **named: Any) -> "Pipeline":
    """Chain transformers and a last step into one model. Define it once: it is compiled in.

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
    chain = []
    for name, step in [*((None, x) for x in steps[encoder is not None :]), *named.items()]:
        model, options = step if isinstance(step, tuple) else (step, {})
        if isinstance(model, TableEncoder) or model is TableEncoder:
            raise ValueError("an encoder must come first, unnamed, as TableEncoder.fit(X, y).")
        Model.of(model).check_options(options)
        own_name = getattr(model, "__name__", type(model).__name__).rpartition(".")[2]
        chain.append(_Step(name or own_name, model, dict(options)))
    names = [step.name for step in chain]
    if not chain or len(set(names)) < len(names):
        raise ValueError(f"steps must be one or more, and differ in name: {names}. Use keywords.")
    for step in chain[:-1]:
        if not hasattr(step.model, "transform"):
            raise ValueError(f"{step.name} has no transform, so it can only be the last step.")
    return Pipeline(tuple(chain), encoder)


class Pipeline:
    """Made by :func:`pipeline`. It has whichever of ``predict``, ``predict_proba``,
    ``decision_function`` and ``transform`` its last step has; predicted classes are numbers.
    """

    def __init__(self, steps: tuple[_Step, ...], encoder: TableEncoder | None) -> None:
        self.steps, self.encoder = steps, encoder
        declared = [Model.of(step.model).static_options for step in steps]
        if None not in declared:
            pairs = zip(steps, declared, strict=True)
            self.STATIC_OPTIONS = tuple(f"{s.name}.{x}" for s, names in pairs for x in names or ())
        self.LANES_TAKE_TURNS = Model.of(steps[-1].model).lanes_take_turns
        for name in _FORWARDED:
            if hasattr(steps[-1].model, name):
                setattr(self, name, functools.partial(self._forward, name))

    def __repr__(self) -> str:
        return f"pipeline({', '.join(step.name for step in self.steps)})"

    def fit(
        self, X: Any, y: Any = None, *, weights: Any = None, key: Any = None, **options: Any
    ) -> Fit[PipelineParams]:
        """Fit each step, under the same weights, to what the one before makes of ``X``.

        The result is the last step's, with the worst status of any.
        """
        Model.of(self).check_options(options)
        rows, y = self.encode(X, y)
        counts = self.encoder.n_categories if self.encoder else None
        fits: dict[str, Fit] = {}
        for place, step in enumerate(self.steps):
            model = Model.of(step.model)
            own = {**self._known(step, counts), **step.options, **_options_of(step, options)}
            if key is not None and model.accepts("key"):
                later = len(self.steps) - 1 - place
                own["key"] = jax.random.fold_in(as_key(key), later) if later else key
            with self._blaming(step, rows):
                fit = fits[step.name] = model.fit(rows, *model.targets(y), weights=weights, **own)
                if step is not self.steps[-1]:
                    rows = _quietly(step.model.transform, fit.params, as_matrix(rows))
                    counts = getattr(fit.params, "n_categories", (0,) * rows.shape[1])
        params = PipelineParams({name: each.params for name, each in fits.items()}, self.encoder)
        status = functools.reduce(jnp.maximum, [each.status for each in fits.values()])
        return dataclasses.replace(fit, params=params, status=status)

    def loss(
        self, params: PipelineParams, X: Any, y: Any = None, *, weights: Any = None, **options: Any
    ) -> Array:
        """The last step's loss, a scalar. Its penalty is an option such as ``"linear.lam"``."""
        last, (rows, y) = self.steps[-1], _encoded(params.encoder, X, y)
        if strangers := [name for name in options if not name.startswith(f"{last.name}.")]:
            raise ValueError(f"loss takes only options '{last.name}.name', not {strangers[0]!r}.")
        for step in self.steps[:-1]:
            rows = _quietly(step.model.transform, params.steps[step.name], as_matrix(rows))
        fitted, targets = params.steps[last.name], Model.of(last.model).targets(y)
        with self._blaming(last, rows):
            return last.model.loss(
                fitted, rows, *targets, weights=weights, **_options_of(last, options)
            )

    def features(self, params: PipelineParams, X: Any) -> Array:
        """What the last step is shown of these rows, shape ``(n, features)``."""
        rows = _encoded(params.encoder, X, None)[0]
        for step in self.steps[:-1]:
            with self._blaming(step, rows):
                rows = step.model.transform(params.steps[step.name], rows)
        return rows

    def predict_labels(self, params: PipelineParams, X: Any) -> Any:
        """The predicted classes as the encoder was given them, shape ``(n,)``, on the host."""
        if params.encoder is None:
            raise ValueError("this pipeline has no TableEncoder, so its labels are predict's.")
        return params.encoder.decode_labels(self._forward("predict", params, X))

    def encode(self, X: Any, y: Any = None) -> tuple[Any, Any]:
        """A raw table and labels as arrays of shape ``(n, d)`` and ``(n,)``, to trace or slice."""
        return _encoded(self.encoder, X, y)

    def fit_parameters(self) -> dict[str, inspect.Parameter]:
        """What ``fit`` takes, with each step's options as ``"step.name"``."""
        found = dict(inspect.signature(self.fit).parameters)
        del found["options"], found["key"]
        for step in self.steps:
            for name, parameter in list(Model.of(step.model).parameters.items())[1:]:
                if name == "key" and ("key" not in found or parameter.default is parameter.empty):
                    found["key"] = parameter
                elif name not in ("y", "weights", "key"):
                    default = step.options.get(name, parameter.default)
                    found[f"{step.name}.{name}"] = parameter.replace(default=default)
        return found

    def _forward(self, name: str, params: PipelineParams, X: Any, **options: Any) -> Array:
        last, rows = self.steps[-1], self.features(params, X)
        with self._blaming(last, rows):
            return getattr(last.model, name)(params.steps[last.name], rows, **options)

    def _known(self, step: _Step, counts: tuple[int, ...] | None) -> dict[str, Any]:
        """The options that follow from the schema."""
        takes, known = Model.of(step.model).parameters, dict[str, Any]()
        if counts and "n_categories" in takes:
            known["n_categories"] = counts
        elif counts and max(counts) > 2:
            raise ValueError(
                f"{step.name} would read the codes of a column with {max(counts)} categories as "
                "amounts. Put one_hot before it, or name the column in TableEncoder's ordinal."
            )
        if self.encoder and self.encoder.classes is not None and "n_classes" in takes:
            known["n_classes"] = self.encoder.n_classes
        return known

    @contextlib.contextmanager
    def _blaming(self, step: _Step, rows: Any) -> Iterator[None]:
        """Say in which step an error arose, and name its column while columns are the table's."""
        try:
            yield
        except ValueError as error:
            names, message = self.encoder.columns if self.encoder else (), str(error)
            earlier = self.steps[: [each.name for each in self.steps].index(step.name)]
            in_place = all("n_categories" in Model.of(x.model).parameters for x in earlier)
            if in_place and names and len(names) == rows.shape[1]:
                message = re.sub(r"column (\d+)", lambda m: f"column {names[int(m[1])]!r}", message)
            raise ValueError(f"in the step {step.name}: {message}") from error


def _encoded(encoder: TableEncoder | None, X: Any, y: Any) -> tuple[Any, Any]:
    if encoder is None or isinstance(X, Array):
        return X, y
    labelled = y is not None and encoder.classes is not None
    return encoder.encode(X), encoder.encode_labels(y) if labelled else y


def _options_of(step: _Step, options: dict[str, Any]) -> dict[str, Any]:
    prefix = f"{step.name}."
    return {name.removeprefix(prefix): x for name, x in options.items() if name.startswith(prefix)}


@functools.partial(jax.jit, static_argnums=0)
def _quietly(transform: Any, params: Any, rows: Array) -> Array:
    """Traced, a transform lets a bad cell through, as it must for a row of weight 0."""
    return transform(params, rows)
