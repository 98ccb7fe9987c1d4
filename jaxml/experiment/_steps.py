"""One step of a pipeline: its options, and passing rows through it."""

import importlib
import types
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core import padding, programs
from jaxml.core.containers import saved_as
from jaxml.core.sparse.reading import as_table
from jaxml.core.spec import Options
from jaxml.core.types import Counts, PyTree, TableLike
from jaxml.experiment._contract import Model
from jaxml.preprocessing import TableEncoder


@saved_as("Step")
class Step(NamedTuple):
    """A model or transformer, with its name in the pipeline and its fixed options."""

    name: str
    model: PyTree
    options: Options

    def __reduce__(self) -> tuple[PyTree, ...]:
        # A module can be neither pickled nor copied, but its name can.
        if isinstance(self.model, types.ModuleType):
            return _step_of_module, (self.name, self.model.__name__, self.options)
        return Step, tuple(self)


def _step_of_module(name: str, module: str, options: Options) -> Step:
    return Step(name, importlib.import_module(module), options)


def known_options(step: Step, encoder: TableEncoder | None, counts: Counts | None) -> Options:
    """The options that follow from the schema."""
    takes = Model.of(step.model).parameters
    known: dict[str, PyTree] = {}
    if counts and "n_categories" in takes:
        # One count for all is read far sooner than a million.
        known["n_categories"] = counts if any(counts) else 0
    elif counts and max(counts) > 2:
        raise ValueError(
            f"{step.name} would read the codes of a column with {max(counts)} categories as "
            "amounts. Put one_hot before it, or name the column in TableEncoder's ordinal."
        )
    if encoder and encoder.classes is not None and "n_classes" in takes:
        known["n_classes"] = encoder.n_classes
    return known


def options_of(step: Step, options: Options) -> Options:
    """Those of a pipeline's options that are this step's, under its own names."""
    prefix = f"{step.name}."
    return {name.removeprefix(prefix): x for name, x in options.items() if name.startswith(prefix)}


def transformed_quietly(step: Step, params: PyTree, X: TableLike) -> Array:
    """Traced, a transform lets a bad cell through, as it must for a row of weight 0."""
    rows = as_table(X)
    transform = step.model.transform
    size = padding.padded_size(rows, params) if programs.is_own(transform) else len(rows)
    # As under jit, a user's parameters may hold Python numbers, which are to be traced.
    arrays = jax.tree.map(
        lambda leaf: leaf if programs.is_array(leaf) else jnp.asarray(leaf), params
    )
    return padding.trim(programs.run(transform, arrays, padding.pad(rows, size)), len(rows))
