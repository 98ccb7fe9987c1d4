"""From the options of ``tree.fit`` to its limits and the arguments of a ``Config``."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.inputs import Data, Sizes, as_choice, as_key
from jaxml.core.options import Number
from jaxml.core.spec import Options
from jaxml.core.types import Counts, PyTree
from jaxml.models.tree._config import Config, GrowthLimits

# The first of each is the default.
_CRITERIA = {"classification": ("entropy", "gain_ratio", "gini"), "regression": ("variance",)}


def plan(data: Data, **options: PyTree) -> Options:
    key = options.pop("key")
    options["key"] = None if options["max_features"] is None else as_key(key)
    limits = GrowthLimits(*(options.pop(name) for name in GrowthLimits._fields))
    return {"limits": limits, **plan_static(data, **options)}


def plan_static(
    data: Data,
    n_categories: Counts,
    n_classes: int,
    task: str = "classification",
    criterion: str | None = None,
    max_bins: int | None = None,
    max_nodes: int | None = None,
) -> Options:
    """The arguments of ``Config.of``. None may hold the count of rows, or each would compile."""
    criteria = _CRITERIA[task]
    if criterion is None:
        criterion = criteria[0]
    static: Options = {
        "n_categories": n_categories,
        "n_classes": n_classes if task == "classification" else None,
        "criterion": as_choice("criterion", criterion, criteria),
        "max_bins": max_bins,
        "max_nodes": max_nodes,
    }
    Config.of(data, **static).refuse_huge_histograms()
    return static


def is_depth(name: str, depth: Array) -> checks.Check:
    is_whole = (depth >= 0) & (depth == jnp.floor(depth))
    return checks.Check(name, depth, is_whole, "it must be a whole number of at least 0, or None")


def at_least_one(name: str, count: Array) -> checks.Check:
    return checks.Check(name, count, count >= 1, "it must be at least 1, or None")


class Depth(Number):
    """None is read as infinity, so that it shares a program with every other depth."""

    def read(self, name: str, value: PyTree, sizes: Sizes) -> Array:
        return super().read(name, np.inf if value is None else value, sizes)
