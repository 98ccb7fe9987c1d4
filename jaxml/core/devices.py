"""Meshes of devices, and arrays whose rows or lanes are spread over them."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxml.core.types import PyTree

T = TypeVar("T")

AXIS = "devices"
Devices = tuple[jax.Device, ...]


def default_device() -> jax.Device:
    """Where a call runs unless its arrays are placed."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def on_cpu() -> bool:
    """Whether to tune for a CPU's cache. It changes speed and memory, never an answer's meaning."""
    if jax.config.jax_default_device is None:  # type: ignore[attr-defined]
        return jax.default_backend() == "cpu"
    return default_device().platform == "cpu"


def as_devices(devices: Sequence[jax.Device]) -> Devices:
    """A static list of distinct devices."""
    listed = isinstance(devices, list | tuple | np.ndarray) and len(devices) > 0
    distinct = {x for x in devices if isinstance(x, jax.Device)} if listed else set()
    if not listed or len(distinct) < len(devices):
        raise ValueError(f"devices must list distinct devices, as jax.devices(), not {devices!r}.")
    return tuple(devices)


def mesh_of(devices: Devices) -> Mesh:
    """One axis, along which XLA places what is not placed by hand."""
    return Mesh(np.array(devices), (AXIS,), axis_types=(AxisType.Auto,))


def by_rows(devices: Devices) -> NamedSharding:
    """Equal runs of the first axis, one on each device."""
    return NamedSharding(mesh_of(devices), PartitionSpec(AXIS))


def shard_count(rows: PyTree) -> int:
    """Into how many equal runs the rows of these arrays are cut. Inside ``shard_map`` it is 1."""
    leaves = jax.tree.leaves(rows)
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in leaves]
    count = max(math.prod(mesh.shape[axis] for axis in mesh.auto_axes) for mesh in meshes)
    return 1 if len(leaves[0]) % count else count


def with_auto_axes(array: Array) -> Array:
    """The array as it lies, if need be under a mesh with which eager ``grad`` works."""
    if isinstance(array, jax.core.Tracer):
        return array
    sharding = getattr(array, "sharding", None)
    if not isinstance(sharding, NamedSharding) or not sharding.mesh.explicit_axes:
        return array
    if not jax.sharding.get_abstract_mesh().empty:
        return array  # Inside jax.set_mesh, every array must be on that very mesh.
    mesh = sharding.mesh.update(axis_types=(AxisType.Auto,) * len(sharding.mesh.axis_names))
    return jax.device_put(array, NamedSharding(mesh, sharding.spec))


def one_row(array: Array, index: Array) -> Array:
    """``array[index]``. For a single index, XLA would first gather every device's rows."""
    return array[jnp.stack([index, index])].max(axis=0)


def pad_rows(rows: T, count: int) -> T:
    """Each leaf with its last row repeated, up to a multiple of ``count`` rows."""

    def pad(x: Array) -> Array:
        missing = -len(x) % count
        if not missing:
            return x
        return jnp.concatenate([x, jnp.repeat(x[-1:], missing, axis=0)])

    return jax.tree.map(pad, rows)


def map_lanes(
    function: Callable[[PyTree, PyTree], T], lanes: PyTree, shared: PyTree, devices: Devices
) -> T:
    """``vmap`` of ``function(lane, shared)``, with each device, if any, running its own lanes."""
    batched = jax.vmap(function, (0, None))
    if not devices:
        return batched(lanes, shared)
    split = PartitionSpec(AXIS)
    count = len(jax.tree.leaves(lanes)[0])
    spread = jax.shard_map(
        batched,
        mesh=mesh_of(devices),
        in_specs=(split, PartitionSpec()),
        out_specs=split,
        check_vma=False,
    )
    results = spread(pad_rows(lanes, len(devices)), shared)
    return jax.tree.map(lambda x: x[:count], results)
