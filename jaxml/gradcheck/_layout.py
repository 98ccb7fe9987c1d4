"""The floating-point leaves of a pytree, as real float64 arrays.

A complex leaf gains a last axis that holds its real and imaginary parts, so that everything else
in the checker deals in real numbers.
"""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxml.core.types import PyTree

# One real float64 array for each floating-point leaf.
Leaves = list[np.ndarray]


@dataclasses.dataclass(frozen=True)
class Layout:
    """A pytree, seen as a list of real float64 arrays.

    Attributes:
        name: What messages call the tree.
        structure, given: The tree's structure, and all its leaves as they came.
        floats: The places in ``given`` of the floating-point leaves that have entries.
        paths, dtypes, values: Those leaves' paths, own dtypes and values.
    """

    name: str
    structure: jax.tree_util.PyTreeDef
    given: list[ArrayLike]
    floats: list[int]
    paths: list[str]
    dtypes: list[np.dtype]
    values: Leaves

    @classmethod
    def of(cls, tree: PyTree, name: str) -> "Layout":
        """Read ``tree``."""
        pairs, structure = jax.tree.flatten_with_path(tree)
        given = [leaf for _, leaf in pairs]
        if any(isinstance(leaf, jax.core.Tracer) for leaf in given):
            raise ValueError("the checker runs on the host. Call it outside jit, vmap and grad.")
        floats = [
            place
            for place, leaf in enumerate(given)
            if is_inexact(dtype_of(leaf)) and np.size(leaf) > 0
        ]
        if not floats:
            raise ValueError(f"{name} holds no floating-point number: write 1.0, not 1.")
        paths = [jax.tree_util.keystr(pairs[place][0]) for place in floats]
        dtypes = [dtype_of(given[place]) for place in floats]
        values = [_split(given[place], is_complex(dtype_of(given[place]))) for place in floats]
        return cls(name, structure, given, floats, paths, dtypes, values)

    @property
    def size(self) -> int:
        """The number of real entries."""
        return sum(value.size for value in self.values)

    @property
    def float_leaves(self) -> list[ArrayLike]:
        """The floating-point leaves, as they came."""
        return [self.given[place] for place in self.floats]

    @property
    def is_one_number(self) -> bool:
        """Whether the tree holds a single real or complex number."""
        return len(self.values) == 1 and np.prod(self.shape(0)) == 1

    def is_complex(self, leaf: int) -> bool:
        """Whether a leaf is complex."""
        return is_complex(self.dtypes[leaf])

    def shape(self, leaf: int) -> tuple[int, ...]:
        """A leaf's own shape."""
        return np.shape(self.given[self.floats[leaf]])

    def tree(self, leaves: Sequence[PyTree]) -> PyTree:
        """The tree with these in place of its floating-point leaves."""
        every = list(self.given)
        for place, leaf in zip(self.floats, leaves, strict=True):
            every[place] = leaf
        return jax.tree.unflatten(self.structure, every)

    def tree_as_given(self) -> PyTree:
        """The tree that was read."""
        return jax.tree.unflatten(self.structure, self.given)

    def leaves(self, tree: PyTree) -> list[PyTree]:
        """What a tree of this structure holds in place of the floating-point leaves."""
        found = self.structure.flatten_up_to(tree)
        return [found[place] for place in self.floats]

    def split(self, leaves: Sequence[ArrayLike]) -> Leaves:
        """Values or tangents, as real arrays."""
        return [_split(value, self.is_complex(leaf)) for leaf, value in enumerate(leaves)]

    def join(self, leaves: Leaves) -> list[np.ndarray]:
        """The inverse of ``split``."""
        return [self.join_leaf(leaf, value) for leaf, value in enumerate(leaves)]

    def join_leaf(self, leaf: int, value: np.ndarray) -> np.ndarray:
        """``join`` for one leaf."""
        if not self.is_complex(leaf):
            return value
        return np.ascontiguousarray(value).view(np.complex128)[..., 0]

    def as_given(self, leaf: int, value: np.ndarray, dtype: DTypeLike) -> ArrayLike:
        """A real array as a new leaf of the user's kind: JAX's, NumPy's or a scalar."""
        array = self.join_leaf(leaf, value).astype(dtype)
        given = self.given[self.floats[leaf]]
        if isinstance(given, jax.Array):
            return jax.device_put(array)
        if isinstance(given, np.ndarray):
            return array
        return array[()]

    def split_cotangent(self, leaves: Sequence[ArrayLike]) -> Leaves:
        """Gradients as real arrays. JAX writes the one at ``x + iy`` as ``df/dx - i df/dy``."""
        return self.split([np.conj(value) for value in leaves])

    def join_cotangent(self, leaves: Leaves) -> list[np.ndarray]:
        """The inverse of ``split_cotangent``."""
        return [np.conj(value) for value in self.join(leaves)]


def dtype_of(leaf: object) -> np.dtype:
    """The dtype of an array or of a Python scalar."""
    return getattr(leaf, "dtype", None) or np.dtype(type(leaf))


def is_inexact(dtype: DTypeLike) -> bool:
    """Whether it is a real or complex floating-point dtype."""
    return jnp.issubdtype(dtype, jnp.inexact)


def is_complex(dtype: DTypeLike) -> bool:
    """Whether it is a complex dtype."""
    return jnp.issubdtype(dtype, jnp.complexfloating)


def widest(dtype: DTypeLike) -> np.dtype:
    """Its counterpart in double precision. A dtype that is not floating-point is its own."""
    if not is_inexact(dtype):
        return np.dtype(dtype)
    return np.dtype(np.complex128 if is_complex(dtype) else np.float64)


def narrowest(*dtypes: DTypeLike) -> np.dtype:
    """The real dtype with the fewest digits."""
    return np.dtype(jnp.finfo(max(dtypes, key=epsilon)).dtype)


def epsilon(dtype: DTypeLike) -> float:
    """The spacing of floats near 1."""
    return float(jnp.finfo(dtype).eps)


def is_below_float32(dtype: DTypeLike) -> bool:
    """Whether it has fewer digits than float32."""
    return epsilon(dtype) > epsilon(np.float32)


def _split(value: ArrayLike, as_complex: bool) -> np.ndarray:
    array = np.asarray(value)
    if as_complex:
        return np.stack([array.real, array.imag], axis=-1).astype(np.float64)
    return np.array(array.real, np.float64, order="C")
