"""Names for what users may pass, as it is before any conversion."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
import optax
from jax.typing import ArrayLike


class SupportsArray(Protocol):
    """What NumPy can read, such as a pandas or polars table or column."""

    def __array__(self) -> np.ndarray: ...


F = TypeVar("F", bound=Callable[..., object])


class LaterOption(str):
    """The name of a static option that a model gained after its checkpoints were released.

    A checkpoint knows a model partly by its ``STATIC_OPTIONS``, and passes over such a name.
    """


def later(function: F) -> F:
    """Marks a function that a model gained in the same way. A checkpoint passes over it too."""
    vars(function)["is_later"] = True
    return function


def is_later(value: object) -> bool:
    """Whether ``later`` has marked it."""
    return callable(value) and getattr(value, "is_later", False) is True


# One number.
ScalarLike: TypeAlias = ArrayLike
# One value for each row, column or class.
VectorLike: TypeAlias = ArrayLike | SupportsArray | Sequence[object]
# Rows of columns: an array, a DataFrame or a list of lists.
TableLike: TypeAlias = ArrayLike | SupportsArray | Sequence[object]
# Arrays nested in any containers that JAX knows. Python's types cannot say more than that.
PyTree: TypeAlias = Any
# An optimiser: its name, one of optax's, or the function that makes one from a learning rate.
MethodLike: TypeAlias = (
    str | optax.GradientTransformation | Callable[..., optax.GradientTransformation]
)
# The count of categories in each column; 0 for a numeric one.
Counts: TypeAlias = tuple[int, ...]
