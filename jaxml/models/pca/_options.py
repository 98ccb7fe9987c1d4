"""A fit's options: what the table's shape decides, and the conditions on the rest."""

import dataclasses

from jax import Array
from jax.typing import ArrayLike

from jaxml.core.checks import Check
from jaxml.core.inputs import Data, Sizes, as_count
from jaxml.core.options import Count
from jaxml.core.padding import same_route_up_to
from jaxml.core.spec import Options
from jaxml.core.types import PyTree


@dataclasses.dataclass(frozen=True)
class ComponentCount(Count):
    """``k``, which scikit-learn's users may take for a share of the variance."""

    def read(self, name: str, value: PyTree, sizes: Sizes) -> int:
        return _as_component_count(value)


def _as_component_count(k: PyTree) -> int:
    if isinstance(k, float) and 0 < k < 1:
        raise ValueError(f"k counts components. For a share of the variance, use retain={k}.")
    return as_count("k", k, 1)


def components_for(k: int | None, rows: int, columns: int) -> int:
    """How many to find in a table of this shape."""
    most = min(rows, columns)
    count = most if k is None else _as_component_count(k)
    if count > most:
        raise ValueError(f"k is {count}, but X has at most {most} components.")
    return count


def plan(data: Data, k: int | None, retain: Array | None, whiten: bool, ddof: Array) -> Options:
    """The options, with ``k`` settled by the real rows."""
    rows, columns = data.X.shape
    k = components_for(k, rows, columns)
    planned = {"k": k, "retain": retain, "whiten": whiten, "ddof": ddof}
    # Centring leaves one direction fewer than there are rows, and products cannot find the last.
    keeps_an_empty_direction = k == rows and retain is None
    return planned | {"fallback": True} if keeps_an_empty_direction else planned


def most_rows(shape: tuple[int, int], k: int | None, **_: PyTree) -> int | None:
    """Padding must not make a wide table tall, raise the default ``k`` or excuse a given one."""
    rows, columns = shape
    if (columns if k is None else k) > rows:
        return rows
    return same_route_up_to(rows, columns - 1)


def fit_checks(data: Data, retain: Array | None, ddof: Array, **_: PyTree) -> list[Check]:
    """The conditions on a fit, beyond those of any table."""
    return option_checks(retain, ddof, data.weights.sum())


def option_checks(retain: Array | None, ddof: Array, weight: ArrayLike) -> list[Check]:
    """The conditions on the traced options, for rows of this total ``weight``."""
    remedy = "it must be at least 0, and less than the sum of the weights. Try ddof=0"
    found = [Check("ddof", ddof, (ddof >= 0) & (ddof < weight), remedy)]
    if retain is not None:
        is_share = (retain > 0) & (retain <= 1)
        found.append(Check("retain", retain, is_share, "it must be a share above 0 and at most 1"))
    return found
