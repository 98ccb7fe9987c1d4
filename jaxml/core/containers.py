"""The library's own pytree classes, under the names that saved files know them by."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self, TypeVar

import jax
import numpy as np
from jax import Array

from jaxml.core.columns import ColumnNames, Features

C = TypeVar("C", bound=type)
P = TypeVar("P")

CONTAINERS: dict[str, type] = {}

# The metadata of a field that sets a shape or picks code.
STATIC = {"static": True}
# The metadata of a field that only the host reads. Flattening drops it.
HOST_ONLY = {"host_only": True}


def container(name: str) -> Callable[[C], C]:
    """Register a dataclass with JAX and for saving. Its name and its fields' are permanent."""

    return lambda kind: pytree(saved_as(name)(kind))


def saved_as(name: str) -> Callable[[C], C]:
    """Register a dataclass or a named tuple for saving alone."""

    def register(kind: C) -> C:
        CONTAINERS[name] = kind
        return kind

    return register


def pytree(kind: C) -> C:
    """Register a dataclass with JAX alone.

    ``jax.tree_util.register_dataclass`` will not do: to it, two classes with the same fields have
    equal structures, and ``jit`` now and then runs one's program for the other.
    """
    fields = [field for field in dataclasses.fields(kind) if not field.metadata.get("host_only")]
    static = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in static]
    keys = [jax.tree_util.GetAttrKey(name) for name in traced]

    def flatten(node: object) -> tuple[list[object], tuple[object, ...]]:
        children = [getattr(node, name) for name in traced]
        return children, tuple(getattr(node, name) for name in static)

    def flatten_with_keys(node: object) -> tuple[list[tuple], tuple[object, ...]]:
        children, settings = flatten(node)
        return list(zip(keys, children, strict=True)), settings

    def unflatten(settings: tuple[object, ...], children: Iterable[object]) -> object:
        return kind(**dict(zip([*static, *traced], [*settings, *children], strict=True)))

    jax.tree_util.register_pytree_with_keys(kind, flatten_with_keys, unflatten, flatten)
    return kind


class ColumnTable(NamedTuple):
    """``values`` has a row for each column of ``X``, and an entry for each of the ``headings``."""

    names: ColumnNames | None
    headings: list[str]
    values: Array | np.ndarray
    intercept: Array | None = None


@dataclasses.dataclass(frozen=True)
class Learned:
    """The base of every model's parameters.

    Attributes:
        column_names: Those of the DataFrame that was fitted. They are no part of the pytree, so
            that parameters from a DataFrame map against those from an array; ``jit``, ``vmap`` and
            ``jax.tree.map`` therefore drop them.
    """

    column_names: ColumnNames | None = dataclasses.field(
        default=None, kw_only=True, repr=False, compare=False, metadata=HOST_ONLY
    )

    def by_column(self) -> ColumnTable | None:
        """What ``print(fit)`` tabulates, if the model learns numbers for each column."""
        return None

    def with_columns(self, order: list[int]) -> Self:
        """The parameters for the columns ``order``, if a fit can start from them."""
        return self

    def transformed(self, features: Features | None) -> Features | None:
        """What ``transform`` makes of these features. None stands for any that have no names."""
        return None


def names_of(params: object) -> ColumnNames | None:
    """The column names that these parameters remember."""
    return params.column_names if isinstance(params, Learned) else None


def with_names(params: P, names: ColumnNames | None) -> P:
    """The parameters, remembering these column names."""
    if names is None or not isinstance(params, Learned):
        return params
    return dataclasses.replace(params, column_names=names)


def keeping_names(new: P, old: object) -> P:
    """Parameters rebuilt from ``old``, with the names that flattening dropped at any depth."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: keeping_names(new[key], old[key]) for key in new}  # type: ignore[return-value]
    if not isinstance(new, Learned):
        return new
    restored = {}
    for field in dataclasses.fields(new):
        earlier = getattr(old, field.name)
        was_dropped = field.metadata.get("host_only")
        own = getattr(new, field.name)
        restored[field.name] = earlier if was_dropped else keeping_names(own, earlier)
    return dataclasses.replace(new, **restored)
