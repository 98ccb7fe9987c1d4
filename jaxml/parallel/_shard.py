"""Placing a table's rows on the devices, once."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.typing import ArrayLike

from jaxml.core.devices import as_devices, by_rows
from jaxml.core.inputs import as_training_data, keeping_labels
from jaxml.core.types import TableLike, VectorLike


def shard(
    X: TableLike,
    y: VectorLike | None = None,
    weights: VectorLike | None = None,
    *,
    devices: Sequence[jax.Device] | None = None,
) -> tuple[Array, Array | None, Array]:
    """Spread the rows over the devices, ready for any ``fit`` or for :func:`value_and_grad`.

    ``X`` has shape ``(n, d)``, and ``weights`` ``(n,)``.

    Under ``jax.distributed`` every process calls this with its own rows, at least one.

    Args:
        X, y, weights: As for a ``fit``. Labels stay whole numbers, and None stays None.
        devices: All of ``jax.devices()`` by default.

    Returns:
        ``(X, y, weights)``. Each process's rows are padded, with copies of weight 0, until every
        device has as many. So always pass the weights on.
    """
    data = keeping_labels(as_training_data(X, y, weights), y)
    if any(isinstance(x, jax.core.Tracer) for x in data):
        raise ValueError("shard places data from the host. Call it outside jit, vmap and grad.")
    sharding = by_rows(as_devices(jax.devices() if devices is None else devices))
    local = sorted(sharding.addressable_devices, key=list(sharding.mesh.devices).index)
    rows_each = math.ceil(len(data.X) / len(local))
    if not sharding.is_fully_addressable:
        rows_each = _agreed(rows_each, data.X.shape[1])

    def place(array: np.ndarray, filler: ArrayLike) -> Array:
        parts = []
        for number, device in enumerate(local):
            part = array[number * rows_each : (number + 1) * rows_each]
            if len(part) < rows_each:
                padding = np.full((rows_each - len(part), *array.shape[1:]), filler, array.dtype)
                part = np.concatenate([part, padding])
            else:
                # On a CPU the device might use the caller's memory, which they may refill.
                part = part.copy()
            parts.append(jax.device_put(part, device))
        shape = (rows_each * sharding.num_devices, *array.shape[1:])
        return jax.make_array_from_single_device_arrays(shape, sharding, parts)

    table, targets, row_weights = jax.device_get(data)
    placed_targets = None if y is None else place(targets, targets[-1])
    return place(table, table[-1]), placed_targets, place(row_weights, 0)


def _agreed(rows: int, columns: int) -> int:
    """The most rows that any process has for a device."""
    counts, widths = multihost_utils.process_allgather(np.array([rows, columns], np.int32)).T
    if np.ptp(widths):
        raise ValueError(f"the processes' tables differ in their columns: {widths.tolist()}.")
    return int(counts.max())
