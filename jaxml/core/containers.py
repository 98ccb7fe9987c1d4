"""The library's own pytree classes, under the names that saved files know them by."""

from collections.abc import Callable
from typing import TypeVar

import jax

C = TypeVar("C", bound=type)

CONTAINERS: dict[str, type] = {}


def container(name: str) -> Callable[[C], C]:
    """Register a dataclass with JAX and for saving. Its name and its fields' are permanent."""

    def register(kind: C) -> C:
        CONTAINERS[name] = kind
        return jax.tree_util.register_dataclass(kind)

    return register
