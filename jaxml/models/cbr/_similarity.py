"""Similarities between two cases, or two values of a field, from 0 to 1.

Each is NaN where it cannot tell, as for a missing value. Their numbers are pytree leaves, so they
can be saved, swept and differentiated.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.inputs import as_numbers, cast


def _known_mean(values: Array, weights: Any = 1) -> Array:
    known = ~jnp.isnan(values)
    total = jnp.sum(weights * known)
    mean = jnp.sum(weights * jnp.where(known, values, 0)) / jnp.where(total > 0, total, 1)
    return jnp.where(total > 0, mean, jnp.nan)


@container("cbr.Equal")
@dataclasses.dataclass(frozen=True)
class Equal:
    """1 for the same category, and otherwise 0. For a vector, the share of equal entries."""

    def __call__(self, a: Array, b: Array) -> Array:
        return _known_mean(jnp.where(jnp.isnan(a) | jnp.isnan(b), jnp.nan, a == b))


@container("cbr.Near")
@dataclasses.dataclass(frozen=True)
class Near:
    """``1 / (1 + |a - b| / scale)``, a half at a distance of ``scale``. For a vector, the mean."""

    scale: Any = 1.0

    def __call__(self, a: Array, b: Array) -> Array:
        # The larger less the smaller cannot wrap around, even for unsigned numbers.
        a, b = (x.astype(jnp.int8) if x.dtype == bool else x for x in (a, b))
        gap = jnp.maximum(a, b) - jnp.minimum(a, b)
        value = 1 / (1 + jnp.nan_to_num(gap) / self.scale)
        return _known_mean(jnp.where(jnp.isnan(gap), jnp.nan, value))


@container("cbr.Lookup")
@dataclasses.dataclass(frozen=True)
class Lookup:
    """``table[query's category, case's category]``. A category outside it counts as missing."""

    table: Any

    def __call__(self, a: Array, b: Array) -> Array:
        rows, columns = self.table.shape
        known = (a >= 0) & (a < rows) & (b >= 0) & (b < columns)
        places = tuple(jnp.where(known, x, 0).astype(jnp.int32) for x in (a, b))
        return _known_mean(jnp.where(known, jnp.asarray(self.table)[places], jnp.nan))


@container("cbr.Weighted")
@dataclasses.dataclass(frozen=True)
class Weighted:
    """The weighted mean of fields' similarities, over the fields that both cases have values for.

    Attributes:
        fields: A similarity for each field that counts, by its key or attribute name.
        weights: By the same names; 1 for any that is left out.
    """

    fields: dict[Any, Any]
    weights: dict[Any, Any] = dataclasses.field(default_factory=dict)

    def __call__(self, a: Any, b: Any) -> Array:
        values = [each(_field(a, name), _field(b, name)) for name, each in self.fields.items()]
        weights = [self.weights.get(name, 1) for name in self.fields]
        return _known_mean(jnp.stack(values), jnp.stack(weights))


@container("cbr.Function")
@dataclasses.dataclass(frozen=True)
class Function:
    """A user's function, which is compiled in."""

    function: Callable[[Any, Any], Any] = dataclasses.field(metadata={"static": True})

    def __call__(self, a: Any, b: Any) -> Array:
        return jnp.asarray(self.function(a, b))


def _field(case: Any, name: Any) -> Any:
    try:
        by_key = isinstance(case, dict) or not isinstance(name, str)
        return case[name] if by_key else getattr(case, name)
    except (KeyError, IndexError, AttributeError):
        raise ValueError(f"the similarity has a field {name!r}, which the cases lack.") from None


def as_similarity(similarity: Any, dtype: Any) -> Any:
    """A pytree whose leaves are arrays of this dtype."""

    def numbers(name: str, value: Any) -> Any:
        array = as_numbers(name, value)
        return cast(array if isinstance(array, jax.core.Tracer) else np.asarray(array), dtype)

    match similarity:
        case Weighted(fields, weights):
            if unknown := weights.keys() - fields.keys():
                raise ValueError(f"weights names {sorted(unknown)}, which fields does not.")
            fields = {name: as_similarity(each, dtype) for name, each in fields.items()}
            return Weighted(
                fields, {name: numbers("weights", weights.get(name, 1)) for name in fields}
            )
        case Near(scale):
            return Near(numbers("scale", scale))
        case Lookup(table):
            return Lookup(numbers("table", table))
    if not callable(similarity) or isinstance(similarity, type):
        raise ValueError(f"a similarity is a function, or such as cbr.Equal(); not {similarity!r}.")
    return Function(similarity) if jax.tree_util.all_leaves([similarity]) else similarity


def similarity_checks(similarity: Any) -> list[checks.Check]:
    """The conditions on its numbers."""
    match similarity:
        case Weighted(fields, weights):
            inner = [check for each in fields.values() for check in similarity_checks(each)]
            return inner + [checks.non_negative(f"weights[{k!r}]", w) for k, w in weights.items()]
        case Near(scale):
            return [checks.positive("scale", scale)]
    return []
