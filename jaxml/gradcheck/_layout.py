"""The floating-point leaves of a pytree, and the directions in them along which to look."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# A leaf this small costs little more by entries than by directions.
_FEW_ENTRIES = 4


@dataclasses.dataclass(frozen=True)
class Layout:
    """A pytree, seen as a list of float64 arrays.

    Attributes:
        structure, given: The tree's structure, and all its leaves as they came.
        floats: The places in ``given`` of the floating-point leaves that have entries.
        paths, values: Those leaves' paths and values.
        dtype: The narrowest of their dtypes.
    """

    structure: Any
    given: list[Any]
    floats: list[int]
    paths: list[str]
    values: list[np.ndarray]
    dtype: np.dtype

    @classmethod
    def of(cls, tree: Any, name: str) -> "Layout":
        """Read ``tree``, which messages call ``name``."""
        pairs, structure = jax.tree.flatten_with_path(tree)
        given = [leaf for _, leaf in pairs]
        if any(isinstance(leaf, jax.core.Tracer) for leaf in given):
            raise ValueError("check_gradient runs on the host. Call it outside jit, vmap and grad.")
        dtypes = [getattr(leaf, "dtype", None) or np.dtype(type(leaf)) for leaf in given]
        if any(jnp.issubdtype(dtype, jnp.complexfloating) for dtype in dtypes):
            raise ValueError(f"{name} is complex. Give its real and imaginary parts as two leaves.")
        floats = [
            place
            for place, dtype in enumerate(dtypes)
            if jnp.issubdtype(dtype, jnp.floating) and np.size(given[place])
        ]
        if not floats:
            raise ValueError(f"{name} holds no floating-point number: write 1.0, not 1.")
        return cls(
            structure,
            given,
            floats,
            [jax.tree_util.keystr(pairs[place][0]) for place in floats],
            [np.array(given[place], np.float64) for place in floats],
            narrowest(*(dtypes[place] for place in floats)),
        )

    @property
    def size(self) -> int:
        """The number of floating-point entries."""
        return sum(value.size for value in self.values)

    def tree(self, leaves: Sequence[Any]) -> Any:
        """The tree with these in place of its floating-point leaves."""
        new = dict(zip(self.floats, leaves, strict=True))
        return jax.tree.unflatten(self.structure, [new.get(*x) for x in enumerate(self.given)])

    def leaves(self, tree: Any) -> list[Any]:
        """What a tree of this structure holds in place of the floating-point leaves."""
        found = self.structure.flatten_up_to(tree)
        return [found[place] for place in self.floats]


def narrowest(*dtypes: Any) -> np.dtype:
    """The floating-point dtype with the fewest digits."""
    return np.dtype(max(dtypes, key=epsilon))


def epsilon(dtype: Any) -> float:
    """The spacing of floats near 1."""
    return float(jnp.finfo(dtype).eps)


class Probe(NamedTuple):
    """A direction in one flattened leaf: ``weights`` from entry ``first`` on, and 0 elsewhere.

    ``unit`` is the size of the values there, which is the natural length of a step.
    """

    leaf: int
    first: int
    weights: np.ndarray
    unit: float

    @property
    def is_entry(self) -> bool:
        """Whether it moves a single entry."""
        return len(self.weights) == 1

    @property
    def span(self) -> slice:
        """The entries that it moves."""
        return slice(self.first, self.first + len(self.weights))

    def dot(self, leaves: Sequence[np.ndarray]) -> float:
        """Its inner product with a list of leaves."""
        return float(leaves[self.leaf].reshape(-1)[self.span] @ self.weights)

    def dense(self, layout: Layout) -> list[np.ndarray]:
        """It as a list of leaves."""
        leaves = [np.zeros(value.shape) for value in layout.values]
        leaves[self.leaf].reshape(-1)[self.span] = self.weights
        return leaves

    def halves(self) -> tuple["Probe", "Probe"]:
        """Two probes that add up to it."""
        middle = len(self.weights) // 2
        second = self._replace(first=self.first + middle, weights=self.weights[middle:])
        return self._replace(weights=self.weights[:middle]), second

    def place(self, layout: Layout) -> tuple[int, ...] | None:
        """The entry's place in its leaf; None for a direction."""
        shape = layout.values[self.leaf].shape
        return tuple(map(int, np.unravel_index(self.first, shape))) if self.is_entry else None


def _typical(values: np.ndarray) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return max(float(np.median(sizes)), 1e-30) if sizes.size else 1.0


def entry(layout: Layout, leaf: int, first: int) -> Probe:
    """The probe of a single entry."""
    values = layout.values[leaf].reshape(-1)
    here = values[first : first + 1]
    return Probe(leaf, first, np.ones(1), _typical(here if here.any() else values))


def cover(layout: Layout, by_entries: bool, rng: np.random.Generator) -> list[Probe]:
    """Probes that between them see every entry: one for each, or two directions for each leaf.

    One direction moves all entries about equally. The other moves each by its own size, which
    suits a leaf whose entries are in different units.
    """
    probes = []
    for leaf, values in enumerate(layout.values):
        if by_entries or values.size <= _FEW_ENTRIES:
            probes += [entry(layout, leaf, first) for first in range(values.size)]
            continue
        unit = _typical(values)
        for sizes in (1, np.abs(np.where(np.isfinite(values) & (values != 0), values / unit, 1))):
            draws = rng.uniform(-1, 1, values.shape)
            weights = (draws + np.copysign(0.5, draws)) * sizes
            probes.append(Probe(leaf, 0, weights.reshape(-1), unit))
    return probes
