"""A call, split into the arrays that are traced and all that is static."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef

from jaxml.core.programs._names import name_of
from jaxml.core.semantics import standard_promotion, with_automatic_sharding
from jaxml.core.types import PyTree

with jax.core.eval_context():
    _NO_TRACE = jax.extend.core.get_opaque_trace_state()

_INSIDE_PROGRAM = contextvars.ContextVar("inside_program", default=False)


def is_array(leaf: object) -> bool:
    """Whether a leaf is traced, and not static."""
    return isinstance(leaf, Array | np.ndarray | np.number | np.bool_ | jax.ShapeDtypeStruct)


def is_traced(tree: PyTree = None) -> bool:
    """Whether a call on ``tree`` is JAX's to stage: under a transformation, a mesh or debugging."""
    if jax.extend.core.get_opaque_trace_state() != _NO_TRACE:
        return True
    if jax.config.jax_disable_jit or jax.config.jax_debug_nans:  # type: ignore[attr-defined]
        return True
    if not jax.sharding.get_abstract_mesh().empty:
        return True
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def inside_program() -> bool:
    """Whether the program of a concrete call is being traced."""
    return _INSIDE_PROGRAM.get()


@contextlib.contextmanager
def tracing_program() -> Iterator[None]:
    """The context in which :func:`inside_program` holds."""
    token = _INSIDE_PROGRAM.set(True)
    try:
        yield
    finally:
        _INSIDE_PROGRAM.reset(token)


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
    """A function with its static arguments.

    Attributes:
        static: Each leaf of the arguments, with None in the place of an array.
        name: The same in every process; None if a user's code takes part.
    """

    function: Callable[..., PyTree]
    structure: PyTreeDef
    static: tuple[object, ...]
    name: str | None

    @classmethod
    def of(
        cls, function: Callable[..., PyTree], args: tuple, kwargs: Mapping[str, PyTree]
    ) -> tuple["Call", list[Array]]:
        """The call, and its arrays."""
        leaves, structure = jax.tree.flatten((args, kwargs))
        static = tuple(None if is_array(leaf) else leaf for leaf in leaves)
        arrays = [leaf for leaf in leaves if is_array(leaf)]
        return cls(function, structure, static, name_of((function, structure, static))), arrays

    def __call__(self, arrays: Sequence[Array]) -> tuple[PyTree, Array]:
        """The result, and a flag that is ready when it is.

        Under ``vmap`` or ``grad`` the result is traced and cannot be waited for, but the flag can.
        """
        with standard_promotion():
            return with_automatic_sharding(self._apply)(arrays), jnp.array(True)

    def as_function(self) -> Callable[[Sequence[Array]], tuple[PyTree, Array]]:
        """A function that is new each time, so that JAX keeps its traces no longer than we do."""

        def function(arrays: Sequence[Array]) -> tuple[PyTree, Array]:
            return self(arrays)

        function.__name__ = getattr(self.function, "__name__", "program")
        return function

    def _apply(self, arrays: Sequence[Array]) -> PyTree:
        remaining = iter(arrays)
        leaves = [next(remaining) if leaf is None else leaf for leaf in self.static]
        args, kwargs = jax.tree.unflatten(self.structure, leaves)
        return self.function(*args, **kwargs)

    def _identity(self) -> object:
        return self.name or (self.function, self.structure, self.static)

    def __hash__(self) -> int:
        return hash(self._identity())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self._identity() == other._identity()
