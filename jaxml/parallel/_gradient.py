"""The weighted mean of a loss over rows, and its gradient, on several devices."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxml.core import checks, padding, programs
from jaxml.core.blocks import add_trees, block_rows, row_sum
from jaxml.core.containers import keeping_names
from jaxml.core.devices import AXIS, Devices, as_devices, mesh_of, pad_rows
from jaxml.core.fit import nan_where, params_of
from jaxml.core.inputs import Data, as_choice, as_data, keeping_labels
from jaxml.core.types import PyTree, TableLike, VectorLike

ValueAndGradient: TypeAlias = tuple[Array, PyTree]
RowLoss: TypeAlias = Callable[[PyTree, Array, Array | None], Array]


def value_and_grad(
    row_loss: RowLoss,
    via: str = "shard_map",
    *,
    gradient: Callable[..., PyTree] | None = None,
    penalty: Callable[[PyTree], Array] | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> Callable[..., ValueAndGradient]:
    """Make ``f(params, X, y=None, weights=None)``, which gives the mean loss and its gradient.

    Devices exchange one gradient a call, whatever the number of rows. Rows that come from
    :func:`shard` stay where they are; any others are sent out anew in each call. As under
    ``jax.jit``, ``f`` traces your functions once, so make a new one if what they read has changed.

    Args:
        row_loss: ``(params, X, y)`` to one loss for each row of a batch. It is never shown a row
            of weight 0, so ``f`` has no derivative with respect to a weight of 0.
        via: ``"shard_map"``, or ``"pmap"``, which is for one host.
        gradient: ``(params, X, y, weights=...)`` to the gradient of a batch's weighted mean loss,
            as a model's own ``gradient`` is. By default autodiff gives it.
        penalty: A function of ``params`` that is added once, and differentiated by autodiff.
        devices: All of ``jax.devices()`` by default.

    >>> import jaxml, numpy as np
    >>> f = jaxml.parallel.value_and_grad(lambda w, X, y: w * X[:, 0])
    >>> print(*f(2.0, np.arange(1, 9)[:, None]))
    9.0 4.5
    """
    via = as_choice("via", via, ("shard_map", "pmap"))
    chosen = as_devices(jax.devices() if devices is None else devices)
    if via == "pmap" and len({device.process_index for device in chosen}) > 1:
        raise ValueError("via='pmap' is for the devices of one host. Use via='shard_map'.")
    map_reduce = _MapReduce(row_loss, gradient, penalty, via, chosen)

    def mean_and_gradient(
        params: PyTree,
        X: TableLike,
        y: VectorLike | None = None,
        weights: VectorLike | None = None,
    ) -> ValueAndGradient:
        params = params_of(params)
        arrays = jax.tree.map(programs.as_traced, params)
        data = keeping_labels(as_data(X, y, weights), y)
        padded = padding.pad_data(data, padding.padded_size(data.X, data, arrays))
        (value, slope), valid = programs.run_as_jit(_MapReduce.run, map_reduce, arrays, padded)
        checks.explain_unless(valid, lambda: checks.some_weight(data.weights))
        return value, keeping_names(slope, params)

    return mean_and_gradient


@dataclasses.dataclass(frozen=True, eq=False)
class _MapReduce:
    """The arguments of :func:`value_and_grad`."""

    row_loss: RowLoss
    gradient: Callable[..., PyTree] | None
    penalty: Callable[[PyTree], Array] | None
    via: str
    devices: Devices

    def run(self, params: PyTree, data: Data) -> tuple[ValueAndGradient, Array]:
        """The mean loss and its gradient, and whether the weights are valid."""
        count = len(self.devices)
        weights = jnp.pad(data.weights, (0, -len(data.X) % count))
        data = checks.opaque(pad_rows(data, count)._replace(weights=weights))

        # A function that is new each time, or pmap would answer with an earlier trace of it.
        def on_device(params: PyTree, data: Data) -> tuple[ValueAndGradient, Array]:
            return self._on_device(params, data)

        if self.via == "pmap":
            data = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), data)
            mapped = jax.pmap(
                on_device, AXIS, in_axes=(None, 0), out_axes=None, devices=self.devices
            )
        else:
            mapped = jax.shard_map(
                on_device,
                mesh=mesh_of(self.devices),
                in_specs=(PartitionSpec(), PartitionSpec(AXIS)),
                out_specs=PartitionSpec(),
                check_vma=False,
            )
        mean, valid = mapped(params, data)
        if self.penalty is not None:
            mean = add_trees(mean, jax.value_and_grad(self.penalty)(params))
        return nan_where(~valid, mean), valid

    def _on_device(self, params: PyTree, data: Data) -> tuple[ValueAndGradient, Array]:
        """One device's part. Its gradient is taken before the ``psum``, so it is its own alone."""
        X, y, weights = data

        def block(w: Array, x: Array, y: Array | None) -> ValueAndGradient:
            return self._block_sum(params, w, x, y)

        sums = row_sum(block, weights, X, y, block=block_rows(X.shape[1]))
        is_bad = ~checks.non_negative("weights", weights).ok
        # One exchange carries all three.
        own = (sums, weights.sum(), is_bad.sum(dtype=weights.dtype))
        sums, total_weight, bad_weights = lax.psum(own, AXIS)
        mean = jax.tree.map(lambda leaf: leaf / total_weight.astype(leaf.dtype), sums)
        return mean, (bad_weights == 0) & (total_weight > 0)

    def _block_sum(self, params: PyTree, w: Array, x: Array, y: Array | None) -> ValueAndGradient:
        # A row of weight 0 may hold anything, so a real one stands in for it.
        def with_stand_ins(rows: Array) -> Array:
            has_weight = jnp.expand_dims(w != 0, range(1, rows.ndim))
            return jnp.where(has_weight, rows, rows[w.argmax()])

        x, y = jax.tree.map(with_stand_ins, (x, y))

        def weighted_loss(params: PyTree) -> Array:
            losses = self.row_loss(params, x, y)
            if jnp.shape(losses) != w.shape:
                raise ValueError(
                    f"row_loss must give one loss for each of {len(w)} rows, not shape "
                    f"{jnp.shape(losses)}."
                )
            return jnp.sum(w * losses)

        if self.gradient is None:
            sums = jax.value_and_grad(weighted_loss)(params)
        else:
            rows = [x] if y is None else [x, y]
            mean = self.gradient(params, *rows, weights=w)
            summed = jax.tree.map(lambda leaf: w.sum().astype(leaf.dtype) * leaf, mean)
            sums = (weighted_loss(params), summed)
        # A block with no weight has no real row to stand in.
        return jax.tree.map(lambda leaf: jnp.where(w.any(), leaf, 0), sums)
