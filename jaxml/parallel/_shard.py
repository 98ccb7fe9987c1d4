"""Placing a table's rows on the devices, once."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils

from jaxml.core.devices import as_devices, by_rows
from jaxml.core.inputs import as_training_data, keeping_labels


def shard(
    X: Any, y: Any = None, weights: Any = None, *, devices: Sequence[Any] | None = None
) -> tuple[Array, Any, Array]:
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
    each = -(-len(data.X) // len(local))
    if not sharding.is_fully_addressable:
        each = _agreed(each, data.X.shape[1])

    def place(array: Any, filler: Any) -> Array:
        def run(start: int) -> np.ndarray:
            part = array[start : start + each]
            padding = np.broadcast_to(filler, (each - len(part), *array.shape[1:]))
            return np.concatenate([part, padding]) if len(padding) else part

        runs = [jax.device_put(run(i * each), device) for i, device in enumerate(local)]
        shape = (each * sharding.num_devices, *array.shape[1:])
        return jax.make_array_from_single_device_arrays(shape, sharding, runs)

    table, targets, weights = jax.device_get(data)
    return (
        place(table, table[-1]),
        None if y is None else place(targets, targets[-1]),
        place(weights, weights.dtype.type(0)),
    )


def _agreed(rows: int, columns: int) -> int:
    """The most rows that any process has for a device."""
    counts, widths = multihost_utils.process_allgather(np.array([rows, columns], np.int32)).T
    if np.ptp(widths):
        raise ValueError(f"the processes' tables differ in their columns: {widths.tolist()}.")
    return int(counts.max())
