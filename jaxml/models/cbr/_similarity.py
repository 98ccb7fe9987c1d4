"""Similarities between two cases, or two values of a field, from 0 to 1.

Each is NaN where it cannot tell, as for a missing value. Their numbers are pytree leaves, so they
can be saved, swept and differentiated.
"""

import dataclasses
from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxml.core import checks
from jaxml.core.containers import STATIC, container
from jaxml.core.inputs import as_numbers, cast
from jaxml.core.pairs import PairFunction
from jaxml.core.sums import long_sum
from jaxml.core.types import PyTree, ScalarLike, TableLike


def _known_mean(values: Array, weights: ArrayLike = 1) -> Array:
    """The weighted mean of the values that are not NaN; NaN if they have no weight."""
    known = ~jnp.isnan(values)
    total = jnp.sum(jnp.where(known, weights, 0))
    mean = long_sum(jnp.where(known, values, 0) * weights) / jnp.where(total > 0, total, 1)
    return jnp.where(total > 0, mean, jnp.nan)


@container("cbr.Equal")
@dataclasses.dataclass(frozen=True)
class Equal:
    """1 for the same category, and otherwise 0. For a vector, the share of equal entries."""

    def __call__(self, a: Array, b: Array) -> Array:
        missing = jnp.isnan(a) | jnp.isnan(b)
        return _known_mean(jnp.where(missing, jnp.nan, a == b))


@container("cbr.Near")
@dataclasses.dataclass(frozen=True)
class Near:
    """``1 / (1 + |a - b| / scale)``, a half at a distance of ``scale``. For a vector, the mean."""

    scale: ScalarLike = 1.0

    def __call__(self, a: Array, b: Array) -> Array:
        a = _as_amount(a)
        b = _as_amount(b)
        # The larger less the smaller cannot wrap around, even for unsigned numbers.
        gap = jnp.maximum(a, b) - jnp.minimum(a, b)
        # A NaN in the quotient would spoil the derivative with respect to the scale.
        nearness = 1 / (1 + jnp.nan_to_num(gap) / self.scale)
        return _known_mean(jnp.where(jnp.isnan(gap), jnp.nan, nearness))


def _as_amount(values: Array) -> Array:
    return values.astype(jnp.int8) if values.dtype == bool else values


@container("cbr.Lookup")
@dataclasses.dataclass(frozen=True)
class Lookup:
    """``table[query's category, case's category]``. A category outside it counts as missing."""

    table: TableLike

    def __call__(self, a: Array, b: Array) -> Array:
        table = jnp.asarray(self.table)
        rows, columns = table.shape
        known = (a >= 0) & (a < rows) & (b >= 0) & (b < columns)
        row = jnp.where(known, a, 0).astype(jnp.int32)
        column = jnp.where(known, b, 0).astype(jnp.int32)
        return _known_mean(jnp.where(known, table[row, column], jnp.nan))


@container("cbr.Weighted")
@dataclasses.dataclass(frozen=True)
class Weighted:
    """The weighted mean of fields' similarities, over the fields that both cases have values for.

    Attributes:
        fields: A similarity for each field that counts, by its key or attribute name.
        weights: By the same names; 1 for any that is left out.
    """

    fields: dict[Hashable, PairFunction]
    weights: dict[Hashable, ScalarLike] = dataclasses.field(default_factory=dict)

    def __call__(self, a: PyTree, b: PyTree) -> Array:
        values = [each(_field(a, name), _field(b, name)) for name, each in self.fields.items()]
        weights = [self.weights.get(name, 1) for name in self.fields]
        return _known_mean(jnp.stack(values), jnp.stack(weights))


@container("cbr.Function")
@dataclasses.dataclass(frozen=True)
class Function:
    """A user's function, as a pytree with no leaves."""

    function: PairFunction = dataclasses.field(metadata=STATIC)

    def __call__(self, a: PyTree, b: PyTree) -> Array:
        return jnp.asarray(self.function(a, b))


def _field(case: PyTree, name: Hashable) -> PyTree:
    try:
        if isinstance(name, str) and not isinstance(case, dict):
            return getattr(case, name)
        return case[name]
    except (KeyError, IndexError, AttributeError):
        raise ValueError(f"the similarity has a field {name!r}, which the cases lack.") from None


def as_similarity(similarity: PairFunction, dtype: DTypeLike) -> PairFunction:
    """A pytree whose numbers are arrays of this dtype."""

    def as_array(name: str, value: TableLike) -> Array:
        array = as_numbers(name, value)
        if isinstance(array, jax.core.Tracer):
            return cast(array, dtype)
        return cast(np.asarray(array), dtype)  # On the host, a cast compiles nothing.

    match similarity:
        case Weighted(fields, weights):
            if unknown := weights.keys() - fields.keys():
                raise ValueError(
                    f"weights names {sorted(unknown, key=str)}, which fields does not."
                )
            return Weighted(
                {name: as_similarity(each, dtype) for name, each in fields.items()},
                {name: as_array("weights", weights.get(name, 1)) for name in fields},
            )
        case Near(scale):
            return Near(as_array("scale", scale))
        case Lookup(table):
            return Lookup(as_array("table", table))
    if not callable(similarity) or isinstance(similarity, type):
        raise ValueError(f"a similarity is a function, or such as cbr.Equal(); not {similarity!r}.")
    if jax.tree_util.all_leaves([similarity]):
        return Function(similarity)
    # In a user's own pytree a Python float would be static, and each value would compile.
    return jax.tree.map(lambda x: as_array("similarity", x) if type(x) is float else x, similarity)


def similarity_checks(similarity: PyTree) -> list[checks.Check]:
    """The conditions on its numbers."""
    match similarity:
        case Weighted(fields, weights):
            found = [check for each in fields.values() for check in similarity_checks(each)]
            for name, weight in weights.items():
                found.append(checks.non_negative(f"weights[{name!r}]", jnp.asarray(weight)))
            return found
        case Near(scale):
            return [checks.positive("scale", jnp.asarray(scale))]
    return []
