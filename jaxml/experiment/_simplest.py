"""Ordering a grid's settings by how simple their models are, for the one-standard-error rule."""

import numbers
from collections.abc import Mapping

import numpy as np

from jaxml.core.inputs import as_choice
from jaxml.core.types import PyTree

# A larger value of each makes a simpler model. A sparser one counts as simpler first.
_PENALTIES = ("l1", "lam")


def directions(names: tuple[str, ...], simpler: Mapping[str, str] | None) -> dict[str, str]:
    """The options that may move, and the way in which each is simpler. The first counts most."""
    if simpler is None:
        simpler = {
            name: "larger"
            for penalty in _PENALTIES
            for name in names
            if name.rpartition(".")[2] == penalty
        }
    if not isinstance(simpler, Mapping) or not simpler:
        raise ValueError(
            f"say which of the swept options ({', '.join(names)}) makes a simpler model, and how: "
            "pass simpler={name: 'larger'} or simpler={name: 'smaller'}."
        )
    for name in simpler:
        if name not in names:
            raise ValueError(f"simpler names {name!r}, but the sweep has: {', '.join(names)}.")
    ways = ("larger", "smaller")
    return {name: as_choice(f"simpler[{name!r}]", way, ways) for name, way in simpler.items()}


def simplest_first(axes: dict[str, list[PyTree]], simpler: dict[str, str]) -> np.ndarray:
    """The places in the flattened grid, in that order."""
    places = np.indices([len(values) for values in axes.values()]).reshape(len(axes), -1)
    place_along = dict(zip(axes, places, strict=True))
    keys = []
    for name, way in simpler.items():
        sizes = np.array([_size(name, value) for value in axes[name]])[place_along[name]]
        keys.append(-sizes if way == "larger" else sizes)
    return np.lexsort(keys[::-1])


def _size(name: str, value: PyTree) -> float:
    """A vector counts by its mean, and None, which lifts a limit, as infinite."""
    if value is None:
        return np.inf
    if not all(isinstance(entry, numbers.Real) for entry in np.ravel(value).tolist()):
        raise ValueError(f"{name} has the value {value!r}, which is neither larger nor smaller.")
    return float(np.mean(value))
