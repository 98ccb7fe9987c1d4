"""A concrete fit of very many targets, a block of them at a time, so that ``y`` is never copied."""

import dataclasses
import math

import jax
import numpy as np

from jaxml.core import door, padding
from jaxml.core.devices import on_cpu
from jaxml.core.fit import Fit
from jaxml.core.inputs import as_numbers
from jaxml.core.spec import Spec
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.models.linear._penalty import TargetPenalty

_BLOCK_CELLS = 2**24
# Each block factors the columns again, which is cheap beside this many targets for each of them.
_TARGETS_PER_COLUMN = 4


def run_fit(
    spec: Spec, X: TableLike, y: VectorLike, weights: VectorLike | None, **options: PyTree
) -> Fit:
    """``door.run_fit``, in blocks if ``y`` is large and its targets are solved independently."""
    count = _count_blocks(X, y)
    is_exact = options["method"] is None and options["huber"] is None
    if count > 1 and is_exact and on_cpu() and padding.can_pad(X, y, weights, options):
        fit = _in_blocks(spec, X, np.asarray(as_numbers("y", y)), weights, options, count)
        if fit is not None:
            return fit
    return door.run_fit(spec, X, y, weights, **options)


def _count_blocks(X: TableLike, y: VectorLike) -> int:
    table_shape: tuple[int, ...] = getattr(X, "shape", ())
    target_shape: tuple[int, ...] = getattr(y, "shape", ())
    if len(table_shape) != 2 or len(target_shape) != 2 or 0 in target_shape:
        return 1
    rows, targets = target_shape
    longest = max(rows, table_shape[1])
    most = max(_BLOCK_CELLS // longest, _TARGETS_PER_COLUMN * min(table_shape), 1)
    return math.ceil(targets / most)


def _in_blocks(
    spec: Spec,
    X: TableLike,
    y: np.ndarray,
    weights: VectorLike | None,
    options: dict[str, PyTree],
    count: int,
) -> Fit | None:
    """None if anything is wrong, which only a fit of the whole can name by its true column."""
    targets = y.shape[1]
    size = math.ceil(targets / count)
    names = [name for name in options if isinstance(spec.options[name], TargetPenalty)]
    penalties = {name: as_numbers(name, options[name]) for name in names if np.ndim(options[name])}
    matrices = {name: np.asarray(value) for name, value in penalties.items() if value.ndim == 2}
    if any(matrix.shape[1] != targets for matrix in matrices.values()):
        return None

    def part(matrix: np.ndarray, first: int, fill: PyTree) -> np.ndarray:
        # Blocks of one size share a program, and a target of zeros adds nothing to the loss.
        missing = first + size - targets
        block = matrix[:, first : first + size]
        return np.pad(block, ((0, 0), (0, missing)), fill) if missing > 0 else block

    fits = []
    for first in range(0, targets, size):
        own = {name: part(matrix, first, "edge") for name, matrix in matrices.items()}
        try:
            fit = door.run_fit(spec, X, part(y, first, "constant"), weights, **(options | own))
        except ValueError:
            return None
        if np.asarray(fit.status):
            return None
        fits.append(fit)
    return _joined(fits, targets)


def _joined(fits: list[Fit], targets: int) -> Fit:
    def side_by_side(*parts: PyTree) -> jax.Array:
        return jax.device_put(np.concatenate(parts, axis=-1)[..., :targets])

    def largest(*parts: PyTree) -> jax.Array:
        return jax.device_put(np.max(parts, axis=0))

    params = jax.tree.map(side_by_side, *(fit.params for fit in fits))
    return Fit(
        params=dataclasses.replace(params, column_names=fits[0].params.column_names),
        loss=jax.device_put(np.sum([fit.loss for fit in fits])),
        n_iter=largest(*(fit.n_iter for fit in fits)),
        status=fits[0].status,
        info=jax.tree.map(largest, *(fit.info for fit in fits)),
    )
