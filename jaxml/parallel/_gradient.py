"""The weighted mean of a loss over rows, and its gradient, on several devices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxml.core import checks
from jaxml.core.blocks import add_trees, block_rows, row_sum
from jaxml.core.devices import AXIS, Devices, as_devices, mesh_of, pad_rows
from jaxml.core.fit import nan_where
from jaxml.core.inputs import Data, as_choice, as_data, keeping_labels


def value_and_grad(
    row_loss: Callable[[Any, Array, Any], Array],
    via: str = "shard_map",
    *,
    gradient: Callable[..., Any] | None = None,
    penalty: Callable[[Any], Array] | None = None,
    devices: Sequence[Any] | None = None,
) -> Callable[..., tuple[Array, Any]]:
    """Make ``f(params, X, y=None, weights=None)``, which gives the mean loss and its gradient.

    Devices exchange one gradient a call, whatever the number of rows. Rows that come from
    :func:`shard` stay where they are; any others are sent out anew in each call.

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
    reduce = _WAYS[as_choice("via", via, _WAYS)]
    chosen = as_devices(jax.devices() if devices is None else devices)
    if via == "pmap" and len({device.process_index for device in chosen}) > 1:
        raise ValueError("via='pmap' is for the devices of one host. Use via='shard_map'.")
    on_device = functools.partial(_summed, row_loss, gradient)

    @jax.jit
    def compiled(params: Any, data: Data) -> tuple[Any, Array]:
        weights = jnp.pad(data.weights, (0, -len(data.X) % len(chosen)))
        data = pad_rows(data, len(chosen))._replace(weights=weights)
        mean, valid = reduce(on_device, chosen, params, checks.opaque(data))
        if penalty is not None:
            mean = add_trees(mean, jax.value_and_grad(penalty)(params))
        return nan_where(~valid, mean), valid

    def mean_and_gradient(params: Any, X: Any, y: Any = None, weights: Any = None) -> Any:
        data = keeping_labels(as_data(X, y, weights), y)
        result, valid = compiled(params, data)
        if (known := checks.concrete(valid)) is not None and not known:
            checks.explain(checks.some_weight(data.weights))
        return result

    return mean_and_gradient


def _summed(row_loss: Callable, gradient: Callable | None, params: Any, data: Data) -> Any:
    """One device's part. Its gradient is taken before the ``psum``, and so is its own alone."""

    def block(w: Array, *rows: Any) -> Any:
        # A row of weight 0 may hold anything, so a real one stands in for it.
        def real(x: Array) -> Array:
            return jnp.where((w != 0).reshape(-1, *(1,) * (x.ndim - 1)), x, x[w.argmax()])

        x, y = jax.tree.map(real, rows)

        def total(params: Any) -> Array:
            losses = row_loss(params, x, y)
            if jnp.shape(losses) != w.shape:
                raise ValueError(
                    f"row_loss must give one loss for each of {len(w)} rows, not shape "
                    f"{jnp.shape(losses)}."
                )
            return jnp.sum(w * losses)

        if gradient is None:
            sums = jax.value_and_grad(total)(params)
        else:
            mean = gradient(params, x, *([] if y is None else [y]), weights=w)
            sums = total(params), jax.tree.map(lambda g: w.sum().astype(g.dtype) * g, mean)
        return jax.tree.map(lambda x: jnp.where(w.any(), x, 0), sums)

    weights = data.weights
    sums = row_sum(block, weights, data.X, data.y, block=block_rows(data.X.shape[1]))
    bad = jnp.any(~checks.non_negative("weights", weights).ok).astype(weights.dtype)
    sums, mass, bad = lax.psum((sums, weights.sum(), bad), AXIS)
    return jax.tree.map(lambda x: x / mass.astype(x.dtype), sums), (bad == 0) & (mass > 0)


def _by_shard_map(function: Callable, devices: Devices, params: Any, data: Data) -> Any:
    whole = PartitionSpec()
    specs: dict[str, Any] = {"in_specs": (whole, PartitionSpec(AXIS)), "out_specs": whole}
    return jax.shard_map(function, mesh=mesh_of(devices), check_vma=False, **specs)(params, data)


def _by_pmap(function: Callable, devices: Devices, params: Any, data: Data) -> Any:
    runs = jax.tree.map(lambda x: x.reshape(len(devices), -1, *x.shape[1:]), data)
    return jax.pmap(function, AXIS, in_axes=(None, 0), out_axes=None, devices=devices)(params, runs)


_WAYS = {"shard_map": _by_shard_map, "pmap": _by_pmap}
