"""A user's function as a pytree, so that what it closes over becomes an ordinary argument."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Closure:
    """A traced function of one argument, whose leaves are every other array that it reads.

    Tracers among them can then be frozen for a solver and left live for its derivative, and a
    table among them is not compiled into the program.
    """

    constants: list[Any]
    args: tuple[Any, ...]
    jaxpr: Any = dataclasses.field(metadata=_STATIC)
    result: Any = dataclasses.field(metadata=_STATIC)

    @classmethod
    def of(cls, function: Callable[..., Any], first: Any, *args: Any) -> "Closure":
        """Trace ``function(first, *args)``. As under ``jit``, one function is traced once."""
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(first, *args)
        return cls(list(closed.consts), args, closed.jaxpr, jax.tree.structure(shapes))

    def __call__(self, first: Any) -> Any:
        leaves = jax.tree.leaves((first, self.args))
        results = jax.core.eval_jaxpr(self.jaxpr, self.constants, *leaves)
        return jax.tree.unflatten(self.result, results)
