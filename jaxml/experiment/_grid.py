"""Sorting a grid's settings into groups that can share one compiled program."""

import dataclasses
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping

import jax
import numpy as np

from jaxml.core.inputs import as_numbers
from jaxml.core.spec import Options
from jaxml.core.types import PyTree
from jaxml.experiment._contract import Model

_MOST_SETTINGS = 1_000_000

Static = tuple[tuple[str, PyTree], ...]


@dataclasses.dataclass(frozen=True)
class Group:
    """Settings that differ only in traced values.

    Attributes:
        settings: Their places in the flattened grid.
        static: The options compiled in.
        shared: The traced options that have one value.
        varying: The other traced options, stacked in the order of ``settings``.
    """

    settings: np.ndarray
    static: Static
    shared: Options
    varying: Options

    def first_setting(self) -> Options:
        """Every option of one of its settings."""
        first = jax.tree.map(lambda values: values[0], self.varying)
        return {**dict(self.static), **self.shared, **first}


def as_axes(grid: PyTree) -> dict[str, list[PyTree]]:
    """Each option's values as a list, with array scalars as Python's."""
    if not isinstance(grid, Mapping):
        raise ValueError(f"grid must be a dict such as {{'lam': [0.1, 1]}}, not {grid!r}.")
    axes = {}
    for name, values in grid.items():
        values = np.asarray(values) if hasattr(values, "__array__") else values
        listed = isinstance(values, list | tuple | range) or getattr(values, "ndim", 0) > 0
        if not listed or not len(values):
            raise ValueError(
                f"grid[{name!r}] must list one or more values, not {values!r}. "
                "A fixed value belongs in options."
            )
        axes[name] = values
    settings = math.prod(map(len, axes.values()))
    if settings > _MOST_SETTINGS:
        raise ValueError(
            f"grid has {settings:,} settings; the limit is {_MOST_SETTINGS:,}. Split it up."
        )
    return {name: [_plain(value) for value in values] for name, values in axes.items()}


def _plain(value: PyTree) -> PyTree:
    return value.item() if getattr(value, "shape", None) == () else value


def groups(
    model: Model, axes: dict[str, list[PyTree]], options: Options, dtype: np.dtype
) -> Iterator[Group]:
    """Cover the grid. A fixed option is an axis of one value."""
    every = {**axes, **{name: [_plain(value)] for name, value in options.items()}}
    shape = tuple(map(len, every.values()))
    slices = [_slices(model, name, values, dtype) for name, values in every.items()]
    for chosen in itertools.product(*slices):
        yield _group(dict(zip(every, chosen, strict=True)), shape)


def _group(slices: dict[str, "_Slice"], shape: tuple[int, ...]) -> Group:
    """Every combination of the values in one slice of each axis of a grid of this shape."""
    sizes = [len(part.places) for part in slices.values()]
    combinations = np.indices(sizes).reshape(len(sizes), math.prod(sizes))
    static = []
    shared = {}
    varying = {}
    settings = np.zeros(math.prod(sizes), int)
    for (name, part), size, picks in zip(slices.items(), shape, combinations, strict=True):
        settings = settings * size + np.array(part.places)[picks]
        if part.static:
            static.append((name, part.values[0]))
        elif len(part.values) == 1:
            shared[name] = part.values[0]
        else:
            varying[name] = _stacked(part.values, picks)
    return Group(settings, tuple(static), shared, varying)


def _stacked(values: list[PyTree], picks: np.ndarray) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves)[picks], *values)


@dataclasses.dataclass
class _Slice:
    """The values along one axis that compile to the same code."""

    static: bool
    places: list[int] = dataclasses.field(default_factory=list)
    values: list[PyTree] = dataclasses.field(default_factory=list)


def _slices(model: Model, name: str, values: list[PyTree], dtype: np.dtype) -> list[_Slice]:
    default = getattr(model.parameters.get(name), "default", None)
    takes_floats = any(isinstance(value, float) for value in (default, *values))
    float_dtype = dtype if takes_floats else None
    slices: dict[Hashable, _Slice] = {}
    for place, value in enumerate(values):
        static = _is_static(model, name, value, takes_floats)
        if static:
            value = _frozen(value)
            code: Hashable = place
        else:
            value = _traced(name, value, float_dtype)
            leaves, structure = jax.tree.flatten(value)
            code = (structure, *((leaf.shape, leaf.dtype) for leaf in leaves))
        part = slices.setdefault(code, _Slice(static))
        part.places.append(place)
        part.values.append(value)
    return list(slices.values())


def _is_static(model: Model, name: str, value: PyTree, takes_floats: bool) -> bool:
    is_code = callable(value) and jax.tree_util.all_leaves([value])
    if value is None or isinstance(value, str | bool) or is_code:
        return True
    if model.static_options is not None:
        return name in model.static_options
    # With no declaration, whole numbers may set shapes, and compiling them in is always right.
    leaves = jax.tree.leaves(value)
    return not all(isinstance(x, float) or hasattr(x, "shape") or takes_floats for x in leaves)


def _frozen(value: PyTree) -> PyTree:
    if isinstance(value, list | np.ndarray | jax.Array):
        return tuple(_frozen(_plain(entry)) for entry in value)
    return value


def _traced(name: str, value: PyTree, dtype: np.dtype | None) -> PyTree:
    def as_array(leaf: PyTree) -> np.ndarray:
        return np.asarray(as_numbers(name, leaf), dtype)

    listed = isinstance(value, list | tuple) and not hasattr(value, "_fields")
    return as_array(value) if listed else jax.tree.map(as_array, value)
