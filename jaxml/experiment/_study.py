"""What every experiment shares: a model, its data and a grid, run on folds as lanes."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from jaxml.core import padding
from jaxml.core.columns import column_names
from jaxml.core.devices import Devices, as_devices, mesh_of
from jaxml.core.fit import Fit
from jaxml.core.inputs import as_count, as_key, staged
from jaxml.core.labels import declared_order
from jaxml.core.options import Static
from jaxml.core.routes import Route
from jaxml.core.spec import Options
from jaxml.core.text import is_watched
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.core.warn import warn
from jaxml.experiment import _grid
from jaxml.experiment._chunks import GroupRun
from jaxml.experiment._class_weights import ClassWeightLike, ClassWeights
from jaxml.experiment._contract import Model
from jaxml.experiment._folding import Sample
from jaxml.experiment._host_data import host_data
from jaxml.experiment._lanes import Lanes, Measure, Task
from jaxml.experiment._scoring import Metrics
from jaxml.experiment._splits import Scheme
from jaxml.storage.checkpoint import Checkpoint

# About this many lanes share a pass over the rows for the price of one.
_LANES_PER_PASS = 16


@dataclasses.dataclass(frozen=True)
class Resources:
    """How lanes are run, which changes no result. The fields are :func:`jaxml.sweep`'s."""

    memory_budget: float = 2**30
    progress: bool | None = None
    devices: Sequence[jax.Device] | None = None
    checkpoint: str | os.PathLike | None = None

    def __post_init__(self) -> None:
        if not self.memory_budget > 0:
            raise ValueError(
                f"memory_budget must be a positive number of bytes, not {self.memory_budget}."
            )


class Outcome(NamedTuple):
    """Every lane of a study.

    Attributes:
        by_group: Each group's lanes, with the leading axes ``(settings, repeats, folds)``.
        places: For each setting of the grid, its place among those of all the groups.
        rows: Those that the lanes ran on, padding included.
    """

    by_group: list[Lanes]
    places: np.ndarray
    rows: int

    def on_grid(self, field: str) -> PyTree:
        """A field of the lanes, with the leading axes ``(*grid, repeats, folds)``."""
        parts = [getattr(lanes, field) for lanes in self.by_group]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[self.places], *parts)

    def by_fold(self, field: str) -> PyTree:
        """The same for a study of one setting and one repeat, with only the axis of folds."""
        [lanes] = self.by_group
        return jax.tree.map(lambda leaf: leaf[0, 0], getattr(lanes, field))


@dataclasses.dataclass(frozen=True)
class Study:
    """A call's arguments, read and checked.

    Attributes:
        X: The table as the user gave it. ``sample`` has it as numbers.
        axes, fixed: The options that vary, and those that do not.
        groups: The settings, by the program that they share.
        key, keys: The user's key, and those that the lanes get.
    """

    model: Model
    X: TableLike
    sample: Sample
    class_weights: ClassWeights | None
    axes: dict[str, list[PyTree]]
    fixed: Options
    groups: list[_grid.Group]
    key: Array | None
    keys: Array | None
    repeats: int

    @classmethod
    def of(
        cls,
        model: object,
        X: TableLike,
        y: VectorLike | None,
        *,
        grid: Mapping[str, VectorLike],
        options: Options | None,
        weights: VectorLike | None,
        class_weight: ClassWeightLike,
        groups: VectorLike | None,
        key: Array | None,
        repeats: int = 1,
        metrics: Metrics | None = None,
    ) -> "Study":
        """A metric may take ``y`` for classes, even if the model does not."""
        contract = Model.of(model)
        axes = _grid.as_axes(grid)
        fixed = dict(options or {})
        if contract.spec:
            fixed = dict(contract.spec.with_starts_for(fixed, column_names(X)))
        contract.check_options([*axes, *fixed])
        if twice := sorted(axes.keys() & fixed.keys()):
            raise ValueError(f"{', '.join(twice)} cannot be in both grid and options.")
        repeats = as_count("repeats", repeats, 1)
        keys = _keys(contract, key, repeats)

        first_setting = {name: values[0] for name, values in axes.items()} | fixed
        table, targets, row_weights = host_data(contract, X, y, weights, first_setting)
        are_classes = (metrics and metrics.score_classes) or contract.classifies(first_setting)
        classes = targets if are_classes and np.ndim(targets) == 1 else None

        if metrics and metrics.by_name[metrics.name] == "loss":
            _warn_of_other_losses(contract, axes)
        encoder = contract.chain and contract.chain.encoder
        if metrics and metrics.score_positives and encoder and encoder.classes:
            _warn_of_positive_class(encoder.classes, y)

        def encode(labels: list[Hashable]) -> VectorLike:
            return encoder.encode_labels(labels) if encoder and encoder.classes else labels

        return cls(
            model=contract,
            X=X,
            sample=Sample.of(table, targets, row_weights, classes, groups),
            class_weights=ClassWeights.of(class_weight, classes, encode),
            axes=axes,
            fixed=fixed,
            groups=list(_grid.groups(contract, axes, fixed, row_weights.dtype)),
            key=key,
            keys=keys,
            repeats=repeats,
        )

    @classmethod
    def of_one_setting(
        cls,
        model: object,
        X: TableLike,
        y: VectorLike | None,
        options: Options | None,
        weights: VectorLike | None = None,
        groups: VectorLike | None = None,
        key: Array | None = None,
        metrics: Metrics | None = None,
    ) -> "Study":
        """For a call with no grid, whose ``key`` seeds the model only if that takes one."""
        return cls.of(
            model,
            X,
            y,
            grid={},
            options=options,
            weights=weights,
            class_weight=None,
            groups=groups,
            key=key if Model.of(model).accepts("key") else None,
            metrics=metrics,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the grid."""
        return tuple(map(len, self.axes.values()))

    def count_lanes(self, folds: Scheme) -> int:
        """The fits that these folds take."""
        return math.prod(self.shape) * self.repeats * folds.count

    def run(
        self,
        folds: Scheme,
        measure: Measure,
        resources: Resources,
        *,
        keep_params: bool = False,
        refit_as_extra_fold: bool = False,
    ) -> Outcome:
        """Fit every setting on every fold, and measure each fit."""
        [outcome] = self.run_each(
            [folds],
            measure,
            resources,
            keep_params=keep_params,
            refit_as_extra_fold=refit_as_extra_fold,
        )
        return outcome

    def run_each(
        self,
        schemes: Sequence[Scheme],
        measure: Measure | None,
        resources: Resources,
        *,
        keep_params: bool = False,
        refit_as_extra_fold: bool = False,
        whole_fits: bool = False,
    ) -> list[Outcome]:
        """``run`` for schemes of one kind and identity, under one progress bar and checkpoint."""
        lanes = sum(map(self.count_lanes, schemes))
        devices = () if resources.devices is None else as_devices(resources.devices)
        size, X, y = len(self.sample.weights), None, None
        if schemes[0].shares_table:
            shows_params = keep_params or whole_fits or resources.checkpoint is not None
            size = self._padded_size(measure, lanes, shows_params)
            X, y = self._on_devices(size, devices)

        def runs_of(place: int, scheme: Scheme) -> Iterator[GroupRun]:
            padded = scheme.padded(size)
            prefix = f"scheme {place} " if place else ""
            # A user's code may act on a status, or rely on how a solver steps.
            route = scheme.route if all(self.model.specs) else Route()
            for group in self.groups:
                keeps = (keep_params, refit_as_extra_fold)
                task = Task(self.model, group.static, *keeps, devices, whole_fits, route)
                data = (X, y, self.keys, padded, self.class_weights)
                yield GroupRun(task, measure, group, *data, prefix)

        runs = [list(runs_of(place, scheme)) for place, scheme in enumerate(schemes)]
        job = self.identity(schemes[0], measure)
        job["keep_params or refit"] = (keep_params, refit_as_extra_fold)
        if whole_fits:
            job["statistic"] = job.pop("metric")
        path = resources.checkpoint
        traces = [] if path is None else [x for run in runs[0] for x in run.trace_digests()]
        bar = progress_bar(lanes, resources.progress)
        budget = resources.memory_budget
        with Checkpoint(path, traces, **job) as saved, bar as advance:
            found = [[run.results(budget, saved, advance) for run in each] for each in runs]
        places = np.argsort(np.concatenate([group.settings for group in self.groups]))
        return [Outcome(by_group, places.reshape(self.shape), size) for by_group in found]

    def identity(self, folds: Scheme, measure: Measure | None) -> dict[str, PyTree]:
        """What a checkpoint knows a run by. The names, and the form of the values, are fixed."""
        job = {
            "model": self.model.identity(),
            "X": self.sample.table,
            "y": self.sample.targets,
            "grid": list(self.axes.items()),
            "options": self.fixed,
            "weights": folds.weights,
            **folds.identity(),
            "metric": measure and measure.identity(),
            "key or repeats": self.keys,
        }
        if self.class_weights:
            job["class_weight"] = self.class_weights.factors
        return job

    def with_targets(self, y: np.ndarray, fixed: Options) -> "Study":
        """The same grid, for other values of the targets and of the fixed options."""
        groups = list(_grid.groups(self.model, self.axes, fixed, self.sample.weights.dtype))
        sample = self.sample._replace(targets=y)
        return dataclasses.replace(self, sample=sample, fixed=fixed, groups=groups)

    def fit_one(self, setting: Options, weights: np.ndarray) -> Fit:
        """One fit outside any trace, so that it warns, and names any bad input."""
        table = self.sample.table
        # To a pipeline, a JAX array is one that has been encoded.
        return self._fit(table if self.model.spec else jax.device_put(table), setting, weights)

    def named(self, fit: Fit) -> Fit:
        """A fit from the lanes, with the names that a direct one would remember."""
        return dataclasses.replace(fit, params=self.model.named(fit.params, self.X))

    def explain(self, setting: Options, weights: np.ndarray) -> None:
        """Raise the model's own error for bad input, which names the user's columns."""
        rows = jax.device_put(self.sample.table) if self.model.encode else self.X
        self._fit(rows, setting, weights)

    def _fit(self, rows: TableLike, setting: Options, weights: np.ndarray) -> Fit:
        seed = {} if self.key is None else {"key": as_key(self.key)}
        weighed = self.class_weights.applied(weights) if self.class_weights else None
        data = (rows, *self.model.targets(self.sample.targets))
        return self.model.fit_weighed(data, weights, weighed, {**self.fixed, **setting, **seed})

    def _on_devices(self, size: int, devices: Devices) -> tuple[Array, Array | None]:
        """The table and targets, padded to ``size`` rows."""
        everywhere = NamedSharding(mesh_of(devices), PartitionSpec()) if devices else None
        targets = self.sample.targets
        data = (self.sample.table, None if targets is None else staged(targets, targets.dtype))
        return jax.device_put(padding.pad(data, size), everywhere)

    def _padded_size(self, measure: Measure | None, lanes: int, shows_params: bool) -> int:
        """The rows with which every lane runs."""
        table = self.sample.table
        rows, columns = table.shape
        if measure and not measure.ignores_padding:
            return rows
        if shows_params and self.model.shapes_follow_rows:
            return rows
        settings = [group.first_setting() for group in self.groups]
        limits = [self.model.most_rows((rows, columns), setting) for setting in settings]
        most = padding.tightest(limits)
        return padding.padded_size(table, most=most, passes=math.ceil(lanes / _LANES_PER_PASS))


def _warn_of_other_losses(model: Model, axes: dict[str, list[PyTree]]) -> None:
    spec = model.specs[-1]
    for name, values in axes.items():
        option = spec and spec.options.get(name.rpartition(".")[2])
        if isinstance(option, Static) and option.picks_loss and len(values) > 1:
            warn(
                f"each value of {name} has a loss of its own, so the loss cannot choose among "
                "them. Pass a metric, such as 'mean_squared_error' if the model predicts y."
            )


def _warn_of_positive_class(classes: tuple[Hashable, ...], y: VectorLike | None) -> None:
    """The later class is positive. That needs no saying if it is 1, or was declared the later."""
    if len(classes) != 2 or classes[1] == 1 or declared_order(y) is not None:
        return
    if [str(label).lower() for label in classes] not in (["no", "yes"], ["false", "true"]):
        warn(
            f"the metric takes {classes[1]!r} for the positive class, and {classes[0]!r} for the "
            "negative. To choose, make y booleans, or a Categorical of [negative, positive]."
        )


def _keys(model: Model, key: Array | None, repeats: int) -> Array | None:
    if key is None:
        parameter = model.parameters.get("key")
        required = parameter is not None and parameter.default is parameter.empty
        if repeats > 1 or required:
            raise ValueError("this call needs a key, such as key=jax.random.key(0).")
        return None
    if not model.accepts("key"):
        raise ValueError("key seeds the model, which takes none. To change the folds, pass cv.")
    return as_key(key) if repeats == 1 else jax.random.split(as_key(key), repeats)


@contextlib.contextmanager
def progress_bar(
    total: int, show: bool | None, unit: str = "fit"
) -> Iterator[Callable[[int], object]]:
    """A function to call with each count of finished units."""
    if not (is_watched() if show is None else show):
        yield lambda _: None
        return
    # Importing it takes as long as a small sweep does.
    from tqdm import tqdm

    with tqdm(total=total, desc="fitting", unit=unit, delay=0 if show else 2) as bar:
        yield bar.update
