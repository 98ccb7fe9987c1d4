"""The numbers in a pytree, as the named rows of a table."""

from typing import NamedTuple

import jax
import numpy as np

from jaxml.core.columns import ColumnNames, features_of
from jaxml.core.containers import Learned, keeping_names
from jaxml.core.types import PyTree


class Entries(NamedTuple):
    """Each row's name, and its place among the pytree's numbers, taken leaf after leaf."""

    names: list[str]
    places: np.ndarray

    @classmethod
    def of(cls, tree: PyTree, columns: ColumnNames | None = None, root: str = "value") -> "Entries":
        """A linear model shows just its intercept and coefficients.

        Elsewhere, a vector as long as ``columns`` goes by their names. A lone array is ``root``.
        """
        leaves, structure = jax.tree.flatten(tree)
        ends = np.cumsum([np.size(leaf) for leaf in leaves])
        numbers = np.split(np.arange(ends[-1]), ends[:-1])
        shaped = [x.reshape(np.shape(leaf)) for x, leaf in zip(numbers, leaves, strict=True)]
        numbered = keeping_names(jax.tree.unflatten(structure, shaped), tree)
        if has_coefficients(tree):
            table = numbered.by_column()
            places = np.vstack([np.reshape(table.intercept, (1, -1)), table.values]).T
            terms = term_names(table.names or columns, len(table.values))
            outputs = [f"output {output}" for output in range(len(places))]
            return cls(crossed(outputs, terms), places.ravel())
        paths = jax.tree.flatten_with_path(tree)[0]
        names = []
        for path, leaf in paths:
            leaf_name = jax.tree_util.keystr(path, simple=True, separator=".") or root
            names += _names_in(leaf_name, np.shape(leaf), columns)
        return cls(names, np.arange(ends[-1]))

    def pick(self, tree: PyTree) -> np.ndarray:
        """The rows' values, from a pytree of the same shape."""
        leaves = [np.asarray(leaf, float).ravel() for leaf in jax.tree.leaves(tree)]
        return np.concatenate(leaves)[self.places]


def term_names(columns: ColumnNames | None, count: int) -> list[str]:
    """The intercept, and then each column."""
    return ["intercept", *(feature.name for feature in features_of(columns or range(count)))]


def crossed(outputs: list[str], terms: list[str]) -> list[str]:
    """Every term of each output. A single output needs no name."""
    if len(outputs) == 1:
        return terms
    return [f"{output}: {term}" for output in outputs for term in terms]


def has_coefficients(tree: PyTree) -> bool:
    """Whether these are the parameters of a linear model, or of a pipeline that ends in one."""
    table = tree.by_column() if isinstance(tree, Learned) else None
    return table is not None and table.intercept is not None


def _names_in(leaf: str, shape: tuple[int, ...], columns: ColumnNames | None) -> list[str]:
    if not shape:
        return [leaf]
    if columns and shape == (len(columns),):
        return [f"{leaf}[{column}]" for column in columns]
    return [f"{leaf}[{', '.join(map(str, index))}]" for index in np.ndindex(shape)]
